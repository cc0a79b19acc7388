"""Reads the value of a `key=value` argument.

It is YAML only where it looks meant so: a list, a mapping, quoted text or a tagged expression. All
else is one scalar, so that `batch #2`, `*.png` and `[old]/photos` arrive whole.
"""

from __future__ import annotations

import re
from typing import Any

from runner.config.language import syntax
from runner.config.language.spelling import Spelled
from runner.config.language.tree import Node
from runner.errors import Origin, UserError, nearest

_TAG = re.compile(r"(!\S+)\s")
_MAY_BE_YAML = re.compile(r"""[\[{'"]|- |.*:( |$)""")
_MUST_BE_YAML = re.compile(r"""(?!\[[^][]*\].|\{[^{}]*\}.)[\[{].*|"[^"]*\"""")
"""A bracket that the text does not go on after, as it does in a path, or double quotes."""


def parse_value(text: str, origin: Origin) -> Any:
    """Returns the tree of what follows the `=`. A list or mapping keeps its text as `spelling`."""
    if "\n" in text.strip():  # A document, which a script has passed on.
        return syntax.parse(text, origin, spellings=True)
    text = text.strip()
    if (tag := _TAG.match(text)) and (text[1] == "!" or nearest(tag[1], syntax.TAGS, cutoff=0.8)):
        return syntax.parse(text, origin, spellings=True)
    if not _MAY_BE_YAML.match(text):
        return syntax.plain_scalar(text)
    try:
        value = syntax.parse(text, origin, spellings=True, comments=False)
    except UserError:
        if _MUST_BE_YAML.fullmatch(text):
            raise
        return text
    if isinstance(value, Node):
        value.spelling = Spelled(None, text)
        return value
    return value if text[0] in "'\"" else text
