"""`shrink`, from the line to the file."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from runner import Config, run
from runner.checkpoint.stored import Metadata
from runner.compress.shrink import selection, survey
from runner.compress.shrink.budget import widths_of
from runner.compress.shrink.model_text import model_text
from runner.compress.shrink.retraining import hints_for
from runner.compress.shrink.variants import Variants
from runner.experiment.experiment import Experiment
from runner.experiment.teaching import Teaching
from runner.net.channels.dependencies import Dependencies, Group
from runner.net.forward import declare
from runner.training.trainer import Trainer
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
    monkeypatch.setattr(survey, "BATCHES", 1)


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
        assert experiment.network.macs == left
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
    err = cli(line).err
    assert "that result stands" in err and f"Going on from {SHRUNK}/checkpoint-1" in err
    assert_same_arrays(arrays_of(latest(SHRUNK).path), whole)

    cli(f"{LINE} system.max_epochs=3 train")
    assert "the new network replaces" in cli(line).err
    assert (latest(SHRUNK).read(name := "wide_macs55/stem/weights") != whole[name]).any()
    assert_same_arrays(arrays_of(SHRUNK / "earlier-1/checkpoint-2.hdf5"), whole)


def test_two_budgets_in_a_row_after_a_slimmer_in_a_fold_and_a_folder_of_ones_own(tiny, cli):
    rule = "{layers: block/inner, overrider.activation: {type: network_slimmer, density: 0.5}}"
    scaled = WIDE.replace("batch_norm}", "batch_norm, normalizer_params.scale: true}")
    Path("wide.yaml").write_text(f"{scaled}compress.rules.slim: {rule}")
    words = f"{LINE} dataset.path.validate=null dataset.fold=1/4 system.search_path.checkpoint=mine"
    cli(f"{words} train overriders-update save")
    line = f"{words} shrink.epochs=0 shrink.macs=0.55 shrink"
    line += " shrink.size=0.6 shrink.path=a/b.yaml shrink"
    first = cli(line)
    (whole, half), (same, least) = (
        [int(each.replace(",", "")) for each in pair]
        for pair in re.findall(r"weights +(\S+) +(\S+)", first.out)
    )
    assert whole > half == same and least <= 0.6 * half
    # The slimmer's channels were the ones to go, so the first step has lost nothing.
    mask = latest("mine").read("wide/block/inner/activations/NetworkSlimmer.mask")
    filters = latest("mine/wide_macs55").read("wide_macs55/block/inner/weights")
    np.testing.assert_array_equal(
        filters, latest("mine").read("wide/block/inner/weights")[..., mask]
    )

    text = Path("a/b.yaml").read_text()
    for each in (Path("a"), *Path("mine").glob("*/retraining-*")):
        shutil.rmtree(each)
    again = cli(line)
    assert again.err.count("that result stands") == 2 and again.out == first.out
    assert Path("a/b.yaml").read_text() == text and "name: wide_macs55_size60_a_b" in text


def test_a_network_that_has_lost_nothing_differs_from_its_teacher_by_its_hints(wide):
    """The term is 0 where the hints name the right channels, and large where they do not."""
    original, state = Experiment.of(Config(*LINE.split())), latest(wide)
    dependencies = Dependencies(original.network, original.parameters)
    hints = hints_for(dependencies, dependencies.all_units())
    assert hints == {"block/add": list(range(16))}
    terms = []
    for channels in (hints["block/add"], hints["block/add"][::-1]):
        student = Experiment.of(Config(*LINE.split(), "train={distill: {}, freeze: '!logits'}"))
        student.teacher = Teaching(original, state, {"block/add": channels})
        with closing(Trainer(student, state)) as trainer:
            terms.append(trainer.advance()[0].metrics["distillation"])
    assert terms[0] < 1e-5 and terms[1] > 10


def test_a_users_own_variables_named_shrink_still_work(tiny, cli):
    Path("own.yaml").write_text("shrink: {size: 2}\nmodel.layers.pool.kernel_size: $(shrink.size)")
    cli("tiny.yaml own.yaml check")
    assert "the share to keep" in cli("tiny.yaml own.yaml train shrink", status=2).err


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
    surveyor = survey.Survey(variants.without_overriders(), variants.dependencies)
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
        return 0.5 + 0.5 * narrow.macs / whole.macs

    experiment = Experiment.of(Config(*LINE.split(), "export.format=tflite", "shrink.latency=0.5"))
    variants = Variants(experiment, Metadata(), Path())
    few = variants.dependencies.all_units()
    for group in variants.dependencies.groups:
        few[group.units[2:]] = False
    assert 0 < variants.budget().measure(few) < 1  # A hundredth of the MACs, really timed.

    monkeypatch.setattr(Variants, "_time", time)
    line = "tiny.yaml wide.yaml shrink.epochs=0 shrink.latency={} shrink export.format={} check"
    assert "is shrink.latency=0.52" in cli(line.format(0.5, "tflite"), status=2).err
    assert "has no runtime" in cli(line.format(0.7, "packed"), status=2).err
    results = run(*line.format(0.7, "tflite").split())["shrink"]
    assert 0.2 < results["macs"][1] / results["macs"][0] <= 0.4
    assert results["bytes"][1] < 0.7 * results["bytes"][0] and min(results["latency"]) > 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "shrink needs a budget"),
        ("shrink.macs=0.5 shrink.size=0.5", "not macs and size"),
        ("shrink.macs=50", "the share to keep"),
        ("shrink.macs=0.01", "is shrink.macs=0.036."),
        ("shrink.macs=0.5 shrink.path=wide.yaml", "holds the network to shrink"),
        ("shrink.macs=0.5 shrink.path=blobs.npz", "must end in .yaml"),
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
    assert "nor can those that feed them: wide/own." in err
    shapes = Experiment(Config("tiny.yaml", "shrunk.yaml", allow_code=True)).network.shapes
    assert [shapes[f"wide_macs60/{k}"][-1] for k in ("stem", "block/inner")] == [16, 16]


@pytest.mark.parametrize(
    ("units", "size", "widths"),
    [(64, 1, [48, 32, 16, 8, 4]), (20, 1, [16, 8, 4]), (4, 64, [3, 2]), (8, 6, [5, 2]), (4, 1, [])],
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
