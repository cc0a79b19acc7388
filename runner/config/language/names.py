"""The names that are written into the paths of outputs, as in `checkpoints/<model>/<dataset>/`."""

from __future__ import annotations

from pathlib import PurePath

from runner.errors import Origin, UserError, brief

NAMES = ("model.name", "dataset.name")
"""They are text, and are checked, whoever reads them: paths need them before any section does."""
TEXTS = (*NAMES, "dataset.path")
"""The keys whose scalar is always text. A dataset with no name is named after its path."""


def check_name(key: str, name: str, origin: Origin) -> None:
    """Refuses a `name` that would lead out of the folder that it is joined to."""
    if PurePath(name).is_absolute() or ".." in PurePath(name).parts or "\0" in name:
        raise UserError(
            f"{key} cannot be {brief(name)}: it names a folder within checkpoints/ and others, so "
            "it may not start with / or hold '..' or NUL. To write elsewhere, set "
            "system.search_path.",
            origin,
        )
