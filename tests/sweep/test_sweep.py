import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import runner
from runner.sweep.trials import Sweep

FOLDER = Path("sweeps/tiny/blobs")
RANGE = "sweep.space.train.learning_rate={low: 0.001, high: 1, log: true}"
# It stands for a trial's process, and scores by the rate, without the cost of TensorFlow.
STAND_IN = """
import json, pathlib, sys, time
from runner.control import children
children.follow_parent()
words = dict(word.split("=", 1) for word in sys.argv if "=" in word)
folder = pathlib.Path(next(word for word in sys.argv if word.endswith("base.yaml"))).parent
score = float(words["train.learning_rate"])
with (folder / "metrics.jsonl").open("a") as file:
    file.write(2 * (json.dumps({"step": 1, "val_top1": score}) + "\\n"))
while pathlib.Path(f"hold-{folder.name}").exists():
    time.sleep(0.02)
(folder / "eval.json").write_text(json.dumps({"format_version": 1, "metrics": {"top1": score}}))
"""
SWEEPER = """
import sys
from runner.cli.main import main
from runner.control import children
start = children.start
children.start = lambda command, **streams: start([command[0], "stand_in.py", *command], **streams)
sys.exit(main())
"""


@pytest.fixture
def sweeper(tiny):
    """Starts `runner tiny.yaml ... sweep`, with stand-ins for its trials."""
    Path("stand_in.py").write_text(STAND_IN)
    root = str(Path(runner.__file__).parents[1])

    def start(*words):
        command = [sys.executable, "-c", SWEEPER, "tiny.yaml", *words, "sweep"]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        env = {"PYTHONPATH": root, "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
        return subprocess.Popen(command, text=True, env=env, **streams)

    return start


def states(process):
    out, err = process.communicate(timeout=100)
    assert process.returncode == 0, err
    return {int(row.split()[0]): row.split()[1] for row in out.splitlines()[2:] if row}


def test_real_trials_of_which_one_diverges(cli, tiny):
    words = ["sweep.sampler=grid", "sweep.space.train.learning_rate=[1e30, 0.05]"]
    result = cli("tiny.yaml", *words, "sweep")
    assert "trial 0 has failed: training diverged" in result.err
    top1 = runner.run("tiny.yaml", FOLDER / "best.yaml", "train", "eval")["eval"].metrics["top1"]
    assert json.loads((FOLDER / "trial-1/eval.json").read_text())["metrics"]["top1"] == top1
    again = cli("tiny.yaml", *words, "sweep")
    assert again.out.endswith(result.out) and "warning" not in again.err
    assert "other values of train.mixup," in cli("tiny.yaml train.mixup=1", *words, "sweep").err
    assert "another space" in cli("tiny.yaml", RANGE, "sweep", status=2).err


def test_a_sweep_killed_in_its_fourth_trial_ends_with_six(sweeper):
    (hold := Path("hold-trial-3")).touch()
    with sweeper(RANGE, "sweep.trials=6") as process:
        while not (FOLDER / "trial-3/metrics.jsonl").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        process.kill()
    time.sleep(0.5)
    hold.unlink()
    assert states(sweeper(RANGE, "sweep.trials=6")) == dict.fromkeys(range(6), "done")
    logs = [(FOLDER / f"trial-{n}/metrics.jsonl").read_text().splitlines() for n in range(6)]
    assert list(map(len, logs)) == [2, 2, 2, 4, 2, 2]
    assert [len(set(each)) for each in logs] == [1] * 6
    assert len({each[0] for each in logs}) == 6


def test_two_processes_share_a_storage(sweeper):
    words = [RANGE, "sweep={trials: 5, sampler: random, storage: 'sqlite:///shared.db'}"]
    Path("hold-trial-0").touch()
    with sweeper(*words) as first:
        while not (FOLDER / "trial-0/metrics.jsonl").exists():
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.02)
        assert states(sweeper(*words)) == dict.fromkeys(range(1, 5), "done") | {0: "running"}
        Path("hold-trial-0").unlink()
        assert states(first) == dict.fromkeys(range(5), "done")


def test_a_new_study_does_not_take_the_results_of_an_old_one(cli, sweeper):
    assert states(sweeper(RANGE, "sweep.trials=1")) == {0: "done"}
    other = "sweep.name=other sweep.trials=1 sweep.space.train.learning_rate=[5]"
    assert "trial-0 belongs to another sweep" in cli(f"tiny.yaml {other} sweep", status=2).err


def test_a_score_that_is_no_number_fails_its_trial(sweeper):
    Path("stand_in.py").write_text(STAND_IN.replace('{"top1": score}', '{"top1": score * 1e308}'))
    words = "sweep.sampler=grid", "sweep.space.train.learning_rate=[9, 0.1]"
    assert states(sweeper(*words)) == {0: "failed", 1: "done"}


def test_poor_trials_are_pruned(sweeper):
    # A trial must last until the sweep next looks at its scores.
    Path("stand_in.py").write_text(STAND_IN.replace("while ", "time.sleep(0.4)\nwhile "))
    words = [
        "sweep={sampler: grid, prune: true}",
        "sweep.space.train.learning_rate=[0.5, 0.7, 0.1, 0.9]",
    ]
    assert states(sweeper(*words)) == {3: "done", 1: "done", 0: "done", 2: "pruned"}


def test_a_mistyped_key_is_found_before_any_trial(cli, tiny, monkeypatch):
    monkeypatch.setattr(Sweep, "run", pytest.fail)
    assert (
        "learning_rate" in cli("tiny.yaml sweep.space.train.lerning_rate=[1] sweep", status=2).err
    )


def test_a_password_is_never_printed_or_stored(cli, tiny):
    words = [RANGE, "sweep.storage=nosuch://me:s3cr@t@127.0.0.1:1/db"]
    result = cli("tiny.yaml", *words, "train", "explain", "export", "sweep", status=2)
    assert "me:***@" in result.out and "cannot open" in result.err
    files = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert "s3cr" not in result.out + result.err and b"s3cr" not in files
