"""The session behind `export-model`."""

from __future__ import annotations

import json
import logging
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from runner import outputs
from runner.checkpoint.stored import Checkpoint
from runner.data.fields import NamedArrays
from runner.data.pipeline.order import Shuffled
from runner.data.sources import Source
from runner.data.sources.base import SPLITS
from runner.engine.engine import Engine
from runner.engine.inference import load_for_inference, trained
from runner.errors import RunError, UserError, listing
from runner.experiment.experiment import Experiment
from runner.export import about, latency, outliers, runtimes, standalone
from runner.export.about import About
from runner.export.conversion import CPU, Culprits, converting
from runner.export.formats import EXPORTERS, Model, size_of
from runner.export.runtimes import InputSpec
from runner.export.settings import ExportSettings
from runner.export.summary import Difference, Latency, Summary, relative_error
from runner.lazy import Array, Tensor, np, tf
from runner.net import passes
from runner.net.context import Mode
from runner.net.forward import declare, forward, outputs_of, placeholders
from runner.net.lean import lean, overridden_arrays
from runner.net.network import Network
from runner.overriders.chains import ACTIVATION, GRADIENT
from runner.overriders.channels import NetworkSlimmer
from runner.overriders.levels import Int8Quantizer
from runner.overriders.site import HostValues
from runner.roles import Role
from runner.sessions.base import Session

log = logging.getLogger(__name__)

