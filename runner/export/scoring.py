"""`eval.model`: scoring an exported file on the validation data, in its own runtime."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from runner.checkpoint.formats import packed
from runner.checkpoint.stored import CONVENTIONS, Checkpoint, Metadata
from runner.config.cores import usable_cores
from runner.data.fields import IMAGE, WINDOW, NamedArrays
from runner.data.pipeline.order import Sequential
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.engine.engine import Engine
from runner.engine.inference import BasePredictor, Predicted
from runner.engine.scoring import Scorer
from runner.errors import Origin, UserError
from runner.experiment.experiment import Experiment
from runner.export import about, runtimes
from runner.export.runtimes import LoadedExport
from runner.export.standalone import PIXELS, pixels_of
from runner.lazy import Array, Tensors, np, tf, v1
from runner.net.shapes import show
from runner.report.metrics import LOSS
from runner.tasks import Scores
from runner.tasks.objective import Objective

log = logging.getLogger(__name__)


def scored_path(experiment: Experiment) -> Path:
    """Returns the path in `eval.model`, or raises a UserError if nothing is there."""
    settings = experiment.evaluation
    if not os.path.exists(path := Path(os.path.expanduser(settings.model or ""))):
        message = f"eval.model: there is no {path}. Name a file that export-model has written."
        raise UserError(message, settings.origin("model"))
    return path


class ExportScorer:
    """Scores the file that `eval.model` names. Making one checks that it fits the line.

    Attributes:
        experiment: The line's, under the file's classes and conventions.
        subject: The file and what runs it, in words.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._path = path = scored_path(experiment)
        self._file = None if packed.is_packed(path) else runtimes.load(path, usable_cores())
        text = self._file.description if self._file else packed.description(path)
        self._about = about.parse(text, path)
        self.subject = f"{path}, in {self._file.runtime() if self._file else 'runner'}"
        if (conventions := self._about.get("conventions", 1)) > CONVENTIONS:
            raise UserError("is from a later runner. Upgrade runner.", Origin(str(path)))
        metadata = Metadata(classes=tuple(self._about["classes"]), conventions=conventions)
        self.experiment = experiment.as_trained(Checkpoint.in_memory({}, metadata))
        if found := [*about.mismatches(self._about, self.experiment)] or [*self._other_shapes()]:
            raise UserError(
                f"does not fit this line: {'; '.join(found)}. Give the files and settings that it "
                "was exported with.",
                Origin(str(path)),
            )

    def score(self) -> Scores:
        """Returns what `eval` gives for a checkpoint, but for figures that the file cannot tell."""
        self._warn()
        if self._file is None:
            scorer = Scorer(self.experiment, packed.read(self._path), may_mirror=False)
        else:
            kind = _StandalonePredictor if self._about.get("preprocess") else _NetworkPredictor
            scorer = Scorer(self.experiment, None, predictor=partial(kind, self._file))
        with closing(scorer.engine):
            return scorer.detailed(scorer.score())

    def _warn(self) -> None:
        if caveat := self._about.get("caveat"):
            log.warning("%s %s", self._path, caveat)
        fold = self.experiment.dataset.fold or ""
        trained = self._about.get("trained", {})
        is_same_data = trained.get("dataset") == self.experiment.name
        if is_same_data and self.experiment.catalog.holds_out and trained.get("fold", fold) != fold:
            log.warning(
                "%s was trained with dataset.fold=%s, so it has learnt examples that are held out "
                "now, and its scores will be too high.",
                *(self._path, trained["fold"] or "null"),
            )

    def _other_shapes(self) -> Iterator[str]:
        """Compares the file itself with the line, since the JSON beside it may be another's."""
        if self._file is None:
            return
        network, names = self.experiment.network, about.names_in_export(self.experiment.network)
        if self._about.get("preprocess"):
            image = self.experiment.source("validate").image
            takes = {name: (*x.shape[2:], x.dtype) for name, x in self._file.inputs.items()}
            if takes != {PIXELS: (image.shape[2], image.dtype)}:
                yield f"it cannot take the data's {image.dtype} images of {image.shape[2]} channels"
            return
        own = {names[name]: network.shapes[name] for name in network.inputs}
        if (stored := {name: x.shape[1:] for name, x in self._file.inputs.items()}) != own:
            yield f"it takes {_listed(stored)}, and the line gives {_listed(own)}"
            return
        outputs = self._file({name: np.zeros((1, *x), np.float32) for name, x in own.items()})
        with tf.Graph().as_default():
            predictions = self.experiment.task.predict(_outputs(self.experiment))
        own = {names[name]: tuple(x.shape[1:]) for name, x in predictions.items()}
        if (stored := {name: x.shape[1:] for name, x in outputs.items()}) != own:
            yield f"it gives {_listed(stored)}, and the line's model {_listed(own)}"


