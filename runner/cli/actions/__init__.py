"""One small function for each action. Importing this package registers them all."""

from runner.cli.actions import (
    compressing,
    converting,
    describing,
    plotting,
    preparing,
    scoring,
    training,
)
from runner.cli.run import ACTIONS

__all__ = [
    "ACTIONS",
    "compressing",
    "converting",
    "describing",
    "plotting",
    "preparing",
    "scoring",
    "training",
]
