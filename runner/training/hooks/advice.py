"""Warnings of settings that each work alone, but together train otherwise than the user thinks."""

from __future__ import annotations

import logging
import math

from runner.errors import listing
from runner.net.components.normalizers import BatchNorm
from runner.net.layers.base import Layer
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)

_STATISTICS = "statistics"
"""The hook state that has, for each layer whose statistics began afresh, the step when they did."""
_MOST_LEFT = 0.2
"""The share of their first values that moving statistics may keep without a warning."""


def warn_of_unconverted_weights(trainer: Trainer) -> None:
    """Warns if the run starts from random weights although `convert.from` names trained ones."""
    config = trainer.experiment.config
    if trainer.engine.loaded is None and "convert.from" in config and config["convert.from"]:
        log.warning(
            "training starts from random weights, and not from those of %s. Put convert before "
            "train to use those, or set convert.from=null%s to train from nothing.",
            config["convert.from"],
            " and train.freeze=[]" if trainer.settings.freeze else "",
        )


def warn_of_large_batch(trainer: Trainer) -> None:
    """Warns if one step takes more than an epoch, so that the epochs come to few steps."""
    epochs = trainer.experiment.system.max_epochs
    if epochs and trainer.step_size > trainer.epoch_size:
        log.warning(
            "a step's batch of %d is larger than the %d training examples, so %g epochs end at "
            "step %d. Lower system.batch_size_per_gpu, or raise system.max_epochs.",
            *(trainer.step_size, trainer.epoch_size, epochs),
            trainer.progress.step + trainer.steps_to(epochs),
        )


def warn_of_single_values(trainer: Trainer) -> None:
    """Warns if a batch norm gets one value for each channel, which it turns into a constant."""
    network = trainer.experiment.network
    if trainer.experiment.system.batch_size_per_gpu > 1:
        return
    learning = (node for node in network.nodes if node.name not in trainer.settings.frozen(network))
    normalized = (node.name for node in learning if _batch_norm_of(node.layer))
    if layers := [name for name in normalized if math.prod(network.shapes[name][:-1]) == 1]:
        log.warning(
            "batch norm gets one value for each channel in %s, so in training its output does not "
            "depend on the image. Raise system.batch_size_per_gpu; train.accumulate does not help.",
            listing(layers, 3),
        )


def warn_of_missing_updates(trainer: Trainer) -> None:
    """Warns if the run ends before its overriders have had the updates that they need."""
    experiment, steps = trainer.experiment, trainer.steps_left()
    compression = experiment.compression
    if steps < trainer.steps_to(trainer.settled_epoch) < math.inf:
        log.warning(
            "training ends at epoch %.4g, and compress.update completes the overriders only at "
            "epoch %.4g. Train for longer, or update sooner.",
            *(trainer.after(int(steps)).epoch, trainer.settled_epoch),
        )
    # A checkpoint that lacks overriders' state gets a like warning when it is loaded.
    is_never_updated = not (compression.update or trainer.engine.loaded)
    needs_update = any(each.chain.fits_input for each in experiment.attachments)
    if compression.rules and needs_update and is_never_updated:
        log.warning(
            "nothing updates the overriders before or during training, so they prune nothing "
            "and their ranges fit no values. Put overriders-update before train, or set "
            "compress.update."
        )


def note_fresh_statistics(trainer: Trainer) -> None:
    """Has checkpoints remember the layers whose moving statistics now have their first values."""
    engine, parameters = trainer.engine, trainer.experiment.parameters.values()
    variances = {p.layer: engine.weights[p.name] for p in parameters if "moving_variance" in p.name}
    if fresh := [k for k, x in engine.session.run(variances).items() if (x == 1).all()]:
        known = engine.metadata.hooks.get(_STATISTICS, {})
        trainer.keep_hook_state(_STATISTICS, known | dict.fromkeys(fresh, trainer.progress.step))


def warn_of_unsettled_statistics(trainer: Trainer, last_step: float) -> None:
    """Warns if batch norm's moving statistics are still near their first values at `last_step`."""
    network, starts = trainer.experiment.network, trainer.engine.metadata.hooks.get(_STATISTICS, {})
    learning = starts.keys() - trainer.settings.frozen(network)
    slow = {
        node.name: (norm.decay, steps)
        for node in network.nodes
        if node.name in learning and (steps := last_step - starts[node.name]) > 0
        if (norm := _batch_norm_of(node.layer)) and norm.decay**steps > _MOST_LEFT
    }
    if slow:
        decay, steps = max(slow.values())
        log.warning(
            "with a decay of %g, batch norm's moving statistics keep %.0f%% of their first values "
            "after %d steps, so scores and exports suffer. Train for longer, or set "
            "normalizer_params.decay to %g in %s.",
            *(decay, 100 * decay**steps, steps),
            min(0.9, math.floor(10 * 0.01 ** (1 / steps)) / 10),
            listing(slow, 3),
        )


def _batch_norm_of(layer: Layer) -> BatchNorm | None:
    normalizer = getattr(layer, "normalizer_fn", layer)
    return normalizer if isinstance(normalizer, BatchNorm) else None
