"""One run in an MLflow store, and the thread that sends metrics to it.

MLflow is imported only here, and only once its telemetry is off.

MLflow deletes no point, so steps that a resumed run makes again keep their first values.
"""

from __future__ import annotations

import fcntl
import importlib
import importlib.util
import itertools
import logging
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from runner.errors import Origin, UserError, redacted

log = logging.getLogger(__name__)

DATABASE = "mlflow.db"
"""The default store, in the working directory, where `mlflow ui` looks too."""
_SQLITE = "sqlite:///"
_KEY_TAG = "runner.key"
_CHANGED_TAG = "changed."
_MOST_POINTS, _MOST_SETTINGS, _LONGEST_NAME, _LONGEST_VALUE = 1000, 100, 240, 6000
"""Within MLflow's limits on one request, and on a name and a value."""
_MOST_WAITING = 500_000
"""The points that are kept for a store that is down, in about 80 MB."""
_SEND_SECONDS, _RETRY_SECONDS = 5, 60


class Point(NamedTuple):
    """One value of a metric. The fields are those of MLflow's Metric, with its milliseconds."""

    key: str
    value: float
    timestamp: int
    step: int


def require_mlflow(origin: Origin) -> None:
    """Raises a UserError if MLflow is not installed."""
    if not importlib.util.find_spec("mlflow"):
        raise UserError(
            "the hook mlflow needs an extra. In runner's checkout: pip install '.[mlflow]'", origin
        )


def store_uri(given: str | None) -> str:
    """Returns the URI that is `given`, or else MLFLOW_TRACKING_URI, or else that of DATABASE."""
    return given or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{Path.cwd() / DATABASE}"


def cause_of(error: Exception) -> str:
    """Returns the first line of a store's error, without passwords."""
    return redacted(str(error).strip().partition("\n")[0].rstrip(".")) or type(error).__name__


class TrackedRun:
    """The run in an `experiment` that is tagged with `key`.

    Its methods raise whatever the store does, which depends on its kind.
    """

    def __init__(self, uri: str, experiment: str, key: str) -> None:
        self.uri, self._experiment, self._key = uri, experiment, key
        self._mlflow = _import_mlflow()
        self._client: Any = None
        self._run: Any = None
        self._latest: dict[str, Any] = {}

    @property
    def id(self) -> str:
        """MLflow's id of the run, once that is found or opened."""
        return self._run.info.run_id

    def find(self) -> bool:
        """Tells whether the store has the run, and reads how far each of its metrics has come."""
        if self._client is None:
            with _alone_at(self.uri):
                self._client = self._mlflow.MlflowClient(self.uri)
        self._run = None
        if experiment := self._client.get_experiment_by_name(self._experiment):
            if experiment.lifecycle_stage == "deleted":
                raise LookupError(f"the experiment {self._experiment!r} has been deleted")
            query = f"tags.`{_KEY_TAG}` = '{self._key}'"
            self._run = next(
                iter(self._client.search_runs([experiment.experiment_id], query)), None
            )
        metrics = self._run.data.to_proto().metrics if self._run else ()
        self._latest = {each.key: each for each in metrics}
        return self._run is not None

    def open(self, name: str, tags: Mapping[str, str], settings: Mapping[str, str]) -> None:
        """Finds or creates the run, marks it as running, and logs its tags and settings.

        MLflow lets no parameter change, so a setting's new value becomes the tag `changed.<key>`.
        """
        if not self.find():
            self._run = self._client.create_run(
                self._experiment_id(), tags={_KEY_TAG: self._key}, run_name=name
            )
        self._client.update_run(self.id, status="RUNNING", name=name)
        first, entities = self._run.data.params, self._mlflow.entities
        now = dict.fromkeys(first, "null")
        now |= {_legal(key): value[:_LONGEST_VALUE] for key, value in settings.items()}
        changed = {
            _CHANGED_TAG + key: value
            for key, value in now.items()
            if first.get(key, value) != value or _CHANGED_TAG + key in self._run.data.tags
        }
        params = [entities.Param(key, value) for key, value in now.items() if key not in first]
        labels = [entities.RunTag(_legal(k), redacted(v)) for k, v in {**tags, **changed}.items()]
        for batch in _batches(params, _MOST_SETTINGS):
            self._client.log_batch(self.id, params=batch)
        for batch in _batches(labels, _MOST_SETTINGS):
            self._client.log_batch(self.id, tags=batch)

    def extend(self, points: Iterable[Point]) -> None:
        """Logs the points that lie past the last step of their metric, so none is there twice."""
        for batch in _batches(points, _MOST_POINTS):
            self._log(
                new for new, old in self._with_latest(batch) if not old or old.step < new.step
            )

    def update(self, points: Iterable[Point]) -> None:
        """Logs the points that are not their metric's latest already."""
        pairs = self._with_latest(points)
        self._log(a for a, b in pairs if not b or (a.step, a.value) != (b.step, b.value))

    def add_text(self, name: str, text: str) -> None:
        """Stores `text` as the run's file `name`."""
        self._client.log_text(self.id, text, name)

    def add_files(self, paths: Iterable[Path], folder: str | None = None) -> None:
        """Stores those of the files that exist, in a `folder` of the run or at its top."""
        for path in filter(Path.is_file, paths):
            self._client.log_artifact(self.id, str(path), folder)

    def end(self, status: str) -> None:
        """Gives the run its end time and its last status: FINISHED, KILLED or FAILED."""
        self._client.set_terminated(self.id, status)

    def _experiment_id(self) -> str:
        if self._client.get_experiment_by_name(self._experiment) is None:
            try:
                return self._client.create_experiment(self._experiment)
            except self._mlflow.MlflowException:  # Another run may have just created it.
                if self._client.get_experiment_by_name(self._experiment) is None:
                    raise
        return self._client.get_experiment_by_name(self._experiment).experiment_id

    def _with_latest(self, points: Iterable[Point]) -> Iterable[tuple[Point, Any]]:
        named = (each._replace(key=_legal(each.key)) for each in points)
        return ((each, self._latest.get(each.key)) for each in named)

    def _log(self, points: Iterable[Point]) -> None:
        if metrics := list(itertools.starmap(self._mlflow.entities.Metric, points)):
            self._client.log_batch(self.id, metrics=metrics, synchronous=True)
            self._latest |= {each.key: each for each in metrics}


