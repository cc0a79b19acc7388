"""The `Context` through which a layer gets its variables and random seeds while it is built.

The context also applies the layer's overriders (pruners and quantizers) to its tensors, and
collects side effects such as regularization losses.
"""

from __future__ import annotations

import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runner.lazy import Tensor, tf
from runner.net import randomness
from runner.net.components.initializers import Constant, Initializer
from runner.net.components.regularizers import Regularizer
from runner.overriders.chains import ACTIVATION, ERROR, GRADIENT, Chain
from runner.overriders.site import Kind, Site, State
from runner.roles import Role

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parameter:
    """A variable, as its layer declares it.

    Attributes:
        layer: The name of its layer, or "" if several layers share it.
        state: The overrider's declaration of it, if it belongs to an overrider.
        channel_axes: How many of its last axes index the layer's output channels.
    """

    name: str
    shape: tuple[int, ...]
    initializer: Initializer
    trainable: bool
    layer: str
    role: Role
    state: State | None = None
    channel_axes: int = 1

    @property
    def dtype(self) -> str:
        """The dtype in checkpoints, which is float32 unless an overrider declares another."""
        return self.state.dtype if self.state else "float32"

    @property
    def graph_dtype(self) -> str:
        """The dtype in a graph. It is never int32, which TensorFlow would keep off the GPU."""
        return "int64" if self.dtype == "int32" else self.dtype


@dataclass(frozen=True)
class Mode:
    """What one forward pass depends on, besides its input.

    Attributes:
        read: Returns the value of a variable.
        seed: With `position`, it fixes every random number, so the pass can be replayed.
        position: The place of the batch's first example in the stream of all examples. With None,
            overriders draw no random numbers.
        frozen: The layers that run as in evaluation, even when the pass trains.
        dtype: What layers compute in. Variables are float32 whatever it is.
        watch: Called with the scope and the value of each tensor, just before it is overridden.
    """

    read: Callable[[Parameter], Tensor]
    training: bool = False
    seed: int = 0
    position: Tensor | None = None
    frozen: frozenset[str] = frozenset()
    dtype: str = "float32"
    watch: Callable[[str, Tensor], object] = lambda scope, x: None


Summary = Callable[[Any], tuple[dict[str, Tensor], dict[str, Tensor]]]
"""Turns a list of what several layers reported into metrics, and new values of variables."""


@dataclass
class Effects:
    """What layers produce besides their outputs.

    Attributes:
        losses: Terms to add to the loss.
        updates: The new values of untrained variables.
        channels: For each layer that switches channels off, how far each is on: [N, channels].
        reports: What layers have handed to each `Summary`, which runs once all have been built.
    """

    losses: list[Tensor] = field(default_factory=list)
    updates: dict[str, Tensor] = field(default_factory=dict)
    channels: dict[str, Tensor] = field(default_factory=dict)
    reports: dict[Summary, list[Any]] = field(default_factory=dict)

    def absorb(self, other: Effects) -> None:
        """Adds the effects of further layers."""
        self.losses += other.losses
        self.updates |= other.updates
        self.channels |= other.channels
        for summary, reports in other.reports.items():
            self.reports.setdefault(summary, []).extend(reports)

    def summarize(self) -> dict[str, Tensor]:
        """Runs each summary on its reports. Returns their metrics, and adds to `updates`."""
        metrics: dict[str, Tensor] = {}
        for summary, reports in self.reports.items():
            own, updates = summary(reports)
            metrics |= own
            self.updates |= updates
        return metrics


