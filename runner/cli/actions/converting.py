"""The action that brings in weights from other frameworks."""

from __future__ import annotations

import logging

from runner.checkpoint.convert import sources
from runner.checkpoint.convert.matching import match
from runner.cli.action import ACTIONS, Asset, Line
from runner.errors import UserError, listing

log = logging.getLogger(__name__)


@ACTIONS.register("convert", needs=Asset.NETWORK | Asset.CONVERSION, makes=Asset.WEIGHTS)
def convert(line: Line) -> None:
    """Fit the weights of convert.from to the model, into converted.hdf5 in the run folder."""
    experiment, conversion = line.experiment, line.experiment.conversion
    found = match(sources.read(conversion.file()), conversion.all_rules(), experiment.parameters)
    for table in (found.lacking, found.unused):
        if table.rows:
            table.show()
    state = found.state
    if not state.entries:
        raise UserError(
            f"no tensor of {conversion.source} has the name and shape of a weight of the model. "
            "The tables list both sides: write convert.rename and convert.permute from them.",
            conversion.origin("from"),
        )
    if found.lacking.rows:
        log.warning(
            "these weights are left out, so eval and test fail until train starts them afresh: %s.",
            listing(row[0] for row in found.lacking.rows),
        )
    log.info("Converted %d of %d weights.", len(state.entries), len(experiment.parameters))
    line.change(state)
    line.store("converted", state)
