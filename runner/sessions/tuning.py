"""What Train and Search share: they learn with all workers, validate, and have the chief save."""

from __future__ import annotations

from typing import ClassVar

from runner.training.hooks.validation import Validator
from runner.training.trainer import Learning


class Tuning(Learning):
    """A session whose steps are meant to last."""

    _is_shared: ClassVar[bool] = True
    _learns_together: ClassVar[bool] = True
    _validator: Validator | None = None

    def close(self) -> None:
        if self._validator is not None:
            self._validator.close()
        super().close()

    @property
    def _writes(self) -> bool:
        return self._team.is_chief and self._system.checkpoint.save is not None

    def _open_validator(self) -> Validator:
        """Returns the session that scores states, which is built when first needed."""
        self._validator = self._validator or Validator(self._experiment, self._snapshot())
        return self._validator
