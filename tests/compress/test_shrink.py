"""`shrink`, from the line to the file."""

import re
from pathlib import Path

import numpy as np
import pytest

from runner import Config, run
from runner.compress.shrink import selection, survey
from runner.compress.shrink.budget import count_macs, widths_of
from runner.compress.shrink.model_text import model_text
from runner.compress.shrink.variants import Variants
from runner.experiment.experiment import Experiment
from runner.net.channels.dependencies import Dependencies, Group
from runner.net.forward import declare
from tests.net.test_channels import MODELS, TANGLE, shipped_network
from tests.tools import arrays_of, assert_same_arrays, latest, network_of

pytestmark = pytest.mark.grappler(False)

WIDE = """
dataset.task.moment: {mean: 0.4, std: 0.3}
dataset.task.preprocess.final_gpu: normalize_channels
train.label_smoothing: 0.1
model: null
model.name: wide
model.layers:
    _conv: &conv {type: convolution, kernel_size: 3, normalizer_fn: batch_norm}
    stem: {<<: *conv, num_outputs: 16}
    block:
        type: module
        layers:
            inner: {<<: *conv, num_outputs: 32}
            outer: {<<: *conv, num_outputs: 16}
            add: {type: add}
        graph:
            - {from: input, with: [inner, outer], to: branch}
            - {from: [input, branch], with: add, to: output}
    flat: {type: flatten}
    logits: {type: fully_connected, num_outputs: $(dataset.task.num_classes), activation_fn: null}
model.graph: {from: input, with: [stem, block, flat, logits], to: output}
"""
LINE = "tiny.yaml wide.yaml export.format=packed"
SHRINK = "shrink.macs=0.55 shrink.epochs=2 shrink"
SHRUNK = Path("checkpoints/wide_macs55/blobs")


@pytest.fixture(autouse=True)
def _with_short_surveys(monkeypatch):
    monkeypatch.setattr(survey, "EXAMPLES", 16)


@pytest.fixture
def wide(tiny, cli):
    Path("wide.yaml").write_text(WIDE)
    cli(f"{LINE} train")
    return Path("checkpoints/wide/blobs")


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("*.hdf5")}


def test_later_actions_and_later_lines_get_the_smaller_network(wide, cli):
    before = contents(wide)
    results = run(*f"{LINE} {SHRINK} eval export-model".split())
    assert contents(wide) == before
    (macs, left), (_, top1) = results["shrink"]["macs"], results["shrink"]["top1"]
    assert 0.45 * macs < left <= 0.55 * macs
    assert top1 == results["eval"].metrics["top1"]
    assert results["export-model"].name == "wide_macs55.packed.hdf5"

    # Before or after a dataset whose moments differ, and on top of the old model.
    for files in ("shrunk.yaml digits.yaml", "digits.yaml shrunk.yaml", f"{LINE} shrunk.yaml"):
        experiment = Experiment(Config(*files.split(), "dataset.task.num_classes=3"))
        assert count_macs(experiment.network) == left
        assert (experiment.task.moment.mean, experiment.task.moment.std) == ((0.4,), (0.3,))
    alone = cli("tiny.yaml shrunk.yaml eval")
    assert f"loss: {results['eval'].loss:.4g}" in alone.out and "warning" not in alone.err
    cli("tiny.yaml shrunk.yaml prune.yaml train")
    assert latest(SHRUNK).metadata.progress.epoch == 2
    assert any("Pruner.mask" in name for name in latest(SHRUNK).entries)


def test_a_killed_line_goes_on_to_the_same_bits_whatever_the_validation_data(wide, cli, killed):
    line = f"{LINE} {SHRINK} model.layers.logits.trainable=false train"
    cli(line)
    whole, start = arrays_of(latest(SHRUNK).path), arrays_of(SHRUNK / "shrunk.hdf5")
    is_same = {name: (whole[name] == start[name]).all() for name in start}
    assert is_same["wide_macs55/logits/weights"] and not is_same["wide_macs55/stem/weights"]
    SHRUNK.rename("unbroken")
    with np.load("blobs.npz") as data:
        np.savez("blobs.npz", **{**data, "y_val": (data["y_val"] + 1) % 3})

    killed(7, line)
    err = killed(5 + 7, line)
    assert re.search(r"Going on from \S+retraining-\w+/checkpoint-1", err)
    assert "these are done: shrink" in cli(line).err
    assert_same_arrays(arrays_of(latest(SHRUNK).path), whole)


def test_a_finished_result_stands_until_the_original_changes(wide, cli):
    line = f"{LINE} shrink.size=0.6 shrink.epochs=0 shrink.path=small.yaml shrink"
    table = cli(line).out
    weights = [int(x.replace(",", "")) for x in re.search(r"weights +(\S+) +(\S+)", table).groups()]
    assert weights[1] <= 0.6 * weights[0]
    Path("small.yaml").unlink()
    again = cli(line)
    assert "that result stands" in again.err and again.out == table and Path("small.yaml").exists()
    cli(f"{LINE} system.max_epochs=3 train")
    assert "that result stands" not in cli(line).err


