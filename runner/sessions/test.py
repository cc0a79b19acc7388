"""The Test session."""

from __future__ import annotations

from typing import Any

from runner.sessions.inference import Inference


class Test(Inference):
    """Predicts for the images in `system.search_path.run.inputs`, which need no labels."""

    __test__ = False  # Keeps pytest from collecting it in the modules that import it.

    def predict(self) -> dict[str, Any]:
        """Returns each image's path with its prediction: for a classifier, the class's name."""
        results: dict[str, Any] = {}
        for predictions, _, indices in self._predict("test"):
            paths = map(self._images.name_of, indices)
            results |= zip(paths, self._task.describe(predictions, self._classes), strict=True)
        return results

    def _build(self) -> None:
        experiment = self._experiment
        self._classes = experiment.classes
        if not self._classes.names:  # Then a labels file that is named and missing is a mistake.
            experiment.dataset.class_names(self._system.search_path.dataset, required=True)
        self._images = experiment.test_images()
        self._build_on(self._images, len(self._images), "test")
