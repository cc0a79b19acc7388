"""The action that writes a network for another runtime."""

from __future__ import annotations

import logging
from pathlib import Path

from runner.cli.action import ACTIONS, Asset, Line
from runner.experiment.experiment import Experiment
from runner.export import standalone
from runner.export.session import Export
from runner.export.settings import ExportSettings

log = logging.getLogger(__name__)


def _export_needs(experiment: Experiment) -> Asset:
    (settings := experiment.section(ExportSettings)).check()
    if settings.preprocess:
        standalone.check_possible(experiment)
    return Asset.NOTHING


@ACTIONS.register("export-model", Asset.NETWORK | Asset.WEIGHTS, also_needs=_export_needs)
def export_model(line: Line) -> Path:
    """Write the trained network in export.format: saved_model, tflite, onnx or packed."""
    with Export(line.experiment, line.state) as session:
        print(summary := session.export(), flush=True)
    if (
        line.experiment.section(ExportSettings).format != "packed"
        and summary.size > 2 * summary.ideal
    ):
        log.info("This format stores every weight in full. export.format=packed is the smallest.")
    return summary.path
