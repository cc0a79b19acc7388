"""The Test session."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from runner import outputs
from runner.checkpoint.stored import Checkpoint
from runner.config.config import Config
from runner.data.pipeline import WINDOW
from runner.data.sources.images import decode, in_eight_bits, read_file
from runner.engine.engine import Engine
from runner.engine.inference import Predictor, trained
from runner.experiment.experiment import Experiment
from runner.lazy import Array
from runner.report.pictures import save
from runner.sessions.base import Session
from runner.tasks.base import Answer

log = logging.getLogger(__name__)


class Test(Session):
    """Predicts for the examples in `system.search_path.run.inputs`, which need no labels."""

    __test__ = False  # Keeps pytest from collecting it in the modules that import it.

    def __init__(self, config: Config | Experiment, start: Checkpoint | None = None) -> None:
        experiment, start = trained(config, start)
        if experiment.catalog.lacks_own_names:  # Then a missing labels file is a mistake.
            experiment.dataset.class_names(experiment.system.search_path.dataset, required=True)
        self._source, self._engine = experiment.source("test"), Engine(experiment)
        self._predictor = Predictor(self._engine, start, self._source, "test", fields=[WINDOW])

    def predict(self, *, pictures: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """Returns each image's path with its prediction: a class's name, or a list of boxes.

        If the network has further outputs, a prediction maps the name of each output to its value.

        Args:
            pictures: The folder below which a detector draws its boxes.
        """
        predictions, taken = {}, set[str]()
        with outputs.one_warning():
            for path, answer in self._answers():
                predictions[path] = answer.data
                if pictures is not None and answer.picture is not None:
                    folder = Path(pictures, self._engine.experiment.task.picture_folder)
                    save(folder / _picture_name(Path(path), taken), answer.picture)
                    log.info("Drawing into %s.", folder, extra={"once": True})
        return predictions

    def _answers(self) -> Iterator[tuple[str, Answer]]:
        experiment = self._engine.experiment
        task, classes = experiment.task, experiment.classes
        own = task.output_shapes(classes)
        further = [name for name in experiment.network.outputs if name not in own]
        for batch in self._predictor.batches("test"):
            paths = list(map(self._source.name_of, batch.indices))
            read = partial(_read, paths)
            answers = task.describe(batch.predictions, batch.fields[WINDOW], classes, read)
            for row, (path, answer) in enumerate(zip(paths, answers, strict=True)):
                if further:
                    values = {name: batch.predictions[name][row].tolist() for name in further}
                    answer = answer._replace(data=_by_output(answer.data, own) | values)
                yield path, answer


def _by_output(data: Any, names: Collection[str]) -> dict[str, Any]:
    """Returns the task's answer under the name of its first output, unless it names them all."""
    if isinstance(data, dict) and data.keys() == set(names):
        return data
    return {next(iter(names)): data}


def _read(paths: Sequence[str], row: int) -> Array:
    return in_eight_bits(decode(read_file(paths[row]), 3, paths[row]))


def _picture_name(image: Path, taken: set[str]) -> str:
    """Names the picture after the image, with its suffix too if another has the same stem."""
    stem = image.stem
    while stem.casefold() in taken:
        stem += image.suffix or "_"
    taken.add(stem.casefold())
    return f"{stem}.png"
