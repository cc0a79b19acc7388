"""What `runs` and `report` show, and how tables keep users' text as text."""

import csv
import io
import json
import logging
from pathlib import Path

from rich.cells import cell_len

import runner
from runner.report import journal, messages
from runner.report.metrics import AMOUNT, FRACTION, Ranking
from runner.report.tables import Table, cell


def write_run(name, top1, settings=None, *, after=""):
    """Writes a run of three classes that validated at its last step, in epoch 10.03."""
    Path(name).mkdir(parents=True)
    ranking = Ranking("", {"loss": AMOUNT, "top1": FRACTION, "top5": FRACTION}, ("top5",))
    start = {"command": ["runner"], "versions": {}, "git": None, "time": "", "layout": ""}
    manifest = {**ranking.as_data(), "settings": settings or {}, "starts": [start], "layers": []}
    journal.write_json(Path(name, journal.MANIFEST), manifest)
    row = {"step": 107, "epoch": 10.03, "loss": 0.25, "val_top1": top1, "val_top5": 1.0}
    Path(name, journal.METRICS).write_text(json.dumps(row) + after)


def test_people_get_percentages_and_programs_get_fractions(cli):
    write_run("a", 0.98591, after="\n\n")
    result = cli("runs report")
    head, _, row, _ = map(str.split, result.out.splitlines())
    assert head == ["run", "top1", "loss", "epoch", "step"]
    assert row == ["a", "98.59%", "0.25", "10", "107"] and "warning" not in result.err
    page = Path("report.html").read_text()
    assert 'data-value="0.98591">98.59%<' in page and "top5" not in page and "10.03" not in page
    plain = {"run": "a", "top1": 0.98591, "top5": 1.0, "loss": 0.25, "epoch": 10.03, "step": 107}
    assert runner.run("runs")["runs"] == [plain]
    assert Path("report.runs.csv").read_text().endswith("\na,0.98591,1.0,0.25,10.03,107\n")


def test_many_long_settings_fit_the_screen_and_stay_apart(cli):
    for n, name in enumerate(["猫と犬\u3000その一", "plain"]):
        settings = {f"train.some.long_setting_{k}": f"{n}{k}" for k in range(8)}
        settings["dataset.path.train"] = f"/home/someone/datasets/photographs/v{n}/train"
        write_run(f"checkpoints/a_network/a_dataset/sweep/{name}", 0.5 - n / 4, settings)
    lines = cli("runs").out.splitlines()
    assert max(map(cell_len, lines)) <= 100
    assert lines[0] == "In checkpoints/a_network/a_dataset/sweep/"
    assert lines[3].startswith("猫と犬\u3000その一   50.00%")
    assert cell_len(lines[3]) == cell_len(lines[4])
    assert all(each in "".join(lines) for each in ("/v0/train", "/v1/train", "long_setting_7"))


def test_a_validation_is_found_however_far_back_it_is():
    write_run("a", 0.5, after="".join(f'\n{{"step": {n}}}' for n in range(108, 3000)))
    assert runner.run("runs")["runs"][0]["top1"] == 0.5


def test_the_first_releases_runs_hide_top5_too(cli):
    out = cli("", f"report.folder={Path(__file__).parents[1]}/data/formats/record-v1", "runs").out
    assert "56.52%" in out and "top5" not in out


def test_a_report_replaces_nothing_of_the_users(cli):
    write_run("a", 0.5)
    for name in ("notes.txt", "report.html"):
        Path(name).write_text("mine")
    assert "runner did not write" in cli("report.path=notes.txt report", status=2).err
    assert "report.earlier-1.html" in cli("report").err
    assert "warning" not in cli("report").err
    assert Path("notes.txt").read_text() == Path("report.earlier-1.html").read_text() == "mine"


def test_no_cell_of_a_csv_file_is_a_formula():
    values = ["a\r=1+1", "\t=1", "\uff1d1", "-0.5", -0.5]
    text = Table(("@name",), [[each] for each in values]).as_csv()
    cells = [each for (each,) in csv.reader(io.StringIO(text, newline=""))]
    assert cells == ["'@name", "a\r=1+1", "'\t=1", "'\uff1d1", "-0.5", "-0.5"]


def test_a_name_does_not_steer_the_terminal(capsys):
    with messages.shown():
        logging.getLogger("runner").info("found %s", "a\x1b[2Jb")
    assert (capsys.readouterr().err, cell("a\x1b[2Jb")) == ("found a?[2Jb\n", "a?[2Jb")


def test_both_tables_of_info_count_the_same_weights(cli, tiny):
    out = cli("tiny.yaml model.layers.conv.normalizer_fn=batch_norm info").out
    rows = [line.split() for line in out.splitlines()]
    names = ("total", "tiny/conv", "tiny/logits")
    counts = [row[-1] for row in rows if row and row[0] in names]
    assert counts == ["151", "40", "111", "151"]
