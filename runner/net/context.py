"""What a layer is handed while it builds: its variables, its randomness and the mode."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from runner.lazy import Tensor, tf
from runner.net.initializers import Initializer
from runner.net.regularizers import Regularizer


@dataclass(frozen=True)
class Parameter:
    """A float32 variable, as its layer declares it."""

    name: str
    shape: tuple[int, ...]
    initializer: Initializer
    trainable: bool
    layer: str


@dataclass(frozen=True)
class Mode:
    """What one forward pass depends on, besides its input.

    Attributes:
        read: Returns the value of a variable.
        seed: With `position`, it fixes every random number, so the pass can be replayed.
        position: The place of the batch's first example in the stream of all examples.
        frozen: The layers that run as in evaluation, even when the pass trains.
        dtype: What layers compute in. Variables are float32 whatever it is.
    """

    read: Callable[[Parameter], Tensor]
    training: bool = False
    seed: int = 0
    position: Tensor = 0
    frozen: frozenset[str] = frozenset()
    dtype: str = "float32"


@dataclass
class Effects:
    """What layers produce besides their outputs: terms of the loss, and new values of state."""

    losses: list[Tensor] = field(default_factory=list)
    updates: dict[str, Tensor] = field(default_factory=dict)

    def absorb(self, other: Effects) -> None:
        """Adds the effects of further layers."""
        self.losses += other.losses
        self.updates |= other.updates


@dataclass(frozen=True)
class Context:
    """One layer's access to the pass that it is part of.

    Attributes:
        pooled: Applies the max pool that follows the layer, where that is left to the layer.
    """

    layer: str
    scope: str
    mode: Mode
    effects: Effects
    pooled: Callable[[Tensor], Tensor] = lambda x: x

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
        *,
        trainable: bool = True,
        regularizer: Regularizer | None = None,
        exact: bool = False,
    ) -> Tensor:
        """Returns the value of the variable `name`, and adds its regularizer to the loss.

        The value has the dtype that the pass computes in, unless it is `exact`.
        """
        parameter = Parameter(
            f"{self.scope}/{name}", tuple(shape), initializer, trainable, self.layer
        )
        value = self.mode.read(parameter)
        if regularizer is not None and self.training:
            self.effects.losses.append(regularizer.penalty(value))
        return value if exact else tf.cast(value, self.mode.dtype)

    def update(self, name: str, value: Tensor) -> None:
        """Has the untrained variable `name` take `value` once the step is done."""
        self.effects.updates[f"{self.scope}/{name}"] = value

    def seed(self) -> Tensor:
        """Returns the seed of a stateless random op, unique to this scope, run and batch."""
        stream = tf.constant(self.mode.seed << 32 | zlib.crc32(self.scope.encode()), tf.int64)
        return tf.stack([stream, tf.cast(self.mode.position, tf.int64)])
