"""Finds and reads the file of weights to convert. Its content, not its suffix, gives its format.

A folder stands for its `model.safetensors`, `pytorch_model.bin` or SavedModel variables, or for the
checkpoint that its manifest names. A pickled dictionary's nested keys are joined by `/`, and the
tensors of a foreign HDF5 file are named by their paths.
"""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.checkpoint import formats
from runner.checkpoint.convert import hub, pytorch
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.formats import bundle, hdf5, pickles
from runner.checkpoint.stored import BadCheckpoint, Checkpoint, Metadata, first_bytes, reading
from runner.errors import Origin, UserError, brief, listing, suggest
from runner.lazy import Array, h5py, np, tf

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
"""The keys under which PyTorch training scripts usually save the model's state dict."""
_PICKLE_STARTS = (b"\x80", b"(", b"}", b"ccollections")


def locate(name: str, origin: Origin) -> Path:
    """Returns the file of weights that `name` means: a file, a checkpoint prefix or a folder."""
    path = Path(os.path.expanduser(name))
    inside = (*hub.FILES, "variables/variables", bundle.newest_in(path) or hub.FILES[0])
    for base in (path, *(path / each for each in inside)):
        if found := base if os.path.isfile(base) else formats.locate(base):
            return found
    if os.path.isdir(path):
        known = RunFolder(path).files() or [each.name for each in sorted(path.glob("[!.]*"))]
        raise UserError(
            f"{path} is a folder. Name the weights in it; it has {listing(known) or 'nothing'}.",
            origin,
        )
    beside = [each.name for each in path.parent.glob("*")] if os.path.isdir(path.parent) else []
    raise UserError(
        f"there is no file {brief(name)}. convert.from takes a local file, or "
        f"{hub.PREFIX}owner/name. {suggest(path.name, beside)}",
        origin,
    )


def read(path: Path) -> Checkpoint:
    """Returns the tensors in a file of any known format, or raises BadCheckpoint."""
    if formats.is_tensorflow(path) or formats.is_own(path):
        return formats.read(path)
    with reading(path, zipfile.BadZipFile, zlib.error, EOFError, MemoryError):
        arrays = _arrays(path)
    if not arrays:
        raise BadCheckpoint(
            "holds no named arrays. Save the weights as a dictionary of them.", Origin(str(path))
        )
    return Checkpoint.in_memory(arrays, Metadata())


def _arrays(path: Path) -> dict[str, Array]:
    """Detects the format of a file from its first bytes, and returns its arrays by name."""
    start = first_bytes(path)
    if h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            datasets = hdf5.datasets_of(file, path)
            return {name: np.asarray(each[()]) for name, each in datasets.items()}
    if start.startswith(b"PK\x03\x04"):
        return _archive(path)
    # A safetensors file starts with a length that may look like a pickle, so it is tested first.
    if start[4:9] == b"\0\0\0\0{":
        return _safetensors(path)
    with path.open("rb") as raw:
        if start.startswith(b"\x93NUMPY"):
            return _named(pickles.load_npy(raw, path), "/")
        if pytorch.LEGACY_MARK in start:
            return _state(pytorch.load_legacy(raw, path))
        if start.startswith(_PICKLE_STARTS):
            return _named(pickles.Unpickler(raw, path).load(), "/")
    raise BadCheckpoint(
        "is in no format that convert reads: safetensors, a TensorFlow checkpoint, HDF5, .npz, a "
        "pickled dictionary or a PyTorch state. Was it downloaded whole?",
        Origin(str(path)),
    )


def _archive(path: Path) -> dict[str, Array]:
    """Reads a zip archive: either PyTorch's or an `.npz`."""
    with zipfile.ZipFile(path) as archive:
        if name := pytorch.pickle_in(archive):
            return _state(pytorch.load_zip(archive, name, path))
        values = {}
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as file:
                    values[name.removesuffix(".npy")] = pickles.load_npy(file, path)
        return _named(values, "/")


def _safetensors(path: Path) -> dict[str, Array]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    _ = tf.bfloat16  # NumPy knows that type once TensorFlow is imported.
    with reading(path, SafetensorError, AttributeError):
        return load_file(path)


def _state(value: Any) -> dict[str, Array]:
    """Returns the arrays of a PyTorch state dict, which may be nested in a training checkpoint."""
    for key in _WRAPPERS:
        if isinstance(value, Mapping) and isinstance(value.get(key), Mapping):
            return _named(value[key], ".")
    return _named(value, ".")


def _named(root: Any, separator: str) -> dict[str, Array]:
    """Returns the arrays within nested containers, each named by the keys that lead to it."""
    arrays: dict[str, Array] = {}
    seen: dict[int, Any] = {}  # A pickled container may hold itself.

    def visit(value: Any, keys: tuple[str, ...]) -> None:
        is_array = isinstance(value, np.ndarray)
        if is_array and not value.dtype.hasobject:
            if (name := separator.join(keys)) in arrays:
                raise ValueError(f"two arrays are named {brief(name)}")
            if keys:
                arrays[name] = np.asarray(value)
        elif is_array and not value.ndim:  # How np.save wraps a dictionary.
            visit(value.item(), keys)
        elif (is_array or isinstance(value, dict | list | tuple)) and id(value) not in seen:
            seen[id(value)] = value
            for key, item in dict.items(value) if isinstance(value, dict) else enumerate(value):
                visit(item, (*keys, key.decode() if isinstance(key, bytes) else str(key)))

    visit(root, ())
    return arrays
