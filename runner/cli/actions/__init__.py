"""One small function for each action. Importing this package registers them all."""

from runner.cli.actions import describing, scoring, training
from runner.cli.run import ACTIONS

__all__ = ["ACTIONS", "describing", "scoring", "training"]
