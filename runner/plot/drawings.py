"""The `plot` action: draws a network's feature maps, weight histograms, gates and wiring.

It writes `<i>/input-<label>.png` and `<i>/<layer>.png` for validation image i, `<variable>.png`,
`gates/<layer>.png` and `wiring.png`, with each `/` in a name turned to `-`. A layer's feature maps
share one grey scale.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from runner import outputs
from runner.checkpoint.stored import Checkpoint
from runner.data.pipeline.order import Sequential
from runner.engine.engine import Engine
from runner.engine.inference import trained
from runner.errors import UserError, suggest
from runner.experiment.experiment import Experiment
from runner.net import passes
from runner.net.context import Mode
from runner.net.forward import forward
from runner.net.layers.gated import GatedConvolution
from runner.net.modules import INPUT
from runner.net.network import Network
from runner.overriders.channels import Gater
from runner.plot import wiring
from runner.plot.gating import channel_usage
from runner.report import pictures
from runner.report.progress import meter
from runner.sessions.base import Session

Drawing = tuple[str, Callable[[Path], None]]
"""A picture's path within the folder of plots, and what draws it there."""


class Plot(Session):
    """Reads the feature maps and weights of a checkpoint."""

    def __init__(self, experiment: Experiment, start: Checkpoint | None) -> None:
        self._experiment, start = trained(experiment, start)
        self._engine = Engine(self._experiment)
        with self._engine.building():
            if self._experiment.system.plot.features:
                self._build_maps()
        with self._engine.starting():
            self._engine.load(start, needs_weights=True)

    def features(self) -> Iterator[Drawing]:
        """Yields the first validation images, each with the output of every layer that has maps."""
        self._input.seek(self._engine.session, 0)
        batch, maps = self._engine.session.run([self._batch, self._maps], self._input.feeds(1))
        stems = _stems(maps)
        for index in batch.weights.nonzero()[0]:
            labels = sorted(set(self._field.labels_in(batch.fields[self._target][index])))[:8]
            name = f"{index}/{'-'.join(map(str, ('input', *labels)))}.png"
            yield name, partial(pictures.image, pixels=batch.fields[INPUT][index])
            for layer, values in maps.items():
                yield f"{index}/{stems[layer]}.png", partial(pictures.channels, maps=values[index])

    def parameters(self) -> Iterator[Drawing]:
        """Yields a histogram of each variable, which is read only as it is drawn."""
        layers, histogram = _chosen(self._experiment), pictures.Histogram()
        names = [
            name
            for name, p in self._experiment.parameters.items()
            if p.layer in layers and not p.state
        ]

        def draw(name: str, path: Path) -> None:
            histogram.draw(path, self._engine.session.run(self._engine.weights[name]), title=name)

        for name, stem in _stems(names).items():
            yield f"{stem}.png", partial(draw, name)

    def _build_maps(self) -> None:
        """Builds the forward pass on the first validation images, and keeps the maps to draw."""
        experiment, system = self._experiment, self._experiment.system
        source, self._target = experiment.source("validate"), experiment.catalog.target
        self._field, count = source.fields[self._target], min(system.plot.images, len(source))
        self._input = self._engine.open(
            source, Sequential(count), "validate", [self._target], count
        )
        self._batch, weights = self._input.next(), self._engine.read_weights()
        network = passes.for_inference(experiment.network)
        tensors, _ = forward(network, self._batch.fields, Mode(lambda p: weights[p.name]))
        self._maps = {
            name: tensors[name][..., : system.plot.channels]
            for name in _chosen(self._experiment)
            if tensors[name].shape.rank == 4
        }


def draw_all(experiment: Experiment, start: Checkpoint | None) -> Path:
    """Draws what `system.plot` asks for, and returns the folder of the pictures."""
    settings = experiment.system.plot
    folder = experiment.system.search_path.plot_folder(experiment.dataset.name)
    drawings: list[Drawing] = []
    if settings.wiring:
        network = experiment.as_trained(start or experiment.checkpoint()).network
        drawings += [
            ("wiring.png", partial(wiring.draw, boxes=_boxes(network), title=network.name))
        ]
    if draws_gates(experiment):
        usage = channel_usage(experiment, start)
        drawings += [
            (f"gates/{stem}.png", partial(pictures.usage, shares=usage[name], title=name))
            for name, stem in _stems(usage).items()
        ]
    if settings.features or settings.parameters:
        with Plot(experiment, start) as session:
            drawings += session.features() if settings.features else ()
            drawings += session.parameters() if settings.parameters else ()
            _draw(drawings, folder)
    elif drawings:
        _draw(drawings, folder)
    else:
        raise UserError(
            "there is nothing to plot. Set system.plot.features, .parameters or .wiring to true.",
            settings.origin("wiring"),
        )
    return folder


def draws_gates(experiment: Experiment) -> bool:
    """Tells whether gates are to be drawn, and the network has any."""
    return experiment.system.plot.gates and any(
        isinstance(node.layer, GatedConvolution)
        or any(isinstance(m, Gater) for chain in node.overriders.values() for m in chain.members)
        for node in experiment.network.nodes
    )


def _draw(drawings: list[Drawing], folder: Path) -> None:
    with meter("plot", len(drawings), unit="pictures") as shown, outputs.one_warning():
        for name, draw in drawings:
            draw(folder / name)
            shown.advance(1)


def _chosen(experiment: Experiment) -> list[str]:
    """Returns the names of the layers that `system.plot.layers` matches."""
    settings, names = experiment.system.plot, [node.name for node in experiment.network.nodes]
    matches: set[str] = set()
    for pattern in settings.layers:
        if not (found := fnmatch.filter(names, pattern)):
            raise UserError(
                f"system.plot.layers: no layer matches {pattern!r}. {suggest(pattern, names)}",
                settings.origin("layers"),
            )
        matches.update(found)
    return [name for name in names if name in matches]


def _boxes(network: Network) -> list[wiring.Box]:
    return [wiring.Box(name, "", network.shapes[name], ()) for name in network.inputs] + [
        wiring.Box(node.name, _kind(node.layer.type), network.shapes[node.name], node.inputs)
        for node in network.nodes
    ]


def _kind(name: object) -> str:
    return str(getattr(name, "__name__", name))


def _stems(names: Iterable[str]) -> dict[str, str]:
    """Returns a file name for each of `names`, distinct even where letter case is ignored."""
    stems: dict[str, str] = {}
    taken = {"wiring", "batch"}  # Other pictures in the same folder have these names.
    for name in names:
        stem = re.sub(r"[^\w.]", "-", name).encode()[:200].decode(errors="ignore").lstrip(".")
        while stem.lower() in taken:
            stem += "_"
        stems[name] = stem
        taken.add(stem.lower())
    return stems
