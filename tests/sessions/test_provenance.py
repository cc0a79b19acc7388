"""A checkpoint knows what made it, and whatever loads one names the differences that matter."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner import Config, Evaluate, UserError
from runner.checkpoint.formats import hdf5
from runner.checkpoint.stored import Author, Checkpoint, Metadata, Progress
from runner.config.changes import changes
from runner.engine.provenance import Provenance
from runner.experiment.computation import differences
from runner.experiment.experiment import Experiment
from tests.tools import DATA, latest, once

pytestmark = pytest.mark.grappler(False)

NORMALIZED = (
    "dataset.task={moment: {mean: 0.5, std: 0.2}, preprocess.final_gpu: normalize_channels}"
)
NORM = "model.layers.conv.normalizer_fn=batch_norm"
STEPS = "dataset.task.preprocess.validate="
PHOTOS = ("tiny.yaml", "dataset.path={train: photos, validate: []}", "dataset.hold_out=0.2")


def experiment(*words):
    return Experiment(Config(*words))


def made_by(*words, arrays=(), **changed):
    """Returns a checkpoint as training on those words leaves it, without weights."""
    own = experiment(*words)
    data = own.catalog.fingerprint().as_data()
    metadata = Metadata(config=own.config.to_yaml(), run="a", data=data)
    return Checkpoint.in_memory({k: np.zeros(1) for k in arrays}, replace(metadata, **changed))


@pytest.fixture
def said(caplog):
    """Returns the warnings that loading a checkpoint under some words gives."""

    def load(checkpoint, *words, trains=False):
        own = experiment(*words).as_resumed(checkpoint)
        provenance = Provenance(own, own.config.to_yaml(), trains=trains)
        provenance.split = "train" if trains else "validate"
        caplog.clear()
        with caplog.at_level(logging.WARNING, "runner"):
            provenance.check(checkpoint)
        return "\n".join(caplog.messages)

    return load


def photograph(pattern, numbers, seed=0):
    for label, name in enumerate("abc"):
        for number in numbers:
            path = Path("photos", name, pattern.format(number))
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng([seed, label, number]).integers(0, 256, (6, 6), np.uint8)
            Image.fromarray(pixels).save(path)


def change_blobs(function):
    data = dict(np.load("blobs.npz"))
    data["x_train"], data["y_train"] = function(data["x_train"], data["y_train"])
    np.savez("blobs.npz", **data)


def names_in(source):
    return {source.name_of(index) for index in range(len(source))}


@pytest.mark.parametrize(
    "word, note",
    [
        ("dataset.task.moment.std=1", "dataset.task.moment.std was 0.2 and is 1"),
        (f"{STEPS}central_crop", "and is [central_crop(fraction=0.875), fit_to_input"),
        ("model.layers.conv.activation_fn=tanh", "'conv', activation_fn was relu and is tanh"),
        ("model.layers.conv.normalizer_params.epsilon=0.1", "epsilon=0.1"),
        ("model.layers.pool.type=average_pool", "type was max_pool and is average_pool"),
        ("model.graph.with=[conv, flat, logits]", "layer 'pool' is left out"),
        ("model.graph.with=[pool, conv, flat, logits]", "input was input and is pool"),
    ],
)
def test_what_takes_effect_in_evaluation_is_named(tiny, word, note):
    words = "tiny.yaml", NORMALIZED, NORM
    assert note in "; ".join(
        differences(Config(*words).to_yaml(), experiment(*words, word), "test")
    )


def test_spelling_and_what_only_training_uses_are_no_difference(tiny):
    then = Config("tiny.yaml", NORM, f"{STEPS}resize").to_yaml()
    now = experiment(
        *("tiny.yaml", NORM, "prune.yaml", "train.mixup=1", STEPS + "{type: resize, height: 6}"),
        "dataset.task={moment.std: 3, preprocess.train: random_flip}",
        "model.layers.conv={kernel_size: !arith 1 + 2, padding: 1, normalizer_params.decay: 0.5}",
        "model.layers.conv={activation_fn: tensorflow.nn.relu, weights_initializer: he_normal}",
        "model.layers.renamed={type: max_pool, kernel_size: [2, 2], stride: 2}",
        "model.graph.with=[conv, renamed, flat, logits]",
    )
    assert differences(then, now, "validate") == []


def test_a_stored_configuration_runs_no_code(tiny):
    Path("evil.py").write_text("open('ran', 'w')")
    text = Config("tiny.yaml", "model.layers.conv.stride=!eval open('ran', 'w')").to_yaml()
    now = Experiment(Config("tiny.yaml", allow_code=True))
    assert differences(f"_import: evil.py\n{text}", now, "validate") == []
    assert differences("{ no yaml", now, "validate") == []
    assert not Path("ran").exists()


def test_arithmetic_that_gives_the_same_value_is_no_change():
    then = Config("side=224", "size=235").to_yaml()
    assert changes(then, Config("side=224", "size=!arith $(side) * 100 // 95").to_yaml()) == {}
    assert list(changes(then, Config("side=224", "size=$(side)").to_yaml())) == ["size"]


def test_unused_weights_are_named_unless_they_are_fine_tuned(tiny, said):
    states = "weights", "weights/Adam", "weights/MeanStdPruner.mask"
    arrays = [f"tiny/{layer}/{name}" for layer in ("conv", "more") for name in states]
    checkpoint = made_by("tiny.yaml", arrays=[*arrays, "ema_steps"])
    assert "no use for its weights tiny/more/weights." in said(checkpoint, "tiny.yaml")
    assert "tiny/more" in said(checkpoint, "tiny.yaml", trains=True)
    assert not said(replace(checkpoint, is_named=True), "tiny.yaml", NORMALIZED, trains=True)
    converted = made_by("tiny.yaml", run="", data={}, author=Author(action="convert"))
    assert not said(converted, "tiny.yaml", NORMALIZED)


def test_a_checkpoint_of_the_first_release_is_compared_in_a_session(tiny, caplog, said):
    shutil.copytree(DATA / "formats/checkpoint-v1", tiny)
    with Evaluate(Config("tiny.yaml", NORMALIZED)):
        assert "and is [fit_to_input(fill=true), normalize_channels]" in caplog.text
    assert not said(latest(tiny), "tiny.yaml", trains=True)
    change_blobs(lambda x, y: (x[:30], y[:30]))
    assert "had 40 examples to train on, and has 30" in said(latest(tiny), "tiny.yaml", trains=True)


def test_data_is_recognised_when_it_has_moved_or_grown(tiny, said):
    photograph("{}.png", range(0, 30, 2))
    checkpoint = made_by(*PHOTOS)
    Path("photos").rename("moved")
    assert not said(checkpoint, *PHOTOS, "dataset.path.train=moved", trains=True)
    Path("moved").rename("photos")
    photograph("{}.png", range(1, 30, 2))
    warning = said(checkpoint, *PHOTOS, trains=True)
    assert "it had 45 examples (" in warning and "and has 90 examples (" in warning
    photograph("{}.png", range(30), seed=1)
    with pytest.raises(UserError, match="trained on other data: 45 examples"):
        said(checkpoint, *PHOTOS, trains=True)
    restarted = replace(checkpoint, metadata=checkpoint.metadata.restarted())
    assert not said(restarted, *PHOTOS, trains=True)


def test_records_and_shuffled_arrays_are_the_same_data(cli, tiny, said):
    checkpoint = made_by("tiny.yaml")
    cli("tiny.yaml records.to=out records")
    assert not said(checkpoint, "tiny.yaml", "dataset.path=null", "dataset.path=out", trains=True)
    change_blobs(lambda x, y: (np.roll(x, 7, 0)[1:], np.roll(y, 7)[1:]))
    assert "had 40 examples, and has 39" in said(checkpoint, "tiny.yaml", trains=True)


def test_a_later_stage_of_a_line_may_take_other_data(tiny, caplog):
    checkpoint = made_by("tiny.yaml", author=Author(("train", "train"), 0, "train"))
    change_blobs(lambda x, y: (255 - x, y))
    later = experiment("tiny.yaml")
    later.author = Author(("train", "train"), 1, "train")
    Provenance(later, later.config.to_yaml(), trains=True).check(checkpoint)
    assert "the training data has changed" in caplog.text


def test_one_changed_label_and_one_removed_row_are_named(tiny, said):
    checkpoint = made_by("tiny.yaml")
    change_blobs(lambda x, y: (x, np.where(np.arange(40) == 2, 0, y)))
    assert "other images or labels" in said(checkpoint, "tiny.yaml", trains=True)
    change_blobs(lambda x, y: (x[1:], y[1:]))
    assert "had 40 examples, and has 39" in said(checkpoint, "tiny.yaml", trains=True)


def test_held_out_examples_that_were_learnt_are_named(tiny, said):
    photograph("{}.png", range(10))
    checkpoint = made_by(*PHOTOS)
    assert not said(checkpoint, *PHOTOS, "dataset.hold_out=0.1")
    assert "has learnt examples that are held out" in said(
        checkpoint, *PHOTOS, "dataset.hold_out=0.6"
    )


def test_a_finished_run_names_what_it_has_not_learnt(cli, tiny):
    once(cli, "tiny.yaml train")
    shutil.copy("blobs.npz", "copy.npz")
    words = "train.mixup=0.3 dataset.path.train=copy.npz eval.ema=false"
    error = cli(f"tiny.yaml {words} train").err
    assert "without these changes: train.mixup from null to 0.3.\n" in error
    change_blobs(lambda x, y: (255 - x, y))
    assert "another dataset.name" in cli("tiny.yaml train", status=2).err
    assert "trained on other data" in cli("tiny.yaml system.checkpoint.load=2 train save").err
    assert latest(tiny).metadata.data == hdf5.read_metadata(tiny / "checkpoint-2.hdf5").data


def test_a_longer_cosine_says_how_its_rate_jumps(cli, tiny):
    cosine = "train.learning_rate={type: cosine, learning_rate: 0.1}"
    words = "tiny.yaml", "system.batch_size_per_gpu=16", cosine
    cli("", *words, "system.max_epochs=1", "train")
    error = cli("", *words, "train").err
    assert "at epoch 1, step 3" in error
    assert "rate jumps from 0.00955 to 0.0345, its value at epoch 1 of 2" in error


@pytest.mark.parametrize(
    "step, size, shown", [(57, 256, 10), (58, 256, 10.297), (1, 32, 0.022), (8, 206, 1.143)]
)
def test_the_step_that_ends_an_epoch_shows_a_whole_one(step, size, shown):
    assert round(Progress(step, step * size, step * size / 1442).shown_epoch, 3) == shown


def test_files_of_one_name_are_shared_out_except_in_an_earlier_run(tiny):
    photograph("visit{}/camera/photo.png", range(40))
    now = experiment(*PHOTOS, "dataset.select.fraction=0.5")
    held = names_in(now.source("validate"))
    assert 14 < len(held) < 34 and 35 < len(now.source("train")) < 62
    photograph("visit9{}/camera/photo.png", range(3))
    assert names_in(experiment(*PHOTOS).source("validate")) >= held

    old = Checkpoint.in_memory({}, Metadata(conventions=1).restarted())
    classes = replace(old, metadata=replace(old.metadata, classes=("a", "b", "c")))
    for then in (
        now.as_trained(old),
        now.as_trained(classes),
        now.as_resumed(replace(classes, is_named=True)),
    ):
        assert then.conventions == 1
        assert len(then.source("validate")) in (3, 41, 79, 117)  # Each class gives 1 or 39.
    assert names_in(now.source("validate")) == held


def test_distinct_names_are_shared_out_as_they_were(tiny):
    photograph("visit{0}/{0}.png", range(10))
    now = experiment(*PHOTOS, "dataset.select.fraction=0.5")
    then = now.as_trained(Checkpoint.in_memory({}, Metadata(conventions=1)))
    assert all(names_in(now.source(x)) == names_in(then.source(x)) for x in ("train", "validate"))
