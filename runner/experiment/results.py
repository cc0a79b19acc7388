"""What a run folder holds besides checkpoints: where the run came from, and how it scored.

`eval.json` has the `metrics`, the `count` of examples, the `loss`, the `further` metrics, the
`interval`, the progress and the task's analysis, such as its `mistakes`. After a side evaluation,
`run_results` has the same of the run's own.
"""

from __future__ import annotations

import base64
import dataclasses
import importlib.metadata
import logging
import platform
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from runner import shipped
from runner.checkpoint import best
from runner.checkpoint.folder import BEST, is_periodic
from runner.checkpoint.stored import Checkpoint, Metadata
from runner.checkpoint.writer import CheckpointWriter
from runner.config.changes import as_override, changes, leaves
from runner.data.fields import IMAGE
from runner.data.fingerprint import Fingerprint
from runner.data.sources.base import BadExample
from runner.errors import RunError, UserError, listing, redacted
from runner.experiment.experiment import Experiment
from runner.experiment.info import trained_weights
from runner.lazy import np, tf
from runner.report import journal, pictures
from runner.report.metrics import Ranking
from runner.tasks import Scores

log = logging.getLogger(__name__)

_VALIDATION_PATH = "dataset.path.validate"
_EXAMPLE_KEYS = (
    *("dataset.path", "dataset.hold_out", "dataset.fold", "dataset.select.classes"),
    "dataset.num_examples_per_epoch.validate",
)
"""The settings that choose which examples are scored."""
_SCORING_KEYS = (
    *("model.", "compress.rules.", "dataset.task.", "system.precision"),
    *("eval.ema", "eval.mirror"),
)
"""The settings that can change what the same weights score on them."""


def open_journal(
    experiment: Experiment, writer: CheckpointWriter, metadata: Metadata, loaded: Checkpoint | None
) -> journal.Journal:
    """Writes the run's manifest, and returns the journal that its metrics are logged to.

    `metadata` is that of the state which training starts from, which is `loaded` or fresh. If the
    folder holds the logs of another run, they are set aside with that run's checkpoints.
    """
    folder = experiment.run_folder.path
    earlier = journal.read_json(folder / journal.MANIFEST)
    names = (journal.METRICS, journal.MANIFEST, journal.CONFIG, journal.RESULTS, journal.EVENTS)
    paths = [path for name in names for path in folder.glob(name)]
    start = {**_start(metadata), "origin": _origin(loaded, metadata)}
    # Repeating a command that was killed before its first save counts as the same run.
    commands = [each.get("command") for each in earlier.get("starts", ())]
    is_retry = not (writer.aside or metadata.progress.step) and commands[-1:] == [start["command"]]
    is_same = is_retry or earlier.get("run") == metadata.run
    if not is_same and set(paths) - {folder / journal.RESULTS}:
        writer.set_aside(paths)
        earlier = {}
    elif writer.aside:  # The run resumes from an older checkpoint, so keep a copy of its logs.
        for path in paths:
            shutil.copy2(path, writer.aside)
    (folder / journal.RESULTS).unlink(missing_ok=True)  # It is about to be out of date.
    network = experiment.network
    costs = {node.name: network.cost(node) for node in network.nodes}
    weights = trained_weights(experiment)
    trivial = experiment.task.trivial_metrics(experiment.classes)
    manifest = {
        "run": metadata.run,
        "starts": [*earlier.get("starts", ()), start],
        **Ranking(experiment.evaluation.metric or "", experiment.task.scales, trivial).as_data(),
        "further": experiment.task.further_names,
        "data": Fingerprint.from_data(metadata.data).digest if metadata.data else None,
        "settings": resolved_settings(experiment, metadata.config),
        "layers": [
            [name, network.shapes[name], cost.macs if cost else None, weights.get(name)]
            for name, cost in costs.items()
        ],
    }
    journal.write_manifest(folder, metadata.config, manifest)
    return journal.Journal(folder, metadata.progress.step)


def mark_finished(experiment: Experiment) -> None:
    """Notes in the manifest that training has finished, which an early stop leaves no sign of."""
    path = experiment.run_folder.path / journal.MANIFEST
    if manifest := journal.read_json(path):
        journal.write_json(path, {**manifest, journal.FINISHED: True})


def store_results(experiment: Experiment, state: Checkpoint | None, scores: Scores) -> None:
    """Writes an evaluation to the run folder. If writing fails, that is only a warning.

    A side evaluation, such as of an early checkpoint, keeps the run's own results inside it.
    """
    if experiment.system.checkpoint.save is None:
        return
    task, classes = experiment.task, experiment.classes
    analysis = task.analyse(scores.verdicts, classes)
    source, target = experiment.source("validate"), experiment.catalog.target
    for mistake in analysis.get("mistakes", ()):
        mistake["name"] = source.name_of(index := mistake.pop("index"))
        with suppress(BadExample):
            example = source.read(np.array([index]))
            overlay = source.fields[target].draw(example[target][0], experiment.catalog.label_names)
            picture = pictures.thumbnail(example[IMAGE][0], overlay)
            mistake["png"] = base64.b64encode(picture).decode()
    progress = dataclasses.asdict(state.metadata.progress) if state else {}
    results = {"metrics": dict(scores.metrics), "count": scores.count, "loss": scores.loss}
    results |= {"further": dict(scores.further), "interval": scores.interval}
    results |= {"further_by_class": scores.further_by_class} if scores.further_by_class else {}
    results |= {**scores.ranking.as_data(), **progress, **analysis}
    results[journal.SCORED_UNDER] = _scored_under(experiment, state) if state else {}
    path = experiment.run_folder.path / journal.RESULTS
    own = journal.read_results(path.parent)
    if difference := _difference_from_run(experiment, state, scores, own):
        log.info("This is a score %s, so runs and report do not show it.", difference)
        results[journal.OWN_RESULTS] = own
    try:
        journal.write_json(path, {"checkpoint": state and str(state), **results})
    except RunError as error:
        log.warning("%s", error)


