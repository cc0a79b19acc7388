"""The formats of `export-model`. Each writes a file, and runs it in the format's own runtime."""

from __future__ import annotations

import importlib
import importlib.util
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from runner.checkpoint.formats import packed
from runner.lazy import Array, Tensor, np, tf

INPUT, OUTPUT = "images", "outputs"
ABOUT = "assets.extra/runner.json"
"""Within a SavedModel. It also marks the folder as one that an export may replace."""
_OPSET = 17


@dataclass(frozen=True)
class Model:
    """A network with its overriders baked into its `arrays`.

    Attributes:
        build: Gives the network's output, from some arrays and a batch of images of `shape`.
        about: The class names and the preprocessing, as JSON data.
        calibration: Yields batches of images, if the export is to be int8.
    """

    arrays: Mapping[str, Array]
    build: Callable[[Mapping[str, Array], Tensor], Tensor]
    shape: tuple[int, ...]
    about: Mapping[str, Any]
    calibration: Callable[[], Iterator[Array]] | None

    @property
    def signature(self) -> list[Any]:
        """The input, whose batch size is free."""
        return [tf.TensorSpec([None, *self.shape], tf.float32, INPUT)]

    def function(self) -> Any:
        """Returns a `tf.function` whose weights are constants."""

        def serve(images: Tensor) -> dict[str, Tensor]:
            return {OUTPUT: tf.identity(self.build(self.arrays, images), OUTPUT)}

        return tf.function(serve, self.signature, autograph=False)


class Exporter:
    """A way of storing a model."""

    suffix: ClassVar[str]
    modules: ClassVar[tuple[str, ...]] = ()
    """What it needs from the extra of its own name."""

    def write(self, model: Model, path: Path) -> None:
        """Makes a file or a folder."""
        raise NotImplementedError

    def run(self, model: Model, path: Path, images: Array) -> Array:
        """Returns the outputs of what `write` made."""
        raise NotImplementedError


class SavedModel(Exporter):
    suffix = "_saved_model"

    def write(self, model: Model, path: Path) -> None:
        module = tf.Module()
        module.serve = model.function()
        tf.saved_model.save(module, str(path), signatures=module.serve)
        (path / ABOUT).parent.mkdir()
        (path / ABOUT).write_text(json.dumps(model.about))

    def run(self, model: Model, path: Path, images: Array) -> Array:
        loaded = tf.saved_model.load(str(path))
        return loaded.signatures["serving_default"](**{INPUT: tf.constant(images)})[OUTPUT].numpy()


class TfLite(Exporter):
    suffix = ".tflite"

    def write(self, model: Model, path: Path) -> None:
        function = model.function().get_concrete_function()
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
        if (batches := model.calibration) is not None:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: (
                [x[None]] for each in batches() for x in each
            )
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = converter.inference_output_type = tf.int8
        path.write_bytes(converter.convert())

    def run(self, model: Model, path: Path, images: Array) -> Array:
        return run_tflite(path, images)


class Onnx(Exporter):
    suffix = ".onnx"
    modules = ("tf2onnx", "onnxruntime")

    def write(self, model: Model, path: Path) -> None:
        convert = importlib.import_module("tf2onnx.convert")
        proto, _ = convert.from_function(model.function(), model.signature, opset=_OPSET)
        proto.metadata_props.add(key="runner", value=json.dumps(model.about))
        path.write_bytes(proto.SerializeToString())

    def run(self, model: Model, path: Path, images: Array) -> Array:
        runtime = importlib.import_module("onnxruntime")
        session = runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        return session.run([OUTPUT], {INPUT: images})[0]


class Packed(Exporter):
    suffix = ".packed.hdf5"

    def write(self, model: Model, path: Path) -> None:
        packed.write(path, model.arrays, model.about)

    def run(self, model: Model, path: Path, images: Array) -> Array:
        return np.asarray(model.build(dict(packed.read(path).arrays()), tf.constant(images)))


EXPORTERS: Mapping[str, Exporter] = {
    "saved_model": SavedModel(),
    "tflite": TfLite(),
    "onnx": Onnx(),
    "packed": Packed(),
}


def run_tflite(path: Path, images: Array) -> Array:
    """Runs a TFLite file on float images, in LiteRT if that is installed."""
    has_litert = importlib.util.find_spec("ai_edge_litert")
    module = importlib.import_module("ai_edge_litert.interpreter") if has_litert else tf.lite
    interpreter = module.Interpreter(model_path=str(path))
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(given["index"], images.shape)
    interpreter.allocate_tensors()
    step, zero = given["quantization"]
    if step:
        images = np.round(images / step + zero).clip(-128, 127).astype(np.int8)
    interpreter.set_tensor(given["index"], images)
    interpreter.invoke()
    outputs, (step, zero) = interpreter.get_tensor(result["index"]), result["quantization"]
    return step * (outputs.astype(np.float32) - zero) if step else outputs
