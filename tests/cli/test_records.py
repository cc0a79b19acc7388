from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner.data.prepare.sharding import serialized
from runner.data.sources.images import decode
from runner.lazy import tf

pytestmark = pytest.mark.grappler(False)

PHOTOS = "folder.yaml dataset.path.train=photos dataset.hold_out=0"


def read(folder, split="train"):
    files = sorted(map(str, Path(folder).glob(f"{split}-*.tfrecord")))
    records = tf.data.TFRecordDataset(files).as_numpy_iterator()
    return [tf.train.Example.FromString(each).features.feature for each in records]


def labels(folder, split="train"):
    return [each["image/class/label"].int64_list.value[0] for each in read(folder, split)]


@pytest.fixture
def photos():
    """Writes one image of each kind, as a class of its own."""
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    kinds = {"plain.jpg": "RGB", "grey.png": "L", "cmyk.jpg": "CMYK", "alpha.png": "RGBA"}
    for name, mode in (kinds | {"turned.jpg": "RGB", "other.bmp": "RGB"}).items():
        Path("photos", name).mkdir(parents=True)
        options = {"exif": exif} if name == "turned.jpg" else {}
        image.convert(mode).save(Path("photos", name, name), **options)


def test_records_score_as_their_source_does(cli, tiny):
    before = cli("tiny.yaml records.examples_per_shard=16 train records eval").out
    assert len(list(Path("datasets/blobs-records").glob("train-*"))) == 3
    assert cli("tiny.yaml datasets/blobs-records/dataset.yaml eval").out in before
    assert "40 examples" in cli("datasets/blobs-records/dataset.yaml data-info").out


def test_only_training_data_is_shuffled_and_by_seed(cli, tiny):
    cli("tiny.yaml records.to=a records records.to=b records records.to=c system.seed=1 records")
    assert labels("a") == labels("b") != labels("c")
    assert sorted(labels("a")) == sorted(np.arange(40) % 3)
    assert labels("a", "validate") == list(np.arange(40, 63) % 3)


@pytest.mark.parametrize("channels", [1, 3])
def test_tensorflow_decodes_the_right_pixels(cli, photos, channels):
    cli(f"{PHOTOS} dataset.task.shape.channels={channels} records.to=out records")
    untouched = set()
    for features in read("out"):
        name = features["image/class/text"].bytes_list.value[0].decode()
        data, path = features["image/encoded"].bytes_list.value[0], Path("photos", name, name)
        if data == path.read_bytes():
            untouched.add(name)
        else:
            np.testing.assert_array_equal(
                tf.io.decode_png(data, 3), decode(path.read_bytes(), 3, name)
            )
    assert untouched == {"plain.jpg", "grey.png"}


def test_skipping_is_opt_in_and_counted(cli, photos):
    Path("photos/plain.jpg/bad.jpg").write_text("no image")
    assert "bad.jpg" in cli(f"{PHOTOS} records", status=2).err
    assert list(Path("datasets").iterdir()) == []
    assert "6 examples, 1 skipped" in cli(f"{PHOTOS} dataset.skip_bad=true records").out


def test_an_earlier_set_is_left_alone(cli, tiny):
    assert "records.to" in cli("tiny.yaml records system.seed=1 records", status=2).err
    assert len(labels("datasets/blobs-records")) == 40


def test_floats_past_the_range_are_refused(cli, tiny):
    np.savez("blobs.npz", x=np.full((3, 6, 6), -1.0), y=[0, 1, 2])
    assert "Scale them" in cli("tiny.yaml records", status=2).err


def test_boxes_lose_their_padding():
    boxes = np.float32([[[0, 0.25, 0.5, 1, 2, 0], [0] * 6]])
    features = tf.train.Example.FromString(
        serialized(b"", {"labels": [2], "boxes": boxes}, {})
    ).features.feature
    assert features["image/object/bbox/xmin"].float_list.value == [0.25]
    assert features["image/object/bbox/label"].int64_list.value == [2]
