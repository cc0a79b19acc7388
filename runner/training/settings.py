"""The `train` section, with the default optimizer and learning rate schedule."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from runner.checkpoint.best import PATIENCE
from runner.config.audit import Extras
from runner.config.changes import as_override
from runner.config.language.reader import Section
from runner.config.language.referred import referred_keys
from runner.config.language.tree import from_python
from runner.config.settings import Settings, setting
from runner.config.types import AnyCase, Before, Count, Limits, Many, NonNegative, Positive
from runner.data.fields import LABEL_SET, LABELS
from runner.errors import DEFAULT, UserError
from runner.experiment.sections import section
from runner.net import segments
from runner.net.context import Parameter
from runner.net.network import Network
from runner.tasks import Task
from runner.training.distillation import OptionalDistill
from runner.training.hooks.base import HOOKS, Hook, HookSettings
from runner.training.optimization import layer_decay
from runner.training.optimization.ema import OptionalEma
from runner.training.optimization.optimizers import OPTIMIZERS, AdamW, Optimizer
from runner.training.optimization.rate_groups import RateGroup
from runner.training.optimization.schedules import SCHEDULES, Constant, Cosine, Schedule

if TYPE_CHECKING:
    from runner.training.trainer import Trainer

log = logging.getLogger(__name__)

_OPTIMIZER = {"type": "adamw", "weight_decay": 0.05}
_AUTO = "auto"
_ADDED_LATER = frozenset(
    {"balance", "cutmix", "distill", "layer_decay", "rate_groups", "weight_decay"}
)
"""Keys that the first release lacked, so a user's file may have a variable of its own there."""
_NAMING = (("system", "search_path"), ("model", "name"), ("train", "hooks"), ("export", "path"))
"""Where a `$(...)` only names a run or its files after a setting."""


def _schedule(value: Any) -> Any:
    """Reads a plain number as a constant learning rate."""
    if type(value) in (int, float):
        if not 0 <= value < math.inf:
            raise ValueError("it should be a finite number, at least 0")
        return Constant(learning_rate=float(value))
    return value


def _optimizer(value: Any) -> Any:
    """Reads a mapping without a `type` as changes to the default."""
    if not isinstance(value, Section) or "type" in value:
        return value
    default = from_python(_OPTIMIZER, value.table.origin)
    return replace(value, table=default).overlaid(value)


def _off(value: Any) -> Any:
    return None if value is False else value


def _cuts(value: Any) -> Any:
    """Expands the short forms of `train.recompute`: true means auto, and false means none."""
    if value is False:
        return ()
    return _AUTO if value is True or str(value).lower() == _AUTO else value


def _owner(layer: str, glob: str) -> str:
    """Returns the outermost module of `layer` that `glob` matches, or else the layer."""
    parts = layer.split("/")
    names = ("/".join(parts[start:end]) for end in range(2, len(parts)) for start in (0, 1))
    return next((name for name in names if fnmatchcase(name, glob.rstrip("/"))), layer)


class EarlyStopping(Settings):
    """`train.early_stopping`."""

    patience: Count = setting(
        PATIENCE, "Stop after this many validations in a row that are no better."
    )
    min_delta: NonNegative = setting(0, "An improvement of at most this counts as no better.")


def _stopping(value: Any) -> Any:
    """Expands the short forms of `train.early_stopping`: true, false, or a patience."""
    if isinstance(value, bool):
        return {} if value else None
    if isinstance(value, int) and value < 1:
        raise ValueError("it should be at least 1, or false")
    return {"patience": value} if isinstance(value, int) else value


