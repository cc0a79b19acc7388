"""The dotted Python names in mayo's files, and the registered names that they stand for."""

from __future__ import annotations

import re
from collections.abc import Mapping


def _under(prefix: str, **names: str) -> dict[str, str]:
    return {f"{prefix}.{name}": short for name, short in names.items()}


def _same(prefix: str, names: str, suffix: str = "") -> dict[str, str]:
    return {f"{prefix}.{name}{suffix}": name for name in names.split()}


_ALIASES: Mapping[str, Mapping[str, str]] = {
    "task": _under("mayo.task.image", Classify="classify"),
    "activation": _same("tensorflow.nn", "relu relu6 leaky_relu sigmoid elu tanh"),
    "normalizer": {
        "tensorflow.contrib.slim.batch_norm": "batch_norm",
        "tensorflow.contrib.layers.batch_norm": "batch_norm",
        "mayo.objects.normalize.custom_batch_norm": "batch_norm",
    },
    "initializer": {
        **_same("tensorflow", "constant zeros truncated_normal variance_scaling", "_initializer"),
        **_same("tensorflow.initializers", "he_normal"),
        "tensorflow.contrib.layers.variance_scaling_initializer": "contrib_variance_scaling",
    },
    "regularizer": _same("tensorflow.contrib.layers", "l2", "_regularizer"),
    "optimizer": _under(
        "tensorflow.train",
        GradientDescentOptimizer="sgd",
        MomentumOptimizer="momentum",
        RMSPropOptimizer="rmsprop",
        AdamOptimizer="adam",
    ),
    "schedule": _under(
        "tensorflow.train",
        exponential_decay="exponential",
        piecewise_constant="piecewise",
        piecewise_constant_decay="piecewise",
        cosine_decay="cosine",
    ),
}


def of(kind: str) -> Mapping[str, str]:
    """Returns the aliases of one kind of component."""
    return _ALIASES.get(kind, {})


def canonical(name: str) -> str:
    """Spells `tf.` and `tensorflow.compat.v1.` as the table does."""
    return re.sub(r"^(tf|tensorflow)(\.compat\.v1)?\.", "tensorflow.", name.strip())
