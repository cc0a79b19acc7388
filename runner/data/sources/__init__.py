"""The formats that data is stored in. Importing this package registers them all."""

from runner.data.sources import idx, npz
from runner.data.sources.base import FORMATS, Examples, Request, Source, open_source

__all__ = ["FORMATS", "Examples", "Request", "Source", "idx", "npz", "open_source"]
