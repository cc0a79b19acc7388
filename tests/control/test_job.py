import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from benchmarks import faults
from runner import Config, Train
from runner.data.view import View
from tests.tools import latest, names_in

pytestmark = pytest.mark.grappler(False)


@pytest.fixture
def send(tiny):
    return lambda name: (tiny / "commands" / name).touch()


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("save", ["checkpoint-1", "checkpoint-2", "step-3"]),
        ("quit", []),
        ("save_and_quit", ["step-3"]),
        ("Save-And-Quit.txt", ["step-3"]),
    ],
)
def test_a_command_runs_once(cli, tiny, at_step, send, name, saved):
    at_step(3, lambda: send(name))
    assert ("top1" in cli("tiny.yaml train eval").out) == (name == "save")
    assert names_in(tiny) == saved
    assert not list((tiny / "commands").iterdir())


def test_a_command_answers_and_training_goes_on(cli, tiny, at_step, send):
    at_step(3, lambda: send("print_status"))
    at_step(4, lambda: send("attach_debugger"))
    at_step(6, lambda: send("svae"))
    error = cli("tiny.yaml train").err
    for answer in ("epoch 0.60, step 3, loss", "needs a terminal", "Did you mean 'save'"):
        assert answer in error
    assert latest(tiny).metadata.progress.step == 10


def test_a_pause_lasts_until_resume(cli, tiny, at_step, send):
    pulses = []

    def resume():
        pulses.append(json.loads((tiny / "heartbeat.json").read_text()))
        send("resume")

    at_step(3, lambda: (send("pause"), threading.Timer(0.4, resume).start()))
    cli("tiny.yaml train")
    assert [(each["state"], each["step"]) for each in pulses] == [("paused", 3)]


def test_python_users_add_commands(tiny, at_step, send, caplog):
    calls = []
    at_step(2, lambda: (send("fail"), send("note")))
    with Train(Config("tiny.yaml")) as session:
        session.register_command("note", calls.append)
        session.register_command("fail", lambda session: 1 / 0)
        assert session.train()
    assert calls == [session]
    assert "ZeroDivisionError" in caplog.text


def test_sigusr1_saves_and_goes_on(cli, tiny, at_step):
    handler = signal.getsignal(signal.SIGUSR1)
    at_step(3, lambda: signal.raise_signal(signal.SIGUSR1))
    cli("tiny.yaml train")
    assert names_in(tiny) == ["checkpoint-1", "checkpoint-2", "step-3"]
    assert signal.getsignal(signal.SIGUSR1) == handler


def test_a_second_signal_does_not_wait_for_tensorflow():
    # `system` holds the main thread in C, as a long Session.run does.
    program = (
        "import ctypes; from runner.control import signals\n"
        "with signals.owned(), signals.deferred():\n"
        "    print(flush=True); ctypes.CDLL(None).system(b'sleep 5')"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for _ in range(2):
            time.sleep(0.2)
            process.terminate()
        assert process.wait(2) == 143


def test_a_live_job(cli, tiny, tmp_path):
    words = ["tiny.yaml", *faults.SETTINGS, "system.max_epochs=0"]
    process = faults.start(tmp_path, [*words, "train"])
    try:
        faults.await_training(tmp_path, process)
        assert f"process {process.pid}" in cli("", *words, "train", status=2).err
        while not latest("run"):
            time.sleep(0.01)
        assert "top1" in cli("", *words, "eval").out
        process.send_signal(signal.SIGINT)
        assert process.wait(5) == 130
    finally:
        process.kill()
    pulse = json.loads(Path("run/heartbeat.json").read_text())
    assert (pulse["state"], pulse["step"]) == ("stopped", latest("run").metadata.progress.step)


def test_pong_names_the_heartbeat(cli, tiny, monkeypatch):
    monkeypatch.setenv("PONG", "pong")
    cli("tiny.yaml system.checkpoint.save=false train")
    pulse = json.loads(Path("pong").read_text())
    assert (pulse["pid"], pulse["step"]) == (os.getpid(), 10)
    assert pulse["time"] == pytest.approx(time.time(), abs=60)
    assert not tiny.exists()


def test_a_stalled_run_times_out(cli, tiny, monkeypatch):
    read, gate = View.read, threading.Event()
    monkeypatch.setattr(View, "read", lambda view, at: gate.wait(20) and read(view, at))
    monkeypatch.setenv("TIMEOUT_IN_MS", "1500")
    start = time.monotonic()
    assert "timed out after 1.5 s" in cli("tiny.yaml train", status=1).err
    assert time.monotonic() - start < 15
    gate.set()
    monkeypatch.setenv("TIMEOUT_IN_MS", "soon")
    assert "TIMEOUT_IN_MS is 'soon'" in cli("tiny.yaml train", status=2).err


def test_the_debug_level_traces_each_run(cli, tiny, monkeypatch):
    monkeypatch.setattr("runner.training.pace._RUN_SECONDS", 0)
    assert cli("tiny.yaml system.log.level=debug train").err.count("Session.run of") > 10
    assert cli("tiny.yaml system.log.level=off train").err == ""