@section("train")
class TrainSettings(Settings):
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
    cutmix: NonNegative = setting(
        0, "Paste in a box of another image, whose share of the area is from Beta(cutmix, cutmix)."
    )
    weight_decay: NonNegative | None = setting(
        None, "Decoupled under adamw and muon, else an L2 penalty. It replaces the optimizer's own."
    )
    layer_decay: Annotated[float, Limits(gt=0, le=1)] | None = setting(
        None, "Each block learns at this share of the rate of the block after it."
    )
    rate_groups: Many[RateGroup] = setting(
        (), "Mappings of `variables` and a `factor` on their rate. Several factors multiply."
    )
    balance: Annotated[Literal["weights", "sampling"] | None, AnyCase, Before(_off)] = setting(
        None, "Make classes count alike: by weights on their losses, or by sampling them equally."
    )
    distill: OptionalDistill = setting(
        None, "Also learn from a teacher: its file, its checkpoint, or a mapping."
    )
    freeze: Many[str] = setting((), "Globs of layers that do not learn. A leading ! exempts.")
    feature_cache: NonNegative = setting(
        2048, "Leading frozen layers run once, if their outputs for a split fit in these MiB."
    )
    accumulate: Count = setting(1, "The batches whose gradients make one step.", le=2**16)
    recompute: Annotated[Many[str], Before(_cuts)] = setting(
        (), "Keep few activations and recompute the rest: auto, or globs of the layers to keep."
    )
    ema: OptionalEma = setting(None, "Keep a moving average of the weights: true, or its decay.")
    eval_interval: Positive | None = setting(None, "Epochs between validations, which save `best`.")
    early_stopping: Annotated[EarlyStopping | None, Before(_stopping)] = setting(
        None, "Stop when validation no longer improves: true, a patience, or a mapping."
    )
    hooks: Many[Annotated[HookSettings, HOOKS.field]] = setting(
        (), "What else happens between steps: hooks, by name or as mappings with a `type`."
    )

    @classmethod
    def read(cls, section: Section) -> Any:
        """Passes over a user's variable, as when a regularizer reads `$(train.weight_decay)`."""
        given = [key for key in section if key in _ADDED_LATER]
        referred = referred_keys(section.reader.root.table, but_from=_NAMING) if given else set()
        variables = [key for key in given if section.table.id_of(key) in referred]
        for key in variables:
            log.info(
                "%s: a $(...) refers to train.%s, so it is taken for a variable, and no setting.",
                *(section.origin_of(key), key),
                extra={"once": True},
            )
        defaults = from_python({key: cls.declared()[key].default for key in variables}, DEFAULT)
        return super().read(section.overlaid(replace(section, table=defaults)))

    def check_task(self, task: Task) -> None:
        """Raises a UserError if `cutmix` or `balance` has no meaning for what `task` learns."""
        if self.cutmix and not all(kind.survives_cropping for kind in task.targets.values()):
            raise UserError(
                f"train.cutmix hides part of each image, so it cannot teach {task.learns[0]}. Set "
                "it to 0; train.mixup works for any task.",
                self.origin("cutmix"),
            )
        if self.balance and task.learns[0] not in (LABELS, LABEL_SET):
            raise UserError(
                f"train.balance goes by the labels of whole images, and the task learns "
                f"{task.learns[0]}. Set it to null.",
                self.origin("balance"),
            )

    def check_layers(self, network: Network) -> None:
        """Raises a UserError if `freeze` or `recompute` names a layer that `network` lacks."""
        self.frozen(network)
        self.segments(network, network)

    def check_hooks(self) -> None:
        """Raises a UserError if one of the `hooks` needs a library that is missing."""
        for each in self.hooks:
            each.check_installed()

    def named_hooks(self) -> dict[str, HookSettings]:
        """Returns the `hooks` by the names of their saved states: their class's, and a count."""
        counts, named = Counter[str](), {}
        for each in self.hooks:
            counts[kind := type(each).__name__] += 1
            named[f"{kind} {counts[kind]}"] = each
        return named

    def build_hooks(self, trainer: Trainer) -> list[Hook]:
        """Returns the `hooks` for one call of `train`."""
        return [each.build(trainer, name) for name, each in self.named_hooks().items()]

    @property
    def validation_interval(self) -> float | None:
        """`eval_interval`, which is an epoch if early stopping or the schedule needs one."""
        is_needed = self.early_stopping or self.chosen_schedule.needs_validation
        return self.eval_interval or (1 if is_needed else None)

    @property
    def mixes(self) -> bool:
        """Whether examples are blended in pairs."""
        return bool(self.mixup or self.cutmix)

    @property
    def chosen_decay(self) -> float:
        """The `weight_decay` that is given, or else the optimizer's own."""
        return self.chosen_optimizer.own_decay if self.weight_decay is None else self.weight_decay

    def rate_factors(self, network: Network, parameters: Iterable[Parameter]) -> dict[str, float]:
        """Returns the factor on the learning rate of each variable that learns, by its name."""
        layers = {each.name: each.layer for each in parameters if each.trainable}
        by_layer = layer_decay.rate_factors(network, self.layer_decay or 1)
        factors = {name: by_layer.get(layer, 1) for name, layer in layers.items()}
        for group in self.rate_groups:
            for name in group.members(layers):
                factors[name] *= group.factor
        return factors

    def frozen(self, network: Network) -> frozenset[str]:
        """Returns the layers that `freeze` picks. A module's name covers all its layers."""
        return network.select(self.freeze, "train.freeze", self.origin("freeze"))

    def segments(self, network: Network, whole: Network) -> segments.Segments:
        """Cuts `network`, which may be a part of the `whole`, as `recompute` says.

        A module's name stands for its output.
        """
        if self.recompute == (_AUTO,):
            return segments.cut_after(network, segments.evenly_spaced(network))
        kept: set[str] = set()
        for glob in self.recompute:
            found = set(whole.require(glob, "train.recompute", self.origin("recompute")))
            # Of a module, or of each that a glob matches, only the last layer counts.
            owners = {_owner(name, glob): name for name in network.shapes if name in found}
            kept.update(owners.values())
        return segments.cut_after(network, kept)

    @property
    def chosen_optimizer(self) -> Optimizer:
        """The optimizer that is given, or else the default."""
        return self.optimizer or AdamW(**_OPTIMIZER)

    @property
    def chosen_schedule(self) -> Schedule:
        """The schedule that is given, or else the default."""
        return self.learning_rate or Cosine(**self._default_schedule)

    def defaults_used(self) -> list[str]:
        """Returns `key=value` text for the optimizer and the schedule, where they are defaults."""
        optimizer = _OPTIMIZER | {"weight_decay": self.chosen_decay}
        defaults = {"optimizer": optimizer, "learning_rate": self._default_schedule}
        return [
            f"train.{key}={as_override(from_python(value, DEFAULT))}"
            for key, value in defaults.items()
            if getattr(self, key) is None
        ]

    @property
    def _default_schedule(self) -> dict[str, Any]:
        rate = self.chosen_optimizer.usual_rate
        return {"type": "cosine", "learning_rate": rate, "warmup_epochs": 0.5}