def _difference_from_run(
    experiment: Experiment, state: Checkpoint | None, scores: Scores, own: dict[str, Any]
) -> str | None:
    """Says how an evaluation differs from that of the folder's run, or None if it is the run's.

    The run's is that of the state which training left, under the settings that it had. While there
    are no `own` results, that of `best` or of a state which was compressed afterwards counts too.
    """
    folder = experiment.run_folder
    if not (run := journal.read_json(folder.path / journal.MANIFEST).get("run")):
        return None
    saved = [m for path, m in folder.metadata_by_file().items() if is_periodic(path)]
    last = max((m for m in saved if m.run == run), key=lambda m: m.sequence, default=None)
    if state is None:
        return "of untrained weights"
    if last is None:
        return None
    changed = changes(last.config, experiment.config.to_yaml())
    keys = [key for key in changed if key.startswith(_EXAMPLE_KEYS)]
    if "dataset.path.train" in keys and _has_only_moved(experiment, last):
        keys = [key for key in keys if not key.startswith("dataset.path")]
    if not own and keys == [_VALIDATION_PATH] and changed[_VALIDATION_PATH][0] is None:
        keys = []  # The run had no validation data of its own.
    if keys:
        return f"on other data ({listing(keys, 3)})"
    if own.get("count", scores.count) != scores.count:
        return f"on {scores.count} examples, and not the run's {own['count']}"
    metadata = state.metadata
    is_best = best.is_best(metadata, last)
    is_earlier = metadata.run == run and metadata.progress.step < last.progress.step
    if is_earlier and not is_best:
        return "of an earlier checkpoint"
    if not own:
        return None
    if keys := [key for key in changed if key.startswith(_SCORING_KEYS)]:
        return f"under other settings ({listing(keys, 3)})"
    is_last = metadata.run == run and not is_earlier
    is_result = is_best if best.has_stopped_early(last) else is_last
    is_repeat = metadata.run == run and own.get("step") == metadata.progress.step
    return None if is_result or is_repeat else "of another state than training left"


def _scored_under(experiment: Experiment, state: Checkpoint) -> dict[str, str]:
    """Returns the settings that decide the score of `state`, where its training had others."""
    trained = journal.read_json(experiment.run_folder.path / journal.MANIFEST).get("settings", {})
    now = resolved_settings(experiment, experiment.config.to_yaml())
    keys = (key for key in trained | now if key.startswith((*_EXAMPLE_KEYS, *_SCORING_KEYS)))
    changed = {key: now.get(key, "null") for key in keys if trained.get(key) != now.get(key)}
    if state.is_named and state.metadata.name == BEST:
        changed["system.checkpoint.load"] = BEST
    return changed if trained else {}


def _origin(loaded: Checkpoint | None, metadata: Metadata) -> journal.WeightsOrigin:
    """Tells whose weights were `loaded` for the training that starts with `metadata`."""
    if loaded is None:
        return "fresh"
    if loaded.is_named or not loaded.metadata.data:  # It was not trained, or was asked for.
        return "loaded"
    changed = changes(loaded.metadata.config, metadata.config)
    return "sibling" if changed.keys() & {journal.SEED, journal.FOLD} else "loaded"


def _has_only_moved(experiment: Experiment, last: Metadata) -> bool:
    """Tells whether the training data is what the run had, wherever it lies now."""
    with suppress(UserError):
        now = experiment.catalog.fingerprint()
        return bool(last.data) and Fingerprint.from_data(last.data).has_content_of(now)
    return False


def _start(metadata: Metadata) -> dict[str, Any]:
    """Describes this start of the run: when, by what command, and with which software."""
    versions = {"runner": shipped.version(), "python": platform.python_version()}
    versions |= {"tensorflow": tf.__version__, "numpy": importlib.metadata.version("numpy")}
    return {
        "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "step": metadata.progress.step,
        "command": ["runner", *metadata.author.line]
        if metadata.author.line
        else list(map(redacted, sys.argv)),
        "layout": metadata.layout,
        "versions": versions,
        "git": _commit(),
    }


def _commit() -> str | None:
    """Returns the working directory's commit, with -dirty after it if tracked files differ."""
    command = [
        "git",
        "--no-optional-locks",
        "describe",
        "--always",
        "--dirty",
        "--abbrev=40",
        "--exclude=*",
    ]
    try:
        return (
            subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()
            or None
        )
    except (OSError, subprocess.SubprocessError):
        return None


def resolved_settings(experiment: Experiment, config: str) -> dict[str, str]:
    """Returns each setting's text by dotted key, with references and arithmetic evaluated."""
    settings, reader = {}, experiment.readers[-1]
    for key, raw in leaves(config).items():
        settings[key] = as_override(raw)
        if "$(" in settings[key] or settings[key].startswith("!arith"):
            with suppress(UserError):
                settings[key] = redacted(as_override(reader.lookup(key)))
    return settings
