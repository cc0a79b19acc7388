"""The action that hands the experiment to the user."""

from __future__ import annotations

import code
import importlib
import importlib.util

from runner.cli.action import ACTIONS, Asset, Line
from runner.control import signals
from runner.sessions.train import Train

_BANNER = """\
session is a Train, which later actions go on from: try session.train(), or
dict(session.state().arrays()). config is a copy of its Config, for sessions of your own."""


@ACTIONS.register("interact", needs=Asset.NETWORK | Asset.TRAINING_DATA)
def interact(line: Line) -> None:
    """Open IPython, or else Python's console, with `session` and `config`."""
    with Train(line.experiment, line.state) as session, signals.released():
        names = {"session": session, "config": line.experiment.config.copy()}
        if importlib.util.find_spec("IPython"):
            print(_BANNER)
            importlib.import_module("IPython").start_ipython([], user_ns=names)
        else:
            code.interact(_BANNER, local=names, exitmsg="")
        line.change(session.state())
