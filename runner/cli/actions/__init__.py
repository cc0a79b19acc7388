"""One small function for each action. Importing this package registers them all."""

from runner.cli.action import ACTIONS
from runner.cli.actions import (
    checking,
    comparing,
    compressing,
    converting,
    describing,
    exporting,
    interacting,
    plotting,
    preparing,
    scoring,
    shrinking,
    training,
)

__all__ = [
    "ACTIONS",
    "checking",
    "comparing",
    "compressing",
    "converting",
    "describing",
    "exporting",
    "interacting",
    "plotting",
    "preparing",
    "scoring",
    "shrinking",
    "training",
]
