"""Actions that fetch, inspect and repack a dataset. They need no model."""

from __future__ import annotations

import logging

from runner.cli.action import ACTIONS, Asset, Line
from runner.data.prepare import summary
from runner.data.prepare.fetching import fetch_missing
from runner.data.prepare.records import write_records
from runner.data.prepare.splits import open_splits

log = logging.getLogger(__name__)


@ACTIONS.register(
    "download", needs=Asset.DATASET, makes=Asset.TRAINING_DATA | Asset.VALIDATION_DATA
)
def download(line: Line) -> None:
    """Fetch the dataset's missing files into system.search_path.dataset."""
    fetch_missing(line.experiment)


@ACTIONS.register("records", needs=Asset.DATASET)
def records(line: Line) -> None:
    """Write the dataset as sharded TFRecords, with a YAML file that uses them."""
    log.info("Wrote the records. To use them, give %s.", write_records(line.experiment))


@ACTIONS.register("data-info", needs=Asset.DATASET)
def data_info(line: Line) -> None:
    """Print counts by class, image sizes and unreadable files, and draw one training batch."""
    experiment = line.experiment
    splits = {
        split: summary.SplitSummary.of(experiment, split) for split in open_splits(experiment)
    }
    for table in summary.tables(experiment, splits):
        if table.rows:
            table.show()
    for split, found in splits.items():
        print(f"{split}: {found.summary()}", flush=True)
    if readable := [split for split, found in splits.items() if found.sizes]:
        log.info("Wrote %s.", summary.draw_batch(experiment, readable[0]))
