"""The mean and spread of runs that differ only in seed or fold."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.report import journal
from runner.report.metrics import FRACTION, Ranking

pytestmark = pytest.mark.grappler(False)


def write_run(name, top1, seed=0, settings=None, *, epoch=10, manifest=None, **results):
    """Writes a run of ten epochs that has come to `epoch`, and its evaluation."""
    Path(name).mkdir(parents=True)
    own = {"system.seed": str(seed), "system.max_epochs": "10", "model.name": name}
    own |= {"system.search_path.checkpoint.save": name, **(settings or {})}
    start = {"command": ["runner"], "versions": {}, "git": None, "time": "", "layout": ""}
    ranking = Ranking("top1", {"top1": FRACTION}).as_data()
    record = {"settings": own, "starts": [start], "layers": [], "data": 1, **(manifest or {})}
    journal.write_json(Path(name, journal.MANIFEST), ranking | record)
    Path(name, journal.METRICS).write_text(json.dumps({"step": 10 * epoch, "epoch": epoch}))
    scores = {"metrics": {"top1": top1}, "count": 50, **results}
    journal.write_json(Path(name, journal.RESULTS), ranking | scores)


def means():
    return list(csv.DictReader(Path("report.means.csv").read_text().splitlines()))


def test_mlflows_copy_of_a_run_is_no_further_run(cli):
    for seed in range(2):
        write_run(f"a-{seed}", 0.5, seed)
        write_run(f"mlruns/1/{seed}/artifacts", 0.5, seed)
    result = cli("runs")
    assert "a-{0,1}" in result.out and "mlruns" not in result.out + result.err
    assert "1/0/artifacts" in cli("report.folder=mlruns runs").out


def test_groups_are_ranked_by_their_means(cli):
    tracked = {"train.hooks.0.type": "mlflow", "train.hooks.0.name": "x", "system.log.level": "off"}
    for seed, top1 in enumerate((0.5, 0.6, 0.9)):
        write_run(f"a-{seed}", top1, seed, tracked if seed else {}, further={"auc": top1 / 2})
    for fold, top1 in ((1, 0.7), (2, 0.8)):
        write_run(f"b-{fold}", top1, 0, {"dataset.fold": f"{fold}/5"}, count=50 + fold)
    write_run("other-folds", 0.1, 0, {"dataset.fold": "3/4"})
    write_run("other-rate", 0.1, 3, {"train.learning_rate": "1"})
    write_run("other-start", 0.1, 4, {"system.checkpoint.load": "theirs.hdf5"})
    result = cli("runs report")
    folds, seeds = means()
    assert (folds["runs"], folds["n"], folds["folds"]) == ("b-{1,2}", "2", "1/5, 2/5")
    assert (seeds["runs"], seeds["n"], seeds["seeds"]) == ("a-{0,1,2}", "3", "0, 1, 2")
    assert float(seeds["top1_std"]) == pytest.approx(np.std([0.5, 0.6, 0.9], ddof=1))
    assert float(seeds["auc_mean"]) == pytest.approx(1 / 3) and not folds["auc_mean"]
    assert all("66.67% ± 20.82%" in x for x in (result.out, Path("report.html").read_text()))
    assert "warning" not in result.err and len(runner.run("runs")["runs"]) == 8


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        ({"epoch": 4}, "training has not finished"),
        ({"metrics": {}}, "there is no score"),
        ({"count": 49}, "eval had another number of examples"),
        ({"scored_under": {"dataset.path.validate": "x"}}, "eval had other data"),
        ({"manifest": {"data": 2}}, "the training data was not"),
        ({"seed": 1}, "the later run b has the same seed"),
    ],
)
def test_a_run_that_does_not_compare_is_named_and_left_out(cli, odd, reason):
    write_run("odd", 0.99, **{"seed": 2, **odd})
    os.utime("odd/metrics.jsonl", (0, 0))
    write_run("a", 0.5, 0)
    write_run("b", 0.7, 1, epoch=6, manifest={"finished": True})  # It has stopped early.
    assert f"the mean leaves out odd: {reason}" in cli("report").err
    assert [(row["n"], float(row["top1_mean"])) for row in means()] == [("2", 0.6)]


def test_a_loop_over_seeds_leads_to_their_mean(cli, tiny):
    line = ["tiny.yaml", "train.learning_rate=0", "train.early_stopping=1", "system.max_epochs=3"]
    scores = [
        runner.run(*line, "system.checkpoint.load=", f"system.seed={n}", "train", "eval")["eval"]
        for n in (0, 1)
    ]
    cli("report")
    (row,) = means()
    assert row["runs"] == f"{tiny}{{/earlier-1,}}"
    assert float(row["val_loss_std"]) == pytest.approx(np.std([x.loss for x in scores], ddof=1))
    words = "system.seed=2 reset-num-epochs train report"
    assert "from the weights of another seed" in cli("", *line, *words.split()).err
