"""Decides which array of a checkpoint restores each variable of a graph."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from runner.checkpoint.stored import Checkpoint, Entry
from runner.errors import listing
from runner.lazy import Array, np

log = logging.getLogger(__name__)

_CORE = re.compile(r"^core\d+/")


class VariableMatch:
    """Matches `variables` with a checkpoint's arrays by name, and checks shapes and dtypes.

    A variable named `core<N>/x` falls back on the array `x`.

    Args:
        reshape: Whether a variable may take the leading values, in row-major order, of an array of
            another shape.

    Attributes:
        problems: Why each unmatched variable cannot be restored, by its name.
    """

    def __init__(
        self, variables: Mapping[str, Any], checkpoint: Checkpoint, *, reshape: bool = False
    ) -> None:
        self._checkpoint = checkpoint
        self._matches: dict[str, tuple[str, Entry]] = {}
        self._reshaped: list[str] = []
        self.problems: dict[str, str] = {}
        for name, variable in variables.items():
            own = Entry(tuple(variable.shape), np.dtype(variable.dtype.as_numpy_dtype).name)
            key = name if name in checkpoint.entries else _CORE.sub("", name)
            if (stored := checkpoint.entries.get(key)) is None:
                self.problems[name] = f"{name} is missing"
                continue
            can_reshape = reshape and math.prod(stored.shape) >= math.prod(own.shape)
            if (stored.shape != own.shape and not can_reshape) or (
                stored.dtype != own.dtype and checkpoint.keeps_dtypes
            ):
                self.problems[name] = f"{name} is stored as {stored} and must be {own}"
                continue
            self._matches[name] = key, own
            if stored.shape != own.shape:
                self._reshaped.append(f"{name} ({list(stored.shape)} to {list(own.shape)})")

    def values(self) -> Iterator[tuple[str, Array]]:
        """Yields each matched variable's name and value, after a warning of any reshaped ones."""
        if self._reshaped:
            log.warning(
                "%s: these variables are reshaped from its leading values: %s.",
                *(self._checkpoint, listing(self._reshaped, 50)),
            )
        for name, (key, own) in self._matches.items():
            flat = self._checkpoint.read(key).reshape(-1)[: math.prod(own.shape)]
            yield name, flat.reshape(own.shape).astype(own.dtype, copy=False)
