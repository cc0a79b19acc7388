"""The layer that plug-ins subclass, what it is handed, and its adapter."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from runner.errors import UserError, brief, suggest
from runner.lazy import Array, Tensor, np, tf
from runner.net import context, layers
from runner.net.components.initializers import INITIALIZERS, Constant
from runner.net.shapes import Shape, ShapeError
from runner.plugin.base import Adapter, Plugin
from runner.roles import Role


class Context:
    """A plug-in layer's access to the pass that it is part of. All its tensors are float32."""

    def __init__(self, inner: context.Context) -> None:
        self._inner, self._draws = inner, itertools.count()
        self._untrained: dict[str, Sequence[int]] = {}

    @property
    def training(self) -> bool:
        """Whether the layer trains in this pass."""
        return self._inner.training

    def variable(
        self,
        name: str,
        shape: Sequence[int],
        initializer: str | float | Array = "glorot_uniform",
        *,
        trainable: bool = True,
    ) -> Tensor:
        """Returns a variable's value. It starts from a named initializer, a number or an array."""
        if isinstance(initializer, str):
            first = INITIALIZERS.default(initializer)
        else:
            first = Constant(fill=np.asarray(initializer, float).tolist())
        if not trainable:
            self._untrained[name] = shape
        # A plug-in declares no roles. Its matrices decay as weights do, and its vectors do not.
        role = Role.WEIGHTS if trainable and len(shape) > 1 else Role.OTHER
        try:
            return self._inner.variable(name, shape, first, role, trainable=trainable, exact=True)
        except KeyError:
            raise self._mistake(
                f"makes {name!r} only in training. Make it in every pass."
            ) from None

    def seed(self) -> Tensor:
        """Returns a new seed for a stateless random op, which follows from the run's position."""
        inner = self._inner.child(f"draw{next(self._draws)}")
        if inner.mode.position is None:
            inner = replace(inner, mode=replace(inner.mode, position=0))
        return inner.seed()

    def penalize(self, loss: Tensor) -> None:
        """Adds the mean of `loss` to that of training."""
        self._inner.penalize(tf.reduce_mean(tf.cast(loss, tf.float32)))

    def update(self, name: str, value: Tensor) -> None:
        """Has an untrained variable take `value` once a step of training is done."""
        if name not in self._untrained:
            hint = suggest(name, self._untrained)
            raise self._mistake(f"updates {name!r}, which is no untrained variable. {hint}")
        if self.training:
            shape = self._untrained[name]
            self._inner.update(name, tf.ensure_shape(tf.cast(value, tf.float32), shape))

    def _mistake(self, cause: str) -> UserError:
        return UserError(f"layer {self._inner.layer!r} {cause}")


class Layer(Plugin):
    """Subclasses write `apply`, and `shape` if they change it, with an argument for each input.

    It computes in float32 at any precision. Overriders attach to its variables by their names, and
    to its output as `activation`.
    """

    couples_examples: bool = False
    """Whether training uses statistics of the batch."""

    def apply(self, context: Context, *inputs: Tensor) -> Tensor:
        """Builds the layer's ops on a batch, and returns its output."""
        raise NotImplementedError

    def shape(self, x: Shape, *others: Shape) -> Shape:
        """Maps the shapes of one example's inputs to that of its output, or raises ShapeError."""
        return x


class LayerAdapter(Adapter, layers.Layer):
    """Runs a plug-in's layer in float32, and lets overriders attach to it."""

    public, required, registry = Layer, ("apply",), layers.LAYERS
    takes_overriders: ClassVar[bool] = True
    has_state: ClassVar[bool] = True

    @property
    def couples_examples(self) -> bool:
        return self.plugin.couples_examples

    def apply_all(self, context: context.Context, inputs: Sequence[Tensor]) -> Tensor:
        y = self.plugin.apply(Context(context), *(tf.cast(x, tf.float32) for x in inputs))
        if not tf.is_tensor(y):
            message = f"{type(self).__name__}.apply returns {brief(y)}, and must return one tensor."
            raise UserError(message, self.origin("type"))
        return context.response(tf.cast(y, context.mode.dtype))

    def shape_all(self, inputs: Sequence[Shape]) -> Shape:
        try:
            inspect.signature(self.plugin.apply).bind(None, *inputs)
        except TypeError:
            raise ShapeError(f"cannot take {len(inputs)} input{'s' * (len(inputs) > 1)}.") from None
        if not isinstance(shape := self.plugin.shape(*inputs), Sequence):
            raise ShapeError(f"has the shape {shape!r}. {type(self).__name__} must give a tuple.")
        return tuple(shape)