_COMPARED, _DRAFT_CALIBRATION = 8, 2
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
        self._names = about.names_in_export(network)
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
        with outputs.one_warning():
            with outputs.replacing(path, moves_folder=True) as draft:
                if self._settings.preprocess:
                    description, differences = self._write_standalone(model, draft)
                else:
                    description, differences = model.about, self._write_checked(model, draft)
                size, timed = size_of(draft), self._latency(draft)
            outputs.write_text(Path(f"{path}.json"), json.dumps(description, indent=2) + "\n")
        return Summary(path, *self._count_weights(model, values), size, differences, timed)

    def draft(self, folder: Path) -> Path:
        """Writes the network somewhere new within `folder`, only to be timed and weighed.

        Nothing checks it, and int8's ranges are too rough to predict with.
        """
        model = self._model(HostValues(self.state().read), _DRAFT_CALIBRATION)
        path = Path(tempfile.mkdtemp(dir=folder), f"draft{self._exporter.suffix}")
        with converting(model, self._layers):
            self._exporter.write(model, path)
        return path

    def _write_checked(self, model: Model, path: Path) -> dict[str, Difference]:
        inputs = next(self._usual_batches(_COMPARED + len(self._left_out)))
        with converting(model, self._layers):
            self._exporter.write(model, path)
            found = self._exporter.run(model, path, inputs)
        return self._compare(found, self._predict(inputs))

    def _write_standalone(self, model: Model, path: Path) -> tuple[About, dict[str, Difference]]:
        """Writes the network between its preprocessing and the task's last steps."""
        shapes = {name: tuple(each.shape[1:]) for name, each in self._expected.items()}
        ends = standalone.Ends(self._experiment, self._source, shapes)
        description = {**model.about, **ends.describe()}
        with tempfile.TemporaryDirectory() as folder:
            before, network, after = parts = [Path(folder, f"part{n}") for n in range(3)]
            with converting(ends.before, ends.steps):
                self._exporter.write(ends.before, before)
                prepare = runtimes.load(before)
            differences = self._write_checked(replace(model, is_inner=True), network)
            with converting(ends.after, {}):
                self._exporter.write(ends.after, after)
                self._exporter.join(parts, description, path)
                ends.check(prepare, runtimes.load(network), runtimes.load(path))
        return description, differences

    def _latency(self, path: Path) -> Latency | None:
        if not self._exporter.has_runtime:
            return None
        image = latency.PHOTOGRAPH if self._settings.preprocess else None
        return Latency(latency.measure([path])[0], runtimes.kind_of(path).runtime(), image)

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
        with tf.device(CPU):
            self._expected = self._outputs_of(network, weights, self._given)
        split = next(filter(experiment.catalog.is_present, SPLITS), None)
        self._source: Source | None = None
        if split or self._settings.int8:  # A float export can do without data.
            self._source = source = experiment.source(split or "train")
            self._name_of = source.name_of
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
        if not self._source:
            random = np.random.RandomState(0)
            shapes = {name: (count, *each.shape[1:]) for name, each in self._given.items()}
            yield np.arange(count), {k: random.randn(*x).astype("f4") for k, x in shapes.items()}
            return
        session, count = self._engine.session, min(count, len(self._source))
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

    def _model(self, values: HostValues, examples: int) -> Model:
        """Bakes the weights' overriders into their `values`. Those on activations stay as ops.

        What they have removed is left out. int8 finds its ranges on that many `examples`.
        """
        settings, experiment = self._settings, self._experiment
        # TFLite does the int8 rounding itself. Its imitation counts steps, which int8 cannot hold.
        network = experiment.network.keeping_overriders(
            lambda target, each: (
                target == ACTIVATION and not (settings.int8 and isinstance(each, Int8Quantizer))
            ),
        )
        arrays = overridden_arrays(declare(network, 1), experiment.attachments, values)
        if not self._exporter.has_runtime:
            # The model's own files load it, and the values must not meet their overriders twice.
            scopes = tuple(f"{x.scope}/" for x in experiment.attachments if x.kind == "variable")
            switches = (k for k, each in experiment.parameters.items() if each.role is Role.SWITCH)
            arrays |= {name: np.array(False) for name in switches if name.startswith(scopes)}
        elif experiment.attachments:
            network, arrays = lean(network, arrays, experiment.attachments)
        network = passes.for_inference(network)
        calibration = partial(self._usual_batches, examples) if settings.int8 else None
        build = partial(self._outputs_of, self._exporter.suited(network))
        specs = {name: InputSpec(tuple(x.shape), "float32") for name, x in self._given.items()}
        description = about.describe(self._experiment, self._engine.metadata)
        return Model(arrays, build, specs, description, calibration)

    @property
    def _layers(self) -> Culprits:
        return {node.name: partial(self._refusal, node.name) for node in self._network.nodes}

    def _compare(self, found: NamedArrays, expected: NamedArrays) -> dict[str, Difference]:
        """Returns each output's largest difference. Raises a RunError if they are too far off."""
        chains = (each.chain for each in self._experiment.attachments if each.target == ACTIVATION)
        is_rough = self._settings.int8 or not all(
            isinstance(member, NetworkSlimmer) for each in chains for member in each.members
        )
        pairs = zip(
            *(self._task.parts_of(self._restored(x)) for x in (found, expected)), strict=True
        )
        error = np.max([relative_error(*pair) for pair in pairs])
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
        sizes = {k: values[k].size for k, p in self._experiment.parameters.items() if not p.state}
        kept, bits = dict.fromkeys(sizes, 1.0), dict.fromkeys(sizes, 32.0)
        for each in (each for each in self._experiment.attachments if each.kind == "variable"):
            kept[each.scope] = each.chain.density(each.site(values))
            bits[each.scope] = each.chain.bits(each.site(values)) or 32
        total, stored = sum(sizes.values()), sum(each.size for each in model.arrays.values())
        left = min(stored, sum(sizes[name] * kept[name] for name in sizes))
        ideal = min(4 * stored, sum(sizes[name] * kept[name] * bits[name] for name in sizes) / 8)
        return total, left / total, round(ideal)

    def _refusal(self, layer: str, cause: str) -> UserError:
        origin = self._network.node(layer).origin
        return UserError(
            f"layer {layer!r} cannot be exported as {self._settings.format}: {cause}. "
            "Change the layer, or export.format.",
            origin,
        )
