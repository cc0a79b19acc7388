"""`gate_params`: how a gated convolution predicts which of its channels matter.

A "saliency" is the predicted importance of each output channel, as [N, 1 or rows, 1, channels]. The
"winners" are the channels that stay on, and `active` is their mask of 0 and 1, in that shape.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from runner.config.audit import Extras
from runner.config.settings import Settings, group, setting
from runner.config.types import AnyCase, Before, Fraction, NonNegative, Positive
from runner.lazy import Tensor, tf
from runner.overriders.pruners import Density, kept
from runner.report.metrics import AMOUNT, FRACTION

SCALES = {"gate": FRACTION, "gate.loss": AMOUNT, "gate.threshold": AMOUNT}
"""The metrics of `summarize`: the share of channels on, the penalties, and a running threshold."""


class Penalties(Settings):
    """`gate_params.regularizer`. A weight of 0 or less turns one off."""

    l1: float = setting(0, "On the sum of the winners' magnitudes.")
    l2: float = setting(0, "On the sum of their squares.")
    moe: float = setting(0, "Mixture of experts: on how unevenly the channels are used.")
    moi: float = setting(0, "Mixture of images: on how much the examples' total saliency varies.")
    mse: float = setting(0, "For naive: on the squared error of predicting the pooled output.")
    sce: float = setting(0, "For naive: on the cross-entropy of that prediction.")


def _policy(value: Any) -> Any:
    return "parametric" if value == "parametric_gamma" else value


class Gate(Settings):
    """`gate_params`."""

    extras: ClassVar[Extras] = "ignore"

    policy: Annotated[Literal["parametric", "squeeze", "naive"], Before(_policy), AnyCase] = (
        setting(
            ..., "The saliency replaces batch norm's scale, scales the output, or only selects."
        )
    )
    density: Density = setting(..., "The share of the output channels to keep.")
    pool: Annotated[Literal["avg", "max", "l1", "l2"], AnyCase] = setting(
        "avg", "How the input is pooled, for the predictor."
    )
    granularity: Literal["channel", "vector"] = setting("channel", "vector gates each row apart.")
    factor: NonNegative = setting(0, "If above 0, a hidden layer has channels / factor units.")
    threshold: Literal["online", "local", "global"] = setting(
        "online", "Each example's own, or a running one for the layer or for the model."
    )
    decay: Fraction = setting(0.9997, "The share of a running threshold that a step keeps.")
    regularizer: Penalties = group("The weights of penalties, by name.")
    epsilon: Positive = setting(0.001, "Added to the mean, in moe and moi.")
    trainable: bool = setting(True, "Whether the gate's variables learn.")
    enable: bool = setting(True, "For parametric: with false, no channel is switched off.")
    norm: Literal["batch", "channel"] = setting(
        "batch", "For parametric: what to standardise over."
    )
    parametric_beta: bool = setting(False, "For parametric: predict the shift too.")
    add_beta_first: bool = setting(False, "For parametric: shift, then scale, as the paper does.")

    def check_together(self) -> None:
        weights = self.regularizer
        has_others = any(value > 0 for value in weights.as_dict().values())
        if self.policy == "naive" and has_others and weights.mse <= 0 and weights.sce <= 0:
            raise ValueError("a naive gate learns from the regularizers 'mse' and 'sce' only.")

    @property
    def is_selective(self) -> bool:
        """Whether the channels that lose are really switched off."""
        return self.enable or self.policy != "parametric"

    def pooled(self, x: Tensor) -> Tensor:
        """Pools feature maps to [N, 1 or rows, 1, channels], in float32."""
        x, axes = tf.cast(x, tf.float32), [2] if self.granularity == "vector" else [1, 2]
        if self.pool == "max":
            return tf.reduce_max(x, axes, keepdims=True)
        prepare = {"l1": tf.abs, "l2": tf.square}.get(self.pool, tf.identity)
        return tf.reduce_mean(prepare(x), axes, keepdims=True)

    def winners(self, saliency: Tensor) -> Tensor:
        """Returns 1 for each example's most salient channels. Ties go to the lower index."""
        if (count := kept(saliency.shape[-1], self.density)) == saliency.shape[-1]:
            return tf.ones_like(saliency)
        least = tf.math.top_k(saliency, count).values[..., -1:]
        above, tied = (
            tf.cast(test(saliency, least), tf.float32) for test in (tf.greater, tf.equal)
        )
        room = count - tf.reduce_sum(above, -1, keepdims=True)
        chosen = above + tied * tf.cast(tf.cumsum(tied, -1) <= room, tf.float32)
        return chosen * tf.cast(tf.not_equal(saliency, 0), tf.float32)

    def penalty(self, saliency: Tensor, active: Tensor, output: Tensor) -> Tensor:
        """Returns the weighted sum of the regularizers."""
        used, target = active * saliency, tf.stop_gradient(self.pooled(output))
        terms: dict[str, Callable[[], Tensor]] = {
            "l1": lambda: tf.reduce_sum(tf.abs(used)),
            "l2": lambda: tf.reduce_sum(tf.square(used)),
            "moe": lambda: self._unevenness(tf.reduce_sum(used, [0, 1, 2])),
            "moi": lambda: self._unevenness(tf.reduce_sum(used, [1, 2, 3])),
        }
        if self.policy == "naive":
            terms = {
                "mse": lambda: tf.reduce_mean(tf.square(target - saliency)),
                "sce": lambda: -tf.reduce_sum(target * tf.nn.log_softmax(saliency)),
            }
        weights = self.regularizer.as_dict()
        return sum(
            (weights[k] * term() for k, term in terms.items() if weights[k] > 0), tf.zeros([])
        )

    def _unevenness(self, totals: Tensor) -> Tensor:
        """Returns the squared coefficient of variation of `totals`."""
        mean, variance = tf.nn.moments(totals, [0])
        return variance / tf.square(mean + self.epsilon)


