"""Keras on TensorFlow, with oneDNN, tf.data, several steps a call and, being slower, no XLA."""

import os
import sys
from pathlib import Path

import numpy as np
import protocol

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
import keras
import tensorflow as tf
from keras import layers

keras.mixed_precision.set_global_policy({"bfloat16": "mixed_bfloat16"}.get(sys.argv[2], "float32"))


def lenet() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(20, 5, activation="relu"),
            layers.MaxPool2D(),
            layers.Conv2D(50, 5, activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(500, activation="relu"),
            layers.Dropout(0.25),
            layers.Dense(10, dtype="float32"),
        ]
    )


def normalised(x, width, size, stride=1, padding="same", **options):
    x = layers.Conv2D(width, size, stride, padding, use_bias=False, **options)(x)
    return layers.BatchNormalization(momentum=0.9)(x)


def cifarnet() -> keras.Model:
    x = images = keras.Input((32, 32, 3))
    for index, (width, stride) in enumerate(protocol.CIFARNET):
        x = layers.ReLU()(normalised(x, width, 3, stride, "same" if index else "valid"))
        x = layers.Dropout(0.5)(x) if index in (3, 6) else x
    return keras.Model(images, layers.Dense(10, dtype="float32")(layers.GlobalAvgPool2D()(x)))


def resnet18() -> keras.Model:
    images = keras.Input((224, 224, 3))
    x = layers.MaxPool2D(3, 2, "same")(layers.ReLU()(normalised(images, 64, 7, 2)))
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 1 if width == x.shape[-1] else 2
        y = normalised(layers.ReLU()(normalised(x, width, 3, stride)), width, 3)
        x = layers.ReLU()(y + (x if stride == 1 else normalised(x, width, 1, stride)))
    return keras.Model(images, layers.Dense(1000)(layers.GlobalAvgPool2D()(x)))


def batches(file: str, split: str, size: int) -> tf.data.Dataset:
    """Shuffles indices, and gathers a batch at a time."""
    with np.load(file) as data:
        x = (data[f"x_{split}"] / np.float32(255) - protocol.FASHION_MEAN) / protocol.FASHION_STD
        x, y = tf.constant(x), tf.constant(data[f"y_{split}"])
    order = tf.data.Dataset.range(len(y))
    order = order.shuffle(len(y)).repeat() if split == "train" else order
    return prefetched(order.batch(size).map(lambda at: (tf.gather(x, at), tf.gather(y, at))))


def prefetched(data: tf.data.Dataset) -> tf.data.Dataset:
    options = tf.data.Options()
    options.autotune.enabled = False  # Or each `fit` would end by waiting for its thread.
    return data.prefetch(2).with_options(options)


def compiled(model: keras.Model, optimizer: keras.Optimizer, steps: int) -> keras.Model:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(
        optimizer, loss, metrics=["accuracy"], steps_per_execution=steps, jit_compile=False
    )
    return model


def adamw(rate) -> keras.Optimizer:
    optimizer = keras.optimizers.AdamW(rate, weight_decay=protocol.WEIGHT_DECAY)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


def training(work: str, precision: str) -> float:
    if work == "lenet":
        model, file = compiled(lenet(), adamw(1e-4), 16), "fashion.npz"
    else:
        momentum = keras.optimizers.SGD(1e-3, 0.9, weight_decay=5e-4)
        model, file = compiled(cifarnet(), momentum, 4), "cifar.npz"
    data = batches(file, "train", protocol.BATCH[work])
    return protocol.training_speed(
        work, lambda steps: model.fit(data, steps_per_epoch=steps, verbose=0)
    )


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, rates: list[float]) -> None:
        self.rates = tf.constant(rates)

    def __call__(self, step):
        return self.rates[tf.minimum(tf.cast(step, tf.int32), len(self.rates) - 1)]


def to90(work: str, precision: str) -> float:
    size = protocol.BATCH[work]
    steps = protocol.EPOCHS_TO_90 * 60_000 // size
    rates = [protocol.rate_at((step + 1) * size / 60_000) for step in range(steps)]
    model = compiled(lenet(), adamw(Schedule(rates)), 16)
    model.fit(batches("fashion.npz", "train", size), steps_per_epoch=steps, verbose=0)
    return model.evaluate(batches("fashion.npz", "val", size), verbose=0)[1]


def prepare(path: tf.Tensor) -> tf.Tensor:
    image = tf.io.decode_jpeg(tf.io.read_file(path), 3)
    sides = tf.shape(image)[:2]
    image = tf.image.resize(image, sides * 235 // tf.reduce_min(sides), "bicubic", antialias=True)
    image = tf.image.resize_with_crop_or_pad(image, 224, 224) / 255
    return (image - protocol.IMAGENET_MEAN) / protocol.IMAGENET_STD


def resnet(work: str, precision: str) -> float:
    model, paths = resnet18(), list(map(str, Path("photos").glob("*/*")))
    data = tf.data.Dataset.from_tensor_slices(paths).map(prepare, 2)
    data = prefetched(data.batch(protocol.BATCH[work]))
    model.predict(data, verbose=0)
    return protocol.per_second(len(paths), lambda: model.predict(data, verbose=0))


protocol.answer({"lenet": training, "cifarnet": training, "to90": to90, "resnet": resnet})
