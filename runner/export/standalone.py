"""`export.preprocess`: the parts of a file before and after its network, and their check."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from runner.data.fields import IMAGE, NamedArrays
from runner.data.preprocess import Recipe, Step
from runner.data.preprocess.draws import Draws
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.data.sources.images import in_eight_bits
from runner.errors import RunError, UserError, listing
from runner.experiment.experiment import Experiment
from runner.export import about
from runner.export.conversion import Culprits
from runner.export.formats import Model
from runner.export.latency import PHOTOGRAPH
from runner.export.runtimes import InputSpec
from runner.export.summary import relative_error
from runner.lazy import Array, Tensor, Tensors, np, tf, v1
from runner.tasks import Task

PIXELS = "image"
"""The name of the file's one input."""
_WINDOW, _SIZE = "runner_window", "runner_size"
_EXAMPLES = 3
_CLOSE = 0.01
"""The error that is allowed. A pixel halfway between two levels may be rounded either way."""

Function = Callable[[NamedArrays], NamedArrays]


def check_possible(experiment: Experiment) -> None:
    """Raises a UserError if one image is not all that the network needs, or a step is random."""
    task = experiment.task
    if others := [name for name in experiment.fields if name not in task.targets]:
        raise UserError(
            f"with export.preprocess the file takes only an image, and the network takes "
            f"{listing(others)}. Set export.preprocess=false."
        )
    follows_frame = not all(kind.survives_cropping for kind in task.targets.values())
    if follows_frame and type(task).finalize is Task.finalize:
        message = "this task cannot map its outputs back to the image. Set export.preprocess=false."
        raise UserError(message, task.origin("type"))
    recipe = task.recipe("test")
    if step := recipe.first_random_step(task.channels):
        raise _refusal(step, "it is random, or runs Python")


def _refusal(step: Step, cause: str) -> UserError:
    """Returns the error for a `step` that no file can hold."""
    return UserError(
        f"the preprocessing step {step.type!r} cannot be exported: {cause}. Give "
        "dataset.task.preprocess.test steps without it, or set export.preprocess=false.",
        step.origin(),
    )


def pixels_of(example: NamedArrays) -> Array:
    """Returns the image of a batch of one example, as the file takes it."""
    return in_eight_bits(example[IMAGE])[0]


