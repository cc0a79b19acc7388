"""Overriders replace a tensor with a function of it. Importing this package registers them all."""

from runner.overriders import channels, fixed, floating, levels, lowrank, pruners, wrappers
from runner.overriders.base import OVERRIDERS, Overrider

__all__ = [
    "OVERRIDERS",
    "Overrider",
    "channels",
    "fixed",
    "floating",
    "levels",
    "lowrank",
    "pruners",
    "wrappers",
]
