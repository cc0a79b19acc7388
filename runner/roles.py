"""What a variable is for. Its layer declares that, so nothing has to guess it from a name."""

from __future__ import annotations

import enum


class Role(enum.Enum):
    """The part that a variable plays in its layer."""

    WEIGHTS = enum.auto()
    """The filters or the matrix of a linear map."""
    BIAS = enum.auto()
    EMBEDDING = enum.auto()
    """Learnt vectors that are added to the input."""
    GAIN = enum.auto()
    """A learnt factor on each channel, outside any normalizer."""
    LAYER_SCALE = enum.auto()
    """A learnt factor on each channel of a residual branch."""
    NORM_SCALE = enum.auto()
    NORM_SHIFT = enum.auto()
    STATISTIC = enum.auto()
    """Follows the data without a gradient, as batch norm's moving mean does."""
    AUXILIARY_WEIGHTS = enum.auto()
    """A matrix that a compression method adds: a gate's predictor, or a low-rank factor."""
    SWITCH = enum.auto()
    """Turns an overrider on or off."""
    OTHER = enum.auto()

    @property
    def is_decayed(self) -> bool:
        """Whether decoupled weight decay shrinks it. Biases and normalizers are spared."""
        return self in (Role.WEIGHTS, Role.EMBEDDING, Role.GAIN, Role.AUXILIARY_WEIGHTS)
