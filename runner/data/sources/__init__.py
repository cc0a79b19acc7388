"""The formats that data is stored in. Importing this package registers them all."""

# Messages list the formats in this order.
from runner.data.sources import cifar  # isort: skip
from runner.data.sources.annotations import voc  # isort: skip
from runner.data.sources.annotations import coco  # isort: skip
from runner.data.sources.annotations import labelme, yolo  # isort: skip
from runner.data.sources import folders, idx, npz  # isort: skip
from runner.data.sources.shards import parquet, records, tfds  # isort: skip
from runner.data.sources.imagenet import ilsvrc  # isort: skip
from runner.data.sources.tables import table  # isort: skip
from runner.data.sources.segmentation import folders as mask_folders  # isort: skip
from runner.data.sources.base import FORMATS, Request, Source
from runner.data.sources.recognition import open_source

__all__ = [
    "FORMATS",
    "Request",
    "Source",
    "cifar",
    "coco",
    "folders",
    "idx",
    "ilsvrc",
    "labelme",
    "mask_folders",
    "npz",
    "open_source",
    "parquet",
    "records",
    "table",
    "tfds",
    "voc",
    "yolo",
]