@dataclass(frozen=True)
class Context:
    """One layer's access to the pass that it is part of. It is its overriders' `Store`, too.

    Attributes:
        scope: What the names of its variables start with: the layer's name, or a level below.
        overriders: The chain of overriders on each target, such as `weights` or `activation`.
    """

    layer: str
    scope: str
    mode: Mode
    effects: Effects
    overriders: Mapping[str, Chain] = field(default_factory=dict)
    _raw: dict[str, Tensor] = field(default_factory=dict)
    _roles: dict[str, Role] = field(default_factory=dict)

    @property
    def training(self) -> bool:
        """Whether this layer trains in this pass."""
        return self.mode.training and self.layer not in self.mode.frozen

    def child(self, name: str) -> Context:
        """Returns a context whose variables are one level further down."""
        return replace(self, scope=f"{self.scope}/{name}")

    def parent(self) -> Context:
        """Returns a context whose variables are one level further up."""
        return replace(self, scope=self.scope.rpartition("/")[0])

    def variable(
        self,
        name: str,
        shape: Sequence[int],
        initializer: Initializer,
        role: Role,
        *,
        trainable: bool = True,
        regularizer: Regularizer | None = None,
        exact: bool = False,
        channel_axes: int = 1,
    ) -> Tensor:
        """Declares the variable `name`, and returns its value after any overriders.

        Its `regularizer` is added to the loss. The value is cast to the dtype that the pass
        computes in, unless `exact` keeps it float32. `channel_axes` is as in `Parameter`.
        """
        name = f"{self.scope}/{name}"
        target = name.removeprefix(f"{self.layer}/")
        self._roles[name] = role
        value = self._read(
            Parameter(
                name, tuple(shape), initializer, trainable, self.layer, role, None, channel_axes
            )
        )
        if regularizer is not None and f"{GRADIENT}.{target}" in self.overriders:
            log.warning("%s has a gradient overrider, so it loses its regularizer.", name)
        elif regularizer is not None:
            self.penalize(regularizer.penalty(value))
        value = self._overridden(value, target, "variable", channel_axes=channel_axes)
        value = self._with_overridden_gradient(value, f"{GRADIENT}.{target}")
        return value if exact else tf.cast(value, self.mode.dtype)

    def response(self, x: Tensor, *, has_own_scope: bool = True) -> Tensor:
        """Applies the overriders of `activation` and `gradient.error` to the pre-activation `x`.

        A layer without variables passes `has_own_scope=False`. Its overriders' state is then named
        after the enclosing module, and its error is not overridden.
        """
        if has_own_scope:
            x = self._with_overridden_gradient(x, ERROR)
        return self._overridden(x, ACTIVATION, "activation", has_own_scope=has_own_scope)

    def update(self, name: str, value: Tensor) -> None:
        """Schedules the untrained variable `name` to take `value` once the step is done."""
        self.effects.updates[f"{self.scope}/{name}"] = value

    def seed(self) -> Tensor:
        """Returns the seed of a stateless random op, unique to this scope, run and batch."""
        stream = self.mode.seed << 32 | zlib.crc32(self.scope.encode())
        return randomness.seed_at(stream, self.mode.position)

    def penalize(self, loss: Tensor) -> None:
        """Adds to the loss, if the layer trains."""
        if self.training:
            self.effects.losses.append(loss)

    def report(self, summary: Summary, item: Any) -> None:
        """Hands `item` to a function that works on the reports of all layers together."""
        self.effects.reports.setdefault(summary, []).append(item)

    # The rest of the public methods are those of `Store`.

    def declare(self, state: State) -> Tensor:
        first = Constant(fill=float(state.value))
        return self._read(
            Parameter(
                state.name, state.shape, first, state.trainable, self.layer, state.role, state
            )
        )

    def peek(self, name: str) -> Tensor:
        return self._raw[name]

    def uniform(self, scope: str, shape: Tensor) -> Tensor | None:
        if self.mode.position is None:
            return None
        return randomness.uniform(shape, replace(self, scope=scope).seed())

    def note_channels(self, shares: Tensor) -> None:
        earlier = self.effects.channels.get(self.layer, shares)
        self.effects.channels[self.layer] = tf.minimum(earlier, shares)

    def _read(self, parameter: Parameter) -> Tensor:
        if parameter.name not in self._raw:
            self._raw[parameter.name] = self.mode.read(parameter)
        return self._raw[parameter.name]

    def _overridden(
        self,
        x: Tensor,
        target: str,
        kind: Kind,
        *,
        has_own_scope: bool = True,
        channel_axes: int = 1,
    ) -> Tensor:
        if target not in self.overriders:
            return x
        scope = scope_of(self.layer, target, has_own_scope=has_own_scope)
        self.mode.watch(scope, x)
        site = Site(scope, self.layer, kind, self, self._roles, channel_axes)
        return self.overriders[target](x, site)

    def _with_overridden_gradient(self, x: Tensor, target: str) -> Tensor:
        """Returns `x` unchanged, but with its gradient passed through the `target`'s overriders."""
        if target not in self.overriders:
            return x
        # The state is declared now, by ops that never run. No loss can be added from a gradient.
        quiet = replace(self, effects=Effects())
        scope = scope_of(self.layer, target)
        self.overriders[target](x, Site(scope, self.layer, "gradient", quiet, self._roles))

        def identity(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            return tf.identity(x), lambda dy: quiet._overridden(dy, target, "gradient")

        return tf.custom_gradient(identity)(x) if self.training else x


def scope_of(layer: str, target: str, *, has_own_scope: bool = True) -> str:
    """Returns the name prefix of the state of the overriders on `target`, as mayo forms it."""
    if target == ACTIVATION:
        return f"{layer if has_own_scope else layer.rpartition('/')[0]}/activations"
    if target.startswith(f"{GRADIENT}."):
        return f"{layer}/{'errors' if target == ERROR else target.partition('.')[2]}/{GRADIENT}"
    return f"{layer}/{target}"
