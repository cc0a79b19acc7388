"""The `shrink` section, and the name and the run folder that it gives the smaller network."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any

from runner import outputs
from runner.config.config import reader_of
from runner.config.settings import Settings, setting
from runner.config.system import SearchPath
from runner.config.types import Before, NonNegative
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.experiment.sections import section

KINDS = ("macs", "size", "latency")
_PATH = "shrunk.yaml"
_MARKS = {"model.name": "\0model", "dataset.name": "\0dataset"}
"""These stand in for the two names, to see where a folder's name has them."""


def _share(value: Any) -> Any:
    if value is not None and not (isinstance(value, float) and 0 < value < 1):
        raise ValueError("it should be the share to keep, between 0 and 1, such as 0.4")
    return value


Share = Annotated[float | None, Before(_share)]


@section("shrink")
class ShrinkSettings(Settings):
    """The one budget that `shrink` meets, as a share of what the network had."""

    macs: Share = setting(None, "The share of the multiply-accumulates to keep.")
    size: Share = setting(None, "The share of the weights to keep.")
    latency: Share = setting(None, "The share of the time, in export.format's runtime.")
    epochs: NonNegative | None = setting(
        None, "Of retraining. By default half of system.max_epochs, and at least 500 steps."
    )
    path: str = setting(_PATH, "Where the smaller network's file goes.")

    def check_together(self) -> None:
        if len(given := [kind for kind in KINDS if getattr(self, kind)]) > 1:
            raise ValueError(f"give one budget, and not {' and '.join(given)} together.")
        if not self.path.lower().endswith((".yaml", ".yml")):
            raise UserError("shrink.path must end in .yaml.", self.origin("path"))

    @property
    def budget(self) -> tuple[str, float]:
        """The kind and the share."""
        for kind in (kind for kind in KINDS if getattr(self, kind)):
            return kind, getattr(self, kind)
        raise UserError(
            "shrink needs a budget. Put shrink.macs=0.5, shrink.size=0.5 or shrink.latency=0.5 "
            "before it."
        )

    def destination(self, inputs: set[str]) -> Path:
        """Returns `path`, unless that is one of the line's `inputs`, or something other."""
        path, origin = Path(os.path.expanduser(self.path)), self.origin("path")
        if path.resolve() in {Path(each).resolve() for each in inputs}:
            message = f"shrink would write over {path}, which holds the network to shrink."
            raise UserError(f"{message} Set shrink.path to another file.", origin)
        outputs.check_destination(path, origin, resembles_output=os.path.isfile(path))
        return path

    def sequel(self, experiment: Experiment) -> dict[str, Any]:
        """Returns the keys that make the smaller network a run of its own, with their values.

        Its name tells the budget and any `path`, so that several can be tried side by side.
        """
        (kind, share), path = self.budget, Path(self.path)
        parts = [experiment.require("model")["name"], f"{kind}{100 * share:g}"]
        if path != Path(_PATH):
            parts += filter(None, (path.parent.name, path.stem))
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", "_".join(parts))

        root = reader_of(experiment.config, _MARKS).root
        folder = SearchPath.read(root.child("system").child("search_path")).checkpoint.save[0]
        for key, mark in _MARKS.items():
            folder = folder.replace(mark, f"$({key})")
        if "$(model.name)" not in folder:
            folder = os.path.join(folder, "$(model.name)")
        return {
            "model.name": name,
            "system.search_path.checkpoint": folder,
            "system.checkpoint.load": "latest",
            "compress": None,
            **{f"shrink.{each}": None for each in KINDS},
        }
