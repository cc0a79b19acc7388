"""Actions on the configuration itself. They need neither data nor TensorFlow."""

from __future__ import annotations

import json
import logging
from pathlib import Path

from runner import outputs
from runner.cli.action import ACTIONS, Line
from runner.cli.describe import explanation
from runner.cli.describe.schema import schema
from runner.sweep import trials
from runner.sweep.settings import SweepSettings
from runner.tflex.tpu import address

log = logging.getLogger(__name__)


@ACTIONS.register("explain")
def explain(line: Line) -> None:
    """Print each value that is no default, who set it and what it replaced. See explain.key."""
    print(
        "\n".join(explanation.explain(line.experiment)) or "Nothing here differs from its default."
    )


@ACTIONS.register("check")
def check(line: Line) -> None:
    """Check all that can be known without data or TensorFlow."""
    experiment = line.experiment  # Planning the line has checked the settings, wiring and shapes.
    # These read what planning does not, such as environment variables, and raise for a mistake.
    experiment.system.run_timeout()
    address.find(experiment.system)
    experiment.conversion.all_rules()
    if experiment.section(SweepSettings).space:
        trials.check_space(experiment)
    lacking = [name for name in ("model", "dataset") if not experiment.has(name)]
    if not lacking and experiment.lacks_input_shapes:
        lacking = ["dataset.input_shapes"]
    print(f"ok, as far as can be told with no {' or '.join(lacking)}" if lacking else "ok")


@ACTIONS.register("schema")
def write_schema(line: Line) -> None:
    """Write runner.schema.json, a JSON Schema for editors."""
    outputs.write_text(path := Path("runner.schema.json"), json.dumps(schema(), default=str) + "\n")
    log.info("Wrote %s.", path)
