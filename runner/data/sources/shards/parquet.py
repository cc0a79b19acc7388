"""Parquet shards of an image and a label in each row, as the Hugging Face hub has them.

Parquet is compressed by the page and cannot give one row. So each shard is unpacked once into the
cache: its images end to end, then the size and the label of each, then their number, as int64.
"""

from __future__ import annotations

import functools
import importlib
import json
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from runner.config.settings import setting
from runner.data.fields import NO_CLASS
from runner.data.sources import cache
from runner.data.sources.base import FORMATS, Format, Request, Source, head_of
from runner.data.sources.shards.naming import first_shard, shards_of
from runner.data.sources.spans import ImageSpans, spans_in
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np
from runner.report.progress import Meter, meter

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 64
_INT64_BYTES = 8


class _Columns(NamedTuple):
    """The columns to read, and the names of the classes in label order, if they have any."""

    image: str
    label: str
    names: tuple[str, ...]


@FORMATS.register("parquet")
class Parquet(Format):
    """Hugging Face's Parquet shards, or a folder of them. It needs the extra `parquet`."""

    counts_from_zero: ClassVar[bool] = True

    image: str | None = setting(None, "The column of images, if that is not evident.")
    label: str | None = setting(None, "The column of labels, if that is not evident.")

    def recognises(self, path: Path, head: bytes) -> bool:
        shard = first_shard(path)
        return shard is not None and head_of(shard).startswith(b"PAR1")

    def peek_at_names(self, request: Request) -> tuple[str, ...]:
        return self._columns(shards_of(request)).names

    def open(self, request: Request) -> Source:
        shards = shards_of(request)
        columns = self._columns(shards)
        source = _Rows(shards, _unpacked(shards, columns), request.channels)
        source.class_names = columns.names
        if len(source) and (source.labels == NO_CLASS).all():
            raise UserError(
                f"has no labels. Name a split that has in dataset.path.{request.split}.",
                Origin(listing(shards, 1)),
            )
        return source

    def _columns(self, shards: Sequence[Path]) -> _Columns:
        with _opened(shards[0]) as file:
            schema = file.schema_arrow
        types = {each.name: str(each.type) for each in schema}
        named = _class_labels(schema)
        images = [k for k, kind in types.items() if "binary" in kind and "list" not in kind]
        labels = [
            k for k, kind in types.items() if kind.startswith(("int", "uint")) or _is_text(kind)
        ]
        image = _choose("image", self.image, images, ("image", "img"), shards[0], types)
        usual = ("label", "labels", *(named if len(named) == 1 else ()))
        label = _choose("label", self.label, labels, usual, shards[0], types)
        if not _is_text(types[label]):
            return _Columns(image, label, named.get(label, ()))
        names = set()
        for shard in shards:
            with _opened(shard) as file:
                names |= set(file.read([label])[label].to_pylist())
        return _Columns(image, label, tuple(sorted(names - {None})))


class _Rows(ImageSpans):
    def __init__(self, shards: Sequence[Path], unpacked: Sequence[Path], channels: int) -> None:
        spans, labels = [], []
        for file, (sizes, own) in enumerate(map(_table_of, unpacked)):
            spans.append(spans_in(file, np.cumsum(sizes) - sizes, sizes))
            labels.append(own.copy())
        files = list(map(str, unpacked))
        super().__init__(files, np.concatenate(spans), np.concatenate(labels), channels)
        self._shards, self._firsts = shards, np.cumsum([0, *map(len, spans)])

    def name_of(self, index: int) -> str:
        shard = self._spans[index]["file"]
        return f"{self._shards[shard]}, row {index - self._firsts[shard]}"


def _is_text(kind: str) -> bool:
    return kind.startswith(("string", "large_string", "dictionary<values=string"))


def _class_labels(schema: Any) -> dict[str, tuple[str, ...]]:
    """Returns the names of the classes for each column that the schema's metadata gives them."""
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            k: tuple(map(str, each["names"])) for k, each in features.items() if "names" in each
        }
    return {}


