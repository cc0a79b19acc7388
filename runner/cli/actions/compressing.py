"""Actions that work on overriders (pruners and quantizers)."""

from __future__ import annotations

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from runner import outputs
from runner.checkpoint import averages
from runner.cli.action import ACTIONS, Asset, Line
from runner.compress.search import Search
from runner.compress.search_settings import SearchSettings
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.lazy import np
from runner.overriders.chains import GRADIENT
from runner.overriders.site import HostValues
from runner.overriders.updating import Attachment
from runner.report.tables import Table
from runner.training.updater import Updater, needs_samples

log = logging.getLogger(__name__)


def _require_overriders(experiment: Experiment) -> Asset:
    """Refuses a model that has no overriders."""
    if not experiment.attachments:
        raise UserError(
            "the model has no overriders. Name a file such as prune.yaml before this action."
        )
    return Asset.NOTHING


def _update_needs(experiment: Experiment) -> Asset:
    """Returns what an update needs: training data, if overriders are fitted to samples of it."""
    _require_overriders(experiment)
    return Asset.TRAINING_DATA if needs_samples(experiment) else Asset.NOTHING


@ACTIONS.register("overriders-update", Asset.NETWORK, also_needs=_update_needs, workers="each")
def update(line: Line) -> None:
    """Fit each overrider's state, such as a mask or a range, to its tensor. It saves nothing."""
    state = line.whole_state()
    with closing(Updater(line.experiment.as_resumed(state))) as updater:
        line.change(state.changed(updater.changes(state)))


@ACTIONS.register("overriders-assign", Asset.NETWORK, Asset.WEIGHTS, also_needs=_require_overriders)
def assign(line: Line) -> None:
    """Write the overridden values into their variables, and save that as assigned.hdf5."""
    state = line.whole_state().keeping(lambda name: not averages.is_average(name))
    values = HostValues(state.read)
    for each in line.experiment.attachments:
        if each.kind == "variable":
            values[each.scope] = each.overridden(values)
        else:
            log.warning("%s is no variable, so nothing is assigned to it.", each.scope)
    line.change(state := state.changed(values.changed))
    line.store("assigned", state)


@ACTIONS.register("overriders-reset", Asset.NETWORK, also_needs=_require_overriders, workers="each")
def reset(line: Line) -> None:
    """Give the overriders the state that a fresh run would have. It saves nothing."""
    state, parameters = line.whole_state(), line.experiment.parameters.values()
    first = {p.name: np.full(p.shape, p.state.value, p.dtype) for p in parameters if p.state}
    line.change(state.changed(first | averages.following(first, state.entries)))


@ACTIONS.register("overriders-dump", Asset.NETWORK, also_needs=_require_overriders)
def dump(line: Line) -> None:
    """Write the overriders' state to <model>-<dataset>.npy, as a pickled dictionary."""
    experiment, values = line.experiment, line.values()
    layers: dict[str, Any] = {}
    for each in experiment.attachments:
        targets = layers.setdefault(each.layer, {})
        targets = targets.setdefault(GRADIENT, {}) if each.kind == GRADIENT else targets
        targets[each.target.removeprefix(f"{GRADIENT}.")] = _dumped(each, experiment, values)
    path = Path(f"{experiment.network.name}-{experiment.dataset.name}.npy".replace("/", "-"))
    with outputs.replacing(path) as temporary, temporary.open("wb") as file:
        np.save(file, np.array(layers, object))
    log.info("Wrote %s.", path)


def _dumped(attachment: Attachment, experiment: Experiment, values: HostValues) -> Any:
    """Returns each overrider's name and state as a dictionary, in a list if there are several."""
    members = [
        {"name": own}
        | {
            name.removeprefix(own).lstrip("./"): values[name]
            for name in experiment.parameters
            if name.startswith(own)
        }
        for own in (member.name_in(attachment.scope) for member in attachment.chain.members)
    ]
    return members if len(members) > 1 else members[0]


def _search_needs(experiment: Experiment) -> Asset:
    """Checks `search.variables`, and asks for validation data if trials are judged on it."""
    experiment.section(SearchSettings).cursors(experiment.parameters)
    is_validated = experiment.section(SearchSettings).accuracy.data == "validate"
    return Asset.VALIDATION_DATA if is_validated else Asset.NOTHING


@ACTIONS.register(
    "search",
    needs=Asset.NETWORK | Asset.TRAINING_DATA | Asset.WEIGHTS,
    makes=Asset.WEIGHTS,
    also_needs=_search_needs,
    resumes=True,
    workers="together",
)
def search(line: Line) -> dict[str, float]:
    """Push search.variables towards more compression while accuracy holds, into backtrack.hdf5."""
    with Search(line.experiment, line.state) as session:
        found = session.search()
        line.change(session.state())
    starts = line.experiment.section(SearchSettings).cursors(line.experiment.parameters)
    rows = [(each.layer, name, each.value, found[name]) for name, each in starts.items()]
    Table(("layer", "variable", "from", "result"), rows).show()
    return found
