import gzip
import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from runner import UserError
from runner.data.sources import Request, open_source
from runner.lazy import tf

LINE = "tiny.yaml dataset.path.train=part-* dataset.path.validate=part-*"


def example(index, label=None, image=None):
    file = io.BytesIO()
    Image.new("L", (6 + index % 2, 6), index).save(file, "PNG")
    record = tf.train.Example()
    features = record.features.feature
    features["image/encoded"].bytes_list.value.append(image or file.getvalue())
    features["image/class/label"].int64_list.value.append(index % 3 if label is None else label)
    for side, value in {"ymin": 0.1, "xmin": 0.2, "ymax": 0.8, "xmax": 0.9}.items():
        features[f"image/object/bbox/{side}"].float_list.value.append(value)
    return record.SerializeToString()


def write(name, records, compression=""):
    with tf.io.TFRecordWriter(name, compression) as writer:
        for record in records:
            writer.write(record)
    return Path(name)


def test_shards_that_tensorflow_wrote_are_read_in_any_order():
    paths = (
        write("a", []),
        write("b", map(example, range(4))),
        write("c", map(example, range(4, 9)), "GZIP"),
    )
    source = open_source(Request(paths, "train", channels=3))
    assert_array_equal(source.labels, np.arange(9) % 3)
    for index in (8, 0, 4, 3):
        images, labels, boxes = source.read(np.array([index])).values()
        assert_array_equal(images, np.full((1, 6, 6 + index % 2, 3), index))
        assert labels == [index % 3]
        assert_allclose(boxes[0, :, :4], [[0.1, 0.2, 0.8, 0.9]])
    assert source.name_of(5) == "c, record 1"


def test_the_index_is_kept_until_the_shard_changes():
    def count():
        return len(open_source(Request((Path("a"),), "train", channels=1)))

    write("a", map(example, range(4)))
    assert count() == count() == 4
    assert len(list(Path(".cache/runner").iterdir())) == 1
    write("a", map(example, range(6)))
    assert count() == 6


BAD = {
    "has the label 3, outside 0..2": {"label": 3},
    "is empty, or no image": {"image": b"oops"},
    "is no tf.train.Example": b"\xff\xff\xff",
    "has no 'image/encoded'": b"",
    "is damaged: its checksum": "flip",
    "is cut short": "cut",
}


def write_with_a_bad_last(name, bad):
    last = (
        example(9, **bad)
        if isinstance(bad, dict)
        else bad
        if isinstance(bad, bytes)
        else example(9)
    )
    path = write(name, [*map(example, range(9)), last])
    if isinstance(bad, str):
        data = path.read_bytes()
        path.write_bytes(data[:-9] + (b"" if bad == "cut" else bytes([data[-9] ^ 1]) + data[-8:]))


@pytest.mark.parametrize("cause", BAD)
@pytest.mark.grappler(False)
def test_a_bad_record_is_named(cli, tiny, cause):
    write_with_a_bad_last("part-0", BAD[cause])
    assert f"part-0, record 9: {cause}" in cli(f"{LINE} train", status=2).err


@pytest.mark.grappler(False)
def test_bad_records_may_be_skipped(cli, tiny):
    for index, bad in enumerate(BAD.values()):
        write_with_a_bad_last(f"part-{index}", bad)
    result = cli(f"{LINE} dataset.skip_bad=true train eval")
    for index, cause in enumerate(BAD):
        assert f"skipped part-{index}, record 9: {cause}" in result.err
    assert f"[{9 * len(BAD)} images]" in result.out


def test_a_cut_gzip_is_named():
    data = gzip.compress(write("a", map(example, range(4))).read_bytes())
    Path("a").write_bytes(data[:-20])
    with pytest.raises(UserError, match="a: is damaged"):
        open_source(Request((Path("a"),), "train", channels=1))


@pytest.mark.parametrize("label_bytes", [[7], [3, 98]])
def test_cifar_binaries(label_bytes):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32), np.uint8)
    data = b"".join(bytes(label_bytes) + image.tobytes() for image in pixels)
    Path("data.bin").write_bytes(data)
    examples = open_source(Request((Path("data.bin"),), "train", 3)).read(np.array([1]))
    assert_array_equal(examples["input"][0], np.moveaxis(pixels[1], 0, -1))
    assert examples["labels"] == label_bytes[-1:]
    Path("data.bin").write_bytes(data[:-5])
    with pytest.raises(UserError, match="no whole number of CIFAR images"):
        open_source(Request((Path("data.bin"),), "train", 3))
