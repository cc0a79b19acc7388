"""The stages of `shrink`: remove channels, retrain, publish. Each ends in a file.

The first two work in a subfolder of the smaller network's run folder. Its name is a digest of all
that they depend on, so repeating a line finds what they have finished, and nothing else.

The result, `shrunk.hdf5`, is at epoch 0 and has no optimizer's state. Other weights, data or
settings give another digest, and the old result then moves to `earlier-<n>/` with a warning.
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
from runner.compress.shrink.network_file import model_files, network_file
from runner.compress.shrink.retraining import epochs_of, hints_for, retraining_settings
from runner.compress.shrink.settings import ShrinkSettings
from runner.compress.shrink.variants import Variants
from runner.config.changes import leaves
from runner.engine.inference import arrays_for_inference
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
"""The smaller network's `model` section, in its run folder, for the rest of the line."""
_PRUNED, _SHRUNK = "pruned", "shrunk"
_NOTES = "shrink"
"""Where both of those checkpoints keep, among the hooks' states, the `model` as YAML, the name of
the subfolder of the `work`, and the teacher's `hints`."""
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
        self._folder = variants.experiment(
            variants.model(variants.dependencies.all_units())
        ).run_folder
        self._work = RunFolder(self._folder.path / f"retraining-{self._digest()}")

    def run(self) -> Trained:
        """Runs the stages that are left, and returns the smaller network. All workers call it."""
        team = self._team
        if team.gather(self._is_published(), patient=True)[0]:
            log.info("This network has been shrunk in this way before, so that result stands.")
        else:
            if team.is_chief and _PRUNED not in self._work.files():
                self._remove_channels()
            team.gather(None, patient=True)
            pruned = formats.read(self._work.files()[_PRUNED])
            retrained = self._retrain(pruned) if epochs_of(self._original) else pruned
            if team.is_chief:
                self._publish(retrained, pruned.metadata.hooks[_NOTES]["model"])
            team.gather(None, patient=True)
        result = formats.read(self._folder.files()[_SHRUNK])
        model = result.metadata.hooks[_NOTES]["model"]
        if team.is_chief:
            self._write_files(model)
        return self._variants.experiment(model), result

    def _trained_arrays(self) -> dict[str, Array]:
        """Returns the weights that evaluation uses, with what overriders do to them applied."""
        original = self._original
        values = HostValues(arrays_for_inference(original, self._state).__getitem__)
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
        counted = _WITH_EFFECT + (
            ("export.format", "export.int8") if self._settings.latency else ()
        )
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
        budget.check()
        if rigid := variants.dependencies.rigid_layers:
            log.info(
                "These layers cannot lose channels, so nor can those that feed them: %s.",
                listing(rigid, 8),
            )
        surveyor = survey.Survey(variants.without_overriders(), variants.dependencies)
        total = None if budget.kind == "latency" else (selection.ROUNDS + 1) * surveyor.examples
        with closing(surveyor), meter("ranking channels", total) as shown:
            kept, arrays = selection.select(
                budget, self._arrays, lambda arrays: surveyor.take(arrays, shown.advance)
            )
        log.info(
            "The narrower network has %.1f%% of the %s.",
            100 * budget.estimate(kept),
            "weights" if budget.kind == "size" else "MACs",
        )
        model, narrow = variants.model(kept), variants.dependencies.narrow_arrays(arrays, kept)
        self._store(
            self._work, _PRUNED, model, narrow, hints=hints_for(variants.dependencies, kept)
        )

    def _retrain(self, pruned: Checkpoint) -> Checkpoint:
        notes, epochs = pruned.metadata.hooks[_NOTES], epochs_of(self._original)
        settings = retraining_settings(self._original, self._work.path)
        experiment = self._variants.experiment(notes["model"], settings)
        experiment.teacher = Teaching(self._original, self._state, notes["hints"])
        log.info("Retraining up to epoch %g, with the original as the teacher.", epochs)
        with Train(experiment) as session:
            if not session.train():
                raise Stopped(0)
            return session.state()

    def _publish(self, retrained: Checkpoint, model: str) -> None:
        """Stores the weights alone, at epoch 0, so that any later training starts afresh."""
        if self._published_work():
            with writer.CheckpointWriter(self._folder) as old:
                files = (each for each in self._folder.path.glob("[!.]*") if each.is_file())
                old.set_aside(list(files))
            log.warning(
                "the new network replaces one that other weights or settings gave, which is now in "
                "%s. To keep several side by side, give each its own shrink.path.",
                old.aside,
            )
        names = self._variants.experiment(model).parameters
        self._store(self._folder, _SHRUNK, model, {name: retrained.read(name) for name in names})

    def _store(
        self, folder: RunFolder, name: str, model: str, arrays: Mapping[str, Array], **more: object
    ) -> None:
        state = self._variants.state(self._variants.experiment(model), arrays)
        notes = {"model": model, "work": self._work.path.name, **more}
        metadata = replace(state.metadata, hooks={_NOTES: notes})
        writer.store(folder, name, replace(state, metadata=metadata))

    def _write_files(self, model: str) -> None:
        atomic.write_text(self._folder.path / NETWORK, model)
        path = self._settings.destination(model_files(self._original.config))
        folder = self._variants.sequel["system.search_path.checkpoint"]
        outputs.write_text(path, network_file(self._original, model, folder))
        log.info("Wrote %s. Its checkpoint is in %s.", path, self._folder.path)

    def _is_published(self) -> bool:
        return self._published_work() == self._work.path.name

    def _published_work(self) -> str | None:
        """Returns the name of the subfolder that made the result in the run folder, if any."""
        saved = self._folder.metadata_by_file().values()
        return next((x.hooks.get(_NOTES, {}).get("work") for x in saved if x.name == _SHRUNK), None)
