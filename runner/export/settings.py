"""The `export` section."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path
from typing import Annotated, Literal

from runner import outputs
from runner.config.settings import Settings, setting
from runner.config.types import AnyCase, Count
from runner.errors import UserError
from runner.experiment.sections import section
from runner.export.formats import EXPORTERS
from runner.export.runtimes import ABOUT


@section("export")
class ExportSettings(Settings):
    """What `export-model` writes."""

    format: Annotated[Literal["saved_model", "tflite", "onnx", "packed"], AnyCase] = setting(
        "saved_model", "The format."
    )
    path: str | None = setting(None, "By default, exports/<model> with the format's suffix.")
    int8: bool = setting(False, "For tflite and onnx: compute in 8-bit integers.")
    calibration: Count = setting(200, "The images that int8 finds its ranges on.")
    preprocess: bool = setting(
        False, "Take one uint8 image of any size, and give probabilities or final boxes."
    )

    def check_together(self) -> None:
        if self.int8 and self.format not in ("tflite", "onnx"):
            raise ValueError("'int8' needs the 'format' tflite or onnx.")
        if self.preprocess and not EXPORTERS[self.format].has_runtime:
            raise ValueError(f"a {self.format} file has only weights, so turn 'preprocess' off.")

    def check(self) -> None:
        """Raises a UserError if the format's libraries are missing, or `path` is taken."""
        if not all(map(importlib.util.find_spec, EXPORTERS[self.format].modules)):
            raise UserError(
                f"this format needs an extra. In runner's checkout: pip install '.[{self.format}]'",
                self.origin("format"),
            )
        if self.path:
            self._check_destination(Path(os.path.expanduser(self.path)))

    def destination(self, model: str) -> Path:
        """Returns the export's path. Refuses one that holds something other than an export."""
        default = f"exports/{model}{'.int8' * self.int8}{EXPORTERS[self.format].suffix}"
        self._check_destination(path := Path(os.path.expanduser(self.path or default)))
        return path.absolute()

    def _check_destination(self, path: Path) -> None:
        if os.path.isdir(path):
            is_export = os.path.exists(path / ABOUT)
        else:
            has_suffix = path.name.endswith(EXPORTERS[self.format].suffix)
            is_export = has_suffix or os.path.exists(f"{path}.json")
        outputs.check_destination(path, self.origin("path"), resembles_output=is_export)
