"""The `train` section, and what stands in where it is silent."""

from __future__ import annotations

import math
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar

from runner.config.audit import Extras
from runner.config.reader import Section
from runner.config.settings import Settings, setting
from runner.config.tree import from_python
from runner.config.types import Before, Many, NonNegative, Positive
from runner.errors import UserError, suggest
from runner.net.network import Network
from runner.optimize.ema import OptionalEma
from runner.optimize.optimizers import OPTIMIZERS, AdamW, Optimizer
from runner.optimize.schedules import SCHEDULES, Constant, Cosine, Schedule
from runner.optimize.stopping import OptionalStopping

_WEIGHT_DECAY = 0.05
_WARMUP_EPOCHS = 0.5


def _schedule(value: Any) -> Any:
    if type(value) in (int, float):
        if not 0 <= value < math.inf:
            raise ValueError("it should be a finite number, at least 0")
        return Constant(learning_rate=float(value))
    return value


def _optimizer(value: Any) -> Any:
    """Reads a mapping without a `type` as changes to the default."""
    if not isinstance(value, Section) or "type" in value:
        return value
    default = from_python({"type": "adamw", "weight_decay": _WEIGHT_DECAY}, value.table.origin)
    return replace(value, table=default).overlaid(value)


class Trainer(Settings):
    """How the weights learn."""

    extras: ClassVar[Extras] = "tolerate"

    optimizer: Annotated[Optimizer | None, OPTIMIZERS.field, Before(_optimizer)] = setting(
        None, "A name or a mapping. By default, adamw with a weight decay of 0.05."
    )
    learning_rate: Annotated[Schedule | None, SCHEDULES.field, Before(_schedule)] = setting(
        None,
        "A number or a schedule. By default, a cosine from a rate that suits the optimizer.",
    )
    clip_norm: Positive | None = setting(None, "Scale all gradients down to this joint norm.")
    label_smoothing: float = setting(0, "The share of a label spread over all classes.", ge=0, lt=1)
    mixup: NonNegative = setting(0, "Blend pairs of examples, by shares from Beta(mixup, mixup).")
    freeze: Many[str] = setting((), "Globs of layers that do not learn. A leading ! exempts.")
    ema: OptionalEma = setting(None, "Keep a moving average of the weights: true, or its decay.")
    eval_interval: Positive | None = setting(None, "Epochs between validations, which save `best`.")
    early_stopping: OptionalStopping = setting(
        None, "Stop when validation no longer improves: true, a patience, or a mapping."
    )

    @property
    def validation_interval(self) -> float | None:
        """`eval_interval`, which early stopping sets to an epoch if it is not given."""
        return self.eval_interval or (1 if self.early_stopping else None)

    def frozen(self, network: Network) -> frozenset[str]:
        """Returns the layers that `freeze` picks. A module's name covers all its layers."""
        names = {node.name: node.name.removeprefix(f"{network.name}/") for node in network.nodes}
        # A list that begins with an exemption means everything else.
        frozen = set(names) if self.freeze and self.freeze[0].startswith("!") else set()
        for entry in self.freeze:
            glob = entry.removeprefix("!").rstrip("/")
            matches = {
                full
                for full, short in names.items()
                if any(
                    fnmatchcase(name, each)
                    for name in (full, short)
                    for each in (glob, f"{glob}/*")
                )
            }
            if not matches:
                tops = {name.split("/")[0] for name in names.values()}
                raise UserError(
                    f"train.freeze: {entry!r} matches no layer. {suggest(glob, tops)}",
                    self.origin("freeze"),
                )
            frozen = frozen - matches if entry.startswith("!") else frozen | matches
        return frozenset(frozen)

    @property
    def chosen_optimizer(self) -> Optimizer:
        """The optimizer that is given, or else the default."""
        return self.optimizer or AdamW(weight_decay=_WEIGHT_DECAY)

    @property
    def chosen_schedule(self) -> Schedule:
        """The schedule that is given, or else the default."""
        rate = self.chosen_optimizer.usual_rate
        return self.learning_rate or Cosine(learning_rate=rate, warmup_epochs=_WARMUP_EPOCHS)

    def defaults_used(self) -> list[str]:
        """Returns the overrides that would spell out the defaults in force."""
        used = []
        if self.optimizer is None:
            used.append(f"train.optimizer={{type: adamw, weight_decay: {_WEIGHT_DECAY}}}")
        if self.learning_rate is None:
            used.append(
                "train.learning_rate={type: cosine, learning_rate: "
                f"{self.chosen_optimizer.usual_rate}, warmup_epochs: {_WARMUP_EPOCHS}}}"
            )
        return used
