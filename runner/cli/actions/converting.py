"""The action that brings in weights from other frameworks."""

from __future__ import annotations

import logging

from runner.checkpoint.convert import sources
from runner.checkpoint.convert.matching import match
from runner.checkpoint.folder import CONVERTED
from runner.cli.action import ACTIONS, Asset, Line
from runner.data.fields import IMAGE
from runner.engine.loading import level_for_fresh
from runner.errors import UserError, listing
from runner.net.network import Network
from runner.report.tables import Table

log = logging.getLogger(__name__)

_MOST_ROWS = 8


@ACTIONS.register("convert", needs=Asset.NETWORK | Asset.CONVERSION, makes=Asset.WEIGHTS)
def convert(line: Line) -> None:
    """Fit the weights of convert.from to the model, into converted.hdf5 in the run folder."""
    experiment, conversion = line.experiment.with_any_classes(), line.experiment.conversion
    unsized = experiment.unsized_layers
    new = conversion.fresh_layers(experiment.network)
    left_out = {*unsized, *new}
    wanted = {k: each for k, each in experiment.parameters.items() if each.layer not in left_out}
    source, rules = sources.read(conversion.file()), conversion.all_rules()
    found = match(source, rules, wanted, _grey_readers(experiment.network))
    for table in (found.lacking, found.unused):
        _show_first_rows(table)
    state = found.state
    if not state.entries:
        raise UserError(
            f"no tensor of {conversion.source} has the name and shape of a weight of the model. "
            "The tables show both sides: write convert.rename and convert.permute from them.",
            conversion.origin("from"),
        )
    if lacking := [row[0] for row in found.lacking.rows]:
        log.log(
            level_for_fresh(lacking, experiment.parameters),
            "these weights are left out, so eval and test fail until train starts them afresh: %s.",
            listing(lacking),
        )
    if new:
        log.info("The layers of convert.new_layers are left out, and train starts them afresh.")
    if unsized := sorted(left_out - new):
        log.info(
            "There is no data to count the classes in, so %s is left out, which embed can do "
            "without. To have it, set dataset.path.train or dataset.task.num_classes.",
            listing(unsized),
        )
    log.info("Converted %d of %d weights.", len(state.entries), len(experiment.parameters))
    line.change(state)
    line.store(CONVERTED, state)


def _grey_readers(network: Network) -> set[str]:
    """Returns the first layers with weights, if the network's image has one channel."""
    if network.shapes[IMAGE][2] != 1:
        return set()
    unmixed, readers = {IMAGE}, set[str]()
    for node in network.nodes:
        if unmixed.issuperset(node.inputs):
            (readers if node.layer.has_state else unmixed).add(node.name)
    return readers


def _show_first_rows(table: Table) -> None:
    """Prints the start of a table that may have hundreds of rows, or all of it when debugging."""
    rows = table.rows if log.isEnabledFor(logging.DEBUG) else table.rows[:_MOST_ROWS]
    if rows:
        Table(table.columns, rows).show()
    if rest := len(table.rows) - len(rows):
        print(f"And {rest:,} more, which system.log.level=debug lists.\n")
