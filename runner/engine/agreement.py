"""Checks that all workers of a cluster have the same configuration before they start."""

from __future__ import annotations

from collections.abc import Mapping

from runner.config.changes import as_override, leaves
from runner.errors import UserError, listing
from runner.tflex.workers.team import Team

_LOCAL = ("cluster", "log", "preprocess", "search_path.dataset", "threads", "visible_gpus")
_PRIVATE = tuple(f"system.{key}" for key in _LOCAL)
"""The settings that may differ between machines."""


def check(team: Team, config: str, facts: Mapping[str, object]) -> None:
    """Raises a UserError on every worker unless all have this `config` and these `facts`."""
    settings = {k: as_override(v) for k, v in leaves(config).items() if not k.startswith(_PRIVATE)}
    chief, *others = team.gather({**settings, **facts}, patient=True)
    for index, other in enumerate(others, 1):
        notes = [
            f"{key} is {other.get(key)} there and {chief.get(key)} on the chief"
            for key in chief | other
            if chief.get(key) != other.get(key)
        ]
        if notes:
            raise UserError(
                f"worker {index} does not agree with the chief: {listing(notes, 4)}. Give all the "
                "same files and command, and a run folder that they share."
            )
