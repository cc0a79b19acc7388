"""The gated convolution, which skips some of its output channels for each example.

A small predictor maps the pooled input to a score for each output channel, its "saliency". The most
salient channels stay on. The gate's settings are in `runner.overriders.gates`.

The gate's variables lie under the layer's `gate/`. The predictor has `weights` and `biases`, with
those of any hidden layer under `factor/`. A parametric gate's shift is `shift`, or a second
predictor under `beta/`. A running threshold is `threshold`, and a global one lies under the model's
`gate/`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar

from runner.config.settings import setting
from runner.lazy import Tensor, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.components.activations import activate
from runner.net.components.initializers import Constant, TruncatedNormal
from runner.net.components.normalizers import BatchNorm
from runner.net.context import Context, Parameter
from runner.net.layers.base import LAYERS
from runner.net.layers.convolutions import Convolution
from runner.net.shapes import Padding, Shape
from runner.overriders.gates import SCALES, Choice, Gate, summarize
from runner.report.metrics import Scale
from runner.roles import Role


@LAYERS.register("gated_convolution")
class GatedConvolution(Convolution):
    """A convolution that predicts, for each example, which channels to skip. Gao et al. 2019."""

    scales: ClassVar[Mapping[str, Scale]] = SCALES

    gate_params: Gate = setting(..., "The gate: at least its `policy` and `density`.")

    @property
    def margins(self) -> Padding:
        return self.padding  # The gate pools the zeros too.

    @property
    def commutes_with_max_pool(self) -> bool:
        return False

    @property
    def couples_examples(self) -> bool:
        return True

    def check_together(self) -> None:
        super().check_together()
        norm = self.normalizer_fn
        if self.gate_params.policy == "parametric" and not (
            isinstance(norm, BatchNorm) and norm.scale
        ):
            raise ValueError("a parametric gate needs normalizer_fn: batch_norm, with scale: true.")

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> None:
        return None  # Its channels compete for the gate, so removing one changes the others.

    def hidden_units(self) -> int:
        """Returns the size of the predictor's hidden layer, or 0."""
        factor = self.gate_params.factor
        return math.ceil(self.num_groups * self.num_outputs / factor) if factor else 0

    def apply(self, context: Context, x: Tensor) -> Tensor:
        gate, pooled = self.gate_params, self.gate_params.pooled(x)
        saliency = self._predict(context.child("gate"), pooled, first_bias=1)
        threshold = self._threshold(context)
        active = (
            tf.cast(saliency > threshold[1], tf.float32) if threshold else gate.winners(saliency)
        )
        applied = active if gate.is_selective else tf.ones_like(active)
        if gate.policy == "parametric":
            response = context.response(self._boosted(context, x, pooled, saliency, applied))
            y = ordinary = activate(self.activation_fn, response)
        else:
            ordinary = super().apply(context, x)
            y = ordinary * tf.cast(
                applied if gate.policy == "naive" else applied * saliency, x.dtype
            )
        context.note_channels(tf.reduce_mean(applied, [1, 2]))
        if context.training:
            penalty = gate.penalty(saliency, active, ordinary)
            context.penalize(penalty)
            context.report(summarize, Choice(gate, saliency, active, penalty, threshold))
        return y

    def _boosted(
        self, context: Context, x: Tensor, pooled: Tensor, saliency: Tensor, active: Tensor
    ) -> Tensor:
        """Convolves and normalises, scaling by the saliency in place of batch norm's gamma."""
        gate, norm, z = self.gate_params, self.normalizer_fn, self.linear(context, x)
        assert isinstance(norm, BatchNorm)
        z = self.biased(context, z) if self.has_bias else z
        if gate.norm == "batch":
            bare = BatchNorm(decay=norm.decay, epsilon=norm.epsilon, center=False)
            z = bare.normalize(context.child(norm.scope), z)
        else:
            mean, variance = tf.nn.moments(z, [1, 2], keepdims=True)
            z = (z - mean) * tf.math.rsqrt(variance + norm.epsilon)
        shift, own = tf.zeros([]), context.child("gate")
        if norm.center and gate.parametric_beta:
            shift = self._predict(own.child("beta"), pooled, first_bias=0)
        elif norm.center:
            first = Constant(fill=0.1)
            shift = own.variable(
                "shift", z.shape[3:], first, Role.NORM_SHIFT, trainable=gate.trainable, exact=True
            )
        scale = active * saliency
        shift = shift * (scale if gate.add_beta_first else active)
        return z * tf.cast(scale, z.dtype) + tf.cast(shift, z.dtype)

    def _predict(self, context: Context, x: Tensor, first_bias: float) -> Tensor:
        """Predicts a number for each output channel from `x`, the pooled input."""
        is_by_row = self.gate_params.granularity == "vector"
        window = (self.kernel_size[0], self.stride[0], self.dilation[0]) if is_by_row else (1, 1, 1)
        if hidden := self.hidden_units():
            x = self._dense(context.child("factor"), x, hidden, window, first_bias)
            window = 1, 1, 1
        return self._dense(context, x, self.num_groups * self.num_outputs, window, first_bias)

    def _dense(
        self, context: Context, x: Tensor, outputs: int, window: tuple[int, int, int], bias: float
    ) -> Tensor:
        """One layer of the predictor. `window` is its height, stride and rate down the rows."""
        height, stride, rate = window
        variable = partial(context.variable, trainable=self.gate_params.trainable, exact=True)
        shape, first = [height, 1, x.shape[3], outputs], TruncatedNormal(stddev=0.05)
        weights = variable("weights", shape, first, Role.AUXILIARY_WEIGHTS)
        biases = variable("biases", [outputs], Constant(fill=bias), Role.BIAS)
        y = tf.nn.conv2d(x, weights, [stride, 1], self.border, dilations=[rate, 1])
        return activate(self.activation_fn, tf.nn.bias_add(y, biases))

    def _threshold(self, context: Context) -> tuple[str, Tensor] | None:
        """Returns the name and the value of the running threshold, if the gate has one."""
        if (kind := self.gate_params.threshold) == "online":
            return None
        owner = context.layer if kind == "local" else ""
        name = f"{owner or context.layer.partition('/')[0]}/gate/threshold"
        first = Constant(fill=-0.1)
        return name, context.mode.read(Parameter(name, (), first, False, owner, Role.STATISTIC))
