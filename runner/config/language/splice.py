"""The syntax of `$(path)` and `^(argument)`, and how their values are written into text.

A value keeps its spelling, so with `_v: 1.10`, `data/v$(_v)` is `data/v1.10`. The exceptions are
`true`, `false` and numbers such as `1e-3`, which are written as `True`, `False` and `0.001`.
"""

from __future__ import annotations

import re
from typing import Any

from runner.config.language.spelling import Spelled

REFERENCE = re.compile(r"\$\(\s*(\.?\s*[^\W\d][\w.\s]*)\)")
ARGUMENT = re.compile(r"\^\(\s*([^\W\d]\w*)\s*\)")
# The fixed start of any reference: all of it, unless another reference or argument is nested in it.
REFERENCE_START = re.compile(r"\$\(([\w.\s]*)([)$^])")

_INSIDE_REFERENCE = re.compile(r"\$\([\w.\s]*$")
_CLOSED_QUOTES = re.compile(r"""(?:[^'"]|'[^']*'|"[^"]*")*""")
_NUMERIC = re.compile(r"(?!0\d+$)[-+(.\s]*\d[\d\s.eE+\-*/()]*")


def splice(match: re.Match[str], value: Any, *, expression: bool) -> str:
    """Returns the string that was searched, with `value` written in place of `match`.

    If the string is an `expression`, the value is quoted or parenthesized where it needs to be.
    Other text gets it as it was spelled.
    """
    before, after = match.string[: match.start()], match.string[match.end() :]
    if isinstance(value, Spelled) and (expression or _INSIDE_REFERENCE.search(before)):
        value = value.value
    if expression and _is_operand(before, after):
        return before + _operand(value, after) + after
    return before + str(value) + after


def _is_operand(before: str, after: str) -> bool:
    """Tells whether the match stands alone, and is not part of a name, path or quoted string."""
    return not (
        re.fullmatch(r"[\w.]", before[-1:])
        or re.match(r"[\w.]|[$^]\(", after)
        or _INSIDE_REFERENCE.search(before)
        or not _CLOSED_QUOTES.fullmatch(before)
    )


def _operand(value: Any, after: str) -> str:
    """Formats `value` as an operand. Text is quoted, unless it is a number or is being called."""
    if isinstance(value, str) and not _NUMERIC.fullmatch(value):
        # Left bare, a name such as cifar-10 would be read as a subtraction.
        return value if after.lstrip().startswith("(") else repr(value)
    return f"({value})" if after.lstrip().startswith("**") else str(value)
