"""All that a plug-in needs. `docs/plugins.md` says which members of these classes are public.

Importing this does not import TensorFlow, and neither does taking `tf` from here.
"""

from runner.config.settings import setting
from runner.data.preprocess import Step
from runner.data.sources.arrays import Arrays
from runner.data.sources.base import BadExample, Examples, Format, Source
from runner.lazy import tf
from runner.net.shapes import ShapeError
from runner.overriders import Overrider
from runner.plugin.actions import Action
from runner.plugin.layers import Layer
from runner.plugin.registration import register
from runner.tasks import Task

__all__ = [
    "Action",
    "Arrays",
    "BadExample",
    "Examples",
    "Format",
    "Layer",
    "Overrider",
    "ShapeError",
    "Source",
    "Step",
    "Task",
    "register",
    "setting",
    "tf",
]
