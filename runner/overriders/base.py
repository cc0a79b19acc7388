"""The base class of overriders, which replace a weight, an activation or a gradient.

Pruners and quantizers are overriders. Each keeps "state" in variables, such as a mask or a range.
`apply` builds ops that read the state. `update` refits it between training steps, on the host (in
NumPy). Both are given a `Site`, which says where the overrider is attached.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from runner.config.registry import Registry
from runner.config.settings import Component, setting
from runner.errors import UserError
from runner.lazy import Array, Tensor, np, tf, v1
from runner.overriders.site import Site, State
from runner.roles import Role


@dataclass(frozen=True)
class Round:
    """One update of all overriders.

    Attributes:
        progress: How far gradual pruning has come, from 0 to 1.
        pool: Returns the joined `scores` of all overriders of a class, computed once per round.
    """

    progress: float
    pool: Callable[[type], Array]

    def ramped(self, density: float) -> float:
        """Returns the current density, on a cubic from 1 to `density`. Zhu and Gupta 2017."""
        return density + (1 - density) * (1 - self.progress) ** 3


class Overrider(Component):
    """Replaces a tensor. Subclasses write `apply`, and `update` if their state follows the data.

    State is named `<scope>/<class name>.<name>`, so checkpoints depend on the class's name.
    """

    scalars: ClassVar[dict[str, tuple[str, float]]] = {}
    """The dtype and default of each scalar state. A setting of that name gives its first value."""
    learnt: ClassVar[tuple[str, ...]] = ()
    """The names of the state that training changes."""
    fits_input: ClassVar[bool] = False
    """Whether `update` looks at its input. If not, it may be given None."""
    is_gradual: ClassVar[bool] = False
    """Whether it may compress further at each update until `compress.update.end`."""

    enable: bool = setting(True, "If false, the tensor is left as it is.")
    should_update: bool = setting(True, "Whether updates change its state.")

    @property
    def updates_needed(self) -> float:
        """How many updates it takes to have its whole effect, where there is no ramp."""
        return int(self.fits_input or self.is_gradual)

    def apply(self, x: Tensor, site: Site) -> Tensor:
        """Returns what replaces the float32 tensor `x`, in its shape."""
        raise NotImplementedError

    def update(self, x: Array, site: Site, round: Round) -> None:
        """Fits the state to the input `x`, with `get` and `put`."""

    def scores(self, x: Array, site: Site) -> Array | None:
        """Returns the scores to rank, if all overriders of this class share one threshold."""
        return None

    def describe(self, site: Site) -> dict[str, Any]:
        """Returns its columns in the table of `info`."""
        return {name: self.get(site, name).item() for name in self.scalars}

    def bits(self, site: Site) -> float | None:
        """Returns the bits of one value of its output, if it fixes them."""
        return None

    def density(self, site: Site) -> float:
        """Returns the share of values that it keeps."""
        return 1.0

    def __call__(self, x: Tensor, site: Site) -> Tensor:
        is_enabled = self.state(site, "enable")
        for name in self.scalars:
            self.state(site, name)
        if not x.shape.is_compatible_with((y := self.apply(x, site)).shape):
            raise self.refusal(site, f"to keep the shape {x.shape}, and gives {y.shape}")
        return select(is_enabled, y, x)

    def refresh(self, x: Array, site: Site, round: Round) -> None:
        """Updates, unless `should_update` is off."""
        if self.should_update:
            self.update(x, site, round)

    def output(self, x: Array, site: Site) -> Array:
        """Runs the overrider eagerly on the array `x`, and returns the result as an array."""
        return np.asarray(self(tf.constant(x, tf.float32), site))

    def state(
        self, site: Site, name: str, shape: Sequence[int] = (), value: float = 0, dtype: str = ""
    ) -> Tensor:
        """Declares the state variable `name` and returns its tensor, for use in `apply`.

        `value` fills it at first. For `enable` and the `scalars`, only the name is needed. The
        tensor of int32 state may be int64.
        """
        given = None
        if scalar := {"enable": ("bool", True), **self.scalars}.get(name):
            dtype, value = scalar
            if (own := self.as_dict().get(name)) is not None:
                value, given = own, self.origin(name) if self.gives(name) else None
        dtype = dtype or ("bool" if isinstance(value, bool) else "float32")
        shape, is_learnt = tuple(shape), name in self.learnt
        role = Role.SWITCH if name == "enable" else self.role_of(name, shape)
        return site.store.declare(
            State(self.name_at(site, name), shape, value, dtype, is_learnt, given, role)
        )

    def role_of(self, name: str, shape: tuple[int, ...]) -> Role:
        """Returns the role of the state that has this `name` and `shape`."""
        return Role.OTHER

    def get(self, site: Site, name: str) -> Array:
        """Returns a state's value on the host."""
        return site.values[self.name_at(site, name)]

    def put(self, site: Site, name: str, value: Any) -> None:
        """Changes a state's value on the host."""
        site.values[self.name_at(site, name)] = value

    def name_at(self, site: Site, state: str = "") -> str:
        """Returns the full name of this overrider at `site`, or of its variable `state`."""
        return f"{self.name_in(site.scope)}.{state}" if state else self.name_in(site.scope)

    def name_in(self, scope: str) -> str:
        """Returns what the names of its variables start with."""
        return f"{scope}/{type(self).__name__}"

    def penalize(self, site: Site, loss: Tensor) -> None:
        """Adds to the loss of training, while it is enabled."""
        site.store.penalize(loss * tf.cast(self.state(site, "enable"), tf.float32))

    def refusal(self, site: Site, need: str) -> UserError:
        """Returns the error for a `site` where it cannot work. `need` completes "it needs"."""
        return UserError(
            f"layer {site.layer!r} cannot take {self.type} on {site.scope.rpartition('/')[2]}: "
            f"it needs {need}. Attach it elsewhere.",
            self.origin("type"),
        )


OVERRIDERS = Registry("overrider", Overrider)


@OVERRIDERS.register("empty")
class EmptyOverrider(Overrider):
    """Changes nothing."""

    def apply(self, x: Tensor, site: Site) -> Tensor:
        return x


def select(condition: Tensor, x: Tensor | float, y: Tensor | float) -> Tensor:
    """Is `tf.where` for float32 values, in a form that TensorFlow can turn to NCHW for a GPU.

    Its layout optimizer gives up on the whole graph at an operand of lower rank, and the gradient
    of `tf.where` always has one. This op has none, nor has its gradient.
    """
    condition = tf.convert_to_tensor(condition)
    values = [tf.convert_to_tensor(each, tf.float32) for each in (x, y)]
    full = max(*values[::-1], condition, key=lambda each: each.shape.rank or 0)

    def widened(each: Tensor) -> Tensor:
        return each if each.shape == full.shape else tf.broadcast_to(each, tf.shape(full))

    condition = widened(condition) if condition.shape.rank else condition
    return v1.where(condition, *map(widened, values))


def straight_through(y: Tensor, x: Tensor) -> Tensor:
    """Returns exactly `y`, with the gradient of `x`."""
    return tf.stop_gradient(y) + (x - tf.stop_gradient(x))