def test_the_channels_that_matter_least_go_and_their_likes_take_over(wide, cli):
    """Of the inner layer's 32, eight are never read, and eight are faintly read copies."""
    state = latest(wide)
    arrays = {name: array.copy() for name, array in state.arrays()}
    arrays["wide/block/outer/weights"][:, :, 3:11] = 0
    arrays["wide/block/outer/weights"][:, :, 24:] *= 0.01
    for name in (name for name in arrays if name.startswith("wide/block/inner/")):
        arrays[name][..., 24:] = arrays[name][..., 16:24]
    experiment = Experiment.of(Config(*LINE.split(), "shrink.macs=0.55"))
    variants = Variants(experiment, state.metadata, Path())
    arrays = {name: arrays[name] for name in variants.parameters}
    surveyor = survey.Survey(variants.whole(), variants.dependencies)
    take = lambda arrays: surveyor.take(arrays, lambda count: None)
    kept, moved = selection.select(variants.budget(), arrays, take)
    surveyor.close()
    is_kept = kept[variants.dependencies.units["wide/block/inner"]]
    assert np.flatnonzero(~is_kept).tolist() == [*range(3, 11), *range(24, 32)]
    old, new = (each["wide/block/outer/weights"] for each in (arrays, moved))
    gained, copies = (new - old)[:, :, 16:24], old[:, :, 24:]
    np.testing.assert_allclose(gained, copies, atol=0.2 * abs(copies).max())
    assert not new[:, :, 24:].any()


def test_a_latency_budget_goes_by_what_is_measured(wide, cli, monkeypatch):
    """Here, half of the time is the same for any width."""

    def time(variants, kept):
        narrow, whole = variants.dependencies.narrow_network(kept), variants.dependencies.network
        return 0.5 + 0.5 * count_macs(narrow) / count_macs(whole)

    monkeypatch.setattr(Variants, "_time", time)
    line = "tiny.yaml wide.yaml export.format=tflite shrink.epochs=0"
    assert "is shrink.latency=0.52" in cli(f"{line} shrink.latency=0.5 shrink", status=2).err
    results = run(*f"{line} shrink.latency=0.7 shrink".split())["shrink"]
    assert 0.2 < results["macs"][1] / results["macs"][0] <= 0.4
    assert results["bytes"][1] < 0.7 * results["bytes"][0] and min(results["latency"]) > 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "shrink needs a budget"),
        ("shrink.macs=0.5 shrink.size=0.5", "has macs and size"),
        ("shrink.macs=50", "less than 1"),
        ("shrink.macs=0.01", "is shrink.macs=0.036."),
        ("shrink.latency=0.5", "has no runtime"),
        ("shrink.macs=0.5 shrink.path=wide.yaml", "holds the network to shrink"),
        ("shrink.macs=0.5 shrink.path=blobs.npz", "must end in .yaml"),
        ("model.layers.block.layers.add.type=mul model.layers.flat.x=1", "no setting 'x'"),
    ],
)
def test_mistakes_are_refused_before_any_training(tiny, cli, words, cause):
    Path("wide.yaml").write_text(WIDE)
    assert cause in cli(f"{LINE} train {words} shrink", status=2).err
    assert not list(Path().rglob("*.hdf5"))


def test_a_plug_ins_layer_keeps_its_channels_and_is_named(tiny, cli):
    Path("twice.py").write_text(
        "from runner import plugin\n@plugin.register('twice')\nclass Twice(plugin.Layer):\n"
        "    def apply(self, context, x):\n        return 2 * x\n"
    )
    Path("wide.yaml").write_text(WIDE.replace("[stem, block,", "[stem, own, block,"))
    line = f"--allow-code twice.py {LINE} model.layers.own.type=twice"
    err = cli(f"{line} train shrink.macs=0.6 shrink.epochs=0 shrink").err
    assert "These layers keep their channels: wide/own." in err
    shapes = Experiment(Config("tiny.yaml", "shrunk.yaml", allow_code=True)).network.shapes
    assert [shapes[f"wide_macs60/{k}"][-1] for k in ("stem", "block/inner")] == [16, 16]


@pytest.mark.parametrize(
    ("units", "size", "widths"),
    [(64, 1, [48, 32, 16, 8, 4]), (20, 1, [16, 8, 4]), (4, 64, [3, 2]), (8, 6, [2]), (4, 1, [])],
)
def test_widths_fill_whole_vectors(units, size, widths):
    assert widths_of(Group(np.arange(units), size, ())) == widths


DENSE = """
layers:
    _conv: &conv {type: convolution, kernel_size: 1, num_outputs: 6}
    dense:
        type: module
        repeat: 2
        outputs: out
        layers: {output: *conv, 7: *conv, join: {type: concat, axis: 3}}
        graph:
            - {from: input, with: 7, to: late}
            - {from: input, with: output, to: early}
            - {from: [input, late, early], with: join, to: out}
    norm: {type: group_normalization, groups: 1, normalizer_params: {groups: 3}}
    last: *conv
    square: {type: mul}
graph:
    - {from: input, with: [dense, last, norm], to: features}
    - {from: [features, features], with: [square], to: squared}
    - {from: squared, with: _conv, to: output}
"""


@pytest.mark.parametrize("name", [*MODELS, TANGLE, DENSE], ids=[*MODELS, "tangle", "dense"])
def test_the_written_model_is_the_narrow_network(name):
    if name in MODELS:
        network = shipped_network(name)
    else:
        network = network_of("model:\n  " + name.replace("\n", "\n  "))
    # The variables have no bearing on the widths.
    dependencies = Dependencies(network, {})
    kept = dependencies.all_units()
    for group in dependencies.groups:
        kept[group.units[::3]] = False
    narrow = dependencies.narrow_network(kept)
    anchors = Config(f"{name}.yaml")["dataset.task.anchors"] if name.endswith("yolo") else []
    text = f"dataset.task: {{num_classes: 7, anchors: {anchors}}}\n"
    text += model_text(narrow, network, "net")
    read = network_of(text, network.shapes["input"])

    def facts(each):
        short = lambda name: name.partition("/")[2] or name
        return [
            (short(x.name), [*map(short, x.inputs)], each.shapes[x.name], settings(x.layer))
            for x in each.nodes
        ]

    settings = lambda layer: re.sub(r"\w+_params=[^,]*", "", repr(layer))
    assert facts(read) == facts(narrow)
    assert name in MODELS or declare(read, 1)
