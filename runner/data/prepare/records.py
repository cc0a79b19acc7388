"""The work of the `records` action."""

from __future__ import annotations

import glob
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runner import atomic
from runner.atomic import is_taken, staged
from runner.config.language import syntax
from runner.data.order import Sequential, Shuffled
from runner.data.prepare import sharding
from runner.data.prepare.encoding import portable
from runner.data.prepare.splits import SPLITS, label_names, open_splits
from runner.data.prepare.survey import survey
from runner.data.sources import Examples
from runner.data.sources.base import BadExample, Split
from runner.errors import DEFAULT, UserError
from runner.experiment.experiment import Experiment
from runner.lazy import np
from runner.report.progress import meter

log = logging.getLogger(__name__)

_LABELS, _CONFIG = "labels.txt", "dataset.yaml"
_FINAL = {"final_cpu": None, "final_gpu": None}


def write_records(experiment: Experiment) -> Path:
    """Writes the dataset to a new folder as TFRecords. Returns the YAML file that uses them."""
    if experiment.task.learns == "values":
        raise UserError("records hold classes and boxes, and this task learns neither.")
    folder, counts = _new_folder(experiment), {}
    splits = open_splits(experiment)
    with staged(folder) as content:
        content.mkdir()
        for split, source in splits.items():
            count = experiment.sharding.write(_records(experiment, split), content, split)
            if not count:
                raise UserError(
                    f"no example of dataset.path.{split} can be read. Run data-info to see why.",
                    experiment.dataset.path.origin(split),
                )
            skipped = f", {len(source) - count:,} skipped" if count < len(source) else ""
            print(f"{split}: {count:,} examples{skipped}", flush=True)
            counts[split] = count
        names = label_names(experiment).values()
        atomic.write_text(content / _LABELS, "".join(f"{name}\n" for name in names))
        dataset = _dataset(experiment, folder.absolute(), counts)
        atomic.write_text(
            content / _CONFIG, syntax.dump({"dataset": dataset, **_system(experiment)})
        )
    return folder / _CONFIG


def _new_folder(experiment: Experiment) -> Path:
    settings = experiment.sharding
    name = settings.to or os.path.join(
        experiment.system.search_path.dataset_folder(),
        f"{experiment.dataset.name.replace(os.sep, '-')}-records",
    )
    if is_taken(folder := Path(os.path.expanduser(name))):
        raise UserError(
            f"{folder} is already there, and records go in a new or empty folder. Remove it, or "
            "name another in records.to.",
            settings.origin("to") if settings.to else None,
        )
    return folder


def _records(experiment: Experiment, split: Split) -> Iterator[bytes]:
    source, system, names = experiment.source(split), experiment.system, label_names(experiment)

    def record(index: int, example: Examples) -> bytes:
        return sharding.serialized(portable(source, index, example.images[0]), example, names)

    order = Shuffled(len(source), system.seed) if split == "train" else Sequential(len(source))
    indices = map(int, order.indices(np.arange(len(source))))
    with meter(f"records of {split}", len(source)) as shown:
        for result in survey(source, indices, record, threads=system.preprocess.num_threads):
            if not isinstance(result, BadExample):
                yield result
            elif experiment.dataset.skip_bad:
                log.warning("skipped %s", result.summary)
            else:
                raise result
            shown.advance(1)


def _dataset(experiment: Experiment, folder: Path, counts: Mapping[Split, int]) -> dict[str, Any]:
    """Returns a `dataset` section that stands alone, and also overrules the one it came from."""
    place = glob.escape(str(folder))
    paths = {s: os.path.join(place, sharding.pattern(s)) if s in counts else None for s in SPLITS}
    given = _given_task(experiment)
    task = {key: given[key] for key in ("type", "shape", "moment") if given.get(key)}
    return {
        "name": experiment.dataset.name,
        "path": {**paths, "labels": str(folder / _LABELS)},
        "num_examples_per_epoch": {split: counts.get(split) for split in SPLITS},
        "select": None,
        "task": {
            **task,
            "num_classes": experiment.classes.count,
            "background_class": {"has": experiment.task.background_class.has},
            "default_preprocess": _preprocess(experiment, given),
        },
    }


def _system(experiment: Experiment) -> dict[str, Any]:
    """Returns what dataset files usually set in `system`, as far as it has been set."""
    system, keys = experiment.system, ("batch_size_per_gpu", "max_epochs")
    return {f"system.{key}": getattr(system, key) for key in keys if system.origin(key) != DEFAULT}


def _given_task(experiment: Experiment) -> dict[str, Any]:
    section = experiment.require("dataset").child("task")
    return section.reader.plain(section)


def _preprocess(experiment: Experiment, task: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the preprocessing that is in force, whether given or by default."""
    own, fallback = task.get("preprocess") or {}, task.get("default_preprocess") or {}
    final = _FINAL if own.keys() & _FINAL else {}
    shape = experiment.task.recipe("validate").target.as_dict()
    return {**fallback, **final, **own, "shape": shape}
