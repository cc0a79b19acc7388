"""Actions that fetch, inspect and repack a dataset. They need no model."""

from __future__ import annotations

import logging

from runner.cli.action import ACTIONS, Asset, Line
from runner.data.prepare import summary
from runner.data.prepare.fetching import fetch_missing
from runner.data.prepare.records import write_records
from runner.data.prepare.sharding import RecordsSettings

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
    experiment, settings = line.experiment, line.experiment.section(RecordsSettings)
    given = experiment.require("dataset").child("task")
    task, shape = given.reader.plain(given), experiment.task.recipe("validate").target
    path = write_records(experiment.catalog, experiment.system, settings, task, shape)
    log.info("Wrote the records. To use them, give %s.", path)


@ACTIONS.register("data-info", needs=Asset.DATASET)
def data_info(line: Line) -> None:
    """Print counts by class, image sizes and unreadable files, and draw one training batch."""
    catalog, system = line.experiment.catalog, line.experiment.system
    threads = system.preprocess.threads
    splits = {
        each: summary.SplitSummary.of(catalog, each, threads) for each in catalog.open_splits()
    }
    for table in summary.tables(catalog.label_names, splits):
        if table.rows:
            table.show()
    for split, found in splits.items():
        print(f"{split}: {found.describe()}", flush=True)
    if readable := [split for split, found in splits.items() if found.sizes]:
        recipe = line.experiment.task.recipe(readable[0])
        log.info("Wrote %s.", summary.draw_batch(catalog, readable[0], recipe, system))
