"""Actions that draw a network."""

from __future__ import annotations

import logging

from runner.cli.run import ACTIONS, Asset, Run
from runner.sessions.plot import draw_all

log = logging.getLogger(__name__)


# Whether it needs weights and data as well depends on system.plot, so the session looks for those.
@ACTIONS.register("plot", needs=Asset.NETWORK)
def plot(run: Run) -> None:
    """Draw the checkpoint's feature maps, weight histograms and wiring, as PNG."""
    log.info("Wrote the pictures in %s.", draw_all(run.experiment, run.state))
