"""The session behind `export-model`."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from runner import atomic
from runner.checkpoint.stored import Checkpoint
from runner.config.settings import Settings
from runner.data.fields import NamedArrays
from runner.data.order import Shuffled
from runner.data.preprocess import STEPS
from runner.data.sources.base import SPLITS
from runner.engine.engine import Engine
from runner.engine.inference import load_for_inference, trained
from runner.errors import RunError, UserError
from runner.experiment.experiment import Experiment
from runner.export.formats import EXPORTERS, Model
from runner.export.settings import ExportSettings
from runner.lazy import Tensor, hushed, np, tf
from runner.net import passes
from runner.net.context import Mode
from runner.net.forward import declare, forward, outputs_of, placeholders
from runner.net.modules import INPUT, OUTPUT
from runner.net.network import Network
from runner.overriders.chains import ACTIVATION, GRADIENT
from runner.overriders.levels import Int8Quantizer
from runner.overriders.site import HostValues
from runner.roles import Role
from runner.sessions.base import Session
from runner.tasks import Task

_UNKNOWN_OP = re.compile(r"'tf\.(\w+)' op is neither|No Op registered for (\w+)")
_COMPARED = 8
_CPU = "/device:CPU:0"
"""Where both sides of the check run. A GPU multiplies in TF32, which alone can exceed `_EXACT`."""
_EXACT, _ROUNDED = 1e-3, 0.3
"""The error that is allowed, as a share of the outputs' size: in floats, and where values that lie
near a threshold may round or be gated either way."""


@dataclass(frozen=True)
class Summary:
    """What an export came to. `ideal` counts only the bits of the weights that are kept."""

    path: Path
    weights: int
    density: float
    ideal: int
    size: int
    differences: Mapping[str, float]

    @property
    def difference(self) -> float:
        """The largest difference of any output from the session's."""
        return max(self.differences.values())

    def __str__(self) -> str:
        each = ", ".join(f"{name} {value:.2g}" for name, value in self.differences.items())
        detail = f" ({each})" if len(self.differences) > 1 else ""
        return (
            f"{os.path.relpath(self.path)}: its outputs are within {self.difference:.2g} of the "
            f"session's{detail}\ndensity: {self.density:.2%} of {self.weights:,} weights\n"
            f"theoretical size: {self._compared(self.ideal)}\n"
            f"real size: {self._compared(self.size)}"
        )

    def _compared(self, size: int) -> str:
        ratio = 4 * self.weights / max(size, 1) or 1
        side = "below" if ratio >= 1 else "above"
        return f"{size:,} bytes, {max(ratio, 1 / ratio):.1f}x {side} float32"


