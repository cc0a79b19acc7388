"""Tracks the crops, padding, flips and warps of each image, so that other fields can follow."""

from __future__ import annotations

from dataclasses import dataclass, replace

from runner.data import boxes
from runner.lazy import Tensor, np, tf

_LEAST_SEEN = 0.3
"""A box is marked as difficult if cropping leaves less than this fraction of its area."""
_WHOLE = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Framing:
    """Where a batch of preprocessed images lies within the original images.

    `window` and `seen` are [N, 4]: top, left, bottom and right, as fractions of the original's
    size. After a warp they are relative to its result instead, and `warp` leads further back. So
    the chain maps each point either way, and tells whether a step on the way has cut it off.

    Attributes:
        window: The region that the current image spans. Padding takes it outside 0..1, and
            mirroring swaps its left and right.
        seen: The region of the original that no crop has cut off.
        warp: The latest one, if there has been any.
    """

    window: Tensor
    seen: Tensor
    warp: Warp | None = None

    @classmethod
    def whole(cls, count: Tensor) -> Framing:
        """Returns the framing of `count` images that no step has changed yet."""
        window = tf.tile([_WHOLE], [count, 1])
        return cls(window, window)

    def narrowed(self, part: Tensor) -> Framing:
        """Returns the framing after a step keeps `part`, [N, 4] fractions of the current image."""
        start, extent = _start_and_extent(self.window)
        window = start + extent * part
        return Framing(window, _within(_ordered(window), self.seen), self.warp)

    def warped(self, matrices: Tensor) -> Framing:
        """Returns the framing after a step warps the current images by `matrices`, as in `Warp`."""
        whole = Framing.whole(tf.shape(matrices)[0])
        return replace(whole, warp=Warp(self, matrices))

    def place(self, rows: Tensor) -> Tensor:
        """Maps boxes [N, B, 6] from the original images to the current ones.

        Each is clipped to what is still visible. One that is cropped away becomes a row of zeros.
        """
        corners, share_seen = self._follow(rows[..., :4])
        is_faint = tf.cast(share_seen < _LEAST_SEEN, tf.float32)
        kinds = tf.maximum(rows[..., boxes.KIND], boxes.DIFFICULT * is_faint)
        placed = tf.concat([corners, tf.stack([rows[..., boxes.LABEL], kinds], axis=-1)], axis=-1)
        return tf.where(share_seen[..., None] > 0, placed, 0.0)

    def sources(self, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        """Tells what the centre of each pixel shows, if the current images are of this `size`.

        Returns y and x as shares of the original's sides, and whether the original is seen there at
        all. They broadcast to [N, height, width].
        """
        ys, xs = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in size)
        return self._trace(ys[:, None], xs[None])

    def _trace(self, ys: Tensor, xs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Is `sources` for any points, which are given as shares of the current images' sides."""
        top, left, bottom, right = tf.unstack(self.window[:, None, None], 4, axis=3)
        ys, xs = top + ys * (bottom - top), left + xs * (right - left)
        top, left, bottom, right = tf.unstack(self.seen[:, None, None], 4, axis=3)
        is_seen = ((top <= ys) & (ys < bottom)) & ((left <= xs) & (xs < right))
        if not self.warp:
            return ys, xs, is_seen
        ys, xs, was_seen = self.warp.before._trace(*self.warp.shown_at(ys, xs))
        return ys, xs, is_seen & was_seen

    def _follow(self, corners: Tensor) -> tuple[Tensor, Tensor]:
        """Returns where boxes [N, B, 4] now lie, and the share of each that is left, [N, B]."""
        share = 1.0
        if self.warp:
            corners, share = self.warp.before._follow(corners)
            corners = self.warp.enclosing(corners)
        visible = _within(corners, self.seen[:, None])
        start, extent = _start_and_extent(self.window[:, None])
        share *= tf.where(boxes.is_real(visible), boxes.area(visible) / boxes.area(corners), 0.0)
        return _ordered((visible - start) / extent), share


@dataclass(frozen=True)
class Warp:
    """An affine change of a batch of images.

    Attributes:
        before: The framing of the images that were warped.
        matrices: [N, 2, 3]. Each maps (x, y, 1) in the new image to the (x, y) that it shows of the
            old one, all as fractions of the sides.
    """

    before: Framing
    matrices: Tensor

    def shown_at(self, ys: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the y and x in the old images that points [N, height, width] of the new show."""
        a, b, c, d, e, f = tf.unstack(tf.reshape(self.matrices, [-1, 1, 1, 6]), axis=3)
        return d * xs + e * ys + f, a * xs + b * ys + c

    def enclosing(self, corners: Tensor) -> Tensor:
        """Returns the upright boxes around the moved corners of boxes [N, B, 4]."""
        points = tf.gather(corners, [(1, 0), (3, 0), (1, 2), (3, 2)], axis=2)  # Each is x, y.
        forward, shift = tf.linalg.inv(self.matrices[..., :2]), self.matrices[:, None, None, :, 2]
        moved = tf.einsum("nij,nbpj->nbpi", forward, points - shift)[..., ::-1]
        return tf.concat([tf.reduce_min(moved, axis=2), tf.reduce_max(moved, axis=2)], axis=-1)


def _start_and_extent(window: Tensor) -> tuple[Tensor, Tensor]:
    """Returns (top, left) and (height, width), each repeated to line up with four corners."""
    start, extent = window[..., :2], window[..., 2:] - window[..., :2]
    return tf.concat([start, start], -1), tf.concat([extent, extent], -1)


def _ordered(corners: Tensor) -> Tensor:
    """Undoes any mirroring, so that top <= bottom and left <= right."""
    first, second = corners[..., :2], corners[..., 2:]
    return tf.concat([tf.minimum(first, second), tf.maximum(first, second)], axis=-1)


def _within(corners: Tensor, bounds: Tensor) -> Tensor:
    """Clips `corners` to the rectangle `bounds`."""
    low, extent = _start_and_extent(bounds)
    return tf.minimum(tf.maximum(corners, low), low + extent)
