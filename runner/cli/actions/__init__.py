"""One small function for each action. Importing this package registers them all."""

from runner.cli.actions import (
    checking,
    comparing,
    compressing,
    converting,
    describing,
    interacting,
    plotting,
    preparing,
    scoring,
    training,
)
from runner.cli.run import ACTIONS

__all__ = [
    "ACTIONS",
    "checking",
    "comparing",
    "compressing",
    "converting",
    "describing",
    "interacting",
    "plotting",
    "preparing",
    "scoring",
    "training",
]