class _NetworkPredictor(BasePredictor):
    """Feeds a `file` from the input pipeline, in the place of the network."""

    def __init__(self, file: LoadedExport, engine: Engine, source: Source, count: int) -> None:
        super().__init__(engine, count)
        experiment, task = engine.experiment, engine.experiment.task
        self._file, self._names = file, about.names_in_export(experiment.network)
        with engine.building():
            wanted = [*task.targets, WINDOW]
            self._input = engine.open(source, Sequential(count), "validate", wanted)
            self._batch, self._outputs = self._input.next(), _outputs(experiment)
            fields = self._batch.fields
            self._targets = {
                name: v1.placeholder(fields[name].dtype, [None, *fields[name].shape[1:]])
                for name in task.targets
            }
            # The loss needs the network's own outputs, of which a file has only what is decoded.
            decoded = task.predict(self._outputs)
            self.has_loss = all(decoded[name] is each for name, each in self._outputs.items())
            if self.has_loss:
                self._losses = Objective(task).losses(self._outputs, self._targets)[LOSS]

    def _rewind(self) -> None:
        self._input.seek(self._engine.session, 0)

    def _predicted(self, position: int) -> Iterator[Predicted]:
        batch = self._engine.session.run(self._batch, self._input.feeds(1))
        if not (is_real := batch.weights > 0).any():
            return
        fields = {name: each[is_real] for name, each in batch.fields.items()}
        inputs = self._engine.experiment.network.inputs
        found = self._file({self._names[name]: fields[name].astype(np.float32) for name in inputs})
        predictions = {name: found[self._names[name]] for name in self._outputs}
        losses = self._losses_of(predictions, fields, int(is_real.sum()))
        yield Predicted(predictions, losses, {}, fields, batch.positions[is_real])

    def _losses_of(self, predictions: NamedArrays, fields: NamedArrays, count: int) -> Array:
        if self.has_loss:
            feeds = {each: predictions[name] for name, each in self._outputs.items()}
            feeds |= {each: fields[name] for name, each in self._targets.items()}
            try:
                return self._engine.session.run(self._losses, feeds)
            except tf.errors.InvalidArgumentError:
                log.warning("the validation loss is NaN, since one of its operations fails.")
        return np.full(count, np.nan)


class _StandalonePredictor(BasePredictor):
    """Gives a `file` that preprocesses each image as it is stored, and so its targets too."""

    has_loss = False

    def __init__(self, file: LoadedExport, engine: Engine, source: Source, count: int) -> None:
        super().__init__(engine, count)
        self._file, self._source = file, source
        task = engine.experiment.task
        self.changed_outputs = [task.output] if task.final_names else []
        with engine.building():
            pass

    def _predicted(self, position: int) -> Iterator[Predicted]:
        experiment, size = self._engine.experiment, self._engine.layout.batch_size
        task = experiment.task.for_network(experiment.network)
        first = position + size * self._engine.team.index
        for indices in np.arange(first, min(first + size, self._count))[:, None]:
            try:
                example = self._source.read(indices)
            except BadExample as error:
                if not experiment.dataset.skip_bad:
                    raise
                log.warning("skipped %s", error.summary)
                continue
            final = self._run(pixels_of(example), self._source.name_of(int(indices[0])))
            predictions = task.from_final(final, example[IMAGE].shape[1:3], experiment.classes)
            fields = example | {WINDOW: np.array([[0, 0, 1, 1]], np.float32)}
            yield Predicted(predictions, np.full(1, np.nan), {}, fields, indices)

    def _run(self, image: Array, name: str) -> NamedArrays:
        try:
            return self._file({PIXELS: image})
        except Exception as error:  # Each runtime has errors of its own.
            raise UserError(
                f"the exported file fails on this image of {show(image.shape)}, which may be too "
                f"small for a crop. Remove or enlarge it. The runtime says: {str(error)[:300]}",
                Origin(name),
            ) from error


def _outputs(experiment: Experiment) -> Tensors:
    """Adds a placeholder for each of the network's outputs to the default graph."""
    network = experiment.network
    return {
        k: v1.placeholder(tf.float32, [None, *network.output_shape(k)]) for k in network.outputs
    }


def _listed(shapes: dict[str, tuple[int | None, ...]] | dict[str, tuple[int, ...]]) -> str:
    return " and ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
