"""The `sweep` section."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

from runner.config.language.reader import Section
from runner.config.settings import Settings, setting
from runner.config.types import AnyCase, Before, Count
from runner.experiment import sections

MAX_GRID = 100_000


class Span(Settings):
    """A range of numbers: whole ones, if both ends are written so."""

    low: int | float = setting(..., "The least value.")
    high: int | float = setting(..., "The greatest value.")
    log: bool = setting(False, "Spread the values evenly in their logarithm.")
    step: int | float | None = setting(None, "The distance between values.", gt=0)

    def check_together(self) -> None:
        if self.low >= self.high:
            raise ValueError("'low' must be below 'high'.")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("'log' needs a 'low' above 0, and no 'step'.")

    @property
    def is_whole(self) -> bool:
        """Whether the values are integers."""
        return all(isinstance(each, int) for each in (self.low, self.high, self.step or 1))

    def grid(self) -> list[Any]:
        """Returns every value, or raises ValueError if they are too many."""
        step = self.step or int(self.is_whole)
        if not step or (count := int((self.high - self.low) / step + 1e-9) + 1) > MAX_GRID:
            raise ValueError(
                f"a grid needs lists, or ranges with a 'step' and under {MAX_GRID:,} values."
            )
        return [round(self.low + index * step, 12) for index in range(count)]


def _space(value: Any) -> Any:
    """Reads `sweep.space`: for each key, a Span, or a list of its choices as JSON strings."""
    if not isinstance(value, Section):
        if value:
            raise ValueError("it should map keys to lists or ranges")
        return {}
    space: dict[str, Any] = {}
    for key, each in value.items():
        if isinstance(each, Section):
            space[key] = Span.read(each)
        elif isinstance(each, list) and each:
            value.excuse(key)
            space[key] = list(dict.fromkeys(map(json.dumps, value.reader.plain(each))))
        elif each is not None:
            raise ValueError(f"{key} needs a list of values, or {{low: ..., high: ...}}")
    return space


@sections.section("sweep")
class SweepSettings(Settings):
    """Which values `sweep` tries, and how."""

    space: Annotated[Any, Before(_space)] = setting(
        None, "For each dotted key, a list of values, or a mapping of low, high, log and step."
    )
    sampler: Annotated[Literal["grid", "random", "tpe"], AnyCase] = setting("tpe", "The method.")
    trials: Count | None = setting(None, "How many in all. By default 20, or the whole grid.")
    prune: bool = setting(False, "End trials that validate below the median of the earlier ones.")
    folder: str | None = setting(None, "Holds the trials. By default, sweeps/<model>/<dataset>/.")
    storage: str | None = setting(None, "An Optuna storage URL. By default, a file in `folder`.")
    name: str | None = setting(
        None, "The study's name in the storage. By default, <model>/<dataset>."
    )

    def check_together(self) -> None:
        if self.sampler == "grid":
            self.axes()

    def axes(self) -> dict[str, list[Any]]:
        """Returns each key's values on the grid."""
        return {
            k: each.grid() if isinstance(each, Span) else each for k, each in self.space.items()
        }
