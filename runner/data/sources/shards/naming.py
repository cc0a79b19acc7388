"""What the names of shards say: their split, and how many there should be."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from runner.data.sources.base import Request
from runner.data.sources.walking import entries
from runner.errors import Origin, UserError, listing

log = logging.getLogger(__name__)

_SHARD = re.compile(r"(\.(parquet|tfrecords?|tfrec|records?)|-\d+-of-\d+)(\.gz)?$", re.IGNORECASE)
_SPLIT = re.compile(r"(.*[-_.])?(train|training|validate|validation|valid|val|test)(?![a-z])")
_NUMBER = re.compile(r"(.*)-\d+-of-(\d+)")


class Series(NamedTuple):
    """What the shards of one split have in common.

    Attributes:
        dataset: What tells them from another dataset's shards in the same folder.
        split: The word for the split, such as `validation`, or nothing.
    """

    dataset: tuple[str, bool]
    split: str


def shards_in(folder: Path) -> dict[Series, list[Path]]:
    """Returns the files directly in `folder` that are named like shards, in order."""
    found: dict[Series, list[Path]] = {}
    for entry in entries(str(folder)):
        if _SHARD.search(entry.name) and not entry.is_dir():
            name = entry.name.lower()
            prefix, split = match.groups("") if (match := _SPLIT.match(name)) else ("", "")
            series = Series((prefix, name.endswith(".parquet")), split)
            found.setdefault(series, []).append(Path(entry.path))
    return found


def first_shard(path: Path) -> Path | None:
    """Returns `path` if it is a file, or else a shard in it that is not empty."""
    if not path.is_dir():
        return path
    shards = (shard for series in shards_in(path).values() for shard in series)
    return next((shard for shard in shards if shard.is_file() and shard.stat().st_size), None)


def shards_of(request: Request) -> list[Path]:
    """Returns the requested files, with each folder replaced by the shards in it."""
    shards: list[Path] = []
    for path in request.paths:
        found = list(shards_in(path).values()) if path.is_dir() else [[path]]
        if len(found) != 1:
            seen = f"shards such as {listing(each[0].name for each in found)}"
            raise UserError(
                f"holds {seen if found else 'no shards'}. Name those of one split in "
                f"dataset.path.{request.split}, with a glob such as train-*.",
                Origin(str(path)),
            )
        shards += found[0]
    _warn_of_gaps(shards)
    return shards


def _warn_of_gaps(shards: Iterable[Path]) -> None:
    """Warns where a download seems unfinished. Choosing some of the shards is no mistake."""
    series: dict[tuple[str, str], list[Path]] = {}
    for shard in shards:
        if match := _NUMBER.match(shard.name):
            series.setdefault((match[1], match[2]), []).append(shard)
    for (stem, total), chosen in series.items():
        names = (
            each.name for folder in {s.parent for s in chosen} for each in entries(str(folder))
        )
        matches = filter(None, map(_NUMBER.match, names))
        if (count := len({m[0] for m in matches if m.groups() == (stem, total)})) < int(total):
            log.warning(
                "%s: only %d of the %d shards are there.",
                *(chosen[0].with_name(f"{stem}-*"), count, int(total)),
                extra={"once": True},
            )
