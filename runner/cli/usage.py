"""The command's options, and the text of `--help`."""

from __future__ import annotations

import itertools
import textwrap

from runner import shipped
from runner.cli.actions import ACTIONS
from runner.cli.describe.declared import summary
from runner.config.plugins import ADDITIONS, Addition
from runner.config.settings import Settings
from runner.experiment.sections import SECTIONS

USAGE = """\
Usage:
  runner [options] [--] [<word>...]

Words apply from left to right, and each action sees the configuration as it stands there:
  FILE.yaml     Merge a file: one of yours, or a shipped one.
  FILE.py       Import a plug-in. This needs --allow-code.
  key=value     Override one setting. The key is a dotted path, and the value is YAML.
  ACTION        Run an action.

Options:
  --allow-code        Let the configuration run Python: plug-ins, !eval, !exec and imported names.
  --completion=SHELL  Print a script that completes words in bash or zsh.
  -h --help           Show this text.
  --version           Show the version.
"""

_EXAMPLES = """\
Examples:
  runner lenet5.yaml digits.yaml train eval
  runner lenet5.yaml digits.yaml system.num_gpus=2 train eval-all export info profile-timeline
  runner lenet5.yaml fashion_mnist.yaml momentum.yaml system.max_epochs=5 train eval
"""


def help_text() -> str:
    """Returns the usage with every action, some examples and the shipped files."""
    actions = [
        _row(name, action.function.__doc__ or "") for name, action in sorted(ACTIONS.items())
    ]
    whole = (path for path in shipped.files() if path.parent.name != "parts")
    folders = itertools.groupby(whole, key=lambda path: path.parent.name)
    files = [_row(folder, " ".join(path.name for path in paths)) for folder, paths in folders]
    added = [_row(each.name, _about(each)) for each in ADDITIONS if each.table is not SECTIONS]
    plugins = ["Plug-ins:", *added, ""] * bool(added)
    return "\n".join(
        [USAGE, "Actions:", *actions, "", *plugins, _EXAMPLES, "Shipped files:", *files]
    )


def _about(addition: Addition) -> str:
    """Describes a plug-in's class for `--help`: its kind, its summary and its own settings."""
    inherited = getattr(addition.table, "base", Settings).declared()
    own = [k for k, each in addition.cls.declared().items() if each is not inherited.get(k)]
    kind = addition.kind + ", in the place of runner's own" * (addition.displaced is not None)
    text = f"({kind}) {summary(addition.cls)}"
    return f"{text} Settings: {', '.join(own)}." if own else text


def _row(name: str, text: str) -> str:
    return textwrap.fill(
        " ".join(text.split()) or "(no description)",
        width=100,
        initial_indent=f"  {name:<17} ",
        subsequent_indent=" " * 20,
        break_on_hyphens=False,
    )
