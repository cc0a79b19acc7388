"""The top-level sections of a configuration, each with its settings."""

from __future__ import annotations

from runner.checkpoint.convert.rules import Conversion
from runner.compress.range_settings import RangeSettings
from runner.compress.search_settings import SearchSettings
from runner.config.settings import Settings, setting
from runner.config.system import System
from runner.data.dataset import Dataset
from runner.data.prepare.sharding import RecordsSettings
from runner.experiment.evaluation import EvalSettings
from runner.export.settings import ExportSettings
from runner.net.compression import Compression
from runner.net.modules import Model
from runner.sweep.settings import SweepSettings
from runner.training.settings import TrainSettings


class ExplainSettings(Settings):
    """What `explain` shows."""

    key: str = setting("", "Only the values at or below this dotted key.")


class ReportSettings(Settings):
    """What `report` and `runs` cover."""

    folder: str | None = setting(
        None, "A run, or a folder with runs below it. By default the run folder, or else this one."
    )
    path: str = setting("report.html", "The page that `report` writes.")


SECTIONS: dict[str, type[Settings]] = {
    "system": System,
    "dataset": Dataset,
    "model": Model,
    "train": TrainSettings,
    "eval": EvalSettings,
    "compress": Compression,
    "search": SearchSettings,
    "profile": RangeSettings,
    "export": ExportSettings,
    "convert": Conversion,
    "records": RecordsSettings,
    "sweep": SweepSettings,
    "explain": ExplainSettings,
    "report": ReportSettings,
}
