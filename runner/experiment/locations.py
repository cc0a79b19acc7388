"""Where a run's files are: the dataset's name, the folders of a fold, and the checkpoint."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, ClassVar

from runner.checkpoint import folder
from runner.checkpoint.stored import Checkpoint
from runner.config.audit import Extras
from runner.config.config import Config, reader_of
from runner.config.language.reader import Section
from runner.config.settings import Settings, setting
from runner.config.system import SearchPath, System
from runner.data.dataset import Paths
from runner.data.sources.base import FORMATS, Format
from runner.data.sources.layouts import name_from
from runner.data.sources.recognition import is_for_plugin
from runner.data.sources.tables.sheet import SUFFIXES
from runner.errors import DEFAULT, UserError, listing


class _Storage(Settings):
    """The part of `dataset` that its name depends on. The rest may refer to that name."""

    extras: ClassVar[Extras] = "elsewhere"

    format: Annotated[Format | None, FORMATS.field] = setting(None, "`dataset.format`.")


def name_of(dataset: Section) -> str:
    """Names a dataset after its first path. A CSV file that a plug-in reads is no table."""
    paths = Paths.coerce(dataset.get("path") or dataset.child("path"))
    for path in (*paths.train, *paths.validation):
        if not path.lower().endswith(SUFFIXES):
            return name_from(path)
        given = _Storage.read(dataset).format
        return name_from(path, is_table=not is_for_plugin(Path(path).expanduser(), given))
    return "data"


def for_fold(system: System, config: Config, name: str, fold: str) -> System:
    """Returns `system` with a subfolder for the `fold` in each folder of the data's `name`."""
    root = reader_of(config, {"dataset.name": f"{name}/fold-{fold.replace('/', '-of-')}"}).root
    own = SearchPath.read(root.child("system").child("search_path"))
    paths = system.search_path.changed(checkpoint=own.checkpoint, plot=own.plot)
    return system.changed(search_path=paths)


def find_checkpoint(system: System, whole: System, *, required: bool) -> Checkpoint | None:
    """Returns what `system.checkpoint.load` names.

    Args:
        whole: `system` before any `for_fold`. A fold that has no checkpoint yet starts from the
            weights that were converted there, if any.
        required: Whether finding nothing is an error, unless loading is turned off.
    """
    settings = system.checkpoint
    folders, shared = (each.search_path.checkpoint.load for each in (system, whole))
    found = folder.find(settings.load, folders, settings.origin("load"))
    if found is not None or settings.load is None:
        return found
    others = (each for each in shared if each not in folders)
    if having := [each for each in others if folder.CONVERTED in folder.RunFolder(each).files()]:
        return folder.find(folder.CONVERTED, having, DEFAULT)
    if required:
        raise UserError(
            f"there is no checkpoint in {listing(folders)}. Run train first, or set "
            "system.checkpoint.load to a checkpoint's path, or to null for untrained weights."
        )
    return None
