"""A declarative experiment runner for TensorFlow.

The names in `__all__` are the public API. Everything else may change between releases.
"""

from runner import plugin, tflex
from runner.checkpoint.saver import Saver
from runner.cli.main import run
from runner.compress.search import Search
from runner.config.config import Config
from runner.errors import RunError, UserError
from runner.sessions.evaluate import Evaluate
from runner.sessions.profile import Profile
from runner.sessions.test import Test
from runner.sessions.train import Train

__all__ = [
    "Config",
    "Evaluate",
    "Profile",
    "RunError",
    "Saver",
    "Search",
    "Test",
    "Train",
    "UserError",
    "plugin",
    "run",
    "tflex",
]
