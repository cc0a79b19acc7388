"""What training needs to know of a teacher, which `shrink` gives and `train.distill` finds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from runner.checkpoint.stored import Checkpoint

if TYPE_CHECKING:
    from runner.experiment.experiment import Experiment


class Teaching(NamedTuple):
    """A teacher's experiment on the student's data, and its trained state.

    Attributes:
        hints: Layers that both networks have, by their names after the model's. The student's is
            to give these channels of the teacher's. Romero et al. 2015.
    """

    experiment: Experiment
    checkpoint: Checkpoint
    hints: Mapping[str, Sequence[int]] = {}
