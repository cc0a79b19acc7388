"""The `profile` section, which asks for quantizers' ranges to be suggested."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

from runner.config.audit import Extras
from runner.config.language.reader import Section
from runner.config.settings import Settings, group, setting
from runner.config.types import Before, Limits, Many, NonNegative
from runner.errors import suggest
from runner.experiment.sections import section
from runner.overriders import OVERRIDERS
from runner.overriders.rounding import Rounding
from runner.overriders.updating import Attachment

Percent = Annotated[float, Limits(gt=0, le=100)]


class Percentiles(Settings):
    """The percentile of the magnitudes that a range must hold, by the kind of tensor."""

    extras: ClassVar[Extras] = "ignore"

    weights: Percent | None = setting(None, "For weights.")
    biases: Percent | None = setting(None, "For biases.")
    activations: Percent | None = setting(None, "For activations.")
    gradients: Percent | None = setting(None, "For gradients.")
    default: Percent = setting(99, "For all else.")

    def of(self, attachment: Attachment) -> float:
        """Returns the percentile for the kind of tensor that `attachment` overrides."""
        key = (
            attachment.target.rpartition("_")[2]
            if attachment.kind == "variable"
            else f"{attachment.kind}s"
        )
        return self.as_dict().get(key) or self.default


class Wanted(Settings):
    """Which state to suggest for one class of quantizer, and from which percentile."""

    extras: ClassVar[Extras] = "ignore"

    targets: Many[str] = setting(..., "The state to suggest: point, exponent_bias, mantissa_width.")
    percentile: Annotated[
        Percentiles, Before(lambda x: {"default": x} if isinstance(x, int | float) else x)
    ] = group("One number, or one for each kind of tensor.")


def _by_class(value: Any) -> Any:
    """Reads `profile.parameters.overriders` into a `Wanted` for each class of quantizer."""
    if not isinstance(value, Section):
        return value or {}
    classes = {
        k: c
        for name, c in OVERRIDERS.items()
        if issubclass(c, Rounding)
        for k in (name, c.__name__)
    }
    found = {}
    for key in value:
        if (kind := classes.get(str(key))) is None:
            raise ValueError(f"{key!r} is no quantizer with a range. {suggest(key, classes)}")
        found[kind] = Wanted.read(value.child(key))
        if strays := set(found[kind].targets) - set(kind.scalars):
            raise ValueError(
                f"{key} has no state {min(strays)!r}. {suggest(min(strays), kind.scalars)}"
            )
    return found


class Window(Settings):
    """`profile.parameters.profile`."""

    start: NonNegative = setting(0, "The epoch where sampling starts.")
    end: NonNegative = setting(0, "The epoch where it ends. At least one batch is sampled.")


class Parameters(Settings):
    """`profile.parameters`."""

    profile: Window = group("When to sample.")
    samples: Any = setting(None, "Accepted for mayo's sake; it has no effect.")
    overriders: Annotated[Any, Before(_by_class)] = setting(None, "What to suggest, by class.")


@section("profile")
class RangeSettings(Settings):
    """How ranges are found."""

    num_epochs: NonNegative = setting(0, "With 0, an update finds them. Otherwise, training does.")
    export_ckpt: bool = setting(False, "Apply them, and save <model>_profiled.")
    parameters: Parameters = group("When to sample, and what to suggest.")
