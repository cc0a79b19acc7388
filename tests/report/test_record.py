import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import runner
from runner.report import journal
from tests.tools import once

pytestmark = pytest.mark.grappler(False)

HOSTILE = "=1+<img src=x onerror=alert(1)>"


def rows_of(folder):
    rows = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    return [{key: value for key, value in row.items() if key != "speed"} for row in rows]


def test_a_resumed_log_is_the_unbroken_one(cli, tiny, killed, at_step):
    line = "tiny.yaml train.eval_interval=0.6 train"
    cli(line)
    whole = rows_of(tiny)
    assert [row["step"] for row in whole] == list(range(1, 11))
    assert [row["step"] for row in whole if "val_top1" in row] == [3, 6, 9]
    shutil.rmtree(tiny)
    at_step(3, lambda: signal.raise_signal(signal.SIGTERM))
    cli(line, status=143)
    killed(5, line)
    with (tiny / "metrics.jsonl").open("a") as file:
        file.write('{"step": 8, "lo')
    cli(line)
    assert rows_of(tiny) == whole
    events = EventAccumulator(str(tiny)).Reload().Scalars("loss")
    assert [(each.step, each.value) for each in events] == [(r["step"], r["loss"]) for r in whole]
    starts = json.loads((tiny / "run.json").read_text())["starts"]
    assert [(each["step"], each["command"][1:]) for each in starts] == [
        (n, line.split()) for n in (0, 3, 5)
    ]


def test_a_quick_restart_purges_later_events():
    for start, steps in ((0, (1, 2, 3)), (1, (2,))):
        log = journal.Journal(Path(), start)
        for step in steps:
            log.add([{"step": step, "loss": start}])
        log.close()
    events = EventAccumulator(".").Reload().Scalars("loss")
    assert [(each.step, each.value) for each in events] == [(1, 0), (2, 1)]


def test_events_leave_the_host_alone_and_report_a_failed_write():
    script = """
import pathlib, resource, sys
sys.modules["tensorboard"] = None  # It is not a dependency.
from runner.lazy import tf
from runner.report.journal import Journal
log = Journal(pathlib.Path(), 0)
log.add([{"step": 1, "loss": 1}])
print(tf.executing_eagerly(), "keras" in sys.modules)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))  # Room for the metrics, but not the events.
log.add([{"step": 2, "loss": 1}])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "True False\n", result.stderr
    assert "RunError: cannot write the logs" in result.stderr


def test_the_commit_is_recorded(cli, tiny):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ("init -q", "add tiny.yaml", "commit -qm tiny"):
        subprocess.run([*git, *words.split()], check=True)
    cli("tiny.yaml train")
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert json.loads((tiny / "run.json").read_text())["starts"][0]["git"] == commit


def test_runs_shows_what_differs_and_passes_over_the_rest(cli, tiny):
    found = runner.run(
        "tiny.yaml", "train", "eval", "train.learning_rate=0", "reset-num-epochs", "train"
    )
    for name, text in (("foreign", "{}"), ("empty", (tiny / "run.json").read_text())):
        Path(name).mkdir()
        Path(name, "run.json").write_text(text)
    with (tiny / "metrics.jsonl").open("a") as file:
        file.write('{"ste')
    result = cli("runs")
    assert all(note in result.err for note in ("foreign is no run", "empty has no", "half-written"))
    best, other = runner.run("runs")["runs"]
    assert (best["run"], best["top1"]) == (f"{tiny}/earlier-1", found["eval"].metrics["top1"])
    assert [key for key in best if "." in key] == ["train.learning_rate"]
    assert (other["top1"], other["step"]) == (None, 10)


def test_results_are_stored_and_the_best_epoch_is_named(cli, tiny):
    out = cli("tiny.yaml train eval eval-all").out
    results = json.loads((tiny / "eval.json").read_text())
    hits = sum(count for label, guess, count in results["confusion"] if label == guess)
    assert hits / 23 == pytest.approx(results["metrics"]["top1"])
    assert len(results["mistakes"]) == 23 - hits
    scores = list(csv.DictReader(Path("eval_all.csv").read_text().splitlines()))
    assert out.endswith(f"best epoch: {max(scores, key=lambda row: row['top1'])['epoch']}\n")
    assert "top5" not in out and "top5" in scores[0] and "top5" in results["metrics"]
    assert json.loads((tiny / "run.json").read_text())["trivial"] == results["trivial"] == ["top5"]
    assert Path("eval_all.png").stat().st_size > 1000


def write_page(cli):
    Path("names.txt").write_text(f"{HOSTILE}\nb\nc")
    for rate, name in ((0, HOSTILE), (0.05, "plain")):
        words = ["dataset.path.labels=names.txt", f"train.learning_rate={rate}"]
        cli("tiny.yaml", *words, f"system.search_path.checkpoint='runs/{name}'", "train", "eval")
    cli("report.folder=runs report")


@pytest.fixture
def page(cli, tiny):
    once(lambda: write_page(cli))
    return Path("report.html")


def test_names_stay_text(page):
    assert "<img src=x" not in page.read_text()
    assert "&#x27;system.search_path.checkpoint=" in page.read_text()  # Quoted for a shell.
    assert not re.search("https?:", page.read_text())
    names = [row[0] for row in csv.reader(Path("report.runs.csv").read_text().splitlines())]
    assert names == ["run", "plain", f"'{HOSTILE}"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_works_in_a_browser(page):
    probe = """<script>addEventListener("load", () => {
        const first = () => document.querySelector("tbody td").textContent, before = first();
        document.querySelectorAll("th button")[1].click();
        document.body.textContent = JSON.stringify([before, first().slice(0, 3),
            document.querySelectorAll("polyline").length,
            document.images.length > 0 && [...document.images].every((each) => each.naturalWidth)]);
    })</script>"""
    page.write_text(page.read_text() + probe)
    quiet = "gpu quic background-networking component-update sync"
    flags = [f"--disable-{each}" for each in quiet.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [
        "chromium",
        "--headless",
        "--no-first-run",
        "--user-data-dir=profile",
        offline,
        *flags,
    ]
    shown = subprocess.run(
        [*command, "--dump-dom", page.absolute().as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert '["plain","=1+",8,true]' in shown.stdout
