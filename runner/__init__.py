"""A declarative experiment runner for TensorFlow.

The names in `__all__` are the public API. Everything else may change between releases.
"""

# ruff: noqa: E402
import _signal  # type: ignore[import-not-found]  # Unlike `signal`, it takes no time to import.
import os
import sys

# The imports below are most of the command's start, and `main` runs only after them. A program
# that imports runner keeps its own handlers and encoding.
_program = sys.orig_argv[-len(sys.argv) :] if sys.argv[:1] == ["-m"] else sys.argv
if _program and os.path.basename(_program[0]) == "runner":
    for _number in (_signal.SIGINT, _signal.SIGTERM):
        _signal.signal(_number, lambda number, frame: os._exit(128 + number))
    from runner.control.encoding import use_unicode

    use_unicode()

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
