"""The Test session."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from runner.data.sources.images import decode
from runner.lazy import Array
from runner.sessions.inference import Inference
from runner.tasks.base import Finding


class Test(Inference):
    """Predicts for the images in `system.search_path.run.inputs`, which need no labels."""

    __test__ = False  # Keeps pytest from collecting it in the modules that import it.

    def predict(self) -> dict[str, Any]:
        """Returns each image's path with its prediction: a class's name, or a list of boxes."""
        return {path: finding.data for path, finding in self.findings()}

    def findings(self) -> Iterator[tuple[str, Finding]]:
        """Yields each image's path with all that the task makes of it."""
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
