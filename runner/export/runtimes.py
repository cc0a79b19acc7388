"""Opens an exported file in its format's own runtime, which needs nothing but the file."""

from __future__ import annotations

import importlib
import importlib.util
import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from runner.data.fields import NamedArrays
from runner.errors import Origin, UserError
from runner.lazy import hushed, np, onnxruntime, tf, v1

ABOUT = "assets.extra/runner.json"
"""Within a SavedModel. It also marks the folder as one that an export may write into."""
ABOUT_KEY = "runner"
"""In the metadata of an ONNX file."""


class Unloadable(UserError):
    """A runtime refuses a file of its own format."""


class InputSpec(NamedTuple):
    """What a caller gives for one input. A side that is free, such as the batch's, is None."""

    shape: tuple[int | None, ...]
    dtype: str


class LoadedExport:
    """An exported file on the CPU, as a function from named arrays to named arrays.

    Where the file takes or gives int8 in place of real numbers, the function uses float32.

    Attributes:
        description: The JSON that `export-model` put into it, if its format has room for that.
    """

    description: str | None = None
    inputs: Mapping[str, InputSpec]

    def __init__(self, path: Path, threads: int) -> None:
        raise NotImplementedError

    @staticmethod
    def runtime() -> str:
        """Returns the name of the library that runs it."""
        raise NotImplementedError

    @staticmethod
    def recognises(path: Path) -> bool:
        """Tells by its content whether `path` is in this runtime's format."""
        raise NotImplementedError

    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        return self.bound(inputs)()

    def bound(self, inputs: NamedArrays) -> Callable[[], Any]:
        """Returns the runtime's own call on `inputs`, with all that can be done beforehand done."""
        raise NotImplementedError


class LoadedSavedModel(LoadedExport):
    def __init__(self, path: Path, threads: int) -> None:
        # A Session can have threads of its own, which eager mode cannot. -1 is the caller's thread.
        config = v1.ConfigProto(
            device_count={"GPU": 0},
            intra_op_parallelism_threads=threads,
            inter_op_parallelism_threads=-1,
        )
        self._session = v1.Session(graph=tf.Graph(), config=config)
        with self._session.graph.as_default():
            graph = v1.saved_model.load(self._session, [tf.saved_model.SERVING], str(path))
        signature = graph.signature_def[tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY]
        self._feeds, self._fetches = (
            {name: self._session.graph.get_tensor_by_name(x.name) for name, x in each.items()}
            for each in (signature.inputs, signature.outputs)
        )
        self.inputs = {k: InputSpec(tuple(x.shape), x.dtype.name) for k, x in self._feeds.items()}
        if (path / ABOUT).is_file():
            self.description = (path / ABOUT).read_text(errors="replace")

    @staticmethod
    def runtime() -> str:
        return "TensorFlow"

    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / "saved_model.pb").is_file()

    def bound(self, inputs: NamedArrays) -> Callable[[], Any]:
        feeds = {tensor: inputs[name] for name, tensor in self._feeds.items()}
        return partial(self._session.run, self._fetches, feeds)


class LoadedTfLite(LoadedExport):
    def __init__(self, path: Path, threads: int) -> None:
        has_litert = self.runtime() == "LiteRT"
        module = importlib.import_module("ai_edge_litert.interpreter") if has_litert else tf.lite
        self._interpreter = module.Interpreter(model_path=str(path), num_threads=threads)
        self._interpreter.allocate_tensors()
        signature = self._interpreter.get_signature_runner()
        self._inputs, self._outputs = signature.get_input_details(), signature.get_output_details()
        self.inputs = {
            name: InputSpec(
                tuple(None if side < 0 else side for side in each["shape_signature"].tolist()),
                "float32" if each["dtype"] == np.int8 else np.dtype(each["dtype"]).name,
            )
            for name, each in self._inputs.items()
        }

    @staticmethod
    def runtime() -> str:
        return "LiteRT" if importlib.util.find_spec("ai_edge_litert") else "TFLite"

    @staticmethod
    def recognises(path: Path) -> bool:
        return _start_of(path)[4:] == b"TFL3"

    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        self.bound(inputs)()
        outputs = {}
        for name, details in self._outputs.items():
            x, (step, zero) = (
                self._interpreter.get_tensor(details["index"]),
                details["quantization"],
            )
            outputs[name] = step * (x.astype(np.float32) - zero) if step else x
        return outputs

    def bound(self, inputs: NamedArrays) -> Callable[[], Any]:
        for name, details in self._inputs.items():
            self._interpreter.resize_tensor_input(details["index"], inputs[name].shape)
        self._interpreter.allocate_tensors()
        for name, details in self._inputs.items():
            x, (step, zero) = inputs[name], details["quantization"]
            if details["dtype"] == np.int8:
                x = np.round(x / step + zero).clip(-128, 127).astype(np.int8)
            self._interpreter.set_tensor(details["index"], x)
        return self._interpreter.invoke


class LoadedOnnx(LoadedExport):
    def __init__(self, path: Path, threads: int) -> None:
        if not importlib.util.find_spec("onnxruntime"):
            message = "ONNX needs an extra. In runner's checkout: pip install '.[onnx]'"
            raise UserError(message, Origin(str(path)))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # It would print each error that it raises.
        self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        self.description = self._session.get_modelmeta().custom_metadata_map.get(ABOUT_KEY)
        self._outputs = [each.name for each in self._session.get_outputs()]
        self.inputs = {
            each.name: InputSpec(
                tuple(side if isinstance(side, int) else None for side in each.shape),
                "uint8" if each.type == "tensor(uint8)" else "float32",
            )
            for each in self._session.get_inputs()
        }

    @staticmethod
    def runtime() -> str:
        return "onnxruntime"

    @staticmethod
    def recognises(path: Path) -> bool:
        return _start_of(path)[:1] == b"\x08"  # It has no mark, but starts with `ir_version`.

    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        return dict(zip(self._outputs, self.bound(inputs)(), strict=True))

    def bound(self, inputs: NamedArrays) -> Callable[[], Any]:
        return partial(self._session.run, self._outputs, {k: inputs[k] for k in self.inputs})


def kind_of(path: Path) -> type[LoadedExport]:
    """Returns the class that opens `path`, whatever its name is."""
    for kind in (LoadedSavedModel, LoadedTfLite, LoadedOnnx):
        if kind.recognises(path):
            return kind
    message = "is no SavedModel, TFLite file or ONNX file. Name one that export-model has written."
    raise UserError(message, Origin(str(path)))


def load(path: Path, threads: int = 1) -> LoadedExport:
    """Opens a SavedModel, a TFLite file or an ONNX file, without the runtime's messages."""
    kind = kind_of(path)
    try:
        with hushed(tells_of_failure=False), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return kind(path, threads)
    except UserError:
        raise
    except Exception as error:  # Each runtime has errors of its own.
        raise Unloadable(
            f"{kind.runtime()} cannot open it: {str(error)[:500].strip()} If the file is damaged, "
            "export the model again.",
            Origin(str(path)),
        ) from error


def _start_of(path: Path) -> bytes:
    if not os.path.isfile(path):
        return b""
    with path.open("rb") as file:
        return file.read(8)
