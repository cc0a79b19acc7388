"""Detects the format of a checkpoint, and opens it with that format's reader."""

from __future__ import annotations

import os
from pathlib import Path

from runner.checkpoint.formats import bundle, hdf5, packed, tflex_files
from runner.checkpoint.stored import Checkpoint, reading
from runner.lazy import h5py


def locate(base: Path) -> Path | None:
    """Returns a file of the checkpoint that `base` names, with or without its suffix."""
    files = (Path(f"{base}{hdf5.SUFFIX}"), base)
    found = next(filter(os.path.isfile, files), None) or bundle.index_of(base)
    return found or next(iter(tflex_files.parts_of(base)), None)


def is_tensorflow(path: Path) -> bool:
    """Tells whether `path` is the prefix of a TensorFlow checkpoint, or one of its files."""
    return bool(bundle.index_of(path)) or bundle.is_table(path)


def is_own(path: Path) -> bool:
    """Tells whether runner wrote `path`, as a checkpoint or in the packed format."""
    with reading(path):
        is_hdf5 = h5py.is_hdf5(path)
    attributes = hdf5.attributes_of(path) if is_hdf5 else set()
    return packed.VERSION_KEY in attributes or {"format_version", "record"} <= attributes


def read(path: Path) -> Checkpoint:
    """Opens a checkpoint of runner's, tflex's or TensorFlow's, by any of its files.

    Raises:
        BadCheckpoint: It is missing, incomplete, damaged or something else.
    """
    if path.suffix == tflex_files.PICKLED:
        return tflex_files.read_pickled(path)
    if is_tensorflow(path):
        return bundle.read(bundle.index_of(path) or path)
    if packed.VERSION_KEY in (attributes := hdf5.attributes_of(path)):
        return packed.read(path)
    return hdf5.read(path) if "format_version" in attributes else tflex_files.read_hdf5(path)
