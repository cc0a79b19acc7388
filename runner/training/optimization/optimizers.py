"""The optimizers. They wrap TensorFlow 1's, and keep its argument and slot variable names.

Without `train.learning_rate`, the cosine starts from the optimizer's `usual_rate`: 0.001 for `adam`
and `rmsprop`, 0.003 for `adamw` and `muon`, 0.03 for `momentum`, 1 for `adadelta`, and 0.1 for the
others of this module.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from runner.config.registry import Imported, Registry
from runner.config.settings import Component, setting
from runner.config.types import Fraction, NonNegative, Positive
from runner.lazy import Tensor, tf, v1
from runner.roles import Role
from runner.training.optimization.variables import filled


class Gradient(NamedTuple):
    """A gradient, with the variable that it belongs to and that variable's role."""

    value: Tensor
    variable: Any
    role: Role


Gradients = Sequence[Gradient]


class Optimizer(Component):
    """Turns gradients into changes of the weights."""

    usual_rate: ClassVar[float] = 0.001
    """The peak learning rate when none is given."""
    implementation: ClassVar[str]
    """The class in `tf.compat.v1.train` that takes this one's own settings as keywords."""
    may_be_random: ClassVar[bool] = False
    """Whether the same gradients may give different updates, so that replicas would drift apart."""

    use_locking: bool = setting(False, "Accepted for mayo's sake; it has no effect.")

    @classmethod
    def remedies(cls) -> dict[str, str]:
        return {"weight_decay": "Set train.weight_decay, which works with every optimizer."}

    def apply(self, gradients: Gradients, rate: Tensor) -> Any:
        """Returns the op that makes one step, and adds the variables that it keeps to the graph."""
        return self.build(rate).apply_gradients([each[:2] for each in gradients])

    def apply_with_decay(self, gradients: Gradients, rate: Tensor, decay: float) -> Any:
        """Is `apply`, with `decay` times the weights added to their gradient, as by L2."""
        decayed = [
            each._replace(value=each.value + decay * each.variable)
            if decay and each.role.is_decayed
            else each
            for each in gradients
        ]
        return self.apply(decayed, rate)

    @property
    def own_decay(self) -> float:
        """Its `weight_decay`, or 0 if it has no such setting."""
        return self.as_dict().get("weight_decay", 0)

    def build(self, rate: Tensor) -> Any:
        """Returns TensorFlow's optimizer."""
        return getattr(v1.train, self.implementation)(rate, **self.arguments())

    def arguments(self) -> dict[str, Any]:
        """Returns the settings that TensorFlow's optimizer takes."""
        ours = ("type", "use_locking", "weight_decay")
        return {key: value for key, value in self.as_dict().items() if key not in ours}


OPTIMIZERS = Registry("optimizer", Optimizer)


@OPTIMIZERS.register("sgd")
class Sgd(Optimizer):
    """Plain gradient descent."""

    usual_rate: ClassVar[float] = 0.1
    implementation: ClassVar[str] = "GradientDescentOptimizer"


@OPTIMIZERS.register("momentum")
class Momentum(Optimizer):
    """Gradient descent with momentum."""

    usual_rate: ClassVar[float] = 0.03
    implementation: ClassVar[str] = "MomentumOptimizer"

    momentum: Fraction = setting(0.9, "The share of the velocity that a step keeps.")
    use_nesterov: bool = setting(False, "Look ahead, as in Sutskever et al. 2013.")
    weight_decay: NonNegative = setting(
        0, "Add this times the weights to their gradient. Biases and normalizers are spared."
    )


@OPTIMIZERS.register("rmsprop")
class RmsProp(Optimizer):
    """Divides each gradient by the root of its moving mean square."""

    implementation: ClassVar[str] = "RMSPropOptimizer"

    decay: Fraction = setting(0.9, "The share of the mean square that a step keeps.")
    momentum: Fraction = setting(0, "The share of the velocity that a step keeps.")
    epsilon: Positive = setting(1e-10, "Added under the root.")
    centered: bool = setting(False, "Divide by the deviation instead.")


@OPTIMIZERS.register("adam")
class Adam(Optimizer):
    """Kingma and Ba 2015."""

    implementation: ClassVar[str] = "AdamOptimizer"

    beta1: float = setting(0.9, "The share of the mean that a step keeps.", ge=0, lt=1)
    beta2: float = setting(0.999, "The share of the mean square that a step keeps.", ge=0, lt=1)
    epsilon: Positive = setting(1e-8, "Added to the root.")


@OPTIMIZERS.register("adamw")
class AdamW(Adam):
    """Adam with decoupled weight decay. Loshchilov and Hutter 2019."""

    usual_rate: ClassVar[float] = 0.003

    weight_decay: NonNegative = setting(
        0.01, "A step shrinks weights by this times the rate. Biases and normalizers are spared."
    )

    def apply_with_decay(self, gradients: Gradients, rate: Tensor, decay: float) -> Any:
        # Waiting for the gradients lets the update happen in place, and not on a copy.
        with tf.control_dependencies([each.value for each in gradients]):
            decays = [
                variable.assign_sub(rate * decay * variable, read_value=False)
                for _, variable, role in gradients
                if role.is_decayed
            ]
        with tf.control_dependencies(decays):
            return self.apply(gradients, rate)


