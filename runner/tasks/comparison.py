"""What terms and metrics have in common: each compares one output with one field of the data."""

from __future__ import annotations

from collections.abc import Collection
from typing import ClassVar, TypeVar

from runner.config.audit import Extras
from runner.config.settings import Component, setting
from runner.data.fields import TARGETS
from runner.errors import UserError, suggest
from runner.net.shapes import Shape, show

C = TypeVar("C", bound="Comparison")


class Comparison(Component):
    """An entry of `dataset.task.objective` or of `dataset.task.metrics`."""

    extras: ClassVar[Extras] = "refuse"
    needs_equal_shapes: ClassVar[bool] = False
    """Whether it compares the output with the field number by number."""

    output: str = setting("", "One of model.outputs. By default, the one that the task learns.")
    target: str | None = setting(
        "", "A field, or null. By default the task's own, or that with a further output's name."
    )
    name: str = setting("", "What logs call it. By default its type, after any further output.")

    def completed(self: C, outputs: Collection[str] | None, own_output: str, own_target: str) -> C:
        """Returns a copy with its defaults filled in from the task's own output and target.

        Args:
            outputs: `model.outputs`, if there is a model.
        """
        output = self.output or own_output
        if outputs is not None and output not in outputs:
            message = f"model.outputs has no {output!r}. {suggest(output, outputs)}"
            raise UserError(message, self.origin("output"))
        is_own, kind = output == own_output, getattr(self.type, "__name__", self.type)
        target = (own_target if is_own else output) if self.target == "" else self.target
        if target in TARGETS and target != own_target:
            raise UserError(
                f"the task learns {own_target}, so the data has no {target!r}. Give a field of "
                "your own another name.",
                self.origin("target"),
            )
        name = self.name or (kind if is_own else f"{output}_{kind}")
        return self.changed(output=output, target=target, name=name)

    @property
    def definition(self) -> str:
        """Its class, and the settings that are not at their defaults, as text."""
        values, declared = self.as_dict(), self.declared()
        own = sorted(k for k in values.keys() - {"type"} if values[k] != declared[k].default)
        return f"{type(self).__name__}({', '.join(f'{key}={values[key]}' for key in own)})"

    def check_shapes(self, output: Shape, target: Shape | None) -> None:
        """Raises a UserError if it cannot compare examples of these shapes."""
        if self.needs_equal_shapes and output != target:
            found = (
                "no target" if target is None else f"the field {self.target!r} of {show(target)}"
            )
            raise UserError(
                f"{self.type} cannot compare the output {self.output!r} of {show(output)} with "
                f"{found}. Give them one shape, or set its 'output' and 'target'.",
                self.origin(),
            )
