"""The logs in a run's folder: its metrics, TensorBoard events, configuration and results.

`metrics.jsonl` has a line for each step: `step`, `epoch`, `rate`, `speed`, `loss`, any terms and
the task's metrics, and after a validation `val_loss`, `val_top1` and so on. `run.json` and
`eval.json` have the `metric` that ranks the run, each metric's `scales`, and in `trivial` the
metrics that are stored and not shown. Passwords in URLs are left out of all of them.
"""

from __future__ import annotations

import io
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, TypeGuard

from runner import atomic
from runner.errors import RunError
from runner.lazy import tf, v1

FORMAT_VERSION = 1
METRICS, MANIFEST, CONFIG, RESULTS = "metrics.jsonl", "run.json", "config.yaml", "eval.json"
OWN_RESULTS = "run_results"
"""Where the RESULTS of a side evaluation keep the run's own, which may be empty."""
SCORED_UNDER = "scored_under"
"""Where the RESULTS keep the settings that decide a score, and that training did not have."""
FINISHED = "finished"
"""Set in the MANIFEST once training has no step left to make."""
SEED, FOLD = "system.seed", "dataset.fold"
"""The settings in which runs may differ, and still be averaged."""
EVENTS = "events.out.tfevents.*"
VALIDATION_PREFIX = "val_"
"""The prefix of the names of validation metrics."""
TAKEN_NAMES = ("step", "epoch", "rate", "speed", "loss")
"""What every line of the metrics has, and no other metric can be called."""
_BLOCK = 1 << 16
_LONGEST_LINE = 1 << 20
"""No row is longer. A crash can leave a longer stretch of zeros, which is never read whole."""

Row = dict[str, Any]
WeightsOrigin = Literal["fresh", "loaded", "sibling"]
"""What training starts from. A sibling is the folder's last run, if its seed or fold differs."""


class Journal:
    """Appends to the metrics file and the TensorBoard events in `folder`, starting after `step`.

    Anything that an interrupted run logged after `step` is dropped, so each step appears once.
    """

    def __init__(self, folder: Path, step: int) -> None:
        self._path, self._first = folder / METRICS, step
        with self._writing():
            self._file = self._path.open("a+b", buffering=0)
            self._drop_rows_after(step)
            # FileWriter refuses to be created in eager mode, though it never uses the graph.
            with tf.Graph().as_default():
                # An absolute path has no URL scheme, so TensorFlow stays on the local file system.
                # The suffix keeps a restart within the same second from overwriting the last file.
                self._events = v1.summary.FileWriter(
                    str(folder.absolute()), filename_suffix=f".{time.time_ns()}"
                )
            # This tells TensorBoard to discard what earlier files hold from that step on.
            self._events.add_session_log(v1.SessionLog(status=v1.SessionLog.START), step + 1)
            self._events.flush()

    def add(self, rows: Sequence[Row]) -> None:
        """Logs one row for each of several consecutive steps. TensorBoard gets only the last."""
        with self._writing():
            self._append(rows)
            self._summarize(rows[-1]["step"], rows[-1])

    def fill_to(self, step: int) -> None:
        """Logs a row without metrics for each step up to `step` that an error left unlogged."""
        with self._writing():
            _, last = next(rows_backwards(self._file), (0, {"step": self._first}))
            self._append([{"step": each} for each in range(last["step"] + 1, step + 1)])

    def add_validation(self, step: int, metrics: Mapping[str, float]) -> None:
        """Adds validation metrics to the row of `step`, or starts that row if there is none."""
        named = {VALIDATION_PREFIX + name: value for name, value in metrics.items()}
        with self._writing():
            lines = rows_backwards(self._file)
            _, last = next(lines, (0, {}))
            if is_same := last.get("step") == step:
                self._file.truncate(next(lines, (0, {}))[0])
            self._append([(last if is_same else {"step": step}) | named])
            self._summarize(step, named)

    def close(self) -> None:
        self._file.close()
        with self._writing():
            self._events.close()

    def _drop_rows_after(self, step: int) -> None:
        """Cuts the file after the row of `step`, and ends it with a line end if an editor did not.

        A file that was saved in a form without any readable row is kept, and appended to.
        """
        if not step or any(rows_backwards(self._file)):
            kept = (end for end, row in rows_backwards(self._file) if row["step"] <= step)
            self._file.truncate(next(kept, 0))
        self._file.seek(max(0, self._file.seek(0, os.SEEK_END) - 1))
        if self._file.read(1) not in (b"", b"\n"):
            self._file.write(b"\n")

    def _append(self, rows: Sequence[Row]) -> None:
        data = "".join(json.dumps(row) + "\n" for row in rows).encode()
        while data:
            data = data[self._file.write(data) :]

    def _summarize(self, step: int, row: Row) -> None:
        values = [v1.Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "step"]
        self._events.add_summary(v1.Summary(value=values), step)
        self._events.flush()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        # FileWriter reports a failed write as RuntimeError, or IndexError if the file is too large.
        except (OSError, tf.errors.OpError, RuntimeError, IndexError) as error:
            raise RunError(
                f"cannot write the logs beside {self._path}: {error}. Check the folder's free "
                "space and permissions."
            ) from error


def write_manifest(folder: Path, config: str, manifest: Mapping[str, Any]) -> None:
    """Writes a run's config.yaml, and its run.json, which records how it was started."""
    atomic.write_text(folder / CONFIG, config)
    write_json(folder / MANIFEST, manifest)


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    """Writes one of a run's JSON files."""
    atomic.write_text(path, json.dumps({"format_version": FORMAT_VERSION, **data}) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Returns what `write_json` wrote, or {} if the file is missing or in another format."""
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return data if isinstance(data, dict) and "format_version" in data else {}


def read_results(folder: Path) -> dict[str, Any]:
    """Returns a run's own evaluation, which no side evaluation replaces, or {} if it has none."""
    results = read_json(folder / RESULTS)
    return results.get(OWN_RESULTS, results)


def parse_row(line: bytes) -> Row | None:
    """Parses one line of the metrics file. Returns None if it is incomplete or not a row."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and isinstance(row.get("step"), int) else None


def is_number(value: Any) -> TypeGuard[float]:
    """Tells whether a value of a row is a number, which in an edited file it need not be."""
    return type(value) is float or type(value) is int


def rows_forwards(file: IO[bytes]) -> Iterator[Row]:
    """Yields each row of a metrics file, from first to last."""
    while line := file.readline(_LONGEST_LINE):
        if row := parse_row(line):
            yield row


def rows_backwards(file: IO[bytes]) -> Iterator[tuple[int, Row]]:
    """Yields (end offset, row) for each row of a metrics file, from last to first."""
    return ((end, row) for end, line in lines_backwards(file) if (row := parse_row(line)))


def lines_backwards(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yields (end offset, line) for each line of a file, from last to first."""
    start = end = file.seek(0, os.SEEK_END)
    pending = b""
    while start:
        size = min(_BLOCK, start)
        start = file.seek(start - size)
        lines = io.BytesIO(file.read(size) + pending).readlines()
        # The first of them may begin in the block before.
        pending = lines.pop(0) if start and len(lines[0]) < _LONGEST_LINE else b""
        for line in reversed(lines):
            yield end, line
            end -= len(line)
