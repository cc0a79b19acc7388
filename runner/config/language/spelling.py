"""Keeps what was typed where YAML sees a number or a boolean, for the settings that take text.

YAML reads `0123` as 83, `1.10` as 1.1 and `no` as false. Only a setting's type can tell whether
that is meant, so the tree holds both readings until the setting is read.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

_NEVER_A_NAME = re.compile(r"true|false|[-+]?[\d.]+e-\d+", re.IGNORECASE)


@dataclass(repr=False)
class Spelled:
    """A `value` that Python would write otherwise than as the `text` that it was read from.

    Attributes:
        is_text: Whether a setting has taken the text, so that an export must quote it.
    """

    value: Any
    text: str
    is_text: bool = False

    def __repr__(self) -> str:
        return self.text

    @property
    def is_ambiguous(self) -> bool:
        """Whether it may well be a name. `true` and `1e-3` are names only if a setting says so."""
        return self.is_text or not _NEVER_A_NAME.fullmatch(self.text)

    def as_text(self) -> str:
        """Returns the text, and notes that a setting has taken it."""
        self.is_text = True
        return self.text

    def as_referred_to(self) -> Any:
        """Returns what a `$(...)` gets: a copy, so that its use as text says nothing of this."""
        return Spelled(self.value, self.text) if self.is_ambiguous else self.value


def value_of(scalar: Any) -> Any:
    """Returns a scalar as YAML reads it."""
    return scalar.value if isinstance(scalar, Spelled) else scalar


def text_of(scalar: Any) -> Any:
    """Returns a number or a boolean as it was typed, and anything else as it is."""
    if isinstance(scalar, Spelled):
        return scalar.as_text()
    return str(scalar) if isinstance(scalar, int | float) else scalar
