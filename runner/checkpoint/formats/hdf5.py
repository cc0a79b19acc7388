"""runner's checkpoint format: one HDF5 file with a dataset for each variable.

HDF5 cannot have both a dataset `w` and a group `w`. So where a variable's name extends
another's, as `w/Momentum` does, that slash is stored as a colon, which no variable's name holds.
"""

from __future__ import annotations

import dataclasses
import importlib
import itertools
import json
import math
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from runner import atomic
from runner.checkpoint.stored import (
    CONVENTIONS,
    CONVERT,
    DEFLATE_RATIO,
    VALIDATION_HOOK,
    Author,
    BadCheckpoint,
    Checkpoint,
    Entry,
    Metadata,
    Progress,
    check_size,
    first_bytes,
    reading,
)
from runner.errors import Origin, UserError
from runner.lazy import Array, h5py, np
from runner.report.metrics import guess_scale

FORMAT_VERSION = 3
SUFFIX = ".hdf5"
_TEXTS = ("classes", "config", "record")
_BFLOAT16 = "bfloat16"


def write(
    path: Path, names: Collection[str], arrays: Iterable[tuple[str, Array]], metadata: Metadata
) -> None:
    """Writes the `arrays`, which have these `names`, holding only one of them at a time."""
    with (
        atomic.replacing(path) as temporary,
        temporary.open("w+b") as raw,  # Through this, a full disk is an ordinary OSError.
        h5py.File(raw, "w", libver=("v108", "v108")) as file,  # The first to check its metadata.
    ):
        file.attrs["format_version"] = FORMAT_VERSION
        _write_metadata(file.attrs, metadata)
        for name, array in arrays:
            _write_array(file, _dataset_path(name, names), array)


def read(path: Path) -> Checkpoint:
    """Opens a checkpoint. The file stays open for as long as the result is kept."""
    file = open_file(path)
    with reading(path):
        metadata = _read_metadata(file.attrs, path)
        datasets = {
            place.replace(":", "/"): each for place, each in datasets_of(file, path).items()
        }
        entries = {name: Entry(each.shape, _dtype_of(each)) for name, each in datasets.items()}

    def read_array(name: str) -> Array:
        with reading(path):
            return _read_array(datasets[name])

    return Checkpoint(
        path, entries, read_array, metadata, is_named=metadata.author.action == CONVERT
    )


def read_metadata(path: Path) -> Metadata:
    """Reads only a checkpoint's metadata, which is quick."""
    with open_file(path) as file, reading(path):
        return _read_metadata(file.attrs, path)


def open_file(path: Path) -> Any:
    """Opens any HDF5 file to read. No lock is needed, since files are replaced and not changed."""
    first_bytes(path)
    with reading(path):
        return h5py.File(path, "r", locking=False)


def attributes_of(path: Path) -> set[str]:
    """Returns the names of any HDF5 file's root attributes, which tell its format."""
    with open_file(path) as file, reading(path):
        return set(file.attrs)


def datasets_of(file: Any, path: Path) -> dict[str, Any]:
    """Returns every dataset by its path. Refuses links to other files, and impossible sizes."""
    links: list[str] = []
    file.visit_links(links.append)
    datasets = {}
    for name in links:
        is_inside = isinstance(file.get(name, getlink=True), h5py.HardLink)
        if is_inside and isinstance(item := file[name], h5py.Dataset):
            is_inside = not (item.is_virtual or item.external)
            datasets[name] = item
        if not is_inside:
            raise BadCheckpoint(
                f"{name!r} is a link to data elsewhere, which runner does not follow.",
                Origin(str(path)),
            )
    distinct = set(datasets.values())  # Tied weights may be links to one dataset.
    is_compressed = any(each.id.get_create_plist().get_nfilters() for each in distinct)
    declared = sum(math.prod(each.shape or ()) * each.dtype.itemsize for each in distinct)
    check_size(path, declared, path.stat().st_size * (DEFLATE_RATIO if is_compressed else 1))
    return datasets


