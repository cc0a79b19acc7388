from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from runner import Config
from runner.data.pipeline import Batches
from runner.data.pipeline.decoded import Decoded
from runner.data.pipeline.order import Shuffled
from runner.data.preprocess.draws import Draws
from runner.data.preprocess.geometry import ResizeShort
from runner.data.reader import Reader
from runner.experiment.experiment import Experiment
from runner.lazy import tf, v1


@pytest.mark.parametrize("count", [1, 7, 65_537])
def test_each_pass_holds_each_example_once(count):
    first, second = Shuffled(count, seed=3).indices(np.arange(2 * count)).reshape(2, count)
    assert_array_equal(np.sort(first), np.arange(count))
    assert_array_equal(np.sort(second), np.arange(count))
    assert count == 1 or (first != second).any()


def test_the_order_is_the_same_in_every_release():
    assert Shuffled(6, seed=0).indices(np.arange(8)).tolist() == [3, 5, 4, 0, 2, 1, 0, 5]


def test_draws_are_uniform_and_independent():
    draws, other = (Draws(seed, tf.range(20_000)) for seed in (0, 1))
    samples = np.stack([draws.uniform(), draws.uniform(), other.uniform()])
    assert np.abs(np.corrcoef([*samples, np.roll(samples[0], 1)]) - np.eye(4)).max() < 0.03
    assert np.abs(np.bincount(draws.below(5)) / 4000 - 1).max() < 0.05


def test_a_stream_does_not_depend_on_its_batches_or_where_it_starts(tiny):
    experiment = Experiment(Config("tiny.yaml", "dataset.task.preprocess.train=random_flip"))
    source, recipe = experiment.source("train"), experiment.task.recipe("train")

    def stream(size, start, stop):
        with tf.Graph().as_default(), v1.Session() as session:
            pipeline = Batches(
                source, Shuffled(40, 0), recipe, fields=["input"], size=size, seed=0, threads=2
            )
            batches = Reader(pipeline)
            images = batches.next().fields["input"]
            batches.seek(session, start)
            found = np.concatenate([session.run(images) for _ in range(start, stop, size)])
            batches.stop(session)
            return found

    whole = stream(10, 0, 60)
    assert_array_equal(stream(7, 25, 60), whole[25:])
    stored = source.read(Shuffled(40, 0).indices(np.arange(60)))["input"]
    is_flipped = np.isclose(whole, stored[:, :, ::-1] / 255).all((1, 2, 3))
    assert (is_flipped | np.isclose(whole, stored / 255).all((1, 2, 3))).all()
    assert 15 < is_flipped.sum() < 45


@pytest.mark.parametrize("order", [1, -1])
def test_a_dataset_preprocesses_only_where_the_model_does_not(order):
    Path("model.yaml").write_text(
        "dataset.task.preprocess: {shape: {height: 9}, final_cpu: linear_map}"
    )
    recipe = Experiment(Config(*["model.yaml", "digits.yaml"][::order])).task.recipe("train")
    assert [type(step).__name__ for step in recipe.steps] == ["LinearMap", "FitToInput"]
    assert recipe.shape == (9, 8, 1)


def test_the_working_directory_comes_before_the_search_path():
    for name in ("a/part1", "b/part2", "a/one", "b/one", "own[1]", "a/own[1]"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    config = Config("dataset.name=x")
    config["dataset.path.train"] = ["part*", "one", "own[1]"]
    found = Experiment(config).dataset.locate("train", ["a", "b"], "labels")
    assert list(map(str, found)) == ["a/part1", "b/part2", "a/one", "own[1]"]


def photographs(sides):
    Path("photos/a").mkdir(parents=True)
    random = np.random.default_rng(0)
    for index, side in enumerate(sides):
        pixels = random.integers(0, 256, (side, side + 3, 1), np.uint8).repeat(3, 2)
        Image.fromarray(pixels).save(f"photos/a/{index}.png")
    steps = "dataset.task.preprocess.train=[{type: resize_short, size: 7}, random_flip]"
    experiment = Experiment(Config("tiny.yaml", "dataset.path.train=photos", steps))
    return experiment.source("train"), experiment.task.recipe("train")


def two_passes(source, recipe, **options):
    with tf.Graph().as_default(), v1.Session() as session:
        order = Shuffled(len(source), 0)
        pipeline = Batches(
            source, order, recipe, fields=["input"], size=len(source), seed=0, threads=1, **options
        )
        batches = Reader(pipeline)
        images = batches.next().fields["input"]
        batches.seek(session, 0)
        found = np.concatenate([session.run(images) for _ in range(2)])
        batches.stop(session)
        return found


def test_the_quick_ways_give_the_plain_ways_pixels(tiny, monkeypatch):
    source, recipe = photographs([9, 9, 9, 12, 9, 12, 30])
    quick = two_passes(source, recipe, cache=1e6)
    monkeypatch.setattr("runner.data.pipeline.decoded._SMALL_BYTES", 0)
    assert_array_equal(two_passes(source, recipe), quick)
    monkeypatch.setattr(ResizeShort, "anticipates", False)
    np.testing.assert_allclose(two_passes(source, recipe), quick, atol=1.01 / 255)


@pytest.mark.parametrize(("budget", "is_kept"), [(1e6, True), (200, False)])
def test_only_a_set_that_fits_is_kept(tiny, budget, is_kept):
    source, recipe = photographs([9] * 7)
    decoded = Decoded(source, recipe.steps[0], budget)
    assert (decoded.read(0) is decoded.read(0)) == is_kept
