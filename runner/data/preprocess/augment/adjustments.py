"""The changes of colour that augmentation chooses from, as Pillow and torchvision define them.

Each maps float32 [N, height, width, channels] in 0..1, of 1 or 3 channels, to the like. Its second
argument is float32 [N]: each image's amount. A factor of 1 changes nothing.
"""

from __future__ import annotations

from runner.lazy import Tensor, tf, v1

_LUMA = (0.299, 0.587, 0.114)
_LEVELS = 256


def brightness(images: Tensor, factors: Tensor) -> Tensor:
    """Scales the distance from black."""
    return tf.minimum(images * _each(factors), 1)


def contrast(images: Tensor, factors: Tensor) -> Tensor:
    """Scales the distance from the image's mean grey."""
    means = tf.reduce_mean(tf.reduce_mean(images, axis=1), axis=1)
    grey = tf.reduce_sum(means * (_LUMA if images.shape[3] == 3 else 1), axis=1)
    return _clipped(images * _each(factors) + _each(grey * (1 - factors)))


def saturation(images: Tensor, factors: Tensor) -> Tensor:
    """Scales each pixel's distance from its own grey."""
    if images.shape[3] == 1:
        return images
    factors = factors[:, None, None]
    mixing = factors * tf.eye(3) + (1 - factors) * [[weight] * 3 for weight in _LUMA]
    pixels = tf.reshape(images, [tf.shape(images)[0], -1, 3])
    return _clipped(tf.reshape(pixels @ mixing, tf.shape(images)))


def hue(images: Tensor, turns: Tensor) -> Tensor:
    """Turns the hue by a share of the colour circle."""
    if images.shape[3] == 1:
        return images

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def turn(example: tuple[Tensor, Tensor]) -> Tensor:
        return tf.raw_ops.AdjustHue(images=example[0], delta=example[1])

    # That kernel takes one amount, and is still quicker than the way through HSV for a batch.
    return tf.map_fn(turn, (images, turns), fn_output_signature=tf.float32)


def sharpness(images: Tensor, factors: Tensor) -> Tensor:
    """Scales the distance from a smoothed image. The outermost pixels stay as they are."""
    rows = images[:, :-2] + images[:, 1:-1] + images[:, 2:]
    around = rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]
    # Pillow's filter weighs a pixel 5 and each of its neighbours 1.
    detail = (9 * images[:, 1:-1, 1:-1] - around) * _each((factors - 1) / 13)
    border = tf.shape(images) - tf.shape(detail)
    return _clipped(images + tf.pad(detail, tf.stack([border // 2, border - border // 2], axis=1)))


def posterize(images: Tensor, bits: Tensor) -> Tensor:
    """Keeps the highest `bits` of 8."""
    steps = _each(2 ** (8 - bits))
    return tf.floor((images * 255 + 0.5) / steps) * (steps / 255)


def solarize(images: Tensor, thresholds: Tensor) -> Tensor:
    """Inverts the values that reach a threshold, which is on the scale 0..255."""
    is_kept = images < _each((tf.math.ceil(thresholds) - 0.5) / 255)
    return v1.where(is_kept, images, 1 - images)  # It is five times as quick as `tf.where`.


def autocontrast(images: Tensor, _: Tensor) -> Tensor:
    """Stretches each channel to span 0..1, unless it is flat."""
    low, high = (
        reduce(reduce(images, 1, keepdims=True), 2, keepdims=True)
        for reduce in (tf.reduce_min, tf.reduce_max)
    )
    start, span = tf.where(high > low, low, 0), tf.where(high > low, high - low, 1)
    return (images - _along_rows(start, images)) / _along_rows(span, images)


def equalize(images: Tensor, _: Tensor) -> Tensor:
    """Flattens each channel's histogram of 256 levels."""
    count = tf.shape(images)[0] * images.shape[3]
    firsts = tf.reshape(tf.range(count) * _LEVELS, [-1, 1, 1, images.shape[3]])
    bins = tf.cast(_clipped(images) * 255 + 0.5, tf.int32) + _along_rows(firsts, images)
    counts = tf.raw_ops.Bincount(arr=bins, size=count * _LEVELS, weights=tf.zeros([0], tf.int32))
    counts = tf.reshape(counts, [-1, _LEVELS])
    darker = tf.cumsum(counts, axis=1, exclusive=True)
    # The pixels below the brightest level that occurs are shared out among 255 levels.
    share = tf.reduce_max(darker * tf.sign(counts), axis=1, keepdims=True) // 255
    levels = tf.minimum((darker + share // 2) // tf.maximum(share, 1), 255)
    table = tf.cast(tf.where(share > 0, levels, tf.range(_LEVELS)), tf.float32) / 255
    return tf.gather(tf.reshape(table, [-1]), bins)


def _each(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _along_rows(values: Tensor, images: Tensor) -> Tensor:
    """Repeats [N, 1, 1, channels] for a whole row, which TensorFlow broadcasts much faster."""
    return tf.tile(values, [1, 1, tf.shape(images)[2], 1])


def _clipped(images: Tensor) -> Tensor:
    return tf.clip_by_value(images, 0, 1)
