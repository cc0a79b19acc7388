"""The `records` action: repacks a dataset as TFRecords, with a YAML file that uses them.

Each split is written after `dataset.select` and `dataset.hold_out`. Training examples are shuffled
by `system.seed`, and validation examples keep their order. Float arrays must lie in 0..1, and are
rounded to 8 bits. The dataset keeps its name, and so its run folder.
"""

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
from runner.config.system import System
from runner.data.catalog import Catalog
from runner.data.fields import (
    IMAGE,
    NamedArrays,
)
from runner.data.pipeline.order import Sequential, Shuffled
from runner.data.prepare import sharding
from runner.data.prepare.encoding import portable
from runner.data.prepare.sharding import RecordsSettings
from runner.data.prepare.survey import survey
from runner.data.preprocess import ImageShape
from runner.data.sources.base import SPLITS, BadExample, Split
from runner.data.sources.shards.records import TfRecord
from runner.errors import DEFAULT, UserError, listing
from runner.lazy import np
from runner.report.progress import meter

log = logging.getLogger(__name__)

_LABELS, _CONFIG = "labels.txt", "dataset.yaml"
_FINAL = {"final_cpu": None, "final_gpu": None}


def write_records(
    catalog: Catalog,
    system: System,
    settings: RecordsSettings,
    task: Mapping[str, Any],
    shape: ImageShape,
) -> Path:
    """Writes the dataset to a new folder as TFRecords. Returns the YAML file that uses them.

    Args:
        task: `dataset.task`, as the configuration gives it.
        shape: The shape of the network's input.
    """
    if lacking := TfRecord.lacks(catalog.fields):
        raise UserError(
            f"records hold classes and boxes, and this experiment needs {listing(lacking)}. Use "
            "the data as it is."
        )
    folder, counts = _new_folder(catalog.dataset.name, system, settings), {}
    splits = catalog.open_splits()
    with staged(folder) as content:
        content.mkdir()
        for split, source in splits.items():
            count = settings.write(_records(catalog, system, split), content, split)
            if not count:
                raise UserError(
                    f"no example of dataset.path.{split} can be read. Run data-info to see why.",
                    catalog.dataset.path.origin(split),
                )
            skipped = f", {len(source) - count:,} skipped" if count < len(source) else ""
            print(f"{split}: {count:,} examples{skipped}", flush=True)
            counts[split] = count
        names = catalog.label_names.values()
        atomic.write_text(content / _LABELS, "".join(f"{name}\n" for name in names))
        dataset = _dataset(catalog, folder.absolute(), counts) | {
            "task": _task(catalog, task, shape)
        }
        atomic.write_text(content / _CONFIG, syntax.dump({"dataset": dataset, **_system(system)}))
    return folder / _CONFIG


def _new_folder(dataset: str, system: System, settings: RecordsSettings) -> Path:
    name = settings.to or os.path.join(
        system.search_path.dataset_folder(),
        f"{dataset.replace(os.sep, '-')}-records",
    )
    if is_taken(folder := Path(os.path.expanduser(name))):
        raise UserError(
            f"{folder} is already there, and records go in a new or empty folder. Remove it, or "
            "name another in records.to.",
            settings.origin("to") if settings.to else None,
        )
    return folder


def _records(catalog: Catalog, system: System, split: Split) -> Iterator[bytes]:
    """Yields the split's examples, serialized. Those for training are shuffled."""
    source, names = catalog.source(split), catalog.label_names

    def record(index: int, example: NamedArrays) -> bytes:
        return sharding.serialized(portable(source, index, example[IMAGE][0]), example, names)

    order = Shuffled(len(source), system.seed) if split == "train" else Sequential(len(source))
    indices = map(int, order.indices(np.arange(len(source))))
    with meter(f"records of {split}", len(source)) as shown:
        for result in survey(source, indices, record, threads=system.preprocess.threads):
            if not isinstance(result, BadExample):
                yield result
            elif catalog.dataset.skip_bad:
                log.warning("skipped %s", result.summary)
            else:
                raise result
            shown.advance(1)


def _dataset(catalog: Catalog, folder: Path, counts: Mapping[Split, int]) -> dict[str, Any]:
    """Returns a `dataset` section for the records. It works alone, or merged over the original."""
    place = glob.escape(str(folder))
    paths = {s: os.path.join(place, sharding.pattern(s)) if s in counts else None for s in SPLITS}
    return {
        "name": catalog.dataset.name,
        "path": {**paths, "labels": str(folder / _LABELS)},
        "num_examples_per_epoch": {split: counts.get(split) for split in SPLITS},
        "select": None,
        **{key: None for key in ("format", "fold") if getattr(catalog.dataset, key)},
    }


def _task(catalog: Catalog, given: Mapping[str, Any], shape: ImageShape) -> dict[str, Any]:
    """Returns `dataset.task` for the records, with the current preprocessing as its default."""
    own, fallback = given.get("preprocess") or {}, given.get("default_preprocess") or {}
    final = _FINAL if own.keys() & _FINAL else {}
    return {
        **{key: given[key] for key in ("type", "shape", "moment") if given.get(key)},
        "num_classes": catalog.classes.count,
        "background_class": {"has": catalog.has_background},
        "default_preprocess": {**fallback, **final, **own, "shape": shape.as_dict()},
    }


def _system(system: System) -> dict[str, Any]:
    """Returns the batch size and the number of epochs as dotted keys, where they have been set."""
    keys = ("batch_size_per_gpu", "max_epochs")
    return {f"system.{key}": getattr(system, key) for key in keys if system.origin(key) != DEFAULT}
