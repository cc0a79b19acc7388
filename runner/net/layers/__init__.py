"""The layers. Importing this package registers them all."""

from runner.net.layers import (
    convolutions,
    gated,
    hadamard,
    joins,
    normalization,
    pools,
    rescaling,
    shaping,
    simple,
    upsampling,
    weighted,
)
from runner.net.layers.base import LAYERS, Cost, Layer
from runner.net.layers.transformer import attention, positions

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
    "upsampling",
    "weighted",
]
