"""The narrower variants of a network, each as an experiment of its own."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from runner.checkpoint.stored import Checkpoint, Metadata
from runner.compress.shrink.budget import Budget
from runner.compress.shrink.model_text import model_text
from runner.compress.shrink.settings import ShrinkSettings
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.export import latency
from runner.export.formats import EXPORTERS
from runner.export.session import Export
from runner.export.settings import ExportSettings
from runner.lazy import Array, np
from runner.net.channels.dependencies import Dependencies
from runner.net.forward import declare

log = logging.getLogger(__name__)


class Variants:
    """Makes experiments for the `original` network with fewer channels, and without overriders.

    Args:
        metadata: That of the original's checkpoint, or an empty one if it has none yet.
        scratch: A folder for files that are soon deleted.

    Attributes:
        dependencies: Those of the original. `kept` is as it has it.
        parameters: The original's variables, without the state of its overriders.
        sequel: As `ShrinkSettings.sequel` gives it.
    """

    def __init__(self, original: Experiment, metadata: Metadata, scratch: Path) -> None:
        self._original, self._scratch = original, scratch
        self._metadata = replace(metadata.restarted(), given={})
        self._settings = original.section(ShrinkSettings)
        self.sequel = self._settings.sequel(original)
        plain = original.network.keeping_overriders(lambda target, overrider: False)
        parameters = declare(plain, 1) if original.attachments else original.parameters
        self.dependencies, self.parameters = Dependencies(plain, parameters), parameters

    def model(self, kept: Array) -> str:
        """Returns, as YAML, the `model` section of the variant that has the `kept` units."""
        narrow = self.dependencies.narrow_network(kept)
        return model_text(narrow, self._original.network, self.sequel["model.name"])

    def experiment(self, model: str, settings: Mapping[str, object] = {}) -> Experiment:
        """Returns the experiment of the line with another `model`, and some more `settings`."""
        config = self._original.config.copy()
        path = Path(tempfile.mkdtemp(dir=self._scratch), "network.yaml")
        path.write_text(model, encoding="utf-8")
        config.load(path)
        for key, value in {**self.sequel, **settings}.items():
            config[key] = value
        experiment = Experiment(config).under(self._original.conventions)
        experiment.author, experiment.catalog = self._original.author, self._original.catalog
        return experiment

    def state(self, experiment: Experiment, arrays: Mapping[str, Array]) -> Checkpoint:
        """Returns the start of a variant's run, given `arrays` under any model's names."""
        name, config = experiment.network.name, experiment.config.to_yaml()
        renamed = {f"{name}/{key.partition('/')[2]}": each for key, each in arrays.items()}
        metadata = replace(self._metadata, config=config, author=experiment.author)
        return Checkpoint.in_memory(renamed, metadata)

    def without_overriders(self) -> Experiment:
        """Returns the variant that has all the units, under the original's name."""
        name = {"model.name": self._original.network.name}
        return self.experiment(self.model(self.dependencies.all_units()), name)

    def budget(self) -> Budget:
        """Returns the budget that `shrink` is to meet."""
        kind, share = self._settings.budget
        export = self._original.section(ExportSettings)
        if kind == "latency" and not EXPORTERS[export.format].has_runtime:
            raise UserError(
                f"the format {export.format} has no runtime to measure shrink.latency in. Set "
                "export.format to tflite, onnx or saved_model before shrink.",
                export.origin("format"),
            )
        return Budget(kind, share, self.dependencies, self._time, self._settings.origin(kind))

    def _time(self, kept: Array) -> float:
        log.info("Timing a narrower network against the original.")
        original, narrow = latency.measure([self._original_draft, self._draft(kept)])
        return narrow / original

    @cached_property
    def _original_draft(self) -> Path:
        return self._draft(self.dependencies.all_units())

    def _draft(self, kept: Array) -> Path:
        """Exports a variant to be timed. Its weights are noise, so it can do without training."""
        experiment, random = self.experiment(self.model(kept)), np.random.default_rng(0)
        arrays = {
            name: random.uniform(0.5, 1.5, each.shape).astype("f4") / _fan_in(each.shape)
            for name, each in experiment.parameters.items()
        }
        with Export(experiment, self.state(experiment, arrays)) as export:
            return export.draft(self._scratch)


def _fan_in(shape: Sequence[int]) -> int:
    return int(np.prod(shape[:-1]))