class Sender:
    """Sends points to a `run` every few seconds, on a thread of its own.

    While the store fails, the points wait, and it tries again every minute.

    Args:
        connect: Opens the run. It is called first, and again after each failure.
    """

    def __init__(self, run: TrackedRun, connect: Callable[[], None]) -> None:
        self._run, self._connect = run, connect
        self._waiting: deque[Point] = deque(maxlen=_MOST_WAITING)
        self._batch: list[Point] = []
        self._is_connected = self._has_failed = self._is_done = False
        self._finish: Callable[[], None] = lambda: None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="mlflow", daemon=True)
        self._thread.start()

    def add(self, points: Iterable[Point]) -> None:
        """Queues points, and returns at once."""
        self._waiting.extend(points)

    def close(self, finish: Callable[[], None], timeout: float | None) -> bool:
        """Sends the rest and calls `finish`. Tells whether that succeeded in `timeout` seconds."""
        self._finish = finish
        self._closing.set()
        self._thread.join(timeout)
        return self._is_done

    def _serve(self) -> None:
        self._attempt(self._send)
        while not self._closing.wait(_RETRY_SECONDS if self._has_failed else _SEND_SECONDS):
            self._attempt(self._send)
        self._is_done = self._attempt(self._send) and self._attempt(self._finish)

    def _send(self) -> None:
        if not self._is_connected:
            self._connect()
            self._is_connected = True
        # Taking only what waits now keeps requests large while steps add more.
        for _ in range(1 + bool(self._batch) + len(self._waiting) // _MOST_POINTS):
            count = min(_MOST_POINTS, len(self._waiting))
            self._batch = self._batch or [self._waiting.popleft() for _ in range(count)]
            self._run.extend(self._batch)
            self._batch = []

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except Exception as error:  # Each kind of store has errors of its own.
            if not self._has_failed:
                log.warning("cannot log to MLflow: %s. Training is not affected.", cause_of(error))
            self._is_connected, self._has_failed = False, True
            return False
        if self._has_failed:
            log.info("MLflow's store answers again.")
        self._has_failed = False
        return True


def _import_mlflow() -> Any:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # That is for results.
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # Its own 7 take four minutes.
    return importlib.import_module("mlflow")


@contextmanager
def _alone_at(uri: str) -> Iterator[None]:
    """Locks the folder of a SQLite store, whose tables two processes cannot create at once."""
    with ExitStack() as stack:
        if uri.startswith(_SQLITE):
            with suppress(OSError):  # The folder may be yet to come, or on a disk without locks.
                folder = os.open(Path(uri.removeprefix(_SQLITE)).parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def _legal(name: str) -> str:
    """Returns a name that MLflow accepts, with `_` for what it does not."""
    return re.sub(r"[^\w.\- /]|^[./]|/(?=[./]|$)", "_", name[:_LONGEST_NAME])


def _batches(items: Iterable[Any], size: int) -> Iterable[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])
