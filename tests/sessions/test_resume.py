import gzip
import random
import shutil
import signal
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks import faults
from runner.checkpoint.formats import hdf5
from runner.data.view import View
from tests.tools import arrays_of, assert_same_arrays, flip_a_bit, latest, names_in, once

pytestmark = pytest.mark.grappler(False)

RANDOM = "tiny.yaml model.layers.drop.keep_prob=0.7 dataset.task.preprocess.train=random_flip"
EVERYTHING = (
    f"{RANDOM} model.layers.conv.normalizer_fn=batch_norm train.optimizer=adam train.ema=true"
)
TWICE = "train train.learning_rate=0.01 reset-num-epochs train"
STAGES, PLAIN_STAGES = f"{EVERYTHING} {TWICE}", f"tiny.yaml {TWICE}"


def unbroken(cli, folder, line):
    once(cli, line)
    state = dict(latest(folder).arrays())
    shutil.rmtree(folder)
    return state


def training_data():
    with np.load("blobs.npz") as data:
        return data["x_train"], data["y_train"].astype(np.uint8)


def as_folders(cli):
    for index, (image, label) in enumerate(zip(*training_data(), strict=True)):
        Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"images/{label}/{index}.png")
    return "images"


def as_records(cli):
    cli("tiny.yaml records.to=shards records")
    return "shards/train-*"


