"""The formats that data is stored in. Importing this package registers them all."""

# Formats are tried from last imported to first, so the least reliably recognised come first here.
from runner.data.sources import cifar  # isort: skip
from runner.data.sources.annotations import voc  # isort: skip
from runner.data.sources.annotations import coco  # isort: skip
from runner.data.sources import folders, idx, npz, records  # isort: skip
from runner.data.sources.base import FORMATS, Request, Source
from runner.data.sources.opening import open_source

__all__ = [
    "FORMATS",
    "Request",
    "Source",
    "cifar",
    "coco",
    "folders",
    "idx",
    "npz",
    "open_source",
    "records",
    "voc",
]
