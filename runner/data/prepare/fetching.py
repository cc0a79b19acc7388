"""The `download` action: fetches the dataset's files that are missing."""

from __future__ import annotations

import logging
from functools import partial

from runner.config.system import SearchPath
from runner.data.dataset import Dataset
from runner.errors import UserError
from runner.report.progress import meter

log = logging.getLogger(__name__)


def fetch_missing(dataset: Dataset, paths: SearchPath) -> None:
    """Fetches each entry of `dataset.download` that none of the data folders has yet."""
    if not dataset.download:
        raise UserError(
            f"the dataset {dataset.name!r} has nothing to download. "
            + (dataset.advice or "List its files in dataset.download, or leave the action out."),
            dataset.origin("download"),
        )
    root = paths.dataset_folder()
    for each in dataset.download:
        found = each.find(["", *paths.dataset, *dataset.search_path])
        if found is None:
            log.info("Downloading %s.", each.url)
            log.info("Wrote %s.", each.fetch(root, partial(meter, each.to, unit="bytes")))
        # Only our own download is checked. Other copies may be recompressed, as Debian's are.
        elif found == each.path_in(root) and not each.unpack and each.differs_from(found):
            log.warning(
                "%s is already there, with another checksum. Delete it to download it again.", found
            )
        else:
            log.info("%s is already there.", found)
