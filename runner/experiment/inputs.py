"""Opens what the `test` action predicts for."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from runner.config.system import System
from runner.data.fields import kinds_of
from runner.data.sources import Request, Source, open_source
from runner.data.sources.images import images_at, is_image
from runner.errors import UserError, listing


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
