"""Reads pickles of NumPy arrays and plain containers, and refuses any that would run other code.

NumPy's own constructors trust a pickle's claims about memory layout, so the pickle is given
stand-ins that check their arguments.
"""

from __future__ import annotations

import functools
import math
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from runner.checkpoint.stored import DEFLATE_RATIO, BadCheckpoint, check_size, reading
from runner.errors import Origin, brief
from runner.lazy import np

_TYPE_CODE = re.compile(r"[biufcSUO]\d*")
_FAULTS = (pickle.UnpicklingError, EOFError, AttributeError, LookupError, ArithmeticError)


class Unpickler(pickle.Unpickler):
    """Reads pickles from `file`, naming `path` in errors. Override `admit` to allow more types."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote an array's bytes as text.
        self.path = path

    def load(self) -> Any:
        """Returns the next pickle's value, or raises BadCheckpoint."""
        with reading(self.path, MemoryError, *_FAULTS):
            return super().load()

    def find_class(self, module: str, name: str) -> Any:
        if (function := self.admit(f"{module}.{name}")) is None:
            raise BadCheckpoint(
                f"asks for the Python object {brief(f'{module}.{name}')}, and runner unpickles "
                "only arrays and plain containers. Save the weights alone, as a dictionary.",
                Origin(str(self.path)),
            )
        # A new function each time, since a pickle can set attributes on what it is given.
        return lambda *arguments: function(*arguments)

    def admit(self, name: str) -> Callable[..., Any] | None:
        """Returns the stand-in for the global `module.name` in a pickle, or None to refuse it."""
        return _ADMITTED.get(name.replace("._core.", ".core.").replace("__builtin__", "builtins"))


def load_npy(file: IO[bytes], path: Path) -> Any:
    """Returns the array in a `.npy` file, whose items may be pickled."""
    npy, start = np.lib.format, file.tell()
    with reading(path, MemoryError, EOFError):
        is_first = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        # It may be a compressed member of the archive at `path`.
        check_size(path, math.prod(shape) * dtype.itemsize, path.stat().st_size * DEFLATE_RATIO)
        if dtype.hasobject:
            return Unpickler(file, path).load()
        file.seek(start)
        return npy.read_array(file, allow_pickle=False)


class _DType:
    """Stands in for a dtype. Only the type code and the byte order are taken from the pickle."""

    def __init__(self, code: str, *flags: Any) -> None:
        self._code = code
        self._order: Any = "="  # NumPy checks it.

    def __setstate__(self, state: Any) -> None:
        self._order = state[1]

    def real(self) -> Any:
        """Returns the NumPy dtype, or raises ValueError for an unsupported one."""
        if not _TYPE_CODE.fullmatch(self._code):
            raise ValueError(f"it has an array of the unsupported type {brief(self._code)}")
        return np.dtype("O" if self._code[0] == "O" else self._code).newbyteorder(self._order)


@functools.cache
def _array_class() -> Any:
    """Returns an ndarray subclass that checks its pickled state.

    The class is defined here so that importing this module does not import NumPy.
    """

    class Unpickled(np.ndarray):
        def __setstate__(self, state: Any) -> None:
            shape, described, is_fortran, data = state[-4:]
            dtype = described.real()
            if dtype.hasobject and len(data) != math.prod(map(int, shape)):
                raise ValueError("an array's items do not fill its shape")
            super().__setstate__((1, shape, dtype, is_fortran, data))

    return Unpickled


def _empty_array(*ignored: Any) -> Any:
    return _array_class()(0)


def _from_buffer(data: Any, dtype: _DType, shape: Any, order: Any, axes: Any = None) -> Any:
    values = np.frombuffer(_bytes(data), dtype.real())
    if axes is not None:  # The array was contiguous in some other order of its axes.
        return values.reshape(shape).transpose(axes)
    return values.reshape(shape, order=order)


def _scalar(dtype: _DType, data: Any) -> Any:
    return np.frombuffer(_bytes(data), dtype.real())[0].item()


def _bytes(data: Any = b"", encoding: Any = None) -> bytes:
    return data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))


_ADMITTED: dict[str, Callable[..., Any]] = {
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.complex": complex,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.OrderedDict": OrderedDict,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.dtype": _DType,
    "numpy.ndarray": _empty_array,
}
