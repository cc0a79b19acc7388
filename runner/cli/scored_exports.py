"""Checks `eval.model` against the actions of a line, before the first of them runs."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from runner.cli.action import Asset, PlannedAction
from runner.export.scoring import ExportScorer, scored_path

log = logging.getLogger(__name__)


def check_scored_exports(actions: Sequence[PlannedAction]) -> None:
    """Raises a UserError for a file that `eval` could not score, unless the line may write it.

    It also says which actions run the checkpoint, although `eval.model` is set.
    """
    earlier: list[PlannedAction] = []
    for planned in actions:
        experiment, action = planned.experiment, planned.action
        if experiment.evaluation.model and action.name != "eval":
            if Asset.NETWORK in action.needs and action.needs & Asset.DATA:
                log.warning(
                    "only eval reads eval.model, so %s does not use that file.", action.name
                )
        elif experiment.evaluation.model and all(x.action.name != "export-model" for x in earlier):
            scored_path(experiment)
            # Where eval is first, it checks the rest itself. Data may also have yet to come.
            if earlier and not any(each.action.makes & Asset.DATA for each in earlier):
                ExportScorer(experiment)
        earlier.append(planned)
