"""The top-level sections of a configuration, each with its settings."""

from __future__ import annotations

from runner.checkpoint.convert.rules import Conversion
from runner.compress.range_settings import Ranging
from runner.compress.search_settings import Searching
from runner.config.settings import Settings, setting
from runner.config.system import System
from runner.data.dataset import Dataset
from runner.data.prepare.sharding import Sharding
from runner.experiment.evaluation import Evaluation
from runner.export.settings import Exporting
from runner.net.compression import Compression
from runner.net.modules import Model
from runner.sweep.settings import Sweeping
from runner.training.settings import Trainer


class Explaining(Settings):
    """What `explain` shows."""

    key: str = setting("", "Only the values at or below this dotted key.")


class Reporting(Settings):
    """What `report` and `runs` cover."""

    folder: str | None = setting(
        None, "A run, or a folder with runs below it. By default the run folder, or else this one."
    )
    path: str = setting("report.html", "The page that `report` writes.")


SECTIONS: dict[str, type[Settings]] = {
    "system": System,
    "dataset": Dataset,
    "model": Model,
    "train": Trainer,
    "eval": Evaluation,
    "compress": Compression,
    "search": Searching,
    "profile": Ranging,
    "export": Exporting,
    "convert": Conversion,
    "records": Sharding,
    "sweep": Sweeping,
    "explain": Explaining,
    "report": Reporting,
}
