"""Training on blends of two examples: mixup (Zhang et al. 2018) and CutMix (Yun et al. 2019).

Each example is blended with the next one in the batch. Mixup averages the two images, and CutMix
pastes a box of the next one in. The shares are drawn on the host, since XLA cannot compile the
gamma sampler, and each tower blends its own part.
"""

from __future__ import annotations

from collections.abc import Mapping

from runner.data.fields import IMAGE, Field
from runner.data.pipeline import Batch
from runner.data.preprocess.draws import Draws
from runner.data.reader import Part
from runner.lazy import Tensor, tf

_SHARE, _BOX = "mixup/share", "mixup/box"


def with_shares(batch: Batch, alpha: float, seed: int, cutmix: float = 0) -> Batch:
    """Draws what each example takes from the next, and repeats the first one at the end.

    Mixup's shares come from Beta(alpha, alpha), and the areas of boxes from Beta(cutmix, cutmix).
    Where both are above 0, each example has an even chance of either.
    """
    # The complement keeps these streams apart from those of the layers, which are not negative.
    stream = tf.stack([tf.constant(~seed, tf.int64), batch.positions[0]])
    count = batch.weights.shape[0]
    drawn = {_SHARE: tf.zeros(count)}
    if alpha:
        a, b = _gamma_pairs(count, stream, alpha)
        # The larger share is the example's own.
        drawn[_SHARE] = tf.cast(tf.math.divide_no_nan(tf.minimum(a, b), a + b), tf.float32)
    if cutmix:
        draws, sides = Draws(~seed, batch.positions), batch.fields[IMAGE].shape[1:3]
        a, b = _gamma_pairs(count, draws.seeds()[0], cutmix)
        is_cut = draws.uniform() < (0.5 if alpha else 1)
        areas = tf.cast(tf.math.divide_no_nan(a, a + b), tf.float32) * tf.cast(is_cut, tf.float32)
        top, left, bottom, right = _boxes(areas, sides, draws)
        drawn[_BOX] = tf.stack([top, left, bottom, right], axis=1)
        covered = (bottom - top) * (right - left) / sides.num_elements()
        drawn[_SHARE] = tf.where(is_cut, covered, drawn[_SHARE])
    batch = batch._replace(fields=batch.fields | drawn)
    return tf.nest.map_structure(lambda x: tf.concat([x, x[:1]], 0), batch)


def mix(part: Part, inputs: Mapping[str, Field]) -> tuple[Part, Part]:
    """Blends the N + 1 rows of a part of what `with_shares` returned into N examples.

    Returns two parts that have the same blended `inputs`. Each has the targets of one side of
    every blend, and that side's share as its weight. So the sum of their losses is the loss of the
    blend, whatever the task.
    """
    own = {name: x[:-1] for name, x in part.fields.items()}
    other = {name: x[1:] for name, x in part.fields.items() if name not in (_SHARE, _BOX)}
    share = own.pop(_SHARE) * part.weights[1:]  # A masked example lends nothing.
    blends = {name: field.mix(own[name], other[name], share) for name, field in inputs.items()}
    if _BOX in own:
        boxes = own.pop(_BOX) * part.weights[1:, None]
        is_cut = (boxes[:, 2] > boxes[:, 0])[:, None, None, None]
        pasted = tf.where(_inside(boxes, own[IMAGE].shape[1:3]), other[IMAGE], own[IMAGE])
        blends[IMAGE] = tf.where(is_cut, pasted, blends[IMAGE])
    return (
        Part(own | blends, part.weights[:-1] * (1 - share), part.position),
        Part(other | blends, part.weights[:-1] * share, part.position),
    )


def _gamma_pairs(count: int, seed: Tensor, alpha: float) -> list[Tensor]:
    """Returns a and b, each [count], such that a / (a + b) follows Beta(alpha, alpha)."""
    return tf.unstack(tf.random.stateless_gamma([2, count], seed, alpha, dtype=tf.float64))


def _boxes(areas: Tensor, sides: tuple[int, int], draws: Draws) -> list[Tensor]:
    """Returns the top, left, bottom and right of boxes that cover those shares of an image.

    Each is centred on a random pixel and cut off at the edges, so it may cover less.
    """
    starts, ends = [], []
    for side in sides:
        length = tf.floor(tf.sqrt(areas) * side)
        start = tf.cast(draws.below(side), tf.float32) - length // 2
        starts.append(tf.maximum(start, 0))
        ends.append(tf.minimum(start + length, side))
    return starts + ends


def _inside(boxes: Tensor, sides: tuple[int, int]) -> Tensor:
    """Returns a mask of [N, height, width, 1] from `boxes` of [N, 4], in pixels."""
    top, left, bottom, right = tf.unstack(boxes[:, None, None, None], axis=-1)
    rows = tf.range(sides[0], dtype=tf.float32)[:, None, None]
    columns = tf.range(sides[1], dtype=tf.float32)[:, None]
    return (top <= rows) & (rows < bottom) & (left <= columns) & (columns < right)
