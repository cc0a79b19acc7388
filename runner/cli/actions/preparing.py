"""Actions that fetch, inspect and repack a dataset. They need no model."""

from __future__ import annotations

import logging

from runner.cli.action import ACTIONS, Asset, Line
from runner.data.audit import full
from runner.data.audit.classes import names_of
from runner.data.audit.overview import announce
from runner.data.prepare import summary
from runner.data.prepare.fetching import fetch_missing
from runner.data.prepare.records import write_records
from runner.data.prepare.sharding import RecordsSettings
from runner.data.sources.base import Source, Split
from runner.experiment.experiment import Experiment

log = logging.getLogger(__name__)


@ACTIONS.register(
    "download", needs=Asset.DATASET, makes=Asset.TRAINING_DATA | Asset.VALIDATION_DATA
)
def download(line: Line) -> None:
    """Fetch the dataset's missing files into system.search_path.dataset."""
    fetch_missing(line.experiment.dataset, line.experiment.system.search_path)


@ACTIONS.register("records", needs=Asset.DATASET)
def records(line: Line) -> None:
    """Write the dataset as sharded TFRecords, with a YAML file that uses them."""
    experiment, settings = _as_run_reads(line), line.experiment.section(RecordsSettings)
    given = experiment.require("dataset").child("task")
    task, shape = given.reader.plain(given), experiment.task.recipe("validate").target
    _open_splits(experiment)
    path = write_records(experiment.catalog, experiment.system, settings, task, shape)
    log.info("Wrote the records. To use them, give %s.", path)


@ACTIONS.register("data-info", needs=Asset.DATASET)
def data_info(line: Line) -> None:
    """Audit the data for copies, odd classes, images and boxes, and draw one training batch."""
    experiment = _as_run_reads(line)
    catalog, system = experiment.catalog, experiment.system
    splits = {
        split: full.SplitContents(catalog, split, source, system.preprocess.threads)
        for split, source in _open_splits(experiment).items()
    }
    names = names_of(catalog, system.search_path.dataset, with_ids=True)
    findings = full.findings(catalog, splits, names)
    summary.show(splits, findings, names, in_full=log.isEnabledFor(logging.DEBUG))
    if readable := [split for split, found in splits.items() if found.sizes.any()]:
        recipe = experiment.task.recipe(readable[0])
        log.info("Wrote %s.", summary.draw_batch(catalog, readable[0], recipe, system))


def _as_run_reads(line: Line) -> Experiment:
    """Returns the line's experiment, with the held-out split of its run, if it names one."""
    if not line.experiment.has("model"):
        return line.experiment
    saved = line.experiment.run_folder.metadata_by_file().values()
    last = max(saved, key=lambda metadata: metadata.sequence, default=None)
    return line.experiment.under(last.conventions) if last else line.experiment


def _open_splits(experiment: Experiment) -> dict[Split, Source]:
    """Opens every configured split, and says what they are."""
    catalog, splits = experiment.catalog, experiment.catalog.open_splits()
    announce(catalog, splits, names_of(catalog, experiment.system.search_path.dataset))
    return splits
