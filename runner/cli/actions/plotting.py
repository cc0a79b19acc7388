"""Actions that draw a network."""

from __future__ import annotations

import logging

from runner.cli.action import ACTIONS, Asset, Line
from runner.experiment.experiment import Experiment
from runner.plot.drawings import draw_all, draws_gates

log = logging.getLogger(__name__)


def _needs(experiment: Experiment) -> Asset:
    settings = experiment.system.plot
    if settings.features or draws_gates(experiment):
        return Asset.WEIGHTS | Asset.VALIDATION_DATA
    return Asset.WEIGHTS if settings.parameters else Asset.NOTHING


@ACTIONS.register("plot", needs=Asset.NETWORK, also_needs=_needs)
def plot(line: Line) -> None:
    """Draw the checkpoint's feature maps, weight histograms and wiring, as PNG."""
    log.info("Wrote the pictures in %s.", draw_all(line.experiment, line.state))
