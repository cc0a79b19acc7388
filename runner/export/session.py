"""The session behind `export-model`."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from runner import atomic
from runner.config.settings import Settings
from runner.data.order import Shuffled
from runner.data.preprocess import STEPS
from runner.data.sources.base import Split
from runner.engine.inference import Inference
from runner.errors import RunError, UserError
from runner.export.formats import EXPORTERS, Model
from runner.lazy import Array, Tensor, hushed, np, tf, v1
from runner.net.context import Mode
from runner.net.forward import declare, forward
from runner.net.modules import INPUT
from runner.net.network import Network, Node
from runner.overriders import Overrider
from runner.overriders.chains import ACTIVATION, GRADIENT, Chain
from runner.overriders.levels import Int8Quantizer
from runner.overriders.site import Values
from runner.tasks import Task

_UNKNOWN_OP = re.compile(r"'tf\.(\w+)' op is neither|No Op registered for (\w+)")
_COMPARED = 8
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
    difference: float

    def __str__(self) -> str:
        return (
            f"{os.path.relpath(self.path)}: its outputs are within {self.difference:.2g} of the "
            f"session's\ndensity: {self.density:.2%} of {self.weights:,} weights\n"
            f"theoretical size: {self._compared(self.ideal)}\n"
            f"real size: {self._compared(self.size)}"
        )

    def _compared(self, size: int) -> str:
        ratio = 4 * self.weights / max(size, 1) or 1
        side = "below" if ratio >= 1 else "above"
        return f"{size:,} bytes, {max(ratio, 1 / ratio):.1f}x {side} float32"


class Export(Inference):
    """Writes the loaded network for another runtime, once it is seen to compute the same there."""

    def export(self) -> Summary:
        """Returns the sizes. If it fails, whatever was at the path is left as it was."""
        settings, state = self._experiment.exporting, self.state()
        path, values = settings.destination(self._network.name), Values(state.entries, state.read)
        model, images = self._model(values), next(self._images(_COMPARED))
        expected = self._session.run(self._expected, {self._given: images})
        with atomic.staged(path, overwrite=True) as draft:
            difference = self._compare(self._write_and_run(model, draft, images), expected)
            size = sum(each.stat().st_size for each in (draft, *draft.rglob("*")) if each.is_file())
        atomic.write_text(Path(f"{path}.json"), json.dumps(model.about, indent=2) + "\n")
        return Summary(path, *self._count_weights(model, values), size, difference)

    def _build(self) -> None:
        experiment, weights = self._experiment, self._values()
        for name, other in declare(self._network, self._system.batch_size_per_gpu + 1).items():
            if other.shape != experiment.parameters[name].shape and "/gradient/" not in name:
                raise self._refusal(other.layer, f"{name} has a value for each example of a batch")
        self._given = v1.placeholder(tf.float32, [None, *self._network.shapes[INPUT]])
        network = _keeping(self._network, lambda target, _: not target.startswith(f"{GRADIENT}."))
        self._expected = self._outputs_of(network, weights, self._given)
        if split := self._split():
            source = experiment.source(split)
            self._input = self._open(source, Shuffled(len(source), self._system.seed), "validate")
            self._batch = self._input.next()

    def _split(self) -> Split | None:
        """Returns the data to calibrate and compare on. A float export can do without."""
        splits: tuple[Split, ...] = ("train", "validate")
        found = next((each for each in splits if self._experiment.catalog.is_present(each)), None)
        return found or ("train" if self._experiment.exporting.int8 else None)

    def _images(self, count: int) -> Iterator[Array]:
        """Yields batches of `count` images in all, preprocessed as for evaluation."""
        if self._batches is None:
            yield np.random.RandomState(0).randn(count, *self._network.shapes[INPUT]).astype("f4")
            return
        self._input.seek(self._session, 0)
        count = min(count, self._examples)
        for start in range(0, count, self._layout.batch_size):
            yield self._session.run(self._batch.images, self._input.feeds(1))[: count - start]

    def _outputs_of(self, network: Network, weights: Mapping[str, Any], images: Tensor) -> Tensor:
        mode = Mode(lambda each: tf.convert_to_tensor(weights[each.name]))
        outputs = forward(network, images, mode)[0][network.output.name]
        return tf.cast(self._task.batch_predictions(outputs), tf.float32)

    def _about(self) -> dict[str, Any]:
        """Returns what a program needs to know to feed the export, and to read its outputs."""
        task, recipe = self._task, self._task.recipe("validate")
        names = {kind: name for name, kind in STEPS.items()}
        return {
            "classes": self._experiment.classes.names,
            "first_class_at": int(task.background_class.use),
            "task": {k: v for k, v in _plain(task).items() if k not in Task.declared()},
            "input": {"shape": recipe.shape, "scale": "RGB or grey in 0..1, before the steps"},
            "moment": recipe.moment.as_dict(),
            "steps": [
                _plain(step) | {"type": names.get(type(step), "fit")} for step in recipe.steps
            ],
        }

    def _model(self, values: Values) -> Model:
        settings = self._experiment.exporting
        # TFLite does the int8 rounding itself. Its imitation counts steps, which int8 cannot hold.
        network = _keeping(
            self._network,
            lambda target, each: (
                target == ACTIVATION and not (settings.int8 and isinstance(each, Int8Quantizer))
            ),
        )
        arrays = {name: values[name] for name in declare(network, 1)}
        for each in (each for each in self._experiment.attachments if each.kind == "variable"):
            arrays[each.scope] = each.overridden(values) + np.float32(0)  # That makes -0 a 0.
            # Loaded under these overriders again, the values must not go through them twice.
            switches = (name for name in self._weights if name.endswith(".enable"))
            arrays |= {k: np.array(False) for k in switches if k.startswith(f"{each.scope}/")}
        calibration = (lambda: self._images(settings.calibration)) if settings.int8 else None
        build = partial(self._outputs_of, network)
        return Model(arrays, build, self._network.shapes[INPUT], self._about(), calibration)

    def _write_and_run(self, model: Model, path: Path, images: Array) -> Array:
        kind = EXPORTERS[self._experiment.exporting.format]
        try:
            with hushed(tells_of_failure=False), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                kind.write(model, path)
                return kind.run(model, path, images)
        except (OSError, UserError, RunError):
            raise
        except Exception as error:  # Each converter has errors of its own, which name the op.
            match = _UNKNOWN_OP.search(str(error))
            layer = match and self._layer_with(match[1] or match[2], model)
            if not (match and layer):
                raise RunError(f"the export failed: {str(error)[:1000]}") from error
            raise self._refusal(layer, f"that has no op {match[1] or match[2]}") from error

    def _layer_with(self, kind: str, model: Model) -> str | None:
        ops = model.function().get_concrete_function().graph.get_operations()
        names = [op.name for op in ops if op.type == kind]
        layers = (node.name for node in self._network.nodes)
        return next((each for each in layers if any(n.startswith(f"{each}/") for n in names)), None)

    def _compare(self, outputs: Array, expected: Array) -> float:
        is_rough = self._experiment.exporting.int8 or any(
            ACTIVATION in node.overriders for node in self._network.nodes
        )
        pairs = zip(self._task.parts_of(outputs), self._task.parts_of(expected), strict=True)
        error = np.max(
            [np.linalg.norm(a - b) / np.maximum(np.linalg.norm(b), 1e-6) for a, b in pairs]
        )
        if not error <= (_ROUNDED if is_rough else _EXACT):
            raise RunError(
                f"the export's outputs are {error:.1%} off the session's, so it is not kept. Try "
                "another export.format, or for int8 a larger export.calibration."
            )
        return float(abs(outputs - expected).max())

    def _count_weights(self, model: Model, values: Values) -> tuple[int, float, int]:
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
        origin = next(node.origin for node in self._network.nodes if node.name == layer)
        return UserError(
            f"layer {layer!r} cannot be exported as {self._experiment.exporting.format}: {cause}. "
            "Change the layer, or export.format.",
            origin,
        )


def _keeping(network: Network, is_kept: Callable[[str, Overrider], bool]) -> Network:
    """Returns the network with only those overriders that pass, given each with its target."""

    def chains(node: Node) -> Iterator[tuple[str, Chain]]:
        for target, chain in node.overriders.items():
            if members := [each for each in chain.members if is_kept(target, each)]:
                yield target, Chain(members)

    nodes = (replace(node, overriders=dict(chains(node))) for node in network.nodes)
    return replace(network, nodes=tuple(nodes))


def _plain(settings: Settings) -> dict[str, Any]:
    values = ((key, value) for key, value in settings.as_dict().items() if value is not None)
    return {key: _plain(value) if isinstance(value, Settings) else value for key, value in values}