def as_idx(cli):
    images, labels = training_data()
    Path("a-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 40) + labels.tobytes())
    content = struct.pack(">4i", 2051, *images.shape) + images.tobytes()
    Path("a-images-idx3-ubyte").write_bytes(gzip.compress(content))
    return "a-images-idx3-ubyte"


def as_cifar(cli):
    rows = np.random.default_rng(0).integers(0, 256, (40, 3073), np.uint8)
    rows[:, 0] %= 3
    Path("data_batch_1.bin").write_bytes(rows.tobytes())
    return "data_batch_1.bin"


@pytest.mark.parametrize("write", [None, as_folders, as_records, as_idx, as_cifar])
def test_a_signal_mid_epoch_loses_nothing(cli, tiny, at_step, write):
    # The format has no bearing on the optimizer's state or the averages.
    words = f"{RANDOM} dataset.path.train={write(cli)}" if write else EVERYTHING
    line = f"{words} system.checkpoint.load=null train"
    whole = unbroken(cli, tiny, line)
    at_step(7, lambda: signal.raise_signal(signal.SIGTERM))
    assert "Stopped at step 7" in cli(line, status=143).err
    assert "step-7.hdf5" in cli(line).err
    assert_same_arrays(dict(latest(tiny).arrays()), whole)
    assert not (tiny / "earlier-1").exists()


def test_a_line_of_stages_survives_a_kill_anywhere(cli, tiny, killed):
    whole = unbroken(cli, tiny, STAGES)
    # Each start goes on from the last epoch's end, so these die at steps 3, 7, 11 and 17 of 20.
    logs = [killed(steps, STAGES) for steps in (3, 7, 11 - 5, 17 - 10)] + [cli(STAGES).err]
    assert ["done: train reset-num-epochs" in log for log in logs] == [False] * 3 + [True] * 2
    assert_same_arrays(dict(latest(tiny).arrays()), whole)
    assert names_in(tiny) == names_in(tiny / "earlier-1") == ["checkpoint-1", "checkpoint-2"]


def test_a_finished_line_of_stages_does_nothing(cli, tiny):
    cli(f"{PLAIN_STAGES} eval")
    before = latest(tiny).metadata
    result = cli(f"{PLAIN_STAGES} eval")
    assert "already finished" in result.err
    assert "top1" in result.out
    assert latest(tiny).metadata == before


def test_a_line_resumes_whatever_load_says(cli, tiny, killed):
    once(cli, "tiny.yaml train")
    line = "tiny.yaml system.checkpoint.load=2 reset-num-epochs train"
    killed(7, line)
    assert "epoch 1, step 5" in cli(f"system.num_gpus=1 {line}").err


def test_a_finished_line_that_ends_in_save_does_nothing(cli, tiny):
    cli(f"{PLAIN_STAGES} save")
    before = latest(tiny).metadata
    assert "done: train reset-num-epochs train save" in cli(f"{PLAIN_STAGES} save").err
    assert latest(tiny).metadata == before
    images, labels = training_data()
    np.savez("blobs.npz", x_train=255 - images, y_train=labels)
    assert "trained on other data" in cli(f"{PLAIN_STAGES} save", status=2).err


def test_a_load_that_is_changed_in_a_file_is_obeyed(cli, tiny, killed):
    Path("mine.yaml").write_text("system.checkpoint.load: latest")
    killed(7, "tiny.yaml mine.yaml train")
    Path("mine.yaml").write_text("system.checkpoint.load: null")
    assert "Going on" not in cli("tiny.yaml mine.yaml train").err


def test_a_line_says_that_it_passes_over_load(cli, tiny, killed):
    line = "tiny.yaml system.checkpoint.load=null train"
    killed(7, line)
    assert f"To start anew, move {tiny} away" in cli(line).err


def test_a_trial_that_saves_nothing_does_not_finish_the_line(cli, tiny, killed):
    line = "tiny.yaml system.checkpoint.load=null train"
    killed(7, line)
    cli(f"system.checkpoint.save=false {line}")
    assert "epoch 1, step 5" in cli(line).err


def test_convert_is_not_repeated(cli, tiny, killed):
    np.savez("weights.npz", **{"tiny/conv/biases": np.ones(4, np.float32)})
    line = "tiny.yaml convert.from=weights.npz convert train"
    whole = unbroken(cli, tiny, line)
    killed(2, line)
    Path("weights.npz").unlink()
    killed(7, line)
    assert "done: convert" in cli(line).err
    assert_same_arrays(dict(latest(tiny).arrays()), whole)


def test_another_line_is_told_of_the_unfinished_one(cli, tiny, killed):
    killed(17, PLAIN_STAGES)
    assert f"To resume that, run: runner {PLAIN_STAGES}" in cli("tiny.yaml train").err


@pytest.mark.grappler(True)
def test_damage_takes_a_line_back_to_its_last_sound_save(cli, tiny, killed):
    line = f"system.checkpoint.save.interval=0.4 {STAGES}"
    whole = unbroken(cli, tiny, line)
    killed(17, line)
    flip_a_bit(tiny / "step-6.hdf5")
    assert "step-6.hdf5: is damaged" in cli(line).err
    assert_same_arrays(dict(latest(tiny).arrays()), whole)


def test_another_layout_goes_on_from_the_same_example(cli, tiny, monkeypatch):
    read, seen = View.read, []
    monkeypatch.setattr(View, "read", lambda view, at: seen.extend(at) or read(view, at))
    cli("tiny.yaml system.preprocess.num_threads=1 system.max_steps=3 train")
    first, seen[:] = seen[:24], []
    layout = "system.num_gpus=2 system.batch_size_per_gpu=2 system.max_epochs=1"
    result = cli(f"tiny.yaml system.preprocess.num_threads=1 {layout} train")
    assert sorted(first + seen[:16]) == list(range(40))
    assert "system.num_gpus from 1 to 2" in result.err
    assert latest(tiny).metadata.progress.step == 3 + 4


def test_a_changed_setting_takes_effect(cli, tiny):
    once(cli, "tiny.yaml system.max_epochs=1 train")
    assert "learning_rate from 0.05 to 0" in cli("tiny.yaml train.learning_rate=0 train").err
    before, after = (arrays_of(tiny / f"checkpoint-{n}.hdf5")["tiny/conv/weights"] for n in (1, 2))
    assert (before == after).all()


@pytest.mark.parametrize("towers", [1, 2])
def test_steps_before_a_bad_example_are_saved(cli, tiny, towers):
    line = f"tiny.yaml dataset.path.train={as_folders(cli)} system.batch_size_per_gpu=1 train"
    Path("images/0/0.png").write_bytes(b"oops")
    assert "0.png" in cli(f"system.num_gpus={towers} {line}", status=2).err
    step = hdf5.read_metadata(tiny / f"{names_in(tiny)[0]}.hdf5").progress.step
    assert step == len((tiny / "metrics.jsonl").read_text().splitlines()) > 0


@pytest.mark.grappler(True)
def test_real_kills(cli, tiny, tmp_path):
    words, dice = [*EVERYTHING.split(), *faults.SETTINGS], random.Random(0)
    delays = [dice.uniform(0.05, 0.2) for _ in range(2)]
    faults.kill_repeatedly(tmp_path, [*words, "system.max_epochs=0", "train"], delays)
    # The rate is constant, so the run's length changes no step.
    words += [f"system.max_epochs={int(latest('run').metadata.progress.epoch) + 3}", "train"]
    assert "Going on from" in cli("", *words).err
    assert not list(Path("run").glob("*.hdf5.*"))
    resumed = dict(latest("run").arrays())
    shutil.rmtree("run")
    cli("", *words)
    assert_same_arrays(resumed, dict(latest("run").arrays()))
