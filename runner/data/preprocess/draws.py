"""Random numbers for augmentation, which depend only on the seed and an example's position.

The position is the example's place in the training stream, so batching and resuming change nothing.
"""

from __future__ import annotations

from runner.lazy import Tensor, tf

_SPLITMIX = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
"""The shifts and factors of SplitMix64's output function. Steele, Lea and Flood 2014."""


class Draws:
    """Each call returns new random numbers, one for each of the N examples at `positions`."""

    def __init__(self, seed: int, positions: Tensor) -> None:
        self._keys = _mix(_unsigned(_mix_number(seed)) + tf.cast(positions, tf.uint64))
        self._count = 0

    @property
    def are_used(self) -> bool:
        """Whether any number has been drawn."""
        return self._count > 0

    def uniform(self, low: float = 0, high: float = 1) -> Tensor:
        """Returns float32 [N], from `low` up to `high`."""
        return low + (high - low) * tf.cast(self._bits(24), tf.float32) / 2**24

    def several(self, count: int) -> Tensor:
        """Returns float32 [N, count], from 0 up to 1: what `count` calls of `uniform` would."""
        offsets = tf.constant([self._next_offset() for _ in range(count)], tf.uint64)
        return tf.cast(_highest(24, self._keys[:, None] + offsets), tf.float32) / 2**24

    def below(self, stop: Tensor) -> Tensor:
        """Returns int32 [N], from 0 to `stop` - 1."""
        return tf.cast(self._bits(63) % tf.cast(stop, tf.int64), tf.int32)

    def seeds(self) -> Tensor:
        """Returns int64 [N, 2]: a seed of a stateless random op for each example."""
        return tf.stack([self._bits(63), self._bits(63)], axis=1)

    def _bits(self, width: int) -> Tensor:
        """Returns int64 [N], each of `width` new random bits."""
        return _highest(width, self._keys + _unsigned(self._next_offset()))

    def _next_offset(self) -> int:
        self._count += 1
        return self._count * 0x9E3779B97F4A7C15 % 2**64


def _highest(width: int, states: Tensor) -> Tensor:
    """Returns as int64 the highest `width` bits that the generator gives in these `states`."""
    return tf.cast(tf.bitwise.right_shift(_mix(states), _unsigned(64 - width)), tf.int64)


def _unsigned(value: int) -> Tensor:
    return tf.constant(value % 2**64, tf.uint64)


def _mix(x: Tensor) -> Tensor:
    """Scrambles the bits of uint64 values."""
    for shift, factor in _SPLITMIX:
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, _unsigned(shift)))
        x *= _unsigned(factor)
    return x


def _mix_number(x: int) -> int:
    """Is `_mix` in plain Python, which spares every pipeline those ops."""
    for shift, factor in _SPLITMIX:
        x = (x ^ x >> shift) * factor % 2**64
    return x
