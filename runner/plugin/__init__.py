"""All that a plug-in needs, as `docs/plugins.md` describes it.

Importing this does not import TensorFlow, and neither does taking `tf` from here.
"""

from runner.config.settings import setting
from runner.data.sources.base import BadExample
from runner.lazy import tf
from runner.net.shapes import ShapeError
from runner.plugin.actions import Action
from runner.plugin.comparisons import Metric, Term
from runner.plugin.formats import Arrays, Examples, Format, Source
from runner.plugin.hooks import Hook
from runner.plugin.layers import Layer
from runner.plugin.overriders import Overrider
from runner.plugin.registration import register
from runner.plugin.steps import Step
from runner.plugin.tasks import Task
from runner.report.metrics import Scale

__all__ = [
    "Action",
    "Arrays",
    "BadExample",
    "Examples",
    "Format",
    "Hook",
    "Layer",
    "Metric",
    "Overrider",
    "Scale",
    "ShapeError",
    "Source",
    "Step",
    "Task",
    "Term",
    "register",
    "setting",
    "tf",
]
