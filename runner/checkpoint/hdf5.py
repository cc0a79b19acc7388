"""runner's checkpoint format: one HDF5 file with a dataset for each variable.

HDF5 cannot have both a dataset `w` and a group `w`. So where a variable's name goes on from
another's, as `w/Momentum` does, that slash is stored as a colon, which no variable's name holds.
"""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from runner import atomic
from runner.checkpoint.stored import (
    CONVERT,
    BadCheckpoint,
    Checkpoint,
    Entry,
    Progress,
    Record,
    first_bytes,
    reading,
)
from runner.errors import Origin, UserError
from runner.lazy import Array, h5py, np

FORMAT_VERSION = 1
SUFFIX = ".hdf5"


def write(
    path: Path, names: Collection[str], arrays: Iterable[tuple[str, Array]], record: Record
) -> None:
    """Writes the `arrays`, which have these `names`, holding only one of them at a time."""
    # Through a Python file, so that a full disk is an ordinary OSError.
    with (
        atomic.replacing(path) as temporary,
        temporary.open("w+b") as raw,
        h5py.File(raw, "w") as file,
    ):
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs.update(dataclasses.asdict(record.progress))
        file.attrs["sequence"] = record.sequence
        file.attrs["classes"] = json.dumps(record.classes)
        file.attrs["config"] = record.config
        file.attrs["action"] = record.action
        for name, array in arrays:
            dtype = h5py.string_dtype("ascii") if array.dtype == object else None
            file.create_dataset(_place(name, names), data=array, dtype=dtype)


def read(path: Path) -> Checkpoint:
    """Opens a checkpoint. The file stays open for as long as the result is kept."""
    first_bytes(path)
    with reading(path):
        file = h5py.File(path, "r", locking=False)
        record = _record(file.attrs, path)
        datasets = {
            place.replace(":", "/"): each for place, each in datasets_of(file, path).items()
        }
        entries = {name: Entry(each.shape, each.dtype.name) for name, each in datasets.items()}

    def read_array(name: str) -> Array:
        with reading(path):
            return np.asarray(datasets[name][()], datasets[name].dtype)

    return Checkpoint(path, entries, read_array, record, is_named=record.action == CONVERT)


def read_record(path: Path) -> Record:
    """Reads only a checkpoint's record, which is quick."""
    first_bytes(path)
    with reading(path), h5py.File(path, "r", locking=False) as file:
        return _record(file.attrs, path)


def datasets_of(file: Any, path: Path) -> dict[str, Any]:
    """Returns every dataset by its path, and refuses any that would read from another file."""
    links: list[str] = []
    file.visit_links(links.append)
    datasets = {}
    for name in links:
        is_own = isinstance(file.get(name, getlink=True), h5py.HardLink)
        if is_own and isinstance(item := file[name], h5py.Dataset):
            is_own = not (item.is_virtual or item.external)
            datasets[name] = item
        if not is_own:
            raise BadCheckpoint(
                f"{name!r} is a link to data elsewhere, which runner does not follow.",
                Origin(str(path)),
            )
    return datasets


def _record(attrs: Any, path: Path) -> Record:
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
    return Record(
        Progress(int(attrs["step"]), int(attrs["examples"]), float(attrs["epoch"])),
        tuple(json.loads(attrs["classes"])),
        str(attrs["config"]),
        int(attrs["sequence"]),
        str(attrs.get("action", "")),
    )


def _place(name: str, names: Collection[str]) -> str:
    *owners, last = name.split("/")
    prefixes = itertools.accumulate(owners, lambda prefix, part: f"{prefix}/{part}")
    pairs = zip(owners, prefixes, strict=True)
    return "".join(part + (":" if prefix in names else "/") for part, prefix in pairs) + last
