"""The steps from decoded pixels to the network's input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

from runner.config.settings import Settings, group, setting
from runner.config.types import Count, Many
from runner.data.preprocess.base import STEPS, ImageShape, Moment, Stage, Step
from runner.data.preprocess.draws import Draws
from runner.data.preprocess.geometry import Resize
from runner.data.sources.base import Source, Target
from runner.errors import UserError
from runner.lazy import Tensor, tf, v1

Purpose = Literal["train", "validate", "test"]
Steps = Many[Annotated[Step, STEPS.field]]

_GREY = [[0.2989], [0.587], [0.114]]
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
    test: Steps = setting((), "The first steps of the `test` action.")
    final_cpu: Steps = setting((), "The steps that follow those, before the fit to `shape`.")
    final_gpu: Steps = setting((), "The steps after the fit.")

    def input_shape(self, fallback: Preprocess) -> ImageShape:
        """Returns `shape`, with what it leaves out taken from `fallback`."""
        sides = {
            key: getattr(self.shape, key) or getattr(fallback.shape, key)
            for key in ImageShape.declared()
        }
        if missing := [key for key, side in sides.items() if side is None]:
            raise UserError(
                f"dataset.task.preprocess.shape needs {', '.join(missing)}: the shape of the "
                "network's input.",
                self.shape.origin(),
            )
        return ImageShape(**sides)

    def recipe(
        self, purpose: Purpose, fallback: Preprocess, moment: Moment, learns: Target
    ) -> Recipe:
        """Returns the steps for one purpose, with those of `fallback` where this gives none."""
        first = self if self.gives(purpose) else fallback
        # The final steps come as a pair, or images could be normalised twice.
        final = self if any(map(self.gives, _FINAL)) else fallback
        steps = first.validation if purpose == "validate" else getattr(first, purpose)
        fit = FitToInput(
            fill=purpose != "test" and learns != "boxes"
        )  # Filling would cut boxes off.
        return Recipe(
            (*steps, *final.final_cpu, fit, *final.final_gpu),
            self.input_shape(fallback),
            moment,
            None if purpose == "test" else learns,
        )


class FitToInput(Resize):
    """Brings images to the channels and size of the network's input."""

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        have, want = images.shape[3], stage.target.channels
        if (have, want) == (3, 1):
            images = tf.tensordot(images, _GREY, 1)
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
    """All the steps for one purpose, in order, and what a task `learns` from their images."""

    steps: tuple[Step, ...]
    target: ImageShape
    moment: Moment
    learns: Target | None

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one finished image."""
        return self.target.height, self.target.width, self.target.channels

    def apply(
        self, images: Tensor, draws: Draws, indices: Tensor, boxes: Tensor | None = None
    ) -> tuple[Tensor, Stage]:
        """Maps decoded images to the network's input. The other arguments are as in `Stage`."""
        stage = Stage(self.target, self.moment, draws, indices, boxes)
        images = tf.image.convert_image_dtype(images, tf.float32)
        for step in self.steps:
            if not tf.is_tensor(images := step.apply(images, stage)):
                raise UserError(f"{type(step).__name__}.apply must return a tensor.", step.origin())
        if not images.shape[1:].is_compatible_with(self.shape):
            raise UserError(
                f"final_gpu makes images of {images.shape[1:]}, and the network takes "
                f"{self.shape}. Move steps that change the size to final_cpu.",
                self.steps[-1].origin(),
            )
        return tf.ensure_shape(images, [None, *self.shape]), stage

    def rehearse(self, source: Source) -> None:
        """Builds the steps for `source` in a spare graph, to find their mistakes early."""
        with tf.Graph().as_default():
            images = v1.placeholder(source.dtype, [None, *source.image_shape])
            positions = v1.placeholder(tf.int64, [None])
            self.apply(images, Draws(0, positions), positions)
