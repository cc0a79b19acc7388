"""Where an overrider is attached, and how it reaches its state.

An overrider's `apply` builds ops in a graph, and also runs eagerly on the host when its state is
updated. A `Store` hides the difference: it is either a forward pass or NumPy `HostValues`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

from runner.errors import Origin
from runner.lazy import Array, Tensor, np, tf
from runner.roles import Role

Kind = Literal["variable", "activation", "gradient"]


class State(NamedTuple):
    """A variable that an overrider keeps.

    Attributes:
        value: The initial value of every element.
        given: The file or argument that set `value`, or None for a default.
    """

    name: str
    shape: tuple[int, ...]
    value: float
    dtype: str
    trainable: bool
    given: Origin | None
    role: Role


class Store(Protocol):
    """Where overriders get their state: a layer's `Context`, or `HostValues` outside a graph."""

    def declare(self, state: State) -> Tensor:
        """Returns the value of `state`."""

    def peek(self, name: str) -> Tensor:
        """Returns the value of one of the layer's own variables, before any overrider."""

    def penalize(self, loss: Tensor) -> None:
        """Adds to the loss of training."""

    def uniform(self, scope: str, shape: Tensor) -> Tensor | None:
        """Returns random numbers from 0 to 1, or None where the result must not be random."""

    def note_channels(self, shares: Tensor) -> None:
        """Records how far each channel is on for each example: [N, channels], from 0 to 1."""


@dataclass(frozen=True)
class Site:
    """The tensor that an overrider is attached to, and the store that holds its state.

    Attributes:
        scope: What the names of its state start with. On a variable, it is that variable's name.
        roles: The roles of the layer's own variables, by their full names.
        channel_axes: On a variable, how many of its last axes index the output channels.
    """

    scope: str
    layer: str
    kind: Kind
    store: Store
    roles: Mapping[str, Role] = field(default_factory=dict)
    channel_axes: int = 1

    def find(self, role: Role) -> str | None:
        """Returns the name of the layer's variable that has this `role`, if there is one."""
        return next((name for name, own in self.roles.items() if own is role), None)

    @property
    def values(self) -> HostValues:
        """The store as NumPy `HostValues`. Raises TypeError while a graph is being built."""
        if not isinstance(self.store, HostValues):
            raise TypeError("`get` and `put` are for updates. In `apply`, use `state`.")
        return self.store

    def below(self, name: str) -> Site:
        """Returns the site of a nested overrider."""
        return replace(self, scope=f"{self.scope}/{name}")


class HostValues:
    """A model's variables as NumPy arrays, read on demand. Writes go only to `changed`.

    Attributes:
        changed: The new values, by name.
    """

    def __init__(self, read: Callable[[str], Array]) -> None:
        self._read = read
        self.changed: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        return self.changed[name] if name in self.changed else self._read(name)

    def __setitem__(self, name: str, value: Any) -> None:
        old = self[name]
        self.changed[name] = np.array(np.broadcast_to(value, old.shape), old.dtype)

    def declare(self, state: State) -> Tensor:
        return tf.constant(self[state.name])

    def peek(self, name: str) -> Tensor:
        return tf.constant(self[name])

    def penalize(self, loss: Tensor) -> None:
        pass

    def uniform(self, scope: str, shape: Tensor) -> None:
        return None

    def note_channels(self, shares: Tensor) -> None:
        pass
