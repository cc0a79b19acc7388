import errno
import gc
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import pytest

from runner import UserError
from runner.checkpoint import retention
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.formats import hdf5
from runner.checkpoint.stored import Checkpoint, Metadata, Progress
from runner.checkpoint.writer import CheckpointWriter
from runner.config.system import Saving
from tests.tools import arrays_of, assert_same_arrays, flip_a_bit, latest, names_in, once

pytestmark = pytest.mark.grappler(False)


def fill_the_disk(*ignored):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_retention_deletes_only_what_runner_wrote(cli, tiny):
    cli("tiny.yaml train save")
    shutil.copy(tiny / "checkpoint-1.hdf5", tiny / "checkpoint-99.hdf5")
    (tiny / "step-1.hdf5").write_text("mine")
    cli("tiny.yaml system.max_epochs=6 system.checkpoint.save.keep=2 train")
    assert names_in(tiny) == ["checkpoint-5", "checkpoint-6", "checkpoint-99", "saved", "step-1"]


@pytest.mark.parametrize("load", ["2", "run/checkpoint-2.hdf5"])
def test_retention_spares_what_was_loaded_and_what_led_to_it(load):
    def save(writer, step):
        state = Checkpoint.in_memory({}, Metadata(Progress(step, step), run="a"))
        writer.save(f"checkpoint-{step}", lambda: state)

    with CheckpointWriter(folder := RunFolder("run")) as writer:
        save(writer, 1)
        save(writer, 2)
    for steps in ((3, 4), (5,)):  # The second time, the line resumes.
        with CheckpointWriter(folder, Saving(keep=1), load) as writer:
            for step in steps:
                save(writer, step)
    assert names_in("run") == ["checkpoint-1", "checkpoint-2", "checkpoint-5"]
    with CheckpointWriter(folder, Saving(), load) as writer:
        save(writer, 2)
    assert names_in("run/earlier-1") == ["checkpoint-2"]


def test_only_runners_unfinished_saves_are_deleted():
    Path("run").mkdir()
    for name in ("checkpoint-3.hdf5.41.tmp", "mine.hdf5.1.tmp"):
        Path("run", name).touch()
    with CheckpointWriter(RunFolder("run")):
        assert [path.name for path in Path("run").glob("*.tmp")] == ["mine.hdf5.1.tmp"]


def test_one_checkpoint_is_spared_for_each_stretch_of_hours():
    records = {n: Metadata(sequence=n, seconds=2400 * n) for n in range(1, 10)}
    assert retention.expired(records, Saving(keep=2, keep_every_hours=2)) == [1, 2, 4, 5, 7]


def test_saving_by_minutes(cli, tiny, at_step):
    at_step(3, lambda: time.sleep(1.2))
    cli("tiny.yaml system.checkpoint.save.minutes=0.02 system.max_epochs=1 train")
    assert "step-3" in names_in(tiny)


@pytest.mark.parametrize(
    ("words", "moved"),
    [
        ("system.checkpoint.load=null", ["best", "checkpoint-1", "checkpoint-2"]),
        ("reset-num-epochs", ["best", "checkpoint-1", "checkpoint-2"]),
        ("system.checkpoint.load=1", ["best", "checkpoint-2"]),
    ],
)
def test_another_runs_checkpoints_are_moved_aside(cli, tiny, words, moved):
    once(cli, "tiny.yaml train.eval_interval=2 train")
    before = {name: (tiny / f"{name}.hdf5").read_bytes() for name in moved}
    assert f"moved to {tiny}/earlier-1" in cli(f"tiny.yaml system.seed=1 {words} train").err
    assert {path.stem: path.read_bytes() for path in tiny.glob("earlier-1/*.hdf5")} == before
    assert names_in(tiny) == ["checkpoint-1", "checkpoint-2"]


def test_a_full_or_unwritable_folder_is_found_before_training(cli, tiny, monkeypatch, at_step):
    at_step(1, pytest.fail)
    line = "tiny.yaml system.search_path.checkpoint=blobs.npz/run train"
    assert "cannot take checkpoints: Not a directory" in cli(line, status=2).err
    monkeypatch.setattr("os.posix_fallocate", fill_the_disk)
    assert "No space left" in cli("tiny.yaml train", status=2).err


