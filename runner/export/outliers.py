"""Finds the examples that would spoil the ranges of an int8 export.

TFLite spreads a tensor's 256 levels over all that it sees in calibration. So one example with huge
values leaves the others only a few levels.
"""

from __future__ import annotations

from collections.abc import Iterable

from runner.lazy import Array, np

FACTOR = 8
"""An outlier exceeds the usual peak by this factor, which would cost the others 3 of 8 bits."""
_USUAL_PERCENTILE = 95


def peaks(tensors: Iterable[Array]) -> Array:
    """Returns [examples, tensors]: each example's largest magnitude in each batched tensor."""
    return np.stack([abs(each).reshape(len(each), -1).max(axis=1) for each in tensors], axis=1)


def among(peaks: Array) -> Array:
    """Returns a mask of the examples that are far beyond the usual in any tensor, or not finite."""
    is_sound = np.isfinite(peaks).all(axis=1)
    if not is_sound.any():
        return np.zeros(len(peaks), bool)
    usual = np.percentile(peaks[is_sound], _USUAL_PERCENTILE, axis=0, method="lower")
    # A tensor that is nearly always 0, such as a rare flag, has no usual size to go by.
    return ~is_sound | ((peaks > FACTOR * usual) & (usual > 0)).any(axis=1)
