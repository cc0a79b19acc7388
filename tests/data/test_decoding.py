"""TensorFlow decodes plain JPEG files in the pipeline, and must give what Pillow gives."""

import io
import os
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from runner import Config
from runner.config.cores import usable_cores
from runner.data import jpeg
from runner.data.fields import WINDOW
from runner.data.fields import Image as ImageField
from runner.data.pipeline import Batches
from runner.data.pipeline.decoded import Decoded
from runner.data.pipeline.loader import Loader
from runner.data.pipeline.order import Sequential
from runner.data.preprocess import STEPS
from runner.data.preprocess.stored import StoredImages
from runner.data.reader import Reader
from runner.data.sources.images import ImageFiles
from runner.errors import RunError, UserError
from runner.experiment.experiment import Experiment
from runner.lazy import tf, v1


def encoded(size=(150, 110), seed=0, mode="RGB", kind="JPEG", orientation=None, **options):
    """Returns the file of a smooth random picture of this width and height."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    image, file = Image.fromarray(coarse).resize(size).convert(mode), io.BytesIO()
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][jpeg.ORIENTATION] = orientation
    image.save(file, kind, **options)
    return file.getvalue()


def with_bad_table(data):
    """Damages a JPEG file where only a decoder looks."""
    place = data.index(b"\xff\xc4") + 5
    return data[:place] + b"\xff" * 16 + data[place + 16 :]


def write(files):
    for index, data in enumerate(files):
        path = Path(f"photos/{'ab'[2 * index // len(files)]}/{index:02}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def stream(steps, *, size=4, start=0, side=100, **options):
    """Returns every field of the batches from `start` on, and the pipeline."""
    shape = f"dataset.task.preprocess.shape={{height: {side}, width: {side}, channels: 3}}"
    config = Config("folder.yaml", "dataset.path.train=photos", "dataset.hold_out=0", shape)
    config["dataset.task.preprocess"] |= {"train": steps, "final_gpu": None}
    experiment = Experiment(config)
    source, recipe = experiment.source("train"), experiment.task.recipe("train")
    with tf.Graph().as_default(), v1.Session() as session:
        options |= {"fields": ["input", "labels", WINDOW], "size": size, "seed": 0, "threads": 2}
        reader = Reader(Batches(source, Sequential(len(source)), recipe, **options))
        batch = reader.next()
        reader.seek(session, start)
        try:
            found = [session.run(batch) for _ in range(start, len(source), size)]
        except tf.errors.OpError as error:
            raise reader.explain(error) from None
        finally:
            reader.stop(session)
    return tf.nest.map_structure(lambda *x: np.concatenate(x)[: len(source) - start], *found)


MIXED = [
    *(encoded(seed=each, orientation=each) for each in range(10)),
    encoded(subsampling=0),
    encoded(progressive=True),
    encoded(mode="L"),
    encoded(mode="CMYK"),
    encoded(kind="PNG"),
    encoded() + b"a trailer, as some phones write",
]


def test_evaluation_has_the_pixels_that_pillow_decodes(monkeypatch):
    write(MIXED)
    by_pillow = stream(["central_crop"], cache=1e9)
    monkeypatch.setattr("runner.data.pipeline.loader.Loader.singly", None)
    by_tensorflow = stream(["central_crop"], size=5)
    tf.nest.map_structure(assert_array_equal, by_tensorflow, by_pillow)


def test_a_window_is_the_same_whoever_decodes_it_and_wherever_the_stream_starts(monkeypatch):
    write(MIXED)
    steps = ["distort_bbox", "random_flip"]
    by_pillow = stream(steps, cache=1e9).fields
    monkeypatch.setattr("runner.data.pipeline.loader.Loader.singly", None)
    by_tensorflow = stream(steps).fields
    assert_array_equal(by_tensorflow[WINDOW], by_pillow[WINDOW])
    # At a window's edge, libjpeg lacks the neighbours that it smooths the colour with.
    assert np.abs(by_tensorflow["input"] - by_pillow["input"]).mean((1, 2, 3)).max() < 0.001
    assert_array_equal(stream(steps, size=3, start=7).fields["input"], by_tensorflow["input"][7:])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_large_window_is_decoded_at_a_reduced_scale(orientation):
    data = encoded((803, 701), orientation=orientation)
    stored = StoredImages(
        ImageField((None, None, 3)), data, 1, tf.constant([701, 803]), tf.constant(orientation)
    )
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).crop((90, 40, 570, 680))
    for least, reduction in [(241, 1), (240, 2), (100, 4), (5, 8)]:
        found = stored.window(tf.constant([40, 90]), tf.constant([640, 480]), (least, least))
        assert_allclose(found[0].numpy().astype(int), shown.reduce(reduction), atol=20)


@pytest.mark.parametrize("bad", [with_bad_table(encoded()), encoded()[:-300], b""], ids=len)
def test_a_bad_file_is_named_or_skipped(bad, caplog):
    write([*MIXED[:5], bad, *MIXED[6:11]])
    with pytest.raises(UserError, match=re.escape("05.jpg")):
        stream(["central_crop"])
    found = stream(["central_crop"], skip_bad=True)
    assert found.weights.tolist() == [1] * 5 + [0] + [1] * 5
    assert found.positions.tolist() == list(range(11))
    assert caplog.text.count("05.jpg") == 1


@pytest.mark.filterwarnings("ignore:::PIL")
def test_a_header_agrees_with_pillow_or_is_left_to_it():
    random, whole = np.random.default_rng(0), encoded(orientation=6, comment=b"\xff\xc0\xff\xda")
    assert jpeg.plain_header(whole, 3) == (110, 150, 6)
    assert jpeg.plain_header(whole, 1) is None
    assert all(jpeg.plain_header(whole[:length], 3) is None for length in range(0, len(whole), 7))
    headers = 0
    for _ in range(300):
        changed = bytearray(whole)
        changed[random.integers(700)] = random.integers(256)
        if header := jpeg.plain_header(bytes(changed), 3):
            headers += 1
            assert header[:2] == Image.open(io.BytesIO(changed)).size[::-1]
    assert 100 < headers < 300


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 32), ("250000 100000\n", 3)])
def test_threads_follow_the_cores_that_the_process_may_use(monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(32)), raising=False)
    Path("cpu.max").write_text(quota)
    assert usable_cores(Path("cpu.max")) == cores
    assert Experiment(Config()).system.preprocess.threads == usable_cores()


def deep(level):
    Image.fromarray(np.full((6, 6), level, np.uint16)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(("keeps_depth", "level"), [(True, 700 / 65535), (False, 2 / 255)])
def test_sixteen_bits_reach_the_network_beside_eight(keeps_depth, level):
    write([deep(700), encoded(mode="L")])
    images = stream([], side=6, keeps_depth=keeps_depth)[0]["input"]
    assert_allclose(images[0], level, rtol=1e-5)
    assert 0.1 < images[1].mean() < 0.9


def test_a_deep_image_among_many_others_is_named(caplog):
    write([encoded((6, 6)), deep(700), *[encoded((6, 6))] * 18])
    assert_allclose(stream([], side=6)[0]["input"][1], 2 / 255, rtol=1e-5)
    assert "01.jpg has more than 8 bits" in caplog.text


def test_records_keep_sixteen_bits(cli):
    write([deep(700), deep(9)])
    cli("folder.yaml dataset.path.train=photos dataset.hold_out=0 records.to=out records")
    source = Experiment(
        Config("folder.yaml", "dataset.path.train=out/train*", "dataset.hold_out=0")
    ).source("train")
    levels = {round(65535 * source.read(np.array([i]))["input"].max()) for i in range(2)}
    assert levels == {9, 700}


@pytest.mark.parametrize(("count", "is_shuffled", "reads"), [(10, False, 6), (400, True, 129)])
def test_skipping_gives_up_once_most_examples_are_bad(count, is_shuffled, reads):
    source = ImageFiles([f"gone{index}.png" for index in range(count)], [0] * count, 3)
    files = Decoded(source, STEPS.default("random_flip"), 0)
    loader = Loader(source, files, skip_bad=True, is_shuffled=is_shuffled)
    loader.singly(np.arange(reads - 1))
    with pytest.raises(RunError, match=f"most examples cannot be read.*gone{reads - 1}.png"):
        loader.singly(np.array([reads - 1]))
