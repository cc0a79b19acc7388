"""Clusters of real processes on loopback. Each costs an import of TensorFlow, so tests are few."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from runner.cli import workers as supervisor
from runner.cli.workers import _free_ports
from tests.tools import arrays_of, assert_same_arrays, latest, trained

TWO = ["tiny.yaml", "system.batch_size_per_gpu=2", "system.num_gpus=2", "system.num_workers=2"]


def start(*words):
    command = [sys.executable, "-m", "runner", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def await_step(folder, least):
    deadline, heartbeat = time.monotonic() + 120, folder / "heartbeat.json"
    while not (heartbeat.exists() and json.loads(heartbeat.read_text())["step"] >= least):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def children_of(process):
    return list(
        map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split())
    )


def test_two_workers_equal_one_process(cli, tiny):
    # Each session that follows the first checks that the workers' variables are bit-identical.
    line = [
        "system.max_steps=3",
        "train",
        "eval",
        "save",
        "system.max_steps=5",
        "train",
        "eval-all",
    ]
    # With more patience, both must go back from the best state to where they stopped.
    line += ["dataset.name=stops", "system.max_steps=15", "system.max_epochs=3"]
    line += ["train.early_stopping={patience: 1, min_delta: 2}", "train"]
    line += ["train.early_stopping.patience=2", "train"]
    with start(*TWO, *line) as process:
        out, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    assert "Going on from checkpoints/tiny/stops/checkpoint-2.hdf5" in err
    assert err.count("no authentication") == 1
    assert_same_arrays(
        arrays_of(tiny / "step-3.hdf5"),
        trained("system.checkpoint.load=", "system.max_steps=3"),
        1e-5,
    )
    alone = cli("tiny.yaml system.checkpoint.load=step-3 eval eval-all").out
    assert out == alone
    assert "Going on from" in cli("tiny.yaml train").err


def test_a_lost_peer_is_named_the_restart_is_exact_and_a_signal_to_one_stops_all(tiny):
    words = [*TWO, "model.layers.drop.keep_prob=0.8", "system.timeout=30", "system.max_epochs=60"]
    with start(*words, "train") as process:
        await_step(tiny, 1)
        while not latest(tiny):
            time.sleep(0.01)
        workers = children_of(process)
        os.kill(workers[1], signal.SIGKILL)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "worker 1 (127.0.0.1:" in err
    assert not any(Path(f"/proc/{each}").exists() for each in workers)
    assert latest(tiny).metadata.progress.epoch < 60

    # The restart then trains the same from the start, and lastly without end.
    words[-1] = f"system.max_epochs={int(latest(tiny).metadata.progress.epoch) + 5}"
    anew = "system.checkpoint.load= system.search_path.checkpoint="
    line = f"train {anew}whole train {anew}endless system.max_epochs=0 train.eval_interval=1 train"
    with start(*words, *line.split()) as process:
        await_step(Path("endless"), 1)
        os.kill(children_of(process)[1], signal.SIGTERM)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 143, err
    assert "Going on from" in err
    assert_same_arrays(dict(latest(tiny).arrays()), dict(latest("whole").arrays()))
    assert f"Stopped at step {latest('endless').metadata.progress.step}." in err
    assert "error" not in err


def test_workers_that_disagree_say_how(tiny):
    workers = ",".join(f"127.0.0.1:{port}" for port in _free_ports(2))
    words = ["tiny.yaml", f"system.cluster.workers={workers}"]
    pair = [start(*words, f"system.cluster.index={n}", f"system.seed={n}", "train") for n in (0, 1)]
    for process in pair:
        with process:
            assert (
                "system.seed is 1 there and 0 on the chief" in process.communicate(timeout=120)[1]
            )
        assert process.returncode == 2


def test_a_worker_that_never_joins_is_named(tiny):
    own, absent = (f"127.0.0.1:{port}" for port in _free_ports(2))
    words = [f"system.cluster.workers={own},{absent}", "system.cluster.index=0", "system.timeout=1"]
    with start("tiny.yaml", *words, "train") as process:
        assert f"worker 1 ({absent}) did not join" in process.communicate(timeout=120)[1]
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("chief", "status", "cause"),
    [
        ("exit 1", 1, "exited with 1"),
        ("exit 2", 2, "exited with 2"),
        ("kill -9 $$", 1, "got signal 9"),
    ],
)
def test_no_worker_is_awaited_once_the_chief_fails(monkeypatch, capsys, chief, status, cause):
    def stand_in(argv, addresses, index):
        return subprocess.Popen(["sh", "-c", "exec sleep 60" if index else chief])

    monkeypatch.setattr(supervisor, "_start", stand_in)
    began = time.monotonic()
    assert supervisor.supervise([], 2) == status
    assert time.monotonic() - began < 4
    assert f"ending worker 1, since worker 0 {cause}." in capsys.readouterr().err


def test_a_worker_that_is_stopped_outside_training_is_named(tiny):
    with start(*TWO, "system.max_steps=1", "train", *["eval"] * 40) as process:
        assert any("Saved" in line for line in process.stderr)
        while not (tiny / "eval.json").exists():
            assert process.poll() is None
            time.sleep(0.01)
        os.kill(children_of(process)[1], signal.SIGTERM)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "worker 1 (127.0.0.1:" in err
    assert "Traceback" not in err
