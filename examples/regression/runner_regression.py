"""A regression task, and a layer that helps a small network to follow fast waves."""

import math

from runner import UserError
from runner.plugin import Layer, ShapeError, Task, register, setting, tf


@register("fourier_features")
class FourierFeatures(Layer):
    """Sines and cosines of learnt projections. Tancik et al. 2020."""

    count: int = setting(32, "The projections.", gt=0)
    scale: float = setting(1, "The spread of their first frequencies.", gt=0)

    def shape(self, x):
        if len(x) != 1:
            raise ShapeError("takes vectors. Put a flatten layer before it.")
        return (2 * self.count,)

    def apply(self, context, x):
        weights = context.variable("weights", [x.shape[1], self.count], "random_normal")
        angles = 2 * math.pi * self.scale * (x @ weights)
        return tf.concat([tf.sin(angles), tf.cos(angles)], axis=1)


@register("regress")
class Regress(Task):
    """Numbers for each example, learnt by their squared error."""

    learns = "values"

    num_outputs: int = setting(1, "The numbers to predict for each example.", gt=0)

    def output_shape(self, classes):
        return (self.num_outputs,)

    def losses(self, outputs, targets):
        if targets.shape != outputs.shape:
            message = f"each example has values of shape {targets.shape[1:]}. Set num_outputs."
            raise UserError(message, self.origin("num_outputs"))
        return tf.reduce_mean(tf.square(outputs - targets), axis=1)

    def judge(self, predictions, targets):
        return zip(predictions, targets, strict=True)

    def score(self, verdicts):
        import numpy as np  # Here, so that `runner --help` need not wait for it.

        predictions, targets = np.swapaxes(verdicts, 0, 1)
        squared = np.mean((predictions - targets) ** 2)
        return {"r2": 1 - squared / targets.var(axis=0).mean(), "rms_error": math.sqrt(squared)}
