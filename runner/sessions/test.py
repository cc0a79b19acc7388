"""The Test session."""

from __future__ import annotations

import os
from typing import Any

from runner.checkpoint.stored import Checkpoint
from runner.config.config import Config
from runner.engine.inference import trained
from runner.engine.testing import Tester
from runner.experiment.experiment import Experiment
from runner.sessions.base import Session


class Test(Session):
    """Predicts for the examples in `system.search_path.run.inputs`, which need no labels."""

    __test__ = False  # Keeps pytest from collecting it in the modules that import it.

    def __init__(self, config: Config | Experiment, start: Checkpoint | None = None) -> None:
        self._tester = Tester(*trained(config, start))
        self._engine = self._tester.engine

    def predict(self, *, pictures: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """Returns each image's path with its prediction: a class's name, a list of boxes, or the
        share of the image that each class covers.

        If the network has further outputs, a prediction maps the name of each output to its value.

        Args:
            pictures: The folder below which a detector or a segmenter writes its pictures.
        """
        return {path: answer.data for path, answer in self._tester.answers(pictures)}
