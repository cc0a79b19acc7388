"""The steps from decoded pixels to the network's input."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from runner.config.settings import Settings, group, setting
from runner.config.types import Count, Many
from runner.data.fields import (
    Field,
)
from runner.data.preprocess import checks
from runner.data.preprocess.base import STEPS, ImageShape, Moment, Stage, Step, as_floats
from runner.data.preprocess.draws import Draws
from runner.data.preprocess.geometry import Stretch
from runner.data.preprocess.stored import StoredImages
from runner.data.sources.base import Source, Split
from runner.errors import UserError
from runner.lazy import Tensor, tf, v1

Steps = Many[Annotated[Step, STEPS.field]]

_GREY = [[0.2989], [0.587], [0.114]]
_MAY_BE_RANDOM = re.compile("Random|TruncatedNormal|PyFunc")
"""The ops by which a plug-in's step may get random numbers from elsewhere than its stage."""
_FINAL = ("final_cpu", "final_gpu")


class PartialShape(Settings):
    """A shape of which one file may give some sides, and another the rest."""

    height: Count | None = setting(None, "In pixels.")
    width: Count | None = setting(None, "In pixels.")
    channels: Count | None = setting(None, "1 for grey, 3 for RGB.")


class Preprocess(Settings):
    """`dataset.task.preprocess`. Each list holds steps, by name or as mappings with a `type`."""

    shape: PartialShape = group("The network's input.")
    train: Steps = setting((), "The first steps in training.")
    validation: Steps = setting((), "The first steps in evaluation.", key="validate")
    test: Steps = setting((), "The first steps of the `test` action. By default, `validate`'s.")
    final_cpu: Steps = setting((), "The steps that follow those, before the fit to `shape`.")
    final_gpu: Steps = setting((), "The steps after the fit.")

    def input_shape(self, fallback: Preprocess) -> ImageShape:
        """Returns `shape`, with what it leaves out taken from `fallback`."""
        sizes = {
            key: getattr(self.shape, key) or getattr(fallback.shape, key)
            for key in ImageShape.declared()
        }
        if missing := [key for key, size in sizes.items() if size is None]:
            raise UserError(
                f"dataset.task.preprocess.shape needs {', '.join(missing)}: the shape of the "
                "network's input.",
                self.shape.origin(),
            )
        return ImageShape(**sizes)

    def recipe(
        self, split: Split, fallback: Preprocess, moment: Moment, *, may_crop: bool = True
    ) -> Recipe:
        """Returns the steps for one split, with those of `fallback` where this gives none.

        With `may_crop`, the final resize crops an image to the input's aspect ratio, unless `test`
        has steps of its own. Otherwise it stretches the image.
        """
        steps = self._first_steps(split, fallback)
        # The final steps come as a pair, or images could be normalised twice.
        final = self if any(map(self.gives, _FINAL)) else fallback
        if split == "test" and not may_crop:
            checks.check_unwarped((*steps, *final.final_cpu, *final.final_gpu))
        if split == "test" and _settings(steps) != _settings(
            self._first_steps("validate", fallback)
        ):
            may_crop = False
        target = self.input_shape(fallback)
        checks.check_last_size((*steps, *final.final_cpu), target)
        last = (*final.final_cpu, FitToInput(fill=may_crop), *final.final_gpu)
        steps = checks.normalising_once((*steps, *last), moment)
        checks.check_values(steps)
        if split == "train":
            checks.check_normalised_alike(steps, (*self._first_steps("validate", fallback), *last))
        steps = tuple(step.for_input(target) for step in steps)
        if may_crop:
            steps = tuple(step.for_cropped_input(target) for step in steps)
        checks.check_crops(steps, target, self.shape.origin("height"))
        return Recipe(steps, target, moment)

    def _first_steps(self, split: Split, fallback: Preprocess) -> tuple[Step, ...]:
        for each in (self, fallback):
            if split != "validate" and each.gives(split):
                return getattr(each, split)
            if split != "train" and each.gives("validate"):
                return each.validation
        return ()


def _settings(steps: Sequence[Step]) -> list[tuple[type, dict[str, Any]]]:
    return [(type(step), step.as_dict()) for step in steps]