@OPTIMIZERS.register("adadelta")
class Adadelta(Optimizer):
    """Scales each gradient by the ratio of past steps to past gradients. Zeiler 2012."""

    usual_rate: ClassVar[float] = 1.0
    implementation: ClassVar[str] = "AdadeltaOptimizer"

    rho: Fraction = setting(0.95, "The share of the mean squares that a step keeps.")
    epsilon: Positive = setting(1e-8, "Added under the roots.")


@OPTIMIZERS.register("adagrad")
class Adagrad(Optimizer):
    """Divides each gradient by the root of its sum of squares. Duchi et al. 2011."""

    usual_rate: ClassVar[float] = 0.1
    implementation: ClassVar[str] = "AdagradOptimizer"

    initial_accumulator_value: Positive = setting(0.1, "What the sum of squares starts from.")


class Proximal(Optimizer):
    """An optimizer that applies penalties in its step, and not through the loss."""

    usual_rate: ClassVar[float] = 0.1

    l1_regularization_strength: NonNegative = setting(0, "The weight of the L1 penalty.")
    l2_regularization_strength: NonNegative = setting(0, "The weight of the L2 penalty.")

    def shrunk(self, x: Tensor, factor: Tensor) -> Tensor:
        """Moves `x` towards 0, but not past it, by `factor` times the weight of the L1 penalty."""
        if not self.l1_regularization_strength:
            return x
        return tf.sign(x) * tf.maximum(tf.abs(x) - factor * self.l1_regularization_strength, 0)


def _is_on_gpu(gradients: Gradients) -> bool:
    """Tells whether an optimizer whose op has no GPU kernel has to spell it out in other ops.

    That op would pull the weights to the host. On a CPU it is kept, since it is the faster.
    """
    return any("GPU" in each.variable.device.upper() for each in gradients)


@OPTIMIZERS.register("proximal_sgd")
class ProximalSgd(Proximal):
    """Gradient descent with penalties. Duchi and Singer 2009."""

    implementation: ClassVar[str] = "ProximalGradientDescentOptimizer"

    def apply(self, gradients: Gradients, rate: Tensor) -> Any:
        if not _is_on_gpu(gradients):
            return super().apply(gradients, rate)
        updates = []
        with tf.control_dependencies([each.value for each in gradients]):
            for gradient, variable, _ in gradients:
                moved = self.shrunk(variable - gradient * rate, rate)
                moved /= 1 + self.l2_regularization_strength * rate
                updates.append(variable.assign(moved, read_value=False))
        return tf.group(updates)


@OPTIMIZERS.register("proximal_adagrad")
class ProximalAdagrad(Proximal, Adagrad):
    """Adagrad with penalties."""

    implementation: ClassVar[str] = "ProximalAdagradOptimizer"


@OPTIMIZERS.register("ftrl")
class Ftrl(Proximal):
    """Follow the regularised leader. McMahan et al. 2013."""

    implementation: ClassVar[str] = "FtrlOptimizer"

    learning_rate_power: float = setting(-0.5, "The power of the sum of squares in the rate.", le=0)
    initial_accumulator_value: NonNegative = setting(0.1, "What the sum of squares starts from.")
    l2_shrinkage_regularization_strength: NonNegative = setting(0, "An L2 penalty in the gradient.")
    beta: NonNegative = setting(0, "Added to the root of the sum of squares.")


@OPTIMIZERS.register("adagrad_da")
class AdagradDa(Proximal):
    """Adagrad by dual averaging, which keeps a count of its steps. Duchi et al. 2011."""

    initial_gradient_squared_accumulator_value: Positive = setting(
        0.1, "What the sum of squares starts from."
    )

    def apply(self, gradients: Gradients, rate: Tensor) -> Any:
        steps = filled("adagrad_da_steps", 0, tf.int64)
        if not _is_on_gpu(gradients):
            optimizer = v1.train.AdagradDAOptimizer(rate, steps, **self.arguments())
            return optimizer.apply_gradients([each[:2] for each in gradients], steps)
        count = tf.cast(steps.assign_add(1), tf.float32)
        return tf.group([self._update(each, rate, count) for each in gradients])

    def _update(self, gradient: Gradient, rate: Tensor, count: Tensor) -> Any:
        """Returns the op that makes step `count`, from 1, on one variable and its two slots."""
        value, variable, _ = gradient
        slot, first = (
            f"{variable.op.name}/AdagradDA",
            self.initial_gradient_squared_accumulator_value,
        )
        total = filled(slot, 0, tf.float32, variable.shape).assign_add(value)
        squares = filled(f"{slot}_1", first, tf.float32, variable.shape).assign_add(
            tf.square(value)
        )
        divisor = self.l2_regularization_strength * (count * rate) + tf.sqrt(squares)
        return variable.assign(-rate * self.shrunk(total, count) / divisor, read_value=False)


@OPTIMIZERS.adapter
class _Imported(Imported, Optimizer):
    may_be_random: ClassVar[bool] = True

    def build(self, rate: Tensor) -> Any:
        return self.function(rate, **self.keywords)
