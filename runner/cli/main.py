"""The `runner` command."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from docopt import DocoptExit, docopt

from runner import shipped
from runner.cli import workers
from runner.cli.describe import completion
from runner.cli.perform import perform
from runner.cli.plan import plan
from runner.cli.usage import USAGE, help_text
from runner.config.config import Config, names_file
from runner.control import children, signals
from runner.errors import Mistakes, RunError, Stopped, UserError, listing
from runner.report import messages
from runner.tflex.workers.cluster import Cluster


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line. Returns its exit status, which `docs/command-line.md` lists."""
    children.follow_parent()
    if argv is None:  # The process is ours. Its last collection would spend a second on TensorFlow.
        atexit.register(gc.freeze)
    try:
        with messages.shown(), signals.owned():
            _command([word.strip() for word in (sys.argv[1:] if argv is None else argv)])
            sys.stdout.flush()
    except (UserError, RunError) as error:
        for each in error.errors if isinstance(error, Mistakes) else [error]:
            print(f"error: {each}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except Stopped as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # As in `runner ... info | head`. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0


def run(*words: str | os.PathLike[str], allow_code: bool = False) -> dict[str, Any]:
    """Does what the command line does with these words, and returns the actions' results by name.

    Raises:
        UserError, RunError: Where the command would exit with 2, or with 1.
    """
    with messages.shown():
        return perform(plan([os.fspath(word).strip() for word in words], allow_code=allow_code))


def _command(argv: Sequence[str]) -> None:
    """Prints help or the version, or runs the actions: here, or in `system.num_workers` workers."""
    try:
        arguments = docopt(USAGE, list(filter(None, argv)), default_help=False)
    except DocoptExit:
        raise UserError(
            f"cannot read the options {listing(word for word in argv if word.startswith('-'))}. "
            "There are --allow-code, --completion, --help and --version; settings are key=value, "
            "with no dashes."
        ) from None
    if arguments["--version"]:
        print(f"runner {shipped.version()}")
    elif (shell := arguments["--completion"]) or arguments["--help"] or not arguments["<word>"]:
        # Help and completion include plug-ins, and building a Config is what imports those.
        Config(*filter(names_file, arguments["<word>"]), allow_code=arguments["--allow-code"])
        print(completion.script(shell) if shell else help_text() + "\n", end="")
    else:
        actions = plan(arguments["<word>"], allow_code=arguments["--allow-code"])
        systems = [each.experiment.system for each in actions if each.action.workers == "together"]
        if len({each.num_workers for each in systems}) > 1:
            raise UserError("system.num_workers cannot change in a line. Set it before any action.")
        if systems and systems[0].num_workers > 1 and len(Cluster.find(systems[0])) == 1:
            raise Stopped(workers.supervise(argv, systems[0].num_workers))
        perform(actions)
