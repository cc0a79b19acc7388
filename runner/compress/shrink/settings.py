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
from runner.config.types import Limits, NonNegative
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.experiment.sections import section

KINDS = ("macs", "size", "latency")
_PATH = "shrunk.yaml"
_MARKS = {"model.name": "\0model", "dataset.name": "\0dataset"}
"""These stand in for the two names, to see where a folder's name has them."""

Share = Annotated[float, Limits(gt=0, lt=1)]


@section("shrink")
class ShrinkSettings(Settings):
    """The one budget that `shrink` meets, as a share of what the network had."""

    macs: Share | None = setting(None, "The share of the multiply-accumulates to keep.")
    size: Share | None = setting(None, "The share of the weights to keep.")
    latency: Share | None = setting(None, "The share of the time, in export.format's runtime.")
    epochs: NonNegative | None = setting(
        None, "Of retraining. By default half of system.max_epochs, and at least 500 steps."
    )
    path: str = setting(_PATH, "Where the smaller network's file goes.")

    def check_together(self) -> None:
        if len(given := [kind for kind in KINDS if getattr(self, kind)]) > 1:
            raise ValueError(
                f"it meets one budget, and has {' and '.join(given)}. Set one to null."
            )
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

    def identity(self, experiment: Experiment) -> dict[str, Any]:
        """Returns the keys that make the smaller network a run of its own, with their values.

        Its name tells the budget, so that several budgets can be tried in one folder.
        """
        (kind, share), stem = self.budget, re.sub(r"[^\w.-]", "_", Path(self.path).stem, flags=re.A)
        name = f"{experiment.require('model')['name']}_{kind}{100 * share:g}"
        keys = {"model.name": name if stem == Path(_PATH).stem else f"{name}_{stem}"}

        root = reader_of(experiment.config, _MARKS).root
        folder = SearchPath.read(root.child("system").child("search_path")).checkpoint.save[0]
        for key, mark in _MARKS.items():
            folder = folder.replace(mark, f"$({key})")
        if "$(model.name)" not in folder:
            folder = os.path.join(folder, "$(model.name)")
        return keys | {"system.search_path.checkpoint": folder}
