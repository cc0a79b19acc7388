"""Boxes around objects, each a row of six numbers.

A row holds top, left, bottom and right as shares of the image's sides, then the label, then PLAIN,
DIFFICULT or CROWD. A row of no area is padding.
"""

from __future__ import annotations

from runner.lazy import Array, Tensor, np

COLUMNS = 6
LABEL, KIND = 4, 5
PLAIN, DIFFICULT, CROWD = 0, 1, 2
"""Only a plain box has to be detected. Detecting another kind is neither a hit nor an error."""

MAX_BOXES = 1000
"""The limit for one image. Every image of a batch is padded to the most that any has."""

NO_AREA = "Boxes with no area inside their image, which are left out"
OVERHANGING = "Boxes that overhang their image, which are clipped"
"""What `data-info` calls these two flaws, whether a source or the audit finds them."""


def area(boxes: Array | Tensor) -> Array | Tensor:
    """Returns the area of each box, whose corners are in order."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def is_real(boxes: Array | Tensor) -> Array | Tensor:
    """Returns a mask that is true for boxes with an area, and false for padding."""
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])


def clipped(boxes: Array) -> Array:
    """Clips boxes to the image. One that lies wholly outside is left with no area, like padding."""
    return np.concatenate([boxes[..., :4].clip(0, 1), boxes[..., 4:]], axis=-1, dtype=np.float32)


def padded(boxes: Array, count: int) -> Array:
    """Returns the first `count` boxes of each image, adding padding where there are fewer."""
    rows = np.zeros((len(boxes), count, COLUMNS), np.float32)
    rows[:, : boxes.shape[1]] = boxes[:, :count]
    return rows
