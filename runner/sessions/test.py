"""The Test session."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from runner.sessions.inference import Inference


class Test(Inference):
    """Predicts for the images in `system.search_path.run.inputs`, which need no labels."""

    __test__ = False  # Keeps pytest from collecting it in the modules that import it.

    def predict(self) -> dict[str, Any]:
        """Returns each image's path with its prediction: for a classifier, the class's name."""
        results: list[Any] = []
        for predictions, _ in self._predict("test"):
            results += self._task.describe(predictions, self._classes)
        return {self._images.name_of(index): each for index, each in enumerate(results)}

    def _build(self) -> None:
        experiment = self._experiment
        names = self._start.record.classes if self._start else ()
        names = names or experiment.dataset.class_names(
            self._system.search_path.dataset, required=True
        )
        self._classes = replace(experiment.classes, names=names)
        self._images = experiment.test_images()
        self._build_on(self._images, len(self._images), "test")