class Choice(NamedTuple):
    """What one gated layer did in a pass. `threshold` is a running one's name and value."""

    gate: Gate
    saliency: Tensor
    active: Tensor
    penalty: Tensor
    threshold: tuple[str, Tensor] | None


def summarize(choices: Sequence[Choice]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Returns the metrics of all the gates of a pass, and the new values of running thresholds.

    A running threshold follows the saliency of the best channel that is left off.
    """
    on = [c.active if c.gate.is_selective else tf.ones_like(c.active) for c in choices]
    active = tf.concat([tf.reshape(each, [-1]) for each in on], 0)
    metrics = {"gate": tf.reduce_mean(active), "gate.loss": tf.add_n([c.penalty for c in choices])}
    sharing: dict[str, list[Any]] = defaultdict(list)
    for choice in choices:
        if choice.threshold is not None and choice.gate.is_selective:
            sharing[choice.threshold[0]].append(choice)
    updates = {}
    for name, members in sharing.items():
        old, decay = members[0].threshold[1], members[0].gate.decay
        if (target := _best_loser(members)) is not None:
            updates[name] = decay * old + (1 - decay) * target
        metrics["gate.threshold"] = old
    return metrics, updates


def _best_loser(choices: Sequence[Choice]) -> Tensor | None:
    """Returns the mean saliency of the best channel that the gates' densities leave out, if any.

    The gates share a threshold, so their channels are ranked together, for each example.
    """
    rows = [tf.reshape(c.saliency, [-1, c.saliency.shape[1:].num_elements()]) for c in choices]
    count = sum(kept(x.shape[1], c.gate.density) for x, c in zip(rows, choices, strict=True))
    if count == (joined := tf.concat(rows, 1)).shape[1]:
        return None
    return tf.reduce_mean(tf.math.top_k(joined, count + 1).values[:, -1])
