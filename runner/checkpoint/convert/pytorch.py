"""Reads the files that `torch.save` writes, without PyTorch.

Such a file holds a pickle, whose tensors are views of flat buffers called storages, and the bytes
of those storages. The bytes lie beside the pickle in a zip archive or, in the legacy format that
was usual before PyTorch 1.6, after it.
"""

from __future__ import annotations

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

from runner.checkpoint.formats import pickles
from runner.lazy import Array, np, tf

LEGACY_MARK = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
"""The magic number at the start of a file in the legacy format."""

_DTYPES = {
    "torch.BFloat16Storage": "bfloat16",
    "torch.BoolStorage": "bool",
    "torch.ByteStorage": "uint8",
    "torch.CharStorage": "int8",
    "torch.DoubleStorage": "float64",
    "torch.FloatStorage": "float32",
    "torch.HalfStorage": "float16",
    "torch.IntStorage": "int32",
    "torch.LongStorage": "int64",
    "torch.ShortStorage": "int16",
}


class _Storage(NamedTuple):
    data: Array
    kind: str


class _Unpickler(pickles.Unpickler):
    """Also reads PyTorch's tensors. `fetch(key, size)` returns the `size` bytes of a storage."""

    def __init__(self, file: IO[bytes], path: Path, fetch: Callable[[str, int], Array]) -> None:
        super().__init__(file, path)
        self._fetch = fetch
        self.storages: dict[str, _Storage] = {}

    def admit(self, name: str) -> Callable[..., Any] | None:
        if name in _DTYPES:
            return lambda: name
        return _ADMITTED.get(name) or super().admit(name)

    def persistent_load(self, identity: Any) -> _Storage:
        _, kind, key, _, count, *view = identity
        if any(view):
            raise ValueError("it has views of storages, as only PyTorch before 0.4 wrote them")
        if key not in self.storages:
            self.storages[key] = _Storage(
                self._fetch(key, int(count) * _dtype(kind()).itemsize), kind()
            )
        return self.storages[key]


def pickle_in(archive: zipfile.ZipFile) -> str | None:
    """Returns the name of the pickle in an archive of PyTorch's, or None for any other archive."""
    return next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)


def load_zip(archive: zipfile.ZipFile, name: str, path: Path) -> Any:
    """Returns what the pickle `name` in `archive` holds, with NumPy arrays in place of tensors."""
    folder = name.removesuffix("data.pkl")
    if f"{folder}byteorder" in archive.namelist() and archive.read(f"{folder}byteorder") == b"big":
        raise ValueError("it was saved on a big-endian machine")

    def fetch(key: str, size: int) -> Array:
        return np.frombuffer(archive.read(f"{folder}data/{key}"), np.uint8, size)

    with archive.open(name) as file:
        return _Unpickler(file, path, fetch).load()


def load_legacy(file: IO[bytes], path: Path) -> Any:
    """Returns what a file in the legacy format holds, with NumPy arrays in place of tensors."""
    for _ in ("mark", "version", "platform"):
        pickles.Unpickler(file, path).load()
    # The storages' bytes follow the pickle, so they start as zeros and are filled in below.
    unpickler = _Unpickler(file, path, lambda key, size: np.zeros(size, np.uint8))
    value, keys = unpickler.load(), pickles.Unpickler(file, path).load()
    if set(keys) != set(unpickler.storages):
        raise ValueError("it lacks the values of some tensors")
    for key in keys:
        data = unpickler.storages[key].data
        file.read(8)  # The count of values, which the pickle gave too.
        if len(stored := file.read(data.size)) < data.size:
            raise ValueError("it ends early")
        data[:] = np.frombuffer(stored, np.uint8)
    return value


def _dtype(kind: str) -> Any:
    name = _DTYPES[kind]
    return np.dtype(tf.bfloat16.as_numpy_dtype if name == "bfloat16" else name)


def _tensor(storage: _Storage, offset: int, shape: Any, strides: Any, *training: Any) -> Array:
    """Returns a bounds-checked view of `storage`. `offset` and `strides` count elements."""
    dtype = _dtype(storage.kind)
    steps = [int(stride) * dtype.itemsize for stride in strides]
    last = int(offset) + sum((int(n) - 1) * int(s) for n, s in zip(shape, strides, strict=True))
    if 0 in shape:
        return np.zeros(shape, dtype)
    if min([offset, *shape, *strides]) < 0 or (last + 1) * dtype.itemsize > storage.data.size:
        raise ValueError("a tensor reaches outside its storage")
    return np.ndarray(shape, dtype, storage.data, int(offset) * dtype.itemsize, steps)


_ADMITTED: dict[str, Callable[..., Any]] = {
    "torch.Size": tuple,
    "torch._utils._rebuild_parameter": lambda tensor, *training: tensor,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
}
