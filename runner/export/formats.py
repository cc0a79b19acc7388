"""The formats of `export-model`. Each writes a file, which `runtimes.py` opens."""

from __future__ import annotations

import importlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from runner.checkpoint.formats import packed
from runner.data.fields import NamedArrays
from runner.export import onnx_graphs, runtimes, tflite_graphs
from runner.export.runtimes import ABOUT, ABOUT_KEY, InputSpec
from runner.lazy import Array, Tensor, np, onnx, tf
from runner.net.network import Network

_OPSET = 17


@dataclass(frozen=True)
class Model:
    """A network with its overriders baked into its `arrays`, or another part of a file.

    Attributes:
        build: Gives the outputs by name, from some arrays and a batch of the inputs by name.
        about: The class names and the preprocessing, as JSON data.
        calibration: Yields batches of inputs, if the export is to be int8.
        is_inner: Whether other parts go around it, which it must take and give floats for.
    """

    arrays: Mapping[str, Array]
    build: Callable[[Mapping[str, Array], Mapping[str, Tensor]], dict[str, Tensor]]
    inputs: Mapping[str, InputSpec]
    about: Mapping[str, Any] = field(default_factory=dict)
    calibration: Callable[[], Iterator[NamedArrays]] | None = None
    is_inner: bool = False

    @property
    def signature(self) -> list[Any]:
        """The inputs, as TensorFlow describes them."""
        return [tf.TensorSpec(*spec, name) for name, spec in self.inputs.items()]

    def function(self) -> Any:
        """Returns a `tf.function` whose weights are constants, with an argument for each input."""
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        arguments = inspect.Signature([inspect.Parameter(name, kind) for name in self.inputs])

        def serve(*inputs: Tensor, **named: Tensor) -> dict[str, Tensor]:
            outputs = self.build(self.arrays, arguments.bind(*inputs, **named).arguments)
            return {name: tf.identity(each, name) for name, each in outputs.items()}

        serve.__signature__ = arguments  # type: ignore[attr-defined]
        return tf.function(serve, self.signature, autograph=False)


class Exporter:
    """A way of storing a model."""

    suffix: ClassVar[str]
    modules: ClassVar[tuple[str, ...]] = ()
    """What it needs from the extra of its own name."""
    has_runtime: ClassVar[bool] = True
    """Whether the file runs without runner, and so has a latency."""

    def suited(self, network: Network) -> Network:
        """Returns a network that computes the same, in the ops that suit the format best."""
        return network

    def write(self, model: Model, path: Path) -> None:
        """Makes a file or a folder."""
        raise NotImplementedError

    def join(self, parts: Sequence[Path], about: Mapping[str, Any], path: Path) -> None:
        """Makes one file that runs in turn the `parts`, which `write` made.

        It takes the first one's inputs, and gives the last one's outputs. Each input of a later
        part is the latest output of that name.
        """
        raise NotImplementedError

    def run(self, model: Model, path: Path, inputs: NamedArrays) -> NamedArrays:
        """Returns the outputs of what `write` made."""
        return runtimes.load(path)(inputs)


class SavedModel(Exporter):
    suffix = "_saved_model"

    def write(self, model: Model, path: Path) -> None:
        module = tf.Module()
        module.serve = model.function()
        tf.saved_model.save(module, str(path), signatures=module.serve)
        (path / ABOUT).parent.mkdir()
        (path / ABOUT).write_text(json.dumps(model.about))

    def join(self, parts: Sequence[Path], about: Mapping[str, Any], path: Path) -> None:
        loaded = [tf.saved_model.load(str(each)) for each in parts]

        def build(_: Any, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
            given = dict(inputs)
            for function in (each.signatures["serving_default"] for each in loaded):
                outputs = function(**{k: given[k] for k in function.structured_input_signature[1]})
                given |= outputs
            return outputs

        self.write(Model({}, build, runtimes.load(parts[0]).inputs, about), path)


class TfLite(Exporter):
    suffix = ".tflite"

    def suited(self, network: Network) -> Network:
        return tflite_graphs.with_global_means(network)

    def write(self, model: Model, path: Path) -> None:
        function = model.function().get_concrete_function()
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
        if (batches := model.calibration) is not None:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: _one_by_one(batches())
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            if not model.is_inner:
                converter.inference_input_type = converter.inference_output_type = tf.int8
        path.write_bytes(converter.convert())

    def join(self, parts: Sequence[Path], about: Mapping[str, Any], path: Path) -> None:
        tflite_graphs.join(parts, path)


class Onnx(Exporter):
    suffix = ".onnx"
    modules = ("tf2onnx", "onnxruntime")

    def write(self, model: Model, path: Path) -> None:
        convert = importlib.import_module("tf2onnx.convert")
        proto, _ = convert.from_function(model.function(), model.signature, opset=_OPSET)
        onnx_graphs.fold_padding_into_pools(proto)
        onnx_graphs.round_up_scales(proto)
        if model.calibration is not None:
            proto = onnx_graphs.quantized(proto, _one_by_one(model.calibration()))
        self._save(proto, model.about, path)

    def join(self, parts: Sequence[Path], about: Mapping[str, Any], path: Path) -> None:
        self._save(onnx_graphs.joined([onnx.load(each) for each in parts]), about, path)

    def _save(self, proto: Any, about: Mapping[str, Any], path: Path) -> None:
        proto.metadata_props.add(key=ABOUT_KEY, value=json.dumps(about))
        path.write_bytes(proto.SerializeToString())


class Packed(Exporter):
    suffix = ".packed.hdf5"
    has_runtime = False

    def write(self, model: Model, path: Path) -> None:
        packed.write(path, model.arrays, model.about)

    def run(self, model: Model, path: Path, inputs: NamedArrays) -> NamedArrays:
        outputs = model.build(dict(packed.read(path).arrays()), _constants(inputs))
        return {name: np.asarray(each) for name, each in outputs.items()}


EXPORTERS: Mapping[str, Exporter] = {
    "saved_model": SavedModel(),
    "tflite": TfLite(),
    "onnx": Onnx(),
    "packed": Packed(),
}


def size_of(path: Path) -> int:
    """Returns the bytes of an export, which is a file or a folder."""
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())


def _constants(arrays: NamedArrays) -> dict[str, Tensor]:
    return {name: tf.constant(each) for name, each in arrays.items()}


def _one_by_one(batches: Iterator[NamedArrays]) -> Iterator[NamedArrays]:
    for batch in batches:
        for rows in zip(*batch.values(), strict=True):
            yield {name: row[None] for name, row in zip(batch, rows, strict=True)}
