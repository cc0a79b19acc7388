"""Reading a run's metrics: cut anywhere, saved by an editor, or very long."""

import io
import json
import random
import re
import tracemalloc
from pathlib import Path

import pytest

from runner.report import journal
from runner.report.comparison import charts, curves


@pytest.mark.parametrize("block", [1, 7, 64])
def test_a_log_that_is_cut_at_any_byte_gives_its_whole_rows(monkeypatch, block):
    monkeypatch.setattr(journal, "_BLOCK", block)
    dice, data, whole = random.Random(block), b"\xef\xbb\xbf", []
    for step in range(8):
        row = {"step": step, dice.choice(["loss", "损失", "}\n"]): dice.randrange(99) / 8}
        data += json.dumps(row, ensure_ascii=False).encode()
        closed = len(data)
        data += dice.choice([b"\n", b"\r\n", b" \n"])
        whole.append((closed, len(data), row))
        data += dice.choice([b"", b"\n", b"junk\n", b"[1]\n", b"\0\0\xff\n"])
    for cut in range(len(data) + 1):
        expected = [(min(end, cut), row) for closed, end, row in whole if closed <= cut]
        assert list(journal.rows_backwards(io.BytesIO(data[:cut]))) == expected[::-1]
        assert list(journal.rows_forwards(io.BytesIO(data[:cut]))) == [row for _, row in expected]


def test_resuming_keeps_a_last_row_without_a_line_end():
    Path(journal.METRICS).write_text('{"step": 1}\n{"step": 2, "val_top1": 0.5}')
    log = journal.Journal(Path(), 2)
    log.add([{"step": 3}])
    log.close()
    rows = list(map(json.loads, Path(journal.METRICS).read_text().splitlines()))
    assert rows == [{"step": 1}, {"step": 2, "val_top1": 0.5}, {"step": 3}]


def test_resuming_keeps_a_log_that_it_cannot_read():
    Path(journal.METRICS).write_text('[{"step": 1}]')
    journal.Journal(Path(), 1).close()
    assert Path(journal.METRICS).read_text() == '[{"step": 1}]\n'


def test_a_long_stretch_of_zeros_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(journal, "_BLOCK", 16)
    monkeypatch.setattr(journal, "_LONGEST_LINE", 64)
    file = io.BytesIO(b'{"step": 1}\n' + bytes(1000))
    assert max(len(line) for _, line in journal.lines_backwards(file)) < 100
    assert list(journal.rows_backwards(file)) == [(12, {"step": 1})]


def test_a_long_curve_takes_little_memory_and_keeps_its_spike():
    rows = (
        {"step": n, "epoch": n / 1994, "loss": 90.0 if n == 7777 else 1.0} for n in range(1, 20_001)
    )
    tracemalloc.start()
    bins = curves.curves_of(rows)["loss"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 and len(bins) <= curves.MOST_BINS
    (spike,) = (each for each in bins if each.high > 1)
    assert spike == pytest.approx((7808 / 1994, 1 + 89 / 64, 1, 90))
    chart = charts.lines("loss", {"run": bins})
    assert re.findall(r'"end">(\d+)<', chart)[-1] == "100" and chart.count("V") == 1
    assert re.findall(r'"middle">(\d+)<', chart)[-1] == "10"  # The last epoch is 10.03.
