"""The shipped networks of `transformers`, at tiny sizes, against outputs that it computed.

tests/data/convert/make_transformers.py wrote the weights and those outputs.
"""

import numpy as np
import pytest

from runner import Config
from runner.experiment.experiment import Experiment
from runner.lazy import tf
from runner.net.context import Mode
from runner.net.forward import forward, outputs_of
from tests.tools import DATA, arrays_of

TRANSFORMER = ["model={_width: 8, _heads: 2, _depth: 2, _patch: 4, _grid: 3}"]
STAGES = [f"model.layers.stage{n}={{width: 2, blocks: [block0]}}" for n in (1, 2, 3, 4)]
RESNET = [*STAGES, "model.layers={conv1: {num_outputs: 4}, stage1: {blocks: [block0, block1]}}"]
SIZES = {"vit_base": TRANSFORMER, "dinov2_small": TRANSFORMER, "hf_resnet50": RESNET}
EXPECTED = np.load(DATA / "convert/transformers.npz")


def line_of(name, height, width, channels=3):
    shape = f"{{height: {height}, width: {width}, channels: {channels}}}"
    data = ["dataset.name=none", "dataset.task.num_classes=3"]
    source = f"convert.from={DATA}/convert/{name}.safetensors"
    return [f"{name}.yaml", *SIZES[name], *data, f"dataset.task.preprocess.shape={shape}", source]


def converted(cli, line):
    result = cli(*line, "convert")
    assert "unused" not in result.out
    assert "left out" not in result.out
    return arrays_of(f"checkpoints/{line[0].removesuffix('.yaml')}/none/converted.hdf5")


def logits(line, weights, images):
    network = Experiment(Config(*line)).network
    tensors, _ = forward(network, {"input": images}, Mode(lambda p: tf.constant(weights[p.name])))
    return outputs_of(network, tensors)["output"]


@pytest.mark.parametrize("name", SIZES)
def test_one_checkpoint_gives_the_outputs_of_transformers_at_any_input_size(cli, name):
    weights = converted(cli, line_of(name, 12, 12))
    for height, width in ((12, 12), (8, 20)):
        found = logits(line_of(name, height, width), weights, EXPECTED["input"][:, :height, :width])
        np.testing.assert_allclose(found, EXPECTED[f"{name} {height} {width}"], atol=1e-5)


def test_weights_for_colour_give_a_grey_network_the_same_outputs(cli):
    colour, grey = line_of("vit_base", 12, 12), line_of("vit_base", 12, 12, channels=1)
    images = EXPECTED["input"][:, :12, :12, :1]
    expected = logits(colour, converted(cli, colour), images.repeat(3, axis=3))
    np.testing.assert_allclose(logits(grey, converted(cli, grey), images), expected, atol=1e-5)


def test_a_grey_network_takes_the_mean_of_the_moments_for_colour():
    recipe = Experiment(Config(*line_of("dinov2_small", 12, 12, channels=1))).task.recipe("test")
    images, _ = recipe.apply(tf.ones([1, 13, 13, 1]), None, tf.zeros([1], tf.int64))
    np.testing.assert_allclose(images, (1 - 0.449) / 0.226, rtol=1e-5)


@pytest.mark.parametrize(("side", "short"), [(224, 256), (448, 512)])
def test_the_resize_follows_the_input_size(side, short):
    recipe = Experiment(Config(*line_of("dinov2_small", side, side))).task.recipe("validate")
    assert recipe.steps[0].size == short


def test_tensors_that_cannot_be_joined_are_named(cli):
    rule = "convert.permute={vit_base/block0/attention/key/weights: {type: ravel}}"
    result = cli(*line_of("vit_base", 12, 12), rule, "convert", status=2)
    assert "attention.key.weight" in result.err
    assert "correct convert.join or convert.permute" in result.err


@pytest.mark.parametrize(
    "files", ["vit_base imagenet", "imagenet vit_base", "vit_base digits", "folder vit_base digits"]
)
def test_pretrained_weights_keep_their_moments_in_either_order(files):
    config = Config(*(f"{name}.yaml" for name in files.split()))
    assert config["dataset.task.moment"] == {"mean": 0.5, "std": 0.5}


def test_a_run_of_the_first_release_keeps_the_moments_that_it_was_trained_with():
    config = Config("timm_resnet18.yaml", "folder.yaml", "dataset.task.moment.std=2")
    assert Experiment(config).task.moment.mean == (0.485, 0.456, 0.406)
    assert Experiment(config).under(1).task.moment.values == {"mean": (0.45,), "std": (2,)}
    config = Config("timm_resnet18.yaml", "dataset.task.moment.std=2", "folder.yaml")
    assert Experiment(config).under(1).task.moment.values == {"mean": (0.45,), "std": (0.25,)}