class Ends:
    """What goes around a network, so that its file does all that `test` does with an image.

    Args:
        source: Has images to check the file on, if there is data.
        predictions: The shape of one example of each of the network's predictions, by its name.

    Attributes:
        before: From the image to the network's input, and the part of the image which that shows.
        after: From those and the predictions to the task's final outputs.
    """

    def __init__(
        self,
        experiment: Experiment,
        source: Source | None,
        predictions: Mapping[str, Sequence[int]],
    ) -> None:
        if source and source.image.dtype != "uint8":
            raise UserError(
                f"with export.preprocess the file takes uint8, and the data's images are "
                f"{source.image.dtype}. Store them as uint8, or set export.preprocess=false."
            )
        task, network = experiment.task, experiment.network
        for name in set(task.final_names) & (network.outputs.keys() - {task.output}):
            raise UserError(
                f"with export.preprocess the task gives {name!r}, and so does model.outputs. "
                "Give that output another name.",
                network.node(network.outputs[name]).origin,
            )
        self._source = source
        channels = source.image.shape[2] if source else experiment.task.channels
        self._task = experiment.task.for_network(experiment.network)
        self._names, self._channels = about.names_in_export(experiment.network), channels
        self.recipe: Recipe = self._task.recipe("test")
        specs = {k: InputSpec((1, *shape), "float32") for k, shape in predictions.items()}
        specs |= {_WINDOW: InputSpec((4,), "float32"), _SIZE: InputSpec((2,), "int32")}
        pixels = {PIXELS: InputSpec((None, None, channels), "uint8")}
        self.before = Model({}, lambda _, inputs: self._prepare(inputs[PIXELS]), pixels)
        self.after = Model({}, lambda _, inputs: self._finalize(inputs), specs)

    @property
    def steps(self) -> Culprits:
        """The steps that `before` is made of."""
        return {self.recipe.scope(k): partial(_refusal, x) for k, x in enumerate(self.recipe.steps)}

    def describe(self) -> dict[str, Any]:
        """Returns what is different in the description of such a file."""
        return about.preprocessing(self.recipe) | {
            "preprocess": True,
            "inputs": {PIXELS: [None, None, self._channels]},
            "outputs": sorted(self.after.function().get_concrete_function().structured_outputs),
            "caveat": self._task.final_caveat(),
        }

    def check(self, before: Function, network: Function, whole: Function) -> None:
        """Raises a RunError unless the files do with some images what `test` does.

        The `whole` is compared with what follows from its own `network`'s outputs. So a score that
        int8 moves across a threshold is no mismatch, and the limit can be as tight for every task.
        """
        for image, expected in self._as_in_test(list(self._images())):
            prepared = before({PIXELS: image})
            _compare("preprocessing is", prepared, expected, image)
            predictions = {**network(prepared), _WINDOW: prepared[_WINDOW], _SIZE: prepared[_SIZE]}
            final = self._finalize({name: tf.constant(x) for name, x in predictions.items()})
            _compare("final outputs are", whole({PIXELS: image}), final, image)

    def _prepare(self, image: Tensor) -> dict[str, Tensor]:
        images, stage = self.recipe.exported(tf.expand_dims(image, 0))
        return {self._names[IMAGE]: images, _WINDOW: stage.window[0], _SIZE: tf.shape(image)[:2]}

    def _finalize(self, tensors: Tensors) -> dict[str, Tensor]:
        predictions = {k: tensors[new] for k, new in self._names.items() if new in tensors}
        return self._task.finalize(predictions, tensors[_WINDOW], tensors[_SIZE])

    def _images(self) -> Iterator[Array]:
        """Yields a few examples, and noise of several proportions, on which any shift shows."""
        if self._source:
            for index in np.linspace(0, len(self._source) - 1, _EXAMPLES, dtype=np.int64):
                with suppress(BadExample):
                    yield pixels_of(self._source.read(index[None]))
        random, (height, width, _) = np.random.RandomState(0), self.recipe.shape
        for size in (PHOTOGRAPH, (2 * height + 3, width + 1), (height // 2 + 1, width // 2 + 2)):
            yield random.randint(0, 256, (*size, self._channels), np.uint8)

    def _as_in_test(self, images: Sequence[Array]) -> list[tuple[Array, NamedArrays]]:
        """Pairs each image that the steps accept with what the input pipeline makes of it."""
        pairs, first = [], self.recipe.steps[0]
        with (
            tf.Graph().as_default(),
            v1.Session(config=v1.ConfigProto(device_count={"GPU": 0})) as session,
        ):
            given = v1.placeholder(tf.uint8, [1, None, None, self._channels])
            positions = tf.zeros([1], tf.int64)
            made, stage = self.recipe.apply(given, Draws(0, positions), positions)
            fetches = {self._names[IMAGE]: made, _WINDOW: stage.window[0]}
            for image in images:
                with suppress(tf.errors.InvalidArgumentError):  # It is too small for a crop.
                    pairs.append(
                        (image, session.run(fetches, {given: first.anticipate(image)[None]}))
                    )
        if not pairs:
            raise UserError(
                "the preprocessing refuses every image that the export could be checked on. Give "
                "data in dataset.path, or crop less.",
                first.origin(),
            )
        return pairs


def _compare(subject: str, found: NamedArrays, expected: Mapping[str, Any], image: Array) -> None:
    for name, each in expected.items():
        own, wanted = np.asarray(found[name], np.float64), np.asarray(each, np.float64)
        if own.shape != wanted.shape or not relative_error(own, wanted) <= _CLOSE:
            raise RunError(
                f"the export's {subject} off the session's for an image of {image.shape[0]} x "
                f"{image.shape[1]} pixels, so it is not kept. Try another export.format, or set "
                "export.preprocess=false."
            )
