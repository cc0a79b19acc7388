"""Data parallelism: runs a function once for each tower, on that tower's device and batch share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from runner.lazy import Tensor, tf, v1
from runner.tflex.devices import Towers, device_of, resolve


def para_list(
    fn: Callable[..., Any], *inputs: Any, towers: Towers | int | None = None
) -> list[Any]:
    """Calls `fn` on each tower's share of `inputs`, and returns the results in order.

    Args:
        fn: Builds one tower. Towers share whatever it gets from `tf.compat.v1.get_variable`.
        *inputs: Tensors, or nests of them, split along their first axis. If they do not divide
            evenly, the first towers get one example more.
        towers: The towers, or how many. By default there is one for each core.
    """
    towers = resolve(towers)
    tensors = [tf.convert_to_tensor(each) for each in tf.nest.flatten(inputs)]
    shares = [tensors]
    if towers.count > 1:
        sizes = _sizes(tensors, towers.count)
        pieces = [tf.split(tensor, sizes, num=towers.count) for tensor in tensors]
        shares = [list(share) for share in zip(*pieces, strict=True)]
    results = []
    for index, share in enumerate(shares):
        with (
            tf.device(device_of(towers, index)),
            v1.variable_scope(
                v1.get_variable_scope(), reuse=v1.AUTO_REUSE, auxiliary_name_scope=False
            ),
            v1.name_scope(f"tower{index}"),
        ):
            results.append(fn(*tf.nest.pack_sequence_as(inputs, share)))
    return results


def para_cat(fn: Callable[..., Any], *inputs: Any, towers: Towers | int | None = None) -> Any:
    """Like `para_list`, but joins the towers' tensors along their first axis."""
    results = para_list(fn, *inputs, towers=towers)
    return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *results)


def para_mean(fn: Callable[..., Any], *inputs: Any, towers: Towers | int | None = None) -> Any:
    """Like `para_list`, but averages the towers' tensors, each weighted by its examples."""
    results = para_list(fn, *inputs, towers=towers)
    sizes = _sizes([tf.convert_to_tensor(tf.nest.flatten(inputs)[0])], len(results))
    is_even = isinstance(sizes, list) and len(set(sizes)) == 1
    return tf.nest.map_structure(
        lambda *parts: _mean(parts) if is_even else _weighted_mean(parts, sizes), *results
    )


def average_gradients(
    tower_gradients: Sequence[Sequence[tuple[Tensor, Any]]],
) -> list[tuple[Tensor, Any]]:
    """Averages each tower's (gradient, variable) pairs. None counts as zero, unless all are."""
    averaged = []
    for pairs in zip(*tower_gradients, strict=True):
        variable = pairs[0][1]
        if any(other is not variable for _, other in pairs):
            raise ValueError("the towers must list the same variables in the same order")
        averaged.append((_mean([gradient for gradient, _ in pairs]), variable))
    return averaged


def _sizes(tensors: Sequence[Tensor], count: int) -> Any:
    """Returns the examples of each tower: a list if the batch size is static, else a tensor."""
    if not tensors or any(tensor.shape.rank == 0 for tensor in tensors):
        raise ValueError("towers need inputs that have a batch axis to split")
    total = tensors[0].shape[0] if tensors[0].shape.rank else None
    if total is None:
        return (tf.shape(tensors[0])[0] + tf.range(count - 1, -1, -1)) // count
    return [(total + count - 1 - index) // count for index in range(count)]


def _mean(parts: Sequence[Tensor | None]) -> Tensor | None:
    """Averages the towers' tensors. None counts as zero, unless all of them are None."""
    present = [_as_float(part) for part in parts if part is not None]
    if not present:
        return None
    return present[0] if len(parts) == 1 else tf.add_n(present) / len(parts)


def _weighted_mean(parts: Sequence[Tensor | None], sizes: Any) -> Tensor | None:
    """Like `_mean`, but weights each tower by its number of examples in `sizes`."""
    if all(part is None for part in parts):
        return None
    shares = tf.cast(sizes, tf.float64) / tf.cast(tf.reduce_sum(sizes), tf.float64)
    terms = [(_as_float(part), shares[i]) for i, part in enumerate(parts) if part is not None]
    # A tower with no examples may well answer NaN, and must count for nothing.
    return tf.add_n([tf.math.multiply_no_nan(x, tf.cast(share, x.dtype)) for x, share in terms])


def _as_float(value: Any) -> Tensor:
    tensor = tf.convert_to_tensor(value)
    return tensor if tensor.dtype.is_floating else tf.cast(tensor, tf.float32)