def _write_metadata(attrs: Any, metadata: Metadata) -> None:
    rest = dataclasses.asdict(metadata)
    attrs.update(rest.pop("progress"))
    texts = [json.dumps(rest.pop("classes")), rest.pop("config"), json.dumps(rest)]
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    for key, data in zip(_TEXTS, encoded, strict=True):
        # Text of variable length goes to a heap without checksums, where damage can hang HDF5.
        attrs[key] = np.array(data, h5py.string_dtype(length=len(data) or 1))
    attrs["crc32"] = zlib.crc32(b"".join(encoded))


def _read_metadata(attrs: Any, path: Path) -> Metadata:
    version = attrs.get("format_version")
    if version is None:
        raise BadCheckpoint(
            "is an HDF5 file, but no checkpoint of runner's. The convert action reads it.",
            Origin(str(path)),
        )
    if version > FORMAT_VERSION:
        raise UserError(
            f"has format version {version}, and this runner reads up to {FORMAT_VERSION}. "
            "Upgrade runner.",
            Origin(str(path)),
        )
    encoded = [bytes(attrs[key]) for key in _TEXTS]
    _check(attrs, zlib.crc32(b"".join(encoded)), "its record")
    classes, config, metadata = (each.decode() for each in encoded)
    rest = json.loads(metadata)
    if version == 1:
        _migrate_from_1(rest)
    author = rest.pop("author")
    if version < 3:
        rest["conventions"] = CONVENTIONS if author["action"] == CONVERT else 1
    return Metadata(
        Progress(int(attrs["step"]), int(attrs["examples"]), float(attrs["epoch"])),
        tuple(json.loads(classes)),
        config,
        Author(tuple(author.pop("line")), **author),
        **rest,
    )


def _migrate_from_1(metadata: dict[str, Any]) -> None:
    """Upgrades version 1 metadata in place. It had no `hooks`, and only one validation score."""
    metadata["author"]["position"] = metadata["author"].pop("stage")
    validation, metadata["hooks"] = metadata.pop("validation"), {}
    if (score := validation.pop("score")) is not None:
        name = validation["metric"]
        extra = {"scores": {name: score}, "percentage": guess_scale(name).percentage}
        metadata["hooks"][VALIDATION_HOOK] = validation | extra


def _write_array(file: Any, place: str, array: Array) -> None:
    is_bfloat16 = array.dtype.name == _BFLOAT16  # HDF5 has no such type, so the bits are stored.
    data = array.view(np.uint16) if is_bfloat16 else array
    dtype = h5py.string_dtype("ascii") if array.dtype == object else None
    dataset = file.create_dataset(place, data=data, dtype=dtype)
    dataset.attrs["crc32"] = _checksum(data)
    if is_bfloat16:
        dataset.attrs[_BFLOAT16] = True


def _read_array(dataset: Any) -> Array:
    array = np.asarray(dataset[()], dataset.dtype)
    _check(dataset.attrs, _checksum(array), dataset.name.lstrip("/"))
    if _BFLOAT16 in dataset.attrs:
        return array.view(importlib.import_module("ml_dtypes").bfloat16)
    return array


def _dtype_of(dataset: Any) -> str:
    return _BFLOAT16 if _BFLOAT16 in dataset.attrs else dataset.dtype.name


def _checksum(array: Array) -> int:
    if array.dtype == object:
        return zlib.crc32(b"".join(array.flat))
    return zlib.crc32(array.ravel().data)


def _check(attrs: Any, checksum: int, subject: str) -> None:
    if attrs.get("crc32", checksum) != checksum:
        raise ValueError(f"{subject} does not match its checksum")


def _dataset_path(name: str, names: Collection[str]) -> str:
    """Returns the HDF5 path of `name`, with a colon for each slash that follows one of `names`."""
    *owners, last = name.split("/")
    prefixes = itertools.accumulate(owners, lambda prefix, part: f"{prefix}/{part}")
    pairs = zip(owners, prefixes, strict=True)
    return "".join(part + (":" if prefix in names else "/") for part, prefix in pairs) + last
