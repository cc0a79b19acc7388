"""The hook `mlflow`, against a real SQLite store."""

import json
import shutil
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from runner.report import tracking
from runner.training.hooks.base import Hook
from runner.training.hooks.mlflow import MlflowSettings

pytestmark = pytest.mark.grappler(False)

LINE = "tiny.yaml train.hooks=[mlflow] train.eval_interval=1"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A client of one store for all tests, since creating its tables takes seconds."""
    folder = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        uri = tracking.store_uri(None)
        assert not tracking.TrackedRun(uri, "blobs", "none").find()
        assert Path("mlflow.db").exists()
        assert sys.modules["mlflow.telemetry"].get_telemetry_client() is None
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        yield sys.modules["mlflow"].MlflowClient(uri)


@pytest.fixture
def runs(store):
    """Returns a function that gives this test's MLflow runs, from first to last."""

    def find():
        found = store.search_runs([each.experiment_id for each in store.search_experiments()])
        return [run for run in reversed(found) if run.info.run_id not in earlier]

    earlier = set()
    earlier.update(run.info.run_id for run in find())
    return find


def history(store, run, key):
    return sorted((x.step, x.value) for x in store.get_metric_history(run.info.run_id, key))


def assert_mirrors(store, run, folder):
    rows = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    for key in ("loss", "accuracy", "rate", "val_top1", "val_loss"):
        logged = [(row["step"], row[key]) for row in rows if key in row]
        assert logged and history(store, run, key) == logged


def test_one_run_goes_on_through_kills_and_more_epochs(cli, tiny, killed, store, runs):
    killed(3, f"{LINE} train")  # Before the first save, so the store is ahead of the next start.
    assert [run.info.status for run in runs()] == ["KILLED"]
    with pytest.MonkeyPatch.context() as patch:  # Now it falls behind the checkpoint.
        patch.setattr(tracking.Sender, "add", lambda *_: None)
        killed(7, f"{LINE} train")
    cli(f"{LINE} system.max_epochs=3 train eval system.checkpoint.load=1 eval")
    (run,) = runs()
    assert_mirrors(store, run, tiny)
    assert (run.info.status, run.info.run_name) == ("FINISHED", str(tiny))
    assert run.data.params["model.layers.logits.num_outputs"] == "3"
    assert run.data.params["system.max_epochs"] == "2"
    assert run.data.tags["changed.system.max_epochs"] == "3"
    own = json.loads((tiny / "eval.json").read_text())["run_results"]
    assert history(store, run, "eval_loss") == [(15, own["loss"])]
    files = {each.path for each in store.list_artifacts(run.info.run_id)}
    assert files == {"config.yaml", "run.json", "metrics.jsonl", "eval.json"}


def test_settings_reach_the_store_and_a_named_checkpoint_begins_a_run(
    cli, tiny, killed, store, runs
):
    hook = "{type: mlflow, experiment: e, name: n, tags: {k: 5}, every: 4, checkpoints: true}"
    secret = "model.description=https://me:hunter2@example.invalid"
    cli("tiny.yaml", f"train.hooks={hook}", secret, "train")
    shutil.move(tiny, "theirs")
    words = "system.checkpoint.load=theirs/checkpoint-1.hdf5", f"train.hooks={hook}", "train"
    killed(2, "tiny.yaml", *words)
    cli("tiny.yaml", *words)
    first, second = runs()
    assert store.get_experiment(first.info.experiment_id).name == "e"
    assert (first.info.run_name, first.data.tags["k"]) == ("n", "5")
    assert [[step for step, _ in history(store, x, "loss")] for x in runs()] == [[4, 8], [8]]
    files = Path(first.info.artifact_uri.removeprefix("file://"))
    assert [path.name for path in files.glob("checkpoints/*")] == ["checkpoint-2.hdf5"]
    assert "me:***@" in first.data.params["model.description"]
    assert not any(b"hunter2" in path.read_bytes() for path in files.rglob("*.*"))
    assert second.info.status == "FINISHED"


def test_a_run_that_diverges_has_failed(cli, tiny, runs):
    cli(f"{LINE} train.learning_rate=1e30 system.checkpoint.save=false train", status=1)
    assert [run.info.status for run in runs()] == ["FAILED"]


def test_an_outage_stops_nothing_and_loses_nothing(cli, tiny, at_step, store, runs, monkeypatch):
    log_batch, has_failed = type(store).log_batch, threading.Event()

    def lose_one_answer(client, *arguments, **batch):
        log_batch(client, *arguments, **batch)
        if "metrics" in batch and not has_failed.is_set():
            has_failed.set()
            raise ConnectionError("no answer")

    monkeypatch.setattr(type(store), "log_batch", lose_one_answer)
    monkeypatch.setattr(tracking, "_SEND_SECONDS", 0.01)
    at_step(4, lambda: has_failed.wait(30))
    assert "cannot log to MLflow: no answer" in cli(f"{LINE} train").err
    (run,) = runs()
    assert_mirrors(store, run, tiny)
    assert run.info.status == "FINISHED"


def test_mistakes_come_before_any_step(cli, tiny, store, monkeypatch):
    hook = "train.hooks={type: mlflow, uri: 'nowhere://me:hunter2@localhost'}"
    err = cli("tiny.yaml", hook, "train", status=2).err
    assert "cannot start an MLflow run" in err and "hunter2" not in err
    assert not list(tiny.glob("*.hdf5"))
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert "pip install '.[mlflow]'" in cli(f"{LINE} save train", status=2).err
    assert not list(tiny.glob("*.hdf5"))


def test_only_the_chief_logs():
    worker = SimpleNamespace(engine=SimpleNamespace(team=SimpleNamespace(is_chief=False)))
    assert type(MlflowSettings().build(worker, "mlflow")) is Hook
