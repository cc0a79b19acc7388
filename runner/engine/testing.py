"""Predicting for images that have no labels."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from runner import outputs
from runner.checkpoint.stored import Checkpoint
from runner.data.fields import WINDOW
from runner.data.sources.images import decode, in_eight_bits, read_file
from runner.engine.engine import Engine
from runner.engine.inference import Predictor
from runner.experiment.experiment import Experiment
from runner.experiment.prediction import PredictionSettings
from runner.lazy import Array, np
from runner.report.pictures import save
from runner.tasks.base import Answer

log = logging.getLogger(__name__)

Guess = tuple[str | int, float]
"""A class, and its probability."""


class Tester:
    """Runs `start` on the examples in `system.search_path.run.inputs`."""

    def __init__(self, experiment: Experiment, start: Checkpoint | None) -> None:
        if experiment.catalog.lacks_own_names:  # Then a missing labels file is a mistake.
            experiment.dataset.class_names(experiment.system.search_path.dataset, required=True)
        self._source, self.engine = experiment.source("test"), Engine(experiment)
        self._predictor = Predictor(self.engine, start, self._source, "test", fields=[WINDOW])

    def answers(self, pictures: str | os.PathLike[str] | None) -> Iterator[tuple[str, Answer]]:
        """Yields each image's path with all that the task makes of it, and saves any `pictures`."""
        taken, folders = set[str](), self.engine.experiment.task.picture_folders
        with outputs.one_warning():
            for path, answer in self._described():
                if pictures is not None and answer.pictures:
                    name = _picture_name(Path(path), taken)
                    for folder, pixels in zip(folders, answer.pictures, strict=True):
                        save(Path(pictures, folder, name), pixels)
                        log.info("Drawing into %s.", Path(pictures, folder), extra={"once": True})
                yield path, answer

    def likeliest(self, answer: Answer) -> list[Guess]:
        """Returns the classes of a classifier's `answer` that `test.top` asks for, best first."""
        experiment, chances = self.engine.experiment, np.asarray(answer.probabilities)
        count = experiment.section(PredictionSettings).top or answer.guesses
        best = np.argsort(-chances, kind="stable")[:count]
        best = best[~np.isnan(chances[best])]
        names = experiment.task.names_of(best.tolist(), experiment.classes)
        return list(zip(names, chances[best].tolist(), strict=True))

    def _described(self) -> Iterator[tuple[str, Answer]]:
        experiment = self.engine.experiment
        task, classes = experiment.task.for_network(experiment.network), experiment.classes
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
