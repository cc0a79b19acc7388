"""Giving up on training when validation stops improving."""

from __future__ import annotations

from typing import Annotated, Any

from runner.config.settings import Settings, setting
from runner.config.types import Before, Count, NonNegative


class EarlyStopping(Settings):
    """`train.early_stopping`."""

    patience: Count = setting(5, "Stop after this many validations in a row that are no better.")
    min_delta: NonNegative = setting(0, "An improvement of at most this counts as no better.")


def _switch(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    if isinstance(value, int) and value < 1:
        raise ValueError("it should be at least 1, or false")
    return {"patience": value} if isinstance(value, int) else value


OptionalStopping = Annotated[EarlyStopping | None, Before(_switch)]
