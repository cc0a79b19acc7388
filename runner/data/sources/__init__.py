"""The formats that data is stored in. Importing this package registers them all."""

# Formats are tried in this order. CIFAR comes last, since it has no header to be sure by.
from runner.data.sources import folders, idx, npz, records  # isort: skip
from runner.data.sources import cifar  # isort: skip
from runner.data.sources.base import FORMATS, Examples, Request, Source, open_source

__all__ = [
    "FORMATS",
    "Examples",
    "Request",
    "Source",
    "cifar",
    "folders",
    "idx",
    "npz",
    "open_source",
    "records",
]
