"""The data behind a model's inputs: their shapes, and what the `test` action predicts for."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from runner.config.system import System
from runner.data.catalog import Catalog
from runner.data.fields import kinds_of
from runner.data.sources import Request, Source, open_source
from runner.data.sources.base import SPLITS
from runner.data.sources.images import images_at, is_image
from runner.errors import Origin, UserError, listing
from runner.net.shapes import Shape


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


def open_inputs(system: System, channels: int, further: Collection[str]) -> Source:
    """Returns image files, or a file of data if the model has `further` inputs than the image."""
    paths = system.search_path.run
    if not further:
        return images_at(paths.inputs[0], channels, paths.origin("inputs"))
    path, fields = Path(paths.inputs[0]).expanduser(), kinds_of(*sorted(further))
    if not path.is_file() or is_image(str(path)):
        raise UserError(
            f"the model needs {listing(map(repr, fields))} with each image, and {path} is no "
            "file of such data. Set system.search_path.run.inputs to an .npz file.",
            paths.origin("inputs"),
        )
    return open_source(Request((path,), "test", channels, fields=fields))
