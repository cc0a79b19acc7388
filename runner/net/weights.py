"""Creates a network's TensorFlow variables, with reproducible initial values."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Mapping

from runner.errors import UserError
from runner.lazy import Tensor, tf, v1
from runner.net.context import Parameter


def create_variables(parameters: Mapping[str, Parameter], seed: int) -> dict[str, tf.Variable]:
    """Adds the variables to the default graph, and returns them by name.

    Each is seeded by `seed` and its own name, so adding a layer changes no other initial value.
    """
    return {
        name: v1.Variable(
            functools.partial(_first_value, parameter, seed), parameter.trainable, name=name
        )
        for name, parameter in parameters.items()
    }


def stored_specs(parameters: Mapping[str, Parameter]) -> dict[str, tf.TensorSpec]:
    """Returns the shape and dtype that each has in a checkpoint. See `Parameter.graph_dtype`."""
    return {name: tf.TensorSpec(each.shape, each.dtype) for name, each in parameters.items()}


def _first_value(parameter: Parameter, seed: int) -> Tensor:
    own_seed = zlib.crc32(f"{seed}/{parameter.name}".encode()) >> 1
    try:
        value = parameter.initializer.value(parameter.shape, own_seed)
        value = tf.cast(value, parameter.graph_dtype)
        return value if value.shape == parameter.shape else tf.ensure_shape(value, parameter.shape)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"this initializer cannot fill {parameter.name!r}, of shape {list(parameter.shape)}: "
            f"{error}",
            parameter.initializer.origin(),
        ) from None
