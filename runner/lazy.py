"""The large libraries, imported on first use so that help and error messages are fast."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

__all__ = [
    "Array",
    "Tensor",
    "Tensors",
    "before_tensorflow_runs",
    "h5py",
    "hushed",
    "np",
    "onnx",
    "onnxruntime",
    "prepare_tensorflow",
    "tf",
    "v1",
    "without_collections",
]

Tensor = Any
"""A `tf.Tensor`. TensorFlow ships no types, so this alias is for the reader."""
Tensors = Mapping[str, Tensor]
"""Tensors by name."""

_IMPORTING = threading.RLock()
"""Guards the import of TensorFlow, which several data-reading threads may need at once."""
_DUE: list[Callable[[], None]] = []
"""The function, if any, that `before_tensorflow_runs` has yet to call."""


class _LazyModule:
    """Stands in for a module, and imports it when one of its attributes is first read."""

    def __init__(self, load: Callable[[], ModuleType]) -> None:
        self._load = load

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)  # Tools that inspect a module must not set off imports.
        value = getattr(self._load(), name)
        setattr(self, name, value)
        return value


@contextmanager
def hushed(*, tells_of_failure: bool = True) -> Iterator[None]:
    """Hides Python's standard output, and all that Python or C++ writes to standard error.

    If the block raises and `tells_of_failure` is set, the hidden text is printed after all.
    """
    sys.stderr.flush()
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace") as held,
        os.fdopen(os.dup(2), "w", encoding="utf-8") as real,
    ):
        os.dup2(held.fileno(), 2)
        try:
            with redirect_stdout(held):
                yield
        except Exception:
            held.seek(0)
            real.write(held.read() if tells_of_failure else "")
            raise
        finally:
            sys.stderr.flush()
            os.dup2(real.fileno(), 2)


@contextmanager
def _keras_held_back() -> Iterator[None]:
    """Stops TensorFlow from importing Keras early, which is a quarter of its import time."""
    name, modules = "keras.src.optimizers", cast(dict[str, Any], sys.modules)
    modules.setdefault(name, None)  # Importing it now fails, which TensorFlow allows for.
    try:
        yield
    finally:
        if modules[name] is None:
            del modules[name]


@contextmanager
def without_collections() -> Iterator[None]:
    """Pauses the garbage collector, which would scan a large import or graph over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def prepare_tensorflow() -> None:
    """Sets the environment variables that TensorFlow reads at start-up, unless they are set."""
    # Without this, every Session gets the number of threads that the process's first one had.
    os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")
    if "tensorflow" not in sys.modules:
        # Level 3, because finding no CUDA driver is logged as an error.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        # CUDA then numbers GPUs as nvidia-smi does.
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        if os.uname().machine == "x86_64":
            # TensorFlow turns oneDNN on for some of these CPUs only, and it helps the others too.
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def before_tensorflow_runs(set_up: Callable[[], None]) -> None:
    """Calls `set_up` as soon as TensorFlow is imported, in place of any that is still waiting."""
    with _IMPORTING:
        _DUE[:] = [set_up]
        if "tensorflow" in sys.modules:
            _tensorflow()


def _tensorflow() -> ModuleType:
    """Imports TensorFlow without its start-up messages, and returns it."""
    with _IMPORTING:
        prepare_tensorflow()
        if "tensorflow" not in sys.modules:
            # The oneDNN banner ignores the log level.
            with _keras_held_back(), without_collections(), hushed():
                importlib.import_module("tensorflow").get_logger().setLevel("ERROR")
        if _DUE:
            _DUE.pop()()
    return importlib.import_module("tensorflow")


def _onnxruntime() -> ModuleType:
    """Imports onnxruntime, which would otherwise report each use to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


if TYPE_CHECKING:
    import h5py
    import numpy as np
    import numpy.typing
    import onnx
    import onnxruntime
    import tensorflow as tf
    from tensorflow.compat import v1

    Array = numpy.typing.NDArray[Any]
else:
    h5py = _LazyModule(lambda: importlib.import_module("h5py"))
    np = _LazyModule(lambda: importlib.import_module("numpy"))
    onnx = _LazyModule(lambda: importlib.import_module("onnx"))
    onnxruntime = _LazyModule(_onnxruntime)
    tf = _LazyModule(_tensorflow)
    v1 = _LazyModule(lambda: _tensorflow().compat.v1)
    Array = Any
