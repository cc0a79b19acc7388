"""Which channels each class uses, for `plot`."""

from __future__ import annotations

from typing import Any

from runner.engine.inference import Inference
from runner.lazy import Array, np


class Gating(Inference):
    """Runs the validation data through a network that switches channels off."""

    def usage(self) -> dict[str, Array]:
        """Returns, for each such layer, how often each label has each channel on."""
        count = self._experiment.classes.count
        totals: dict[str, Any] = {}
        examples = np.zeros(count)
        for (_, channels), targets, _ in self._outputs("gates"):
            members = np.zeros((len(targets), count))
            for row, target in enumerate(targets):
                members[row] = np.isin(range(count), self._task.labels_in(target))
            examples += members.sum(0)
            totals = {name: totals.get(name, 0) + members.T @ on for name, on in channels.items()}
        return {name: each / np.maximum(examples, 1)[:, None] for name, each in totals.items()}

    def _build(self) -> None:
        source = self._experiment.source("validate")
        self._build_on(source, len(source), "validate")
