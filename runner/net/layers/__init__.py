"""The layers. Importing this package registers them all."""

from runner.net.layers import (
    attention,
    convolutions,
    gated,
    hadamard,
    joins,
    normalization,
    pools,
    positions,
    rescaling,
    shaping,
    simple,
    weighted,
)
from runner.net.layers.base import LAYERS, Cost, Layer

__all__ = [
    "LAYERS",
    "Cost",
    "Layer",
    "attention",
    "convolutions",
    "gated",
    "hadamard",
    "joins",
    "normalization",
    "pools",
    "positions",
    "rescaling",
    "shaping",
    "simple",
    "weighted",
]
