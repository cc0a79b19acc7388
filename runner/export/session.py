"""The session behind `export-model`."""

from __future__ import annotations

import json
import logging
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from runner import outputs
from runner.checkpoint.stored import Checkpoint
from runner.config.settings import Settings
from runner.data.fields import NamedArrays
from runner.data.order import Shuffled
from runner.data.preprocess import STEPS
from runner.data.sources.base import SPLITS
from runner.engine.engine import Engine
from runner.engine.inference import load_for_inference, trained
from runner.errors import RunError, UserError, listing
from runner.experiment.experiment import Experiment
from runner.export import latency, outliers, runtimes
from runner.export.formats import EXPORTERS, Model, size_of
from runner.export.settings import ExportSettings
from runner.export.summary import Difference, Latency, Summary
from runner.lazy import Array, Tensor, hushed, np, tf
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

log = logging.getLogger(__name__)

_UNKNOWN_OP = re.compile(r"'tf\.(\w+)' op is neither|No Op registered for (\w+)")
_COMPARED, _DRAFT_CALIBRATION = 8, 2
_CPU = "/device:CPU:0"
"""Where both sides of the check run. A GPU multiplies in TF32, which alone can exceed `_EXACT`."""
_EXACT, _ROUNDED = 1e-3, 0.3
"""The error that is allowed, as a share of the outputs' size: in floats, and where values that lie
near a threshold may round or be gated either way."""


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
        self._exporter, self._left_out = EXPORTERS[self._settings.format], list[int]()
        self._check_batch_size_is_free()
        with self._engine.building():
            self._build()
        with self._engine.starting():
            load_for_inference(self._engine, start)

    def export(self) -> Summary:
        """Returns the sizes. If it fails, whatever was at the path is left as it was."""
        path, values = self._settings.destination(self._network.name), HostValues(self.state().read)
        self._left_out = self._find_outliers() if self._settings.int8 else []
        model = self._model(values, self._settings.calibration)
        inputs = next(self._usual_batches(_COMPARED + len(self._left_out)))
        with outputs.one_warning():
            with outputs.replacing(path, moves_folder=True) as draft:
                with self._converting(model), tf.device(_CPU):
                    self._exporter.write(model, draft)
                    found = self._exporter.run(model, draft, inputs)
                differences = self._compare(found, self._predict(inputs))
                size, timed = size_of(draft), self._latency(draft)
            outputs.write_text(Path(f"{path}.json"), json.dumps(model.about, indent=2) + "\n")
        return Summary(path, *self._count_weights(model, values), size, differences, timed)

    def draft(self, folder: Path) -> Path:
        """Writes the network somewhere new within `folder`, only to be timed and weighed.

        Nothing checks it, and int8's ranges are too rough to predict with.
        """
        model = self._model(HostValues(self.state().read), _DRAFT_CALIBRATION)
        path = Path(tempfile.mkdtemp(dir=folder), f"draft{self._exporter.suffix}")
        with self._converting(model), tf.device(_CPU):
            self._exporter.write(model, path)
        return path

    def _latency(self, path: Path) -> Latency | None:
        if not self._exporter.has_runtime:
            return None
        return Latency(latency.measure([path])[0], runtimes.kind_of(path).runtime())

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
            self._examples, self._name_of = len(source), source.name_of
            self._order = Shuffled(len(source), experiment.system.seed)
            self._input = engine.open(source, self._order, "validate")
            self._batch = self._renamed(self._input.next().fields)

    def _renamed(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Gives inputs or outputs the names that they have in the export."""
        return {self._names[name]: each for name, each in tensors.items()}

    def _restored(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Gives inputs or outputs back the names that they have in the model."""
        return {name: tensors[new] for name, new in self._names.items() if new in tensors}

    def _batches(self, count: int) -> Iterator[tuple[Array, NamedArrays]]:
        """Yields indices and inputs for `count` examples, preprocessed as for evaluation.

        Without data, the inputs are random.
        """
        if not self._examples:
            random = np.random.RandomState(0)
            shapes = {name: (count, *each.shape[1:]) for name, each in self._given.items()}
            yield np.arange(count), {k: random.randn(*x).astype("f4") for k, x in shapes.items()}
            return
        session, count = self._engine.session, min(count, self._examples)
        self._input.seek(session, 0)
        indices, size = self._order.indices(np.arange(count)), self._engine.layout.batch_size
        for start in range(0, count, size):
            batch = session.run(self._batch, self._input.feeds(1))
            yield indices[start : start + size], {k: x[: count - start] for k, x in batch.items()}

    def _usual_batches(self, count: int) -> Iterator[NamedArrays]:
        """Yields the inputs of `_batches` without the outliers."""
        for indices, batch in self._batches(count):
            if (is_usual := ~np.isin(indices, self._left_out)).any():
                yield {name: each[is_usual] for name, each in batch.items()}

    def _find_outliers(self) -> list[int]:
        """Returns the indices of the examples that calibration leaves out, and warns of them."""
        indices, peaks = [], []
        for each, inputs in self._batches(self._settings.calibration):
            indices.append(each)
            peaks.append(outliers.peaks([*inputs.values(), *self._predict(inputs).values()]))
        found = np.concatenate(indices)[outliers.among(np.concatenate(peaks))].tolist()
        if found:
            log.warning(
                "int8's ranges leave out %d of %d examples, whose inputs or outputs are over %d "
                "times the usual size: %s. The export clips such values, so check that data.",
                *(len(found), sum(map(len, indices)), outliers.FACTOR),
                listing(map(self._name_of, sorted(found)), most=3),
            )
        return found

    def _predict(self, inputs: NamedArrays) -> NamedArrays:
        """Returns the session's outputs, which the export must match."""
        feeds = {self._given[name]: each for name, each in inputs.items()}
        return self._engine.session.run(self._expected, feeds)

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
            "trained": {"dataset": self._experiment.name, **asdict(self._engine.metadata.progress)},
            "conventions": self._experiment.conventions,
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

    def _model(self, values: HostValues, examples: int) -> Model:
        """Bakes the weights' overriders into their `values`. Those on activations stay as ops.

        int8 finds its ranges on that many `examples`.
        """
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
        calibration = partial(self._usual_batches, examples) if settings.int8 else None
        build = partial(self._outputs_of, network)
        shapes = {name: tuple(each.shape[1:]) for name, each in self._given.items()}
        return Model(arrays, build, shapes, self._about(), calibration)

    @contextmanager
    def _converting(self, model: Model) -> Iterator[None]:
        """Hides a converter's messages, and traces its failure to a layer."""
        try:
            with hushed(tells_of_failure=False), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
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

    def _compare(self, found: NamedArrays, expected: NamedArrays) -> dict[str, Difference]:
        """Returns each output's largest difference. Raises a RunError if they are too far off."""
        is_rough = self._settings.int8 or any(
            ACTIVATION in node.overriders for node in self._network.nodes
        )
        pairs = zip(
            *(self._task.parts_of(self._restored(x)) for x in (found, expected)), strict=True
        )
        error = np.max(
            [np.linalg.norm(a - b) / np.maximum(np.linalg.norm(b), 1e-6) for a, b in pairs]
        )
        if not error <= (_ROUNDED if is_rough else _EXACT):
            remedy = "Try another export.format"
            if self._settings.int8:
                scaling = "Make the inputs of like size, fine-tune" if len(self._given) > 1 else ""
                remedy = f"{scaling or 'Fine-tune'} with int8.yaml, or set export.int8=false"
            raise RunError(
                f"the export's outputs are {error:.1%} off the session's, so it is not kept. "
                f"{remedy}."
            )
        return {name: Difference.between(found[name], each) for name, each in expected.items()}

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
