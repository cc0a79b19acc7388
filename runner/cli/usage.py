"""The command's options, and the text of `--help`."""

from __future__ import annotations

import itertools
import textwrap

from runner import shipped
from runner.cli.actions import ACTIONS

USAGE = """\
Usage:
  runner [options] [--] [<word>...]

Words apply from left to right, and each action sees the configuration as it stands there:
  FILE.yaml     Merge a file: one of yours, or a shipped one.
  key=value     Override one setting. The key is a dotted path, and the value is YAML.
  ACTION        Run an action.

Options:
  --allow-code        Let the configuration run Python: !eval, !exec and imported names.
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
    folders = itertools.groupby(shipped.files(), key=lambda path: path.parent.name)
    files = [_row(folder, " ".join(path.name for path in paths)) for folder, paths in folders]
    return "\n".join([USAGE, "Actions:", *actions, "", _EXAMPLES, "Shipped files:", *files])


def _row(name: str, text: str) -> str:
    return textwrap.fill(
        " ".join(text.split()),
        width=100,
        initial_indent=f"  {name:<18}",
        subsequent_indent=" " * 20,
        break_on_hyphens=False,
    )
