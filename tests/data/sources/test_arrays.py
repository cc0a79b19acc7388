import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from runner import UserError
from runner.data.sources import Request, open_source

IMAGES = np.arange(5 * 2 * 3, dtype=np.uint8).reshape(5, 2, 3)
LABELS = np.uint8([0, 1, 2, 1, 0])


def opened(*names, split="train"):
    return open_source(Request(tuple(map(Path, names)), split, channels=1, num_classes=3))


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
        ("train-images.idx3-ubyte", "train-labels-idx1-ubyte.gz"),
        ("Train-Images", "Train-Labels"),
    ],
)
def test_idx(images, labels):
    for name, array in ((images, IMAGES), (labels, LABELS)):
        Path(name).write_bytes(gzip.compress(idx(array)) if name.endswith("gz") else idx(array))
    examples = opened(images).read(np.array([3, 0]))
    assert_array_equal(examples["input"], IMAGES[[3, 0], ..., None])
    assert_array_equal(examples["labels"], [1, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-1], "header promises"),
        (gzip.compress(idx(IMAGES), mtime=0)[:-12], "is damaged"),
        (idx(IMAGES[:4]), "4 images and 5 labels"),
        (b"<html>Not found</html>", "no format that runner reads"),
        (b"", "is empty"),
    ],
)
def test_bad_idx(content, message):
    Path("images").write_bytes(content)
    Path("labels").write_bytes(idx(LABELS))
    with pytest.raises(UserError, match=f"images: .*{message}"):
        opened("images")


def test_npz_names_dtypes_and_shards():
    np.savez("a.npz", X=IMAGES.astype(np.int64), y=LABELS[:, None].astype(float))
    np.savez(
        "b.npz",
        train_images=IMAGES,
        train_labels=LABELS,
        x_test=IMAGES[:2] / 255,
        y_test=LABELS[:2],
    )
    source = opened("a.npz", "b.npz")
    assert_array_equal(source.read(np.array([1, 7]))["input"][..., 0], IMAGES[[1, 2]])
    assert source.name_of(7) == "b.npz, example 2"
    assert_allclose(
        opened("b.npz", split="validate").read(np.array([1]))["input"][0, ..., 0], IMAGES[1] / 255
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES, "y": LABELS + 1}, "example 2 has the label 3, outside 0..2"),
        ({"x": IMAGES, "y": np.eye(5)}, "one whole number for each image"),
        ({"x": IMAGES.ravel(), "y": LABELS}, r"shape \(30,\)"),
        ({"x": IMAGES * np.nan, "y": LABELS}, "NaN"),
        ({"x": IMAGES[:0], "y": LABELS[:0]}, "no examples"),
        ({"x": np.array([{}]), "y": LABELS}, "no .npz of plain arrays"),
        ({"pictures": IMAGES}, "holds pictures"),
    ],
)
def test_bad_npz(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(UserError, match=f"a.npz: .*{message}"):
        opened("a.npz")