class FitToInput(Stretch):
    """Brings images to the channels and size of the network's input."""

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        have, want = images.shape[3], stage.target.channels
        if (have, want) == (3, 1):
            images = tf.tensordot(as_floats(images), _GREY, 1)
        elif have == 1 != want:
            images = tf.tile(images, [1, 1, 1, want])
        elif have != want:
            raise UserError(
                f"the images have {have} channels and the network takes {want}. "
                f"Set dataset.task.preprocess.shape.channels={have}, or reshape the data."
            )
        return super().apply(images, stage)


@dataclass(frozen=True)
class Recipe:
    """All the steps for one split, in order, which end in images of the shape `target`."""

    steps: tuple[Step, ...]
    target: ImageShape
    moment: Moment

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one finished image."""
        return self.target.height, self.target.width, self.target.channels

    def copies_in_memory(self, are_jpeg: bool) -> int:
        """Estimates the memory that a large image takes here, as a multiple of its uint8 pixels."""
        if are_jpeg and self.steps[0].decodes_part:
            return 1
        at_full_size = itertools.takewhile(lambda step: not step.resizes, self.steps)
        return 6 if all(step.takes_uint8 for step in at_full_size) else 24

    def apply(
        self,
        images: Tensor | StoredImages,
        draws: Draws,
        indices: Tensor,
        fields: Mapping[str, tuple[Field, Tensor]] | None = None,
    ) -> tuple[Tensor, Stage]:
        """Maps images to the network's input. The other arguments are as in `Stage`."""
        stage = Stage(self.target, self.moment, draws, indices, fields)
        for step in self.steps:
            is_stored = isinstance(images, StoredImages)
            images = step.start(images, stage) if is_stored else step.follow(images, stage)
        return self._finished(images, stage), stage

    def exported(self, image: Tensor) -> tuple[Tensor, Stage]:
        """Is like `apply`, for a file that takes one uint8 `image`, [1, height, width, channels].

        The ops of each step are in the name scope of its `scope`.
        """
        positions = tf.zeros([1], tf.int64)
        draws = Draws(0, positions)
        stage = Stage(self.target, self.moment, draws, positions, is_exported=True)
        for place, step in enumerate(self.steps):
            with v1.name_scope(self.scope(place)):
                image = step.exported(image, stage)
        return tf.reshape(self._finished(image, stage), [1, *self.shape]), stage

    @staticmethod
    def scope(place: int) -> str:
        """Names the ops of the step at `place` in an export."""
        return f"step{place}"

    def first_random_step(self, channels: int) -> Step | None:
        """Returns the first step that may not always make the same of an image, if there is one."""
        with tf.Graph().as_default() as graph:
            images = v1.placeholder(tf.uint8, [1, None, None, channels])
            positions = v1.placeholder(tf.int64, [1])
            stage = Stage(self.target, self.moment, Draws(0, positions), positions)
            for step in self.steps:
                images = step.follow(images, stage)
                if _has_drawn(stage.draws, graph):
                    return step
        return None

    def _finished(self, images: Tensor, stage: Stage) -> Tensor:
        images = as_floats(images)
        if not images.shape[1:].is_compatible_with(self.shape):
            raise UserError(
                f"final_gpu makes images of {images.shape[1:]}, and the network takes "
                f"{self.shape}. Move steps that change the size to final_cpu.",
                self.steps[-1].origin(),
            )
        return stage.shaped(images, [None, *self.shape])

    def rehearse(self, source: Source) -> None:
        """Builds the steps for `source` in a throwaway graph, to find their mistakes early."""
        self.is_random(source)

    def is_random(self, source: Source) -> bool:
        """Tells whether the steps may make different inputs of the same image of `source`."""
        with tf.Graph().as_default() as graph:
            images = v1.placeholder(source.image.dtype, [None, *source.image.shape])
            positions = v1.placeholder(tf.int64, [None])
            self.apply(images, draws := Draws(0, positions), positions)
        return _has_drawn(draws, graph)


def _has_drawn(draws: Draws, graph: Any) -> bool:
    return draws.are_used or any(_MAY_BE_RANDOM.search(x.type) for x in graph.get_operations())
