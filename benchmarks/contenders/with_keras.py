"""Keras on TensorFlow, with oneDNN, tf.data, several steps a call and, being slower, no XLA."""

import os
from collections.abc import Callable

import numpy as np
import protocol

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
import keras
import tensorflow as tf
from keras import layers


def lenet5(x):
    for width in (20, 50):
        x = layers.MaxPool2D()(layers.Conv2D(width, 5, activation="relu")(x))
    return layers.Dropout(0.25)(layers.Dense(500, activation="relu")(layers.Flatten()(x)))


def normalised(x, width, size, stride=1, padding="same"):
    x = layers.Conv2D(width, size, stride, padding, use_bias=False)(x)
    return layers.BatchNormalization(momentum=0.9)(x)


def cifarnet(x):
    for index, (width, stride) in enumerate(protocol.CIFARNET):
        x = layers.ReLU()(normalised(x, width, 3, stride, "same" if index else "valid"))
        x = layers.Dropout(0.5)(x) if index in (3, 6) else x
    return layers.GlobalAvgPool2D()(x)


def blocks(x, widths):
    for width in widths:
        stride = 1 if width == x.shape[-1] else 2
        y = normalised(layers.ReLU()(normalised(x, width, 3, stride)), width, 3)
        x = layers.ReLU()(y + (x if stride == 1 else normalised(x, width, 1, stride)))
    return layers.GlobalAvgPool2D()(x)


def resnet20(x):
    return blocks(layers.ReLU()(normalised(x, 16, 3)), protocol.RESNETS["resnet20"])


def resnet18(x):
    x = layers.MaxPool2D(3, 2, "same")(layers.ReLU()(normalised(x, 64, 7, 2)))
    return blocks(x, protocol.RESNETS["resnet18"])


def mobilenet_v2(x):
    body = keras.applications.MobileNetV2(
        x.shape[1:], include_top=False, weights=None, pooling="avg"
    )
    return layers.Dropout(0.2)(body(x))


class Positions(layers.Layer):
    def build(self, shape):
        self.vectors = self.add_weight(shape[1:], "random_normal")

    def call(self, x):
        return x + self.vectors


def vit(x):
    width, heads, patch = protocol.VIT_WIDTH, protocol.VIT_HEADS, protocol.VIT_PATCH
    x = Positions()(layers.Reshape((-1, width))(layers.Conv2D(width, patch, patch)(x)))
    for keep in protocol.VIT_KEEP:
        y = layers.LayerNormalization()(x)
        y = layers.MultiHeadAttention(heads, width // heads)(y, y)
        x += layers.Dropout(1 - keep, (None, 1, 1))(y)
        y = layers.Dense(2 * width, activation="gelu")(layers.LayerNormalization()(x))
        x += layers.Dropout(1 - keep, (None, 1, 1))(layers.Dense(width)(y))
    return layers.GlobalAvgPool1D()(layers.LayerNormalization()(x))


BODIES = {x.__name__: x for x in (lenet5, cifarnet, resnet20, resnet18, mobilenet_v2, vit)}


def batches(file: str, size: int) -> tf.data.Dataset:
    """Shuffles indices, and gathers a batch at a time."""
    with np.load(file) as data:
        x, y = tf.constant(data["x_train"] / np.float32(64) - 2), tf.constant(data["y_train"])
    order = tf.data.Dataset.range(len(y)).shuffle(len(y)).repeat().batch(size, drop_remainder=True)
    options = tf.data.Options()
    options.autotune.enabled = False  # Or each `fit` would end by waiting for its thread.
    data = order.map(lambda at: (tf.gather(x, at), tf.gather(y, at)))
    return data.prefetch(2).with_options(options)


def trainer(name: str, precision: str) -> Callable[[int], object]:
    work = protocol.WORKS[name]
    keras.mixed_precision.set_global_policy(
        {"bfloat16": "mixed_bfloat16"}.get(precision, precision)
    )
    images = keras.Input((work.side, work.side, work.channels))
    logits = layers.Dense(protocol.CLASSES, dtype="float32")(BODIES[name](images))
    model = keras.Model(images, logits)
    optimizer = keras.optimizers.AdamW(protocol.RATE, weight_decay=protocol.WEIGHT_DECAY)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, steps_per_execution=work.steps // 4, jit_compile=False)
    data = batches(f"{name}.npz", work.batch)
    return lambda steps: model.fit(data, steps_per_epoch=steps, verbose=0)


protocol.answer(trainer)
