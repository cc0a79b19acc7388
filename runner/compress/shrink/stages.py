"""The stages of `shrink`: remove channels, retrain, publish. Each ends in a file.

The first two work in a subfolder of the smaller network's run folder. Its name is a digest of all
that they depend on, so repeating a line finds what they have finished, and nothing else.
"""

from __future__ import annotations

import hashlib
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from runner import atomic, outputs
from runner.checkpoint import formats, writer
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.stored import Checkpoint, Metadata, checksum
from runner.compress.shrink import selection, survey
from runner.compress.shrink.comparison import Trained
from runner.compress.shrink.network_file import model_files
from runner.compress.shrink.retraining import epochs_of, hints_for, retraining_settings
from runner.compress.shrink.settings import ShrinkSettings
from runner.compress.shrink.variants import Variants
from runner.config.changes import leaves
from runner.engine.engine import Engine
from runner.engine.inference import load_for_inference
from runner.errors import Stopped, listing
from runner.experiment.experiment import Experiment
from runner.experiment.teaching import Teaching
from runner.lazy import Array
from runner.net.channels.dead import without_slimmers
from runner.net.lean import overridden_arrays
from runner.overriders.site import HostValues
from runner.report.progress import meter
from runner.sessions.train import Train
from runner.tflex.workers.team import Team

log = logging.getLogger(__name__)

NETWORK = "network.yaml"
"""The copy of the smaller network's file that stays beside its checkpoints."""
_PRUNED, _SHRUNK = "pruned", "shrunk"
_HINTS = "hints"
"""The key of `Teaching.hints` among the hooks' states of a `_PRUNED` checkpoint."""
_WORK = "shrink"
"""The key, among the hooks' states of a `_SHRUNK` checkpoint, of the subfolder that made it."""
_WITHOUT_EFFECT = ("system.", "eval.", "test.", "embed.", "export.", "shrink.path", "dataset.path")
_WITH_EFFECT = ("system.seed", "system.batch_size_per_gpu")


@contextmanager
def variants_of(original: Experiment, metadata: Metadata) -> Iterator[tuple[Variants, Path]]:
    """Gives the variants of a network, and a folder for files that last as long as the block."""
    with tempfile.TemporaryDirectory(prefix="runner-shrink-") as scratch:
        yield Variants(original, metadata, Path(scratch)), Path(scratch)


class Shrink:
    """Makes a smaller network of the `original` in its trained `state`, which it only reads."""

    def __init__(self, original: Experiment, state: Checkpoint, variants: Variants) -> None:
        self._original, self._state, self._variants = original, state, variants
        self._settings, self._team = original.section(ShrinkSettings), Team.of(original.system)
        self._arrays = self._trained_arrays()
        named = variants.experiment(variants.text(variants.dependencies.all_units()))
        self._folder = named.run_folder
        self._work = RunFolder(self._folder.path / f"retraining-{self._digest()}")

    def run(self) -> Trained:
        """Runs the stages that are left, and returns the smaller network. All workers call it."""
        if self._team.is_chief and _PRUNED not in self._work.files():
            self._remove_channels()
        self._team.gather(None, patient=True)
        text = (self._work.path / NETWORK).read_text(encoding="utf-8")
        experiment, is_done = self._variants.experiment(text), self._published() is not None
        self._team.gather(None, patient=True)
        if is_done:
            log.info("This network has been shrunk in this way before, so that result stands.")
        else:
            retrained = self._retrain(text)
            if self._team.is_chief:
                self._publish(experiment, retrained, text)
        if self._team.is_chief:
            path = self._settings.destination(model_files(self._original.config))
            outputs.write_text(path, text)
            log.info("Wrote %s. Its checkpoint is in %s.", path, self._folder.path)
        self._team.gather(None, patient=True)
        return experiment, formats.read(self._folder.files()[_SHRUNK])

    def _trained_arrays(self) -> dict[str, Array]:
        """Returns the weights that evaluation uses, with what overriders do to them applied."""
        original, engine = self._original, Engine(self._original)
        with engine.building():
            pass
        with closing(engine):
            load_for_inference(engine, self._state)
            values = HostValues(engine.fetch().__getitem__)
        arrays = overridden_arrays(original.parameters, original.attachments, values)
        if original.attachments:
            log.warning(
                "shrink starts from what the overriders have made of the weights, and the smaller "
                "network has none. To prune or quantize that, name their files after shrink."
            )
        _, arrays = without_slimmers(original.network, arrays)
        return {name: arrays[name] for name in self._variants.parameters}

    def _digest(self) -> str:
        original = self._original
        counted = (*_WITH_EFFECT, *("export.format", "export.int8") * bool(self._settings.latency))
        keys = {
            key: value
            for key, value in leaves(original.config.to_yaml()).items()
            if key in counted or not key.startswith(_WITHOUT_EFFECT)
        }
        inputs = checksum(self._arrays.values()), original.catalog.fingerprint().as_data()
        facts = sorted(keys.items()), epochs_of(original), inputs
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]

    def _remove_channels(self) -> None:
        variants, budget = self._variants, self._variants.budget()
        if rigid := variants.dependencies.rigid_layers:
            log.info("These layers keep their channels: %s.", listing(rigid, 8))
        total = None if budget.kind == "latency" else (selection.ROUNDS + 1) * survey.EXAMPLES
        with (
            closing(survey.Survey(variants.whole(), variants.dependencies)) as surveyor,
            meter("ranking channels", total) as shown,
        ):
            kept, arrays = selection.select(
                budget, self._arrays, lambda arrays: surveyor.take(arrays, shown.advance)
            )
        text = variants.text(kept)
        narrow = variants.dependencies.narrow_arrays(arrays, kept)
        self._work.path.mkdir(parents=True, exist_ok=True)
        atomic.write_text(self._work.path / NETWORK, text)
        state = variants.state(variants.experiment(text), narrow)
        metadata = replace(state.metadata, hooks={_HINTS: hints_for(variants.dependencies, kept)})
        writer.store(self._work, _PRUNED, replace(state, metadata=metadata))

    def _retrain(self, text: str) -> Checkpoint:
        pruned = formats.read(self._work.files()[_PRUNED])
        if not epochs_of(self._original):
            return pruned
        settings = retraining_settings(self._original, self._work.path)
        experiment = self._variants.experiment(text, settings)
        experiment.teacher = Teaching(self._original, self._state, pruned.metadata.hooks[_HINTS])
        log.info(
            "Retraining for %g epochs, with the original as the teacher.", epochs_of(experiment)
        )
        with Train(experiment) as session:
            if not session.train():
                raise Stopped(0)
            return session.state()

    def _publish(self, experiment: Experiment, retrained: Checkpoint, text: str) -> None:
        """Stores the weights alone, at epoch 0, so that any later training starts afresh."""
        arrays = {name: retrained.read(name) for name in experiment.parameters}
        state = self._variants.state(experiment, arrays)
        metadata = replace(state.metadata, hooks={_WORK: {"folder": self._work.path.name}})
        atomic.write_text(self._folder.path / NETWORK, text)
        writer.store(self._folder, _SHRUNK, replace(state, metadata=metadata))

    def _published(self) -> Metadata | None:
        """Returns the metadata of the result, if the run folder has that of this very work."""
        metadata = self._folder.metadata_by_file().get(self._folder.files().get(_SHRUNK, Path()))
        own: Mapping[str, str] = {"folder": self._work.path.name}
        return metadata if metadata and metadata.hooks.get(_WORK) == own else None
