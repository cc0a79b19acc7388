"""The `export` section."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path
from typing import Annotated, Literal

from runner.config.settings import Settings, setting
from runner.config.types import AnyCase, Count
from runner.errors import UserError
from runner.experiment.sections import section
from runner.export.formats import ABOUT, EXPORTERS


@section("export")
class ExportSettings(Settings):
    """What `export-model` writes."""

    format: Annotated[Literal["saved_model", "tflite", "onnx", "packed"], AnyCase] = setting(
        "saved_model", "The format."
    )
    path: str | None = setting(None, "By default, exports/<model> with the format's suffix.")
    int8: bool = setting(False, "For tflite: compute, take and give only 8-bit integers.")
    calibration: Count = setting(200, "The images that int8 finds its ranges on.")

    def check_together(self) -> None:
        if self.int8 and self.format != "tflite":
            raise ValueError("'int8' needs 'format: tflite'.")

    def check(self) -> None:
        """Raises a UserError if the format's libraries are missing."""
        if not all(map(importlib.util.find_spec, EXPORTERS[self.format].modules)):
            raise UserError(
                f"this format needs an extra. In runner's checkout: pip install '.[{self.format}]'",
                self.origin("format"),
            )

    def destination(self, model: str) -> Path:
        """Returns the export's path. Refuses a non-empty folder that is not an earlier export."""
        default = f"exports/{model}{'.int8' * self.int8}{EXPORTERS[self.format].suffix}"
        path = Path(os.path.expanduser(self.path or default)).absolute()
        if path.is_dir() and any(path.iterdir()) and not (path / ABOUT).exists():
            raise UserError(
                f"{path} is a folder that holds other things. Give export.path a new name.",
                self.origin("path"),
            )
        return path
