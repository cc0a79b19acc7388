"""Preprocessing steps. Importing this package registers them all."""

from runner.data.preprocess import colour, crops, geometry, letterbox, resized_crops
from runner.data.preprocess.augment import policies, warps
from runner.data.preprocess.base import STEPS, ImageShape, Moment, Stage, Step
from runner.data.preprocess.recipe import Preprocess, Recipe

__all__ = [
    "STEPS",
    "ImageShape",
    "Moment",
    "Preprocess",
    "Recipe",
    "Stage",
    "Step",
    "colour",
    "crops",
    "geometry",
    "letterbox",
    "policies",
    "resized_crops",
    "warps",
]
