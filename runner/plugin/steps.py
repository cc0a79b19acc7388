"""The preprocessing step that plug-ins subclass, and its adapter."""

from __future__ import annotations

from runner.data import preprocess
from runner.data.preprocess import Stage
from runner.errors import UserError
from runner.lazy import Tensor, tf
from runner.plugin.base import Adapter, Plugin


class Step(Plugin):
    """One change to a batch of images. Subclasses write `apply`."""

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        """Maps float32 [N, height, width, channels] to the like."""
        raise NotImplementedError


class StepAdapter(Adapter, preprocess.Step):
    """Runs a plug-in's step."""

    public, required, registry = Step, ("apply",), preprocess.STEPS

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        if not tf.is_tensor(images := self.plugin.apply(images, stage)):
            raise UserError(f"{type(self).__name__}.apply must return a tensor.", self.origin())
        return images
