"""Maps the dotted Python names in mayo's files to runner's registered names.

runner reads configurations written for mayo, which name a component by its import path. For
example, `tensorflow.nn.relu` stands for `relu`. Nothing is imported to resolve an alias.
"""

from __future__ import annotations

import re
from collections.abc import Mapping


def _under(prefix: str, **names: str) -> dict[str, str]:
    """Maps `<prefix>.<keyword>` to each keyword's value."""
    return {f"{prefix}.{name}": short for name, short in names.items()}


def _same(prefix: str, names: str, suffix: str = "") -> dict[str, str]:
    """Maps `<prefix>.<name><suffix>` to `<name>`, for each of the space-separated `names`."""
    return {f"{prefix}.{name}{suffix}": name for name in names.split()}


_INITIALIZERS = (
    "constant zeros ones random_uniform random_normal truncated_normal variance_scaling "
    "glorot_uniform glorot_normal uniform_unit_scaling orthogonal"
)
_BY_FAN = "he_normal he_uniform lecun_normal lecun_uniform"
_OVERRIDERS = {
    "ChannelGater": "channel_gater",
    "ChannelTernaryQuantizer": "channel_ternary",
    "CourbariauxQuantizer": "courbariaux",
    "DGQuantizer": "dynamic_fixed_point",
    "DGTrainableQuantizer": "trainable_fixed_point",
    "DynamicNetworkSurgeryPruner": "surgery_pruner",
    "EmptyOverrider": "empty",
    "FilterPruner": "filter_pruner",
    "FixedPointQuantizer": "fixed_point",
    "FloatingPointQuantizer": "floating_point",
    "IncrementalQuantizer": "incremental",
    "LogQuantizer": "logarithmic",
    "LowRankApproximation": "low_rank",
    "MeanStdPruner": "mean_std_pruner",
    "MixedQuantizer": "mixed",
    "NetworkSlimmer": "network_slimmer",
    "RandomChannelGater": "random_channel_gater",
    "Recentralizer": "recentralizer",
    "ShiftQuantizer": "shift",
    "TernaryQuantizer": "ternary",
    "ThresholdBinarizer": "binarizer",
}

_ALIASES: Mapping[str, Mapping[str, str]] = {
    "task": _under("mayo.task.image", Classify="classify", YOLOv2="detect"),
    "activation": {
        **_same("tensorflow.nn", "relu relu6 leaky_relu elu selu gelu silu"),
        **_same("tensorflow.nn", "sigmoid tanh softplus softsign softmax"),
        **_same("tensorflow.math", "sigmoid tanh softplus softsign softmax"),
        **_same("tensorflow", "sigmoid tanh"),
        "tensorflow.nn.swish": "silu",
    },
    "normalizer": {
        "tensorflow.contrib.layers.batch_norm": "batch_norm",
        "mayo.objects.normalize.custom_batch_norm": "batch_norm",
    },
    "initializer": {
        **_same("tensorflow", _INITIALIZERS, "_initializer"),
        **_same("tensorflow.initializers", f"{_INITIALIZERS} {_BY_FAN} identity"),
        **_same("tensorflow.keras.initializers", f"{_BY_FAN} glorot_normal glorot_uniform"),
        **_under(
            "tensorflow.contrib.layers",
            variance_scaling_initializer="contrib_variance_scaling",
            xavier_initializer="xavier",
            xavier_initializer_conv2d="xavier",
        ),
    },
    "regularizer": _same("tensorflow.contrib.layers", "l1 l2 l1_l2", "_regularizer"),
    "optimizer": _under(
        "tensorflow.train",
        GradientDescentOptimizer="sgd",
        MomentumOptimizer="momentum",
        RMSPropOptimizer="rmsprop",
        AdamOptimizer="adam",
        AdadeltaOptimizer="adadelta",
        AdagradOptimizer="adagrad",
        AdagradDAOptimizer="adagrad_da",
        FtrlOptimizer="ftrl",
        ProximalAdagradOptimizer="proximal_adagrad",
        ProximalGradientDescentOptimizer="proximal_sgd",
    ),
    "overrider": _under("mayo.override", **_OVERRIDERS),
    "schedule": {
        **_same("tensorflow.train", "exponential natural_exp inverse_time polynomial", "_decay"),
        **_same("tensorflow.train", "cosine linear_cosine noisy_linear_cosine", "_decay"),
        **_under(
            "tensorflow.train",
            cosine_decay_restarts="cosine_restarts",
            piecewise_constant="piecewise",
            piecewise_constant_decay="piecewise",
        ),
    },
}


def of(kind: str) -> Mapping[str, str]:
    """Returns the aliases of one kind of component."""
    return _ALIASES.get(kind, {})


def canonical(name: str) -> str:
    """Normalizes a dotted name to its spelling in the alias table: `tf.x` is `tensorflow.x`."""
    name = re.sub(r"^(tf|tensorflow)(\.compat\.v1)?\.", "tensorflow.", name.strip())
    name = re.sub(r"^mayo\.override\.([a-z_]+\.)+", "mayo.override.", name)
    return re.sub(r"^tensorflow\.contrib\.slim\.", "tensorflow.contrib.layers.", name)
