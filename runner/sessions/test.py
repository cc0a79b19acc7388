"""The Test session."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from runner.data.sources.images import decode
from runner.engine.inference import Inference
from runner.lazy import Array
from runner.report.pictures import save
from runner.tasks.base import Finding

log = logging.getLogger(__name__)


class Test(Inference):
    """Predicts for the images in `system.search_path.run.inputs`, which need no labels."""

    __test__ = False  # Keeps pytest from collecting it in the modules that import it.

    def predict(self, *, pictures: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """Returns each image's path with its prediction: a class's name, or a list of boxes.

        Args:
            pictures: The folder below which a detector draws its boxes.
        """
        predictions, taken = {}, set[str]()
        for path, finding in self._findings():
            predictions[path] = finding.data
            if pictures is not None and finding.picture is not None:
                folder = Path(pictures, self._task.picture_folder)
                save(folder / _picture_name(Path(path), taken), finding.picture)
                log.info("Drawing into %s.", folder, extra={"once": True})
        return predictions

    def _findings(self) -> Iterator[tuple[str, Finding]]:
        for predictions, windows, indices in self._predict("test"):
            paths = list(map(self._images.name_of, indices))
            found = self._task.present(predictions, windows, self._classes, partial(_read, paths))
            yield from zip(paths, found, strict=True)

    def _build(self) -> None:
        experiment = self._experiment
        self._classes = experiment.classes
        if not self._classes.names:  # Then a labels file that is named and missing is a mistake.
            experiment.dataset.class_names(self._system.search_path.dataset, required=True)
        self._images = experiment.test_images()
        self._build_on(self._images, len(self._images), "test")


def _read(paths: Sequence[str], row: int) -> Array:
    return decode(Path(paths[row]), 3, paths[row])


def _picture_name(image: Path, taken: set[str]) -> str:
    """Names the picture after the image, with its suffix too if another has the same stem."""
    stem = image.stem
    while stem.casefold() in taken:
        stem += image.suffix or "_"
    taken.add(stem.casefold())
    return f"{stem}.png"