def test_a_disk_that_fills_later_leaves_earlier_checkpoints_whole(cli, tiny, monkeypatch, at_step):
    once(cli, "tiny.yaml system.max_epochs=1 train")
    at_step(1, lambda: monkeypatch.setattr("os.fsync", fill_the_disk))
    line = "tiny.yaml system.max_epochs=0 system.checkpoint.save.keep=1 train"
    assert "checkpoint-2.hdf5: No space left" in cli(line, status=1).err
    assert latest(tiny).metadata.name == "checkpoint-1"
    assert not list(tiny.glob("*.tmp"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (flip_a_bit, "tiny/conv/weights does not match its checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
    ],
)
def test_damage_is_named_and_passed_over(cli, tiny, spoil, cause):
    once(cli, "tiny.yaml system.max_epochs=3 train")
    whole = arrays_of(tiny / "checkpoint-3.hdf5")
    spoil(tiny / "checkpoint-3.hdf5")
    assert cause in cli("tiny.yaml system.checkpoint.load=3 eval", status=2).err
    result = cli("tiny.yaml eval-all checkpoints")
    assert cause in result.err
    assert (result.out.count("top1"), result.out.count(" ok"), "unreadable" in result.out) == (
        2,
        2,
        True,
    )
    assert "passed over for" in cli("tiny.yaml system.max_epochs=3 train").err
    assert_same_arrays(arrays_of(tiny / "checkpoint-3.hdf5"), whole)
    gc.collect()  # HDF5 would serve a file that is still open from its cache.
    for path in tiny.glob("*.hdf5"):
        spoil(path)
    assert cause in cli("tiny.yaml train", status=2).err


def test_no_damage_goes_unseen(cli, tiny):
    once(cli, "tiny.yaml train")
    path, dice = tiny / "checkpoint-2.hdf5", random.Random(0)
    sound, arrays, record = path.read_bytes(), arrays_of(path), hdf5.read_metadata(path)
    caught = 0
    for index in range(150):
        data = bytearray(sound)
        data[dice.randrange(len(data))] ^= 1 << dice.randrange(8)
        Path(f"{index}").write_bytes(data)
        try:
            found = hdf5.read(Path(f"{index}")).verify()
        except UserError:
            caught += 1
        else:  # The bit was in unused space.
            assert found.metadata == record
            assert_same_arrays(dict(found.arrays()), arrays)
    assert caught > 50


def test_a_newer_format_says_to_upgrade(cli, tiny):
    once(cli, "tiny.yaml train")
    with h5py.File(tiny / "checkpoint-2.hdf5", "a") as file:
        file.attrs["format_version"] = 99
    assert "Upgrade runner" in cli("tiny.yaml train", status=2).err


def test_listing_needs_no_tensorflow(cli, tiny):
    once(cli, "tiny.yaml train.eval_interval=2 train")
    program = (
        "import sys; from runner.cli.main import main;"
        "sys.exit(main(['tiny.yaml', 'checkpoints']) or 'tensorflow' in sys.modules)"
    )
    text = subprocess.check_output([sys.executable, "-c", program], text=True)
    row = next(line for line in text.splitlines() if "checkpoint-2" in line).split()
    size = (tiny / "checkpoint-2.hdf5").stat().st_size
    assert row[:5] + row[-1:] == ["checkpoint-2", "2", "10", f"{size:,}", "top1", "ok"]


def test_another_runs_named_save_is_moved_aside(cli, tiny):
    cli("tiny.yaml train save save")
    assert not (tiny / "earlier-1").exists()
    before = (tiny / "saved.hdf5").read_bytes()
    cli("tiny.yaml system.checkpoint.load=null system.max_epochs=1 train save")
    assert [path.read_bytes() for path in tiny.glob("earlier-*/saved.hdf5")] == [before]


def test_an_epoch_that_more_data_brings_round_again_is_moved_aside(cli, tiny):
    once(cli, "tiny.yaml train")
    before = (tiny / "checkpoint-2.hdf5").read_bytes()
    cli("tiny.yaml dataset.num_examples_per_epoch.train=80 train")
    assert (tiny / "earlier-1/checkpoint-2.hdf5").read_bytes() == before
