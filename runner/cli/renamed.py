"""Points to a run that the first release stored under another spelling of its name.

That release read `model.name=0123` as 83, for the run folder and for the variables' names alike.
"""

from __future__ import annotations

import logging

from runner.checkpoint.folder import RunFolder
from runner.config.config import without_spellings
from runner.errors import UserError
from runner.experiment.experiment import Experiment

log = logging.getLogger(__name__)

_FOLDERS = "system.search_path.checkpoint"


def warn_if_renamed(experiment: Experiment) -> None:
    """Warns if the run has no checkpoint, but has some where the first release would look."""
    folders = experiment.system.search_path.checkpoint.load
    if any(RunFolder(each).files() for each in folders):
        return
    try:
        former = Experiment(without_spellings(experiment.config))
        found = list(filter(_is_first_releases, former.system.search_path.checkpoint.load))
    except UserError:
        return
    if found:
        old, new = _names(former), _names(experiment)
        words = [f"{key}={name}" for key, name in old.items() if name != new[key]]
        log.warning(
            "%s has no checkpoint, but %s has, and the first release spelled this run's folder so. "
            "If that is this run, set %s to go on with it.",
            *(folders[0], found[0], " ".join(words) or f"{_FOLDERS}={found[0]}"),
        )


def _is_first_releases(path: str) -> bool:
    folder = RunFolder(path)
    saved = folder.metadata_by_file().values()
    return bool(folder.files()) and all(each.conventions == 1 for each in saved)


def _names(experiment: Experiment) -> dict[str, str]:
    return {"model.name": experiment.config["model.name"], "dataset.name": experiment.name}
