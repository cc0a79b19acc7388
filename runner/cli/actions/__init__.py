"""One small function for each action. Importing this package registers them all."""

from runner.cli.actions import converting, describing, plotting, preparing, scoring, training
from runner.cli.run import ACTIONS

__all__ = ["ACTIONS", "converting", "describing", "plotting", "preparing", "scoring", "training"]
