"""The `search` section, and the steps by which a searched value moves. Zhao et al. 2018."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from runner.config.language.reader import Section
from runner.config.settings import Settings, group, setting
from runner.config.types import AnyCase, Before, Count, Fraction, Positive
from runner.errors import UserError
from runner.experiment.sections import section
from runner.net.context import Parameter


class Range(Settings):
    """One of `search.variables`."""

    first: float = setting(..., "The value to start from, which is taken to be good.", key="from")
    to: float = setting(..., "The furthest value to try.")
    step: float = setting(..., "The first step, which is halved on each failure.")
    min_step: float | None = setting(
        None, "The least step. By default 1, or an eighth of a float's."
    )

    def check_together(self) -> None:
        if not self.step or (self.to - self.first) * self.step < 0 or self.min_step == 0:
            raise ValueError("'step' must lead from 'from' to 'to', and 'min_step' cannot be 0.")


@dataclass(frozen=True)
class Cursor:
    """The progress of the search for one variable.

    `value` is the last value that passed, `to` is the furthest to try, and `step` is signed.
    `is_whole` says that the variable takes only integers.
    """

    layer: str
    value: float
    to: float
    step: float
    min_step: float
    is_whole: bool

    def proposal(self) -> float | None:
        """Returns the next value to try, or None if no step of `min_step` or more fits."""
        step = self._fitted().step
        is_large_enough = step and abs(step) >= abs(self.min_step)
        return round(self.value + step, 9) if is_large_enough else None

    def after_failure(self) -> Cursor:
        """Returns a copy whose step is half of the one that `proposal` took."""
        return self._fitted().halved()

    def halved(self) -> Cursor:
        """Returns a copy with half the step. An integer step is rounded up, but 1 becomes 0."""
        if not self.is_whole:
            return replace(self, step=self.step / 2)
        size = math.ceil(abs(self.step) / 2) if abs(self.step) > 1 else 0
        return replace(self, step=math.copysign(size, self.step))

    def _fitted(self) -> Cursor:
        """Returns a copy whose step is halved until it does not pass `to`, or is too small."""
        cursor = self
        while cursor.step and abs(cursor.step) >= abs(self.min_step):
            if (self.to - round(self.value + cursor.step, 9)) * self.step >= 0:
                break
            cursor = cursor.halved()
        return cursor


class Lengths(Settings):
    """`search.max_epochs`."""

    profile: Positive = setting(1, "The epochs that the baseline is measured over.")
    fine_tune: Positive = setting(1, "The epochs that each trial trains for.")


class Bar(Settings):
    """`search.accuracy`."""

    baseline: Fraction | None = setting(None, "By default, it is measured.")
    tolerance: Fraction = setting(0.01, "The share of the baseline that a trial may lose.")
    data: Annotated[Literal["train", "validate"], AnyCase] = setting(
        "train", "What judges a trial: its own training steps, or the validation data after them."
    )


def _ranges(value: Any) -> Any:
    if not isinstance(value, Section):
        raise ValueError("it should map regular expressions to ranges")
    try:
        return {
            re.compile(str(k)): Range.read(value.child(k)) for k in value if value[k] is not None
        }
    except re.error as error:
        raise ValueError(f"{error.pattern!r} is no regular expression: {error}") from None


@section("search")
class SearchSettings(Settings):
    """How `search` pushes overriders towards more compression."""

    mode: Annotated[Literal["priority", "global"], AnyCase] = setting(
        "global", "Move the costliest layer in each trial, or all layers."
    )
    cost_key: Literal["macs", "weights", "memory", "mem_weights", "mem_activation"] = setting(
        "macs", "The column of the layer table that ranks layers. memory is mem_weights."
    )
    max_steps: Count | None = setting(None, "The most trials.")
    max_epochs: Lengths = group("How long to measure, and to train.")
    accuracy: Bar = group("What a trial must reach.")
    variables: Annotated[Any, Before(lambda value: value and _ranges(value))] = setting(
        None, "A range for each regular expression, which is searched for in variables' names."
    )

    def cursors(self, parameters: Mapping[str, Parameter]) -> dict[str, Cursor]:
        """Returns where the search starts for each variable that matches."""
        if not self.variables:
            raise UserError("search needs search.variables. Name a file such as search_width.yaml.")
        found: dict[str, Cursor] = {}
        for pattern, span in self.variables.items():
            matches = [each for name, each in parameters.items() if pattern.search(name)]
            if not matches:
                raise UserError(
                    f"{pattern.pattern!r} matches no variable. `info` lists them.", span.origin()
                )
            for each in matches:
                if twin := next((k for k, v in found.items() if v.layer == each.layer), None):
                    message = f"both {twin} and {each.name} match. Search one variable a layer."
                    raise UserError(message, span.origin())
                found[each.name] = _cursor(each, span)
        return found


def _cursor(parameter: Parameter, span: Range) -> Cursor:
    numbers = (span.first, span.to, span.step)
    is_whole = parameter.dtype == "int32" or parameter.name.endswith(("width", "bias"))
    if parameter.dtype == "bool" or parameter.shape or (is_whole and any(x % 1 for x in numbers)):
        raise UserError(
            f"{parameter.name} is {parameter.dtype} {list(parameter.shape)}, and cannot take this "
            "range. Search one number, and whole ones by whole steps.",
            span.origin(),
        )
    least = span.min_step or (1 if is_whole else span.step / 8)
    return Cursor(parameter.layer, *numbers, least, is_whole)
