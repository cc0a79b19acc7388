"""The file that `shrink` writes, which takes the place of the model's own files.

It has the layers under their old names, the preprocessing and moments that they were trained with,
and whatever else those files set, except `convert`, `compress` and `search`.
"""

from __future__ import annotations

from typing import Any

from runner.config.config import IMPORT, Config, reader_of
from runner.config.language import syntax
from runner.config.language.tree import Table, walk
from runner.errors import DEFAULT
from runner.experiment.experiment import Experiment
from runner.experiment.sections import SECTIONS

_LEFT_OUT = (
    *("model", "convert", "compress", "search", "shrink"),
    *("system.checkpoint.load", "system.search_path.checkpoint", "train.distill"),
)
"""The keys that are about the original's layers or its checkpoints."""
_TRAINED_WITH = ("preprocess", "moment", "background_class.use", "anchors", "num_cells", "strides")
"""The keys of `dataset.task` that the weights depend on, whichever file has set them."""


def model_files(config: Config) -> set[str]:
    """Returns the paths of the files that have set anything in `model`."""
    tables = (node for _, node in walk(reader_of(config).root.child("model").table))
    histories = (x for each in tables if isinstance(each, Table) for x in each.history.values())
    return {origin.source for each in histories for origin in each if origin.kind == "file"}


def network_file(original: Experiment, model: str, folder: str) -> str:
    """Returns the text of the file, given that of its `model` section and its run `folder`.

    It also has whatever else the `original`'s files set, at the values that the line has.
    """
    config, task, whole = original.config, original.task, original.config.to_yaml()
    root = reader_of(config).root.table
    carried = _carried(root, "", model_files(config))
    carried = {k: v for k, v in carried.items() if k in SECTIONS or f"$({k}" in whole}
    own = carried.setdefault("dataset", {}).setdefault("task", {})
    preprocess = own.setdefault("preprocess", {})
    if isinstance(preprocess, dict):  # Its shape may have been the dataset's default.
        preprocess["shape"] = task.recipe("validate").target.as_dict()
    if moment := {key: list(each) for key, each in task.moment.values.items() if each}:
        own["moment"] = moment | {"fixed": True}
    carried.setdefault("system", {}).setdefault("search_path", {})["checkpoint"] = folder
    if imports := syntax.parse(whole, DEFAULT).get(IMPORT):
        carried = {IMPORT: list(imports), **carried}

    return (
        f"# {original.network.name} with fewer channels, written by shrink. Name it in place of "
        f"that model's file.\n{syntax.dump(carried, compact=True)}\n{model}"
    )


def _carried(table: Table, prefix: str, files: set[str]) -> dict[Any, Any]:
    """Returns the part of a raw mapping that the `files` have set, or that the weights need."""
    found: dict[Any, Any] = {}
    for key, value in table.items():
        path = f"{prefix}{key}"
        if path in _LEFT_OUT:
            continue
        if isinstance(value, Table) and value:
            found |= {key: inner} if (inner := _carried(value, f"{path}.", files)) else {}
        elif f"{path}.".startswith(tuple(f"dataset.task.{each}." for each in _TRAINED_WITH)) or any(
            origin.kind == "file" and origin.source in files for origin in table.history[key]
        ):
            found[key] = value
    return found
