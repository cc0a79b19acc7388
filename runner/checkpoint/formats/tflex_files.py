"""Reads the checkpoints of the original tflex library, from which `runner.tflex` takes its name.

A checkpoint is either `model-<step>.hdf5`, whose arrays are all float32, or pickled (name, value)
pairs in `model-<step>.npy` or in the parts `model-<step>-<k>.npy`. Arrays have the names of
tensors, such as `scope/w:0`; the `:0` is dropped on reading.
"""

from __future__ import annotations

import glob
import re
from dataclasses import replace
from pathlib import Path

from runner.checkpoint.formats import hdf5, pickles
from runner.checkpoint.stored import (
    BadCheckpoint,
    Checkpoint,
    Entry,
    Metadata,
    Progress,
    first_bytes,
    reading,
)
from runner.errors import Origin
from runner.lazy import Array, np

PICKLED = ".npy"
_STEP = re.compile(r"(.*?-(\d+))(-\d+)?")
_OUTPUT = re.compile(r":\d+$")


def name_of(path: Path) -> str:
    """Returns the name of the checkpoint that a pickled file is, or is a part of."""
    match = _STEP.fullmatch(path.stem)
    return match[1] if match else path.stem


def parts_of(base: Path) -> list[Path]:
    """Returns the pickled files of the checkpoint `base`, such as `run/model-100`, in order."""
    paths = map(Path, glob.glob(f"{glob.escape(str(base))}*{PICKLED}"))
    parts = [path for path in paths if name_of(path) == base.name and path.is_file()]
    return sorted(parts, key=lambda path: (len(path.name), path.name))


def read_hdf5(path: Path) -> Checkpoint:
    """Opens tflex's HDF5 checkpoint, and refuses an HDF5 file whose names are not tensors'."""
    with reading(path):
        found = hdf5.datasets_of(hdf5.open_file(path), path)
        if not (found and all(map(_OUTPUT.search, found))):
            raise BadCheckpoint(
                "is an HDF5 file, but no checkpoint of runner's or tflex's. The convert action "
                "reads it.",
                Origin(str(path)),
            )
        datasets = {_OUTPUT.sub("", name): each for name, each in found.items()}
        entries = {name: Entry(each.shape, each.dtype.name) for name, each in datasets.items()}

    def read_array(name: str) -> Array:
        with reading(path):
            return np.asarray(datasets[name][()])

    return Checkpoint(path, entries, read_array, _metadata(path), keeps_dtypes=False)


def read_pickled(path: Path) -> Checkpoint:
    """Reads the checkpoint that `path` is, or is a part of."""
    arrays: dict[str, Array] = {}
    for part in parts_of(path.with_name(name_of(path))) or [path]:
        if first_bytes(part):
            with reading(part), part.open("rb") as file:
                pairs = pickles.load_npy(file, part)
                arrays |= {_OUTPUT.sub("", name): np.asarray(value) for name, value in pairs}
    if not arrays:
        raise BadCheckpoint("is empty. Load another, or copy it again.", Origin(str(path)))
    return replace(Checkpoint.in_memory(arrays, _metadata(path)), path=path, keeps_dtypes=False)


def _metadata(path: Path) -> Metadata:
    """Returns metadata that holds only the step, taken from the file's name."""
    match = _STEP.fullmatch(path.stem)
    return Metadata(Progress(step=int(match[2]) if match else 0))
