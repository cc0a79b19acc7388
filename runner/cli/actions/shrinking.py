"""The action that makes a trained network smaller and faster."""

from __future__ import annotations

from runner.checkpoint.stored import Metadata
from runner.cli.action import ACTIONS, Asset, Line, Sequel
from runner.compress.shrink import comparison
from runner.compress.shrink.network_file import model_files
from runner.compress.shrink.settings import ShrinkSettings
from runner.compress.shrink.stages import NETWORK, Shrink, variants_of
from runner.engine.inference import trained
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.export.settings import ExportSettings


def _check(experiment: Experiment) -> Asset:
    """Refuses a budget that is out of reach, before any earlier action has spent its time."""
    settings, export = experiment.section(ShrinkSettings), experiment.section(ExportSettings)
    settings.destination(model_files(experiment.config))
    export.check()
    try:
        experiment.source("train")
    except UserError:  # An earlier action may fetch the data, and `shrink` checks again.
        if experiment.catalog.known_count is None or settings.latency:
            return Asset.NOTHING
    with variants_of(experiment, Metadata()) as (variants, _):
        variants.budget().check()
    return Asset.NOTHING


def _sequel(experiment: Experiment) -> Sequel:
    return Sequel(experiment.section(ShrinkSettings).sequel(experiment), NETWORK)


@ACTIONS.register(
    "shrink",
    needs=Asset.NETWORK | Asset.TRAINING_DATA | Asset.WEIGHTS,
    makes=Asset.WEIGHTS,
    also_needs=_check,
    resumes=True,
    workers="together",
    sequel=_sequel,
    looks_ahead=("export.format", "export.int8"),
)
def shrink(line: Line) -> dict[str, tuple[float, float]]:
    """Remove channels to meet shrink.macs, .size or .latency, and retrain, into shrunk.yaml."""
    original, state = trained(line.experiment, line.state)
    if state is None:
        raise UserError(
            "shrink needs trained weights, and loading is turned off. Put train before it.",
            original.system.checkpoint.origin("load"),
        )
    with variants_of(original, state.metadata) as (variants, scratch):
        pair = (original, state), Shrink(original, state, variants).run()
        scores = comparison.evaluate(pair)
        figures = comparison.compare(pair, scores, scratch) if line.is_chief else []
    comparison.table_of(figures).show()
    line.change(pair[1][1])
    return {each.key: (each.before.value, each.after.value) for each in figures}
