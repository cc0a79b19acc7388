"""Decides what happens when a checkpoint does not quite match the model that loads it.

Overriders are pruners and quantizers. Their "state", such as a mask or a bit width, is saved in
checkpoints, but the configuration can set it too.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from runner.checkpoint.stored import Checkpoint
from runner.config import plugins
from runner.errors import Origin, UserError, listing
from runner.lazy import np
from runner.net.context import Parameter
from runner.overriders.site import State
from runner.roles import Role

log = logging.getLogger(__name__)

_SWITCH = re.compile(r".*/[A-Z]\w+\.enable")
"""The name of an overrider's switch. A checkpoint holds no roles to tell one by."""


def check_classes(checkpoint: Checkpoint, own: tuple[str, ...]) -> None:
    """Refuses to resume from a checkpoint of other classes, unless the user named it."""
    stored = checkpoint.metadata.classes
    if stored and own and stored != own and not checkpoint.is_named:
        raise UserError(
            f"was trained on the classes {listing(stored, 5)}, and the data has "
            f"{listing(own, 5)}{_difference(stored, own)}. Name it in "
            "system.checkpoint.load to go on all the same, or set that to null to start afresh.",
            Origin(str(checkpoint)),
        )


def _difference(stored: Sequence[str], own: Sequence[str]) -> str:
    """Names the classes that are new or gone, if the lists are too long to be shown whole."""
    kinds = {"new": sorted({*own} - {*stored}), "gone": sorted({*stored} - {*own})}
    parts = [f"{kind}: {listing(names, 5)}" for kind, names in kinds.items() if names]
    return f" ({'; '.join(parts) or 'in another order'})" if max(len(stored), len(own)) > 5 else ""


def warn_of_absent_plugins(checkpoint: Checkpoint, yaml: Callable[[], str]) -> None:
    """Warns where the configuration has a name that was a plug-in's, and is now runner's own."""
    present = plugins.registered()
    for kind, names in checkpoint.metadata.plugins.items():
        for name in names:
            if name not in present.get(kind, ()) and re.search(rf"\b{name}\b", yaml()):
                log.warning(
                    "%s was saved with a plug-in's %s %r, which is not loaded now. Name the "
                    "plug-in's file, or install it.",
                    *(checkpoint, kind, name),
                )


def check_weights(
    checkpoint: Checkpoint,
    parameters: Mapping[str, Parameter],
    mismatches: Mapping[str, str],
    *,
    are_needed: bool,
) -> None:
    """Raises a UserError for missing or misshapen weights, or warns that they start afresh.

    Args:
        mismatches: For each variable that the checkpoint cannot fill, why not.
        are_needed: Whether trained weights are required, as in evaluation. If not, a checkpoint
            that the user named may lack some.
    """
    problems = [mismatches[k] for k, p in parameters.items() if k in mismatches and not p.state]
    if problems and (are_needed or not checkpoint.is_named):
        remedy = (
            "Give the model that it was trained with."
            if are_needed
            else "To start those weights afresh, name the checkpoint in system.checkpoint.load; "
            "to start all afresh, set that to null."
        )
        raise UserError(
            f"does not fit the model: {listing(problems, 4)}. {remedy}", Origin(str(checkpoint))
        )
    if problems:
        fresh = [name for name, each in parameters.items() if name in mismatches and not each.state]
        level = level_for_fresh(fresh, parameters)
        log.log(level, "%s: these weights start afresh: %s.", checkpoint, listing(problems, 50))


def level_for_fresh(names: Iterable[str], parameters: Mapping[str, Parameter]) -> int:
    """Returns the level at which to log that weights start afresh. A new last layer is usual."""
    layers = {name: each.layer for name, each in parameters.items() if not each.state}
    *_, last = layers.values()
    return logging.INFO if all(layers.get(name) == last for name in names) else logging.WARNING


def arguments(parameters: Mapping[str, Parameter]) -> dict[str, float]:
    """Returns the initial values of overriders' state that `key=value` arguments have set."""
    states = _states(parameters).items()
    return {
        name: each.value for name, each in states if each.given and each.given.kind == "argument"
    }


def overruled(
    checkpoint: Checkpoint,
    parameters: Mapping[str, Parameter],
    problems: Mapping[str, str],
    *,
    may_update: bool,
) -> set[str]:
    """Returns the names of overriders' state that must start afresh, to take an argument's value.

    The checkpoint beats a value from a file, or the result of a search would be lost on loading.
    A `key=value` argument beats the checkpoint, unless that was trained with the same argument.
    It also warns where the checkpoint's overriders are not the configured ones.

    Args:
        problems: The variables that the checkpoint cannot fill.
        may_update: Whether an update may follow, as in training, so that new overriders are usual.
    """
    states, applied = _states(parameters), checkpoint.metadata.given
    fresh = {name for name, value in arguments(parameters).items() if applied.get(name) != value}
    # An overrider that is stored as turned off, as in a packed file, needs no other state.
    lacking = [
        n
        for n in states
        if n in problems and (states[n].role is Role.SWITCH or n in checkpoint.entries)
    ]
    if lacking:
        names = dict.fromkeys(name.rpartition(".")[0] for name in lacking)
        log.log(
            logging.INFO if may_update else logging.WARNING,
            "%s has no state for these overriders: %s. Until an update, as by the action "
            "overriders-update, they prune nothing and their ranges fit no values.",
            *(checkpoint, listing(names, 3)),
        )
    switches = (n for n in checkpoint.entries if _SWITCH.fullmatch(n) and n not in states)
    if unused := [name.removesuffix(".enable") for name in switches if checkpoint.read(name)]:
        log.warning(
            "%s was saved with overriders that are not configured, and so have no effect: %s.",
            *(checkpoint, listing(unused, 3)),
        )
    displaced = [
        f"{name} is {stored.item():g} and not {each.value:g} ({each.given})"
        for name, each in states.items()
        if checkpoint.path and each.given and name not in fresh and name not in problems
        if (stored := checkpoint.read(name)) != np.array(each.value, each.dtype)
    ]
    if displaced:
        log.warning(
            "%s beats the configuration: %s. overriders-reset, or a new argument, beats it.",
            *(checkpoint, listing(displaced, 3)),
        )
    return fresh


def _states(parameters: Mapping[str, Parameter]) -> dict[str, State]:
    return {name: each.state for name, each in parameters.items() if each.state}
