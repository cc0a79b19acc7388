"""Features: what a layer of a trained network makes of each image."""

from __future__ import annotations

import logging
from contextlib import closing

from runner.checkpoint.stored import Checkpoint
from runner.engine.engine import Engine
from runner.engine.inference import Predictor, trained
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.experiment.prediction import EmbedSettings
from runner.lazy import Array, np
from runner.net.shapes import show

log = logging.getLogger(__name__)


def embed(experiment: Experiment, start: Checkpoint | None) -> dict[str, Array]:
    """Returns the `paths` of the inputs of `test` as [N], and their `features` as float32 [N, C].

    A feature map, or a sequence of tokens, is averaged over its positions.
    """
    experiment, start = trained(experiment, start)
    experiment = experiment.with_any_classes()
    layer, source = _layer_of(experiment), experiment.source("test")
    shape = experiment.network.shapes[layer]
    averaged = ", averaged over its positions" if np.prod(shape[:-1]) > 1 else ""
    log.info("The features are the output of %s: %s%s.", layer, show(shape), averaged)
    engine, paths = Engine(experiment), list[str]()
    predictor = Predictor(
        engine, start, source, "test", fields=(), network=experiment.network.up_to(layer)
    )
    features = np.empty((len(source), shape[-1]), np.float32)
    with closing(engine):
        for batch in predictor.batches("embed"):
            means = batch.predictions[layer].mean(axis=tuple(range(1, len(shape))))
            features[len(paths) : len(paths) + len(means)] = means
            paths += map(source.name_of, batch.indices)
    return {"paths": np.array(paths, str), "features": features[: len(paths)]}


def _layer_of(experiment: Experiment) -> str:
    settings = experiment.section(EmbedSettings)
    layer = settings.features_in(experiment.network, experiment.task.output)
    if any(
        node.name in experiment.unsized_layers for node in experiment.network.up_to(layer).nodes
    ):
        raise UserError(
            f"embed.layer: {layer!r} depends on the number of classes, and there is no data to "
            "count them in. Set dataset.task.num_classes, or name an earlier layer.",
            settings.origin("layer"),
        )
    return layer