class Export(Session):
    """Writes the loaded network for another runtime, once it is seen to compute the same there."""

    def __init__(self, experiment: Experiment, start: Checkpoint | None = None) -> None:
        self._experiment, start = trained(experiment, start)
        self._settings = self._experiment.section(ExportSettings)
        self._task, network = self._experiment.task, self._experiment.network
        self._network, self._engine = passes.for_inference(network), Engine(self._experiment)
        self._names = {name: name for name in (*network.inputs, *network.outputs)}
        if list(self._names) == [INPUT, OUTPUT]:
            self._names = {INPUT: "images", OUTPUT: "outputs"}
        self._check_batch_size_is_free()
        with self._engine.building():
            self._build()
        with self._engine.starting():
            load_for_inference(self._engine, start)

    def export(self) -> Summary:
        """Returns the sizes. If it fails, whatever was at the path is left as it was."""
        path, values = self._settings.destination(self._network.name), HostValues(self.state().read)
        model, inputs = self._model(values), next(self._batches(_COMPARED))
        feeds = {self._given[name]: each for name, each in inputs.items()}
        expected = self._engine.session.run(self._expected, feeds)
        with atomic.staged(path, overwrite=True) as draft:
            differences = self._compare(self._write_and_run(model, draft, inputs), expected)
            size = sum(each.stat().st_size for each in (draft, *draft.rglob("*")) if each.is_file())
        atomic.write_text(Path(f"{path}.json"), json.dumps(model.about, indent=2) + "\n")
        return Summary(path, *self._count_weights(model, values), size, differences)

    def _check_batch_size_is_free(self) -> None:
        experiment = self._experiment
        for name, other in declare(self._network, experiment.system.batch_size_per_gpu + 1).items():
            if other.shape != experiment.parameters[name].shape and "/gradient/" not in name:
                raise self._refusal(other.layer, f"{name} has a value for each example of a batch")

    def _build(self) -> None:
        """Adds the outputs that the export must match, and the data to compare and calibrate on."""
        engine, experiment = self._engine, self._experiment
        network = self._network.keeping_overriders(lambda at, _: not at.startswith(f"{GRADIENT}."))
        self._given = self._renamed(placeholders(network, None))
        weights = engine.read_weights()
        with tf.device(_CPU):
            self._expected = self._outputs_of(network, weights, self._given)
        split = next(filter(experiment.catalog.is_present, SPLITS), None)
        self._examples = 0
        if split or self._settings.int8:  # A float export can do without data.
            source = experiment.source(split or "train")
            self._examples = len(source)
            order = Shuffled(len(source), experiment.system.seed)
            self._input = engine.open(source, order, "validate")
            self._batch = self._renamed(self._input.next().fields)

    def _renamed(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Gives inputs or outputs the names that they have in the export."""
        return {self._names[name]: each for name, each in tensors.items()}

    def _restored(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Gives inputs or outputs back the names that they have in the model."""
        return {name: tensors[new] for name, new in self._names.items() if new in tensors}

    def _batches(self, count: int) -> Iterator[NamedArrays]:
        """Yields inputs for `count` examples in all, preprocessed as for evaluation, or random."""
        if not self._examples:
            random = np.random.RandomState(0)
            yield {
                k: random.randn(count, *x.shape[1:]).astype("f4") for k, x in self._given.items()
            }
            return
        session, count = self._engine.session, min(count, self._examples)
        self._input.seek(session, 0)
        for start in range(0, count, self._engine.layout.batch_size):
            batch = session.run(self._batch, self._input.feeds(1))
            yield {name: each[: count - start] for name, each in batch.items()}

    def _outputs_of(
        self, network: Network, weights: Mapping[str, Any], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        mode = Mode(lambda each: tf.convert_to_tensor(weights[each.name]))
        tensors, _ = forward(network, self._restored(inputs), mode)
        predictions = self._task.predict(outputs_of(network, tensors))
        return self._renamed({k: tf.cast(each, tf.float32) for k, each in predictions.items()})

    def _about(self) -> dict[str, Any]:
        """Returns what a program needs to know to feed the export, and to read its outputs."""
        task, recipe = self._task, self._task.recipe("validate")
        names = {kind: name for name, kind in STEPS.items()}
        own = [k for k, each in task.declared().items() if each is not Task.declared().get(k)]
        return {
            "classes": self._experiment.classes.names,
            "first_class_at": int(task.background_class.use),
            "task": {k: v for k, v in _plain(task).items() if k in own},
            "inputs": {name: list(each.shape[1:]) for name, each in self._given.items()},
            "outputs": list(self._expected),
            "input": {"shape": recipe.shape, "scale": "RGB or grey in 0..1, before the steps"},
            "moment": recipe.moment.as_dict(),
            "steps": [
                _plain(step) | {"type": names.get(type(step), "fit")} for step in recipe.steps
            ],
        }

    def _model(self, values: HostValues) -> Model:
        """Bakes the weights' overriders into their `values`. Those on activations stay as ops."""
        settings, parameters = self._settings, self._experiment.parameters
        # TFLite does the int8 rounding itself. Its imitation counts steps, which int8 cannot hold.
        network = self._network.keeping_overriders(
            lambda target, each: (
                target == ACTIVATION and not (settings.int8 and isinstance(each, Int8Quantizer))
            ),
        )
        arrays = {name: values[name] for name in declare(network, 1)}
        for each in (each for each in self._experiment.attachments if each.kind == "variable"):
            arrays[each.scope] = each.overridden(values) + np.float32(0)  # That makes -0 a 0.
            # Loaded under these overriders again, the values must not go through them twice.
            switches = (name for name, p in parameters.items() if p.role is Role.SWITCH)
            arrays |= {k: np.array(False) for k in switches if k.startswith(f"{each.scope}/")}
        calibration = (lambda: self._batches(settings.calibration)) if settings.int8 else None
        build = partial(self._outputs_of, network)
        shapes = {name: tuple(each.shape[1:]) for name, each in self._given.items()}
        return Model(arrays, build, shapes, self._about(), calibration)

    def _write_and_run(self, model: Model, path: Path, inputs: NamedArrays) -> NamedArrays:
        kind = EXPORTERS[self._settings.format]
        try:
            with hushed(tells_of_failure=False), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                kind.write(model, path)
                with tf.device(_CPU):
                    return kind.run(model, path, inputs)
        except (OSError, UserError, RunError):
            raise
        except Exception as error:  # Each converter has errors of its own, which name the op.
            match = _UNKNOWN_OP.search(str(error))
            layer = match and self._layer_with(match[1] or match[2], model)
            if not (match and layer):
                raise RunError(f"the export failed: {str(error)[:1000]}") from error
            raise self._refusal(layer, f"that has no op {match[1] or match[2]}") from error

    def _layer_with(self, kind: str, model: Model) -> str | None:
        """Returns the first layer that builds an op of this `kind`."""
        ops = model.function().get_concrete_function().graph.get_operations()
        names = [op.name for op in ops if op.type == kind]
        layers = (node.name for node in self._network.nodes)
        return next((each for each in layers if any(n.startswith(f"{each}/") for n in names)), None)

    def _compare(self, outputs: NamedArrays, expected: NamedArrays) -> dict[str, float]:
        """Returns each output's largest difference. Raises a RunError if they are too far off."""
        is_rough = self._settings.int8 or any(
            ACTIVATION in node.overriders for node in self._network.nodes
        )
        pairs = zip(
            *(self._task.parts_of(self._restored(x)) for x in (outputs, expected)), strict=True
        )
        error = np.max(
            [np.linalg.norm(a - b) / np.maximum(np.linalg.norm(b), 1e-6) for a, b in pairs]
        )
        if not error <= (_ROUNDED if is_rough else _EXACT):
            scaling = " and inputs of like size" if len(self._given) > 1 else ""
            raise RunError(
                f"the export's outputs are {error:.1%} off the session's, so it is not kept. Try "
                f"another export.format, or for int8 a larger export.calibration{scaling}."
            )
        return {name: float(abs(outputs[name] - each).max()) for name, each in expected.items()}

    def _count_weights(self, model: Model, values: HostValues) -> tuple[int, float, int]:
        """Returns the number of weights, the share that is kept, and the bytes that those need."""
        sizes = {
            k: model.arrays[k].size for k, p in self._experiment.parameters.items() if not p.state
        }
        kept, bits = dict.fromkeys(sizes, 1.0), dict.fromkeys(sizes, 32.0)
        for each in (each for each in self._experiment.attachments if each.kind == "variable"):
            kept[each.scope] = each.chain.density(each.site(values))
            bits[each.scope] = each.chain.bits(each.site(values)) or 32
        total = sum(sizes.values())
        ideal = sum(sizes[name] * kept[name] * bits[name] for name in sizes) / 8
        return total, sum(sizes[name] * kept[name] for name in sizes) / total, round(ideal)

    def _refusal(self, layer: str, cause: str) -> UserError:
        origin = self._network.node(layer).origin
        return UserError(
            f"layer {layer!r} cannot be exported as {self._settings.format}: {cause}. "
            "Change the layer, or export.format.",
            origin,
        )


def _plain(settings: Settings) -> dict[str, Any]:
    values = ((key, value) for key, value in settings.as_dict().items() if value is not None)
    return {key: _plain(value) if isinstance(value, Settings) else value for key, value in values}
