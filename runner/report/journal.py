"""What a run writes beside its checkpoints, for people and other programs."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from runner import atomic
from runner.errors import RunError
from runner.lazy import tf, v1

FORMAT_VERSION = 1
METRICS, MANIFEST, CONFIG, RESULTS = "metrics.jsonl", "run.json", "config.yaml", "eval.json"
EVENTS = "events.out.tfevents.*"
VALIDATION = "val_"
"""Starts the names of validation metrics."""
TAKEN_NAMES = ("step", "epoch", "rate", "speed", "loss")
"""What every line of the metrics has, and no other metric can be called."""
_BLOCK = 1 << 16

Row = dict[str, Any]


class Journal:
    """Adds to the metrics and the TensorBoard events of a `folder`, going on after `step`.

    Whatever an interrupted run logged past that step is dropped, so each step is there once.
    """

    def __init__(self, folder: Path, step: int) -> None:
        self._path, self._first = folder / METRICS, step
        with self._writing():
            self._file = self._path.open("a+b", buffering=0)
            kept = (end for end, row in rows_backwards(self._file) if row["step"] <= step)
            self._file.truncate(next(kept, 0))
            name = EVENTS.replace("*", f"{time.time():.6f}.{os.getpid()}")
            # An absolute path has no URL scheme, so TensorFlow stays on the local file system.
            self._events = tf.io.TFRecordWriter(str(folder.absolute() / name))
            self._event(0, file_version="brain.Event:2")
            self._event(step + 1, session_log=v1.SessionLog(status=v1.SessionLog.START))

    def add(self, rows: Sequence[Row]) -> None:
        """Logs consecutive steps. TensorBoard gets the last of them."""
        with self._writing():
            self._append(rows)
            self._summarize(rows[-1]["step"], rows[-1])

    def fill_to(self, step: int) -> None:
        """Logs the steps up to `step` whose metrics an error took with it, by number alone."""
        with self._writing():
            _, last = next(rows_backwards(self._file), (0, {"step": self._first}))
            self._append([{"step": each} for each in range(last["step"] + 1, step + 1)])

    def add_validation(self, step: int, metrics: Mapping[str, float]) -> None:
        """Adds to the line of the last step."""
        named = {VALIDATION + name: value for name, value in metrics.items()}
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

    def _append(self, rows: Sequence[Row]) -> None:
        data = "".join(json.dumps(row) + "\n" for row in rows).encode()
        while data:
            data = data[self._file.write(data) :]

    def _summarize(self, step: int, row: Row) -> None:
        values = [v1.Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "step"]
        self._event(step, summary=v1.Summary(value=values))

    def _event(self, step: int, **content: Any) -> None:
        self._events.write(
            v1.Event(wall_time=time.time(), step=step, **content).SerializeToString()
        )
        self._events.flush()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, tf.errors.OpError) as error:
            raise RunError(
                f"cannot write the logs beside {self._path}: {error}. Check the folder's free "
                "space and permissions."
            ) from error


def write_manifest(folder: Path, config: str, manifest: Mapping[str, Any]) -> None:
    """Writes the configuration, and what else says how a run came about."""
    atomic.write_text(folder / CONFIG, config)
    write_json(folder / MANIFEST, manifest)


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    """Writes one of a run's JSON files."""
    atomic.write_text(path, json.dumps({"format_version": FORMAT_VERSION, **data}) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Returns what `write_json` wrote, or nothing if the file is absent or something else."""
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return data if isinstance(data, dict) and "format_version" in data else {}


def parse_row(line: bytes) -> Row | None:
    """Returns a line of the metrics, unless it is half written or something else."""
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) and isinstance(row.get("step"), int) else None


def rows_backwards(file: IO[bytes]) -> Iterator[tuple[int, Row]]:
    """Yields each whole line of the metrics with the offset of its end, the last first."""
    start = end = file.seek(0, os.SEEK_END)
    pending = b""
    while end:
        if b"\n" not in pending[:-1] and start:
            size = min(_BLOCK, start)
            start = file.seek(start - size)
            pending = file.read(size) + pending
            continue
        line = pending[pending.rfind(b"\n", 0, -1) + 1 :]
        pending, end = pending[: -len(line)], end - len(line)
        if line.endswith(b"\n") and (row := parse_row(line)):
            yield end + len(line), row
