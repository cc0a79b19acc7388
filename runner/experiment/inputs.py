"""The data behind a model's inputs: their shapes, and what the `test` action predicts for."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from runner.config.system import System
from runner.data.catalog import Catalog
from runner.data.fields import NO_CLASS, kinds_of
from runner.data.sources import Request, Source, open_source
from runner.data.sources.base import SPLITS
from runner.data.sources.images import ImageFiles, is_hidden, is_image
from runner.data.sources.walking import files_below
from runner.errors import Origin, UserError, listing
from runner.net.shapes import Shape
from runner.tasks import Task


def shape_of(name: str, catalog: Catalog, origin: Origin) -> Shape:
    """Returns the shape of one example of a further input: as declared, or as in the data."""
    if name in catalog.dataset.input_shapes:
        return catalog.dataset.input_shapes[name]
    for split in filter(catalog.is_present, SPLITS):
        return catalog.source(split).fields[name].shape
    raise UserError(
        f"there is no data to tell the shape of the input {name!r}. Put it where dataset.path "
        f"says, or set dataset.input_shapes.{name} to the shape of one example, such as [1].",
        origin,
    )


def open_inputs(system: System, task: Task, further: Collection[str]) -> Source:
    """Returns image files, or a file of data if the model has `further` inputs than the image."""
    paths = system.search_path.run
    if not further:
        files = _image_files(system, task.picture_folders)
        return ImageFiles(files, [NO_CLASS] * len(files), task.channels)
    path, fields = Path(paths.inputs[0]).expanduser(), kinds_of(*sorted(further))
    if not path.is_file() or is_image(str(path)):
        raise UserError(
            f"the model needs {listing(map(repr, fields))} with each image, and {path} is no "
            "file of such data. Set system.search_path.run.inputs to an .npz file or a table.",
            paths.origin("inputs"),
        )
    return open_source(Request((path,), "test", task.channels, fields=fields))


def _image_files(system: System, picture_folders: Collection[str]) -> list[str]:
    """Lists the one image that is named, or those directly in the folder, or else those below it.

    The outputs of `test` are left out, and its `picture_folders` too if they are the same folder.
    """
    paths = system.search_path.run
    root = Path(paths.inputs[0]).expanduser()
    files = sorted(root.iterdir()) if root.is_dir() else [root]
    images = [x for x in files if x.is_file() and not is_hidden(x.name) and is_image(str(x))]
    if not images and root.is_dir():
        outputs = (
            Path(x, name).expanduser() for x in paths.outputs for name in ("", *picture_folders)
        )
        skipped = set(map(os.path.realpath, outputs)) - {os.path.realpath(root)}
        images = list(map(Path, filter(is_image, files_below(str(root), skipped))))
    if not images:
        raise UserError(
            f"there are no images to test in {root}. Put some there, or set "
            "system.search_path.run.inputs.",
            paths.origin("inputs"),
        )
    return list(map(str, images))