def _choose(
    role: str,
    given: str | None,
    fitting: Sequence[str],
    usual: Sequence[str],
    shard: Path,
    types: dict[str, str],
) -> str:
    """Returns the column for a `role`: the one `given`, or else one with a `usual` name."""
    wanted = (
        [given] if given else [*usual, *(fitting if role == "image" and not fitting[1:] else ())]
    )
    for name in wanted:
        if name in fitting:
            return name
    cause = f"has no column {given!r} of {role}s" if given else f"has no evident column of {role}s"
    raise UserError(
        f"{cause}. It has {listing(f'{name} ({kind})' for name, kind in types.items())}. Name "
        f"one, as in dataset.format={{type: parquet, {role}: COLUMN}}.",
        Origin(str(shard)),
    )


@contextmanager
def _opened(shard: Path) -> Iterator[Any]:
    """Yields a shard as a `ParquetFile`. A failure to read it becomes a UserError."""
    try:
        arrow, parquet = map(importlib.import_module, ("pyarrow", "pyarrow.parquet"))
    except ImportError:
        raise UserError(
            "Parquet needs an extra. In runner's checkout: pip install '.[parquet]'",
            Origin(str(shard)),
        ) from None
    try:
        with parquet.ParquetFile(shard, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (arrow.ArrowException, OSError, KeyError) as error:
        raise UserError(
            f"is damaged, or unlike the other shards ({error}). Fetch it again.", Origin(str(shard))
        ) from None


def _unpacked(shards: Sequence[Path], columns: _Columns) -> list[Path]:
    """Returns each shard's file in the cache. Those that a killed run finished are kept."""
    import hashlib

    suffix = f".{hashlib.sha256(repr(columns).encode()).hexdigest()[:8]}.images"
    places = [cache.place_for([shard], suffix) for shard in shards]
    if missing := [shard for shard, at in zip(shards, places, strict=True) if not at.exists()]:
        rows, sizes = zip(*map(_extent, missing), strict=True)
        folder, size = places[0].parent, sum(sizes)
        if size > (free := shutil.disk_usage(folder).free):
            raise UserError(
                f"must be unpacked once, which takes {_in_units(size)}, and {folder} has "
                f"{_in_units(free)} free. Make room, or set XDG_CACHE_HOME to a larger disk.",
                Origin(listing(missing, 1)),
            )
        log.info("Unpacking %s, once, into %s: %s.", listing(missing, 1), folder, _in_units(size))
        with meter("unpacking", sum(rows)) as shown:
            for shard in missing:
                cache.cached([shard], suffix, functools.partial(_unpack, shard, columns, shown))
    return places


def _extent(shard: Path) -> tuple[int, int]:
    """Returns the number of rows in a shard, and their bytes once they are unpacked."""
    with _opened(shard) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        return file.metadata.num_rows, sum(group.total_byte_size for group in groups)


def _in_units(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def _unpack(shard: Path, columns: _Columns, shown: Meter, target: Path) -> None:
    sizes, labels = [], []
    with target.open("wb") as file:
        for image, label in _rows_in(shard, columns):
            sizes.append(file.write(image))
            labels.append(label)
            shown.advance(1)
        if sizes and not any(sizes):
            raise UserError(
                "holds the paths of its images, and not their bytes. Name the folder of those "
                "images, or save the dataset with them embedded.",
                Origin(str(shard)),
            )
        file.write(np.array([*sizes, *labels, len(sizes)], "<i8").tobytes())


def _rows_in(shard: Path, columns: _Columns) -> Iterator[tuple[bytes, int]]:
    """Yields the image file and the label of each row."""
    numbers = {None: NO_CLASS} | {name: label for label, name in enumerate(columns.names)}
    with _opened(shard) as file:
        if _class_labels(file.schema_arrow).get(columns.label, columns.names) != columns.names:
            raise UserError(
                "names other classes than the shards before it. Keep each dataset in a folder of "
                "its own.",
                Origin(str(shard)),
            )
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=columns[:2], use_threads=False):
            cells = batch[columns.image].to_pylist(), batch[columns.label].to_pylist()
            for cell, label in zip(*cells, strict=True):
                image = cell["bytes"] if isinstance(cell, dict) else cell
                yield image or b"", numbers.get(label, label)


def _table_of(unpacked: Path) -> Array:
    """Returns [2, rows]: the size of each image in an unpacked shard, and its label."""
    with unpacked.open("rb") as file:
        file.seek(-_INT64_BYTES, os.SEEK_END)
        rows = int.from_bytes(file.read(), "little")
        file.seek(-_INT64_BYTES * (2 * rows + 1), os.SEEK_END)
        return np.frombuffer(file.read(), "<i8")[:-1].reshape(2, rows)
