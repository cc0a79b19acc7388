"""What report.html shows of a run's curves and evaluation."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.tools import DATA


def page_with(cli, rows=(), **results):
    """Returns the page of a run of the first release, with further `rows` and `results`."""
    shutil.copytree(DATA / "formats/record-v1", "run")
    path = Path("run/eval.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | results))
    with Path("run/metrics.jsonl").open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    cli("report")
    return Path("report.html").read_text()


def test_training_and_validation_share_a_chart(cli):
    page = page_with(cli, [{"step": 99, "epoch": 9, "val_loss": 1, "val_top1": 0.5, "val_x": 1}])
    charts = [re.findall("<title>run: (.*?)<", each) for each in re.findall("<svg.*?</svg>", page)]
    assert charts[:3] == [["loss", "val_loss"], ["accuracy", "val_top1"], ["val_x"]]
    assert "confident" not in page and "95% interval" not in page


@pytest.mark.parametrize(("count", "is_listed"), [(3, False), (100, True)])
def test_counts_confidences_and_further_scores_are_shown(cli, count, is_listed):
    page = page_with(
        cli,
        classes=[f'"c{n}' for n in range(count)],
        per_class=[0.25] * count,
        counts=[1234] * count,
        confusion=[[0, 0, 7], [0, 2, 21]],
        mistakes=[{"name": "a.png", "caption": "c0, taken for c2", "confidence": 0.8765}],
        further={"macro_f1": 0.4321},
        interval=[0.31, 0.79],
    )
    assert 'title="&quot;c0 as &quot;c2: 21 of 28, 75.0%">21<' in page
    assert all(x in page for x in ("87.6% confident", "43.21%", "31.00% to 79.00%", ">1,234<"))
    assert ("commonest confusions" in page) == is_listed
