"""What the task `detect` needs to know of how a network's output stands for boxes."""

from __future__ import annotations

from typing import Protocol

from runner.lazy import Tensor
from runner.net.shapes import Shape


class Coding(Protocol):
    """A way of predicting boxes. Each "slot" of the output predicts one.

    `rows` are a batch's true boxes, [N, B, 6], as `runner.data.boxes` lays them out. `classes` are
    the shares of the network's classes that each has, [N, B, classes], and all 0 for padding.
    """

    def shape(self, classes: int) -> Shape:
        """Returns the shape of one example's output."""

    def count_classes(self, outputs: Tensor) -> int:
        """Returns the number of classes that a batch's `outputs` are for."""

    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the corners, [N, slots, 4], and the score of each class, [N, slots, classes]."""

    def losses(self, outputs: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
        """Returns each image's loss, as [N]."""

    def divergence(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """Returns each image's loss, as [N], with a `teacher`'s outputs for the truth."""

    def recall(self, outputs: Tensor, rows: Tensor, classes: Tensor, least: float) -> Tensor:
        """Returns the share of each image's boxes that their own slots detect, or 1 if it has none.

        That takes the right class, an IoU of 0.5, and a score of at least `least`.
        """
