"""The work of the `data-info` action."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runner.data.order import Shuffled
from runner.data.pipeline import Batches
from runner.data.prepare.splits import label_names
from runner.data.prepare.survey import survey
from runner.data.sources import Examples
from runner.data.sources.base import BadExample, Split
from runner.experiment.experiment import Experiment
from runner.lazy import Array, tf, v1
from runner.report import pictures
from runner.report.progress import meter
from runner.report.tables import Table

_MOST_SIZES = 8
_MOST_PICTURED = 32


@dataclass(frozen=True)
class SplitSummary:
    """What one split holds.

    Attributes:
        labels: How many things of each label the examples show. An unreadable one counts as one.
        sizes: The number of images of each height and width.
    """

    count: int
    labels: Counter[int]
    sizes: Counter[tuple[int, ...]]
    unreadable: list[str]

    @classmethod
    def of(cls, experiment: Experiment, split: Split) -> SplitSummary:
        """Reads every example of `split`."""
        source, threads = experiment.source(split), experiment.system.preprocess.num_threads
        task, census = experiment.task, cls(len(source), Counter(), Counter(), [])

        def visit(index: int, example: Examples) -> tuple[tuple[int, ...], list[int]]:
            return example.images.shape[1:3], task.labels_in(getattr(example, task.learns)[0])

        with meter(f"reading {split}", len(source)) as shown:
            for index, found in enumerate(
                survey(source, range(len(source)), visit, threads=threads)
            ):
                if isinstance(found, BadExample):
                    census.unreadable.append(found.summary)
                    census.labels[int(source.labels[index])] += 1
                else:
                    census.sizes[found[0]] += 1
                    census.labels.update(found[1])
                shown.advance(1)
        return census

    def summary(self) -> str:
        """Returns the counts and the range of sizes, then a line for each unreadable example."""
        text = f"{self.count:,} examples, {len(self.unreadable):,} unreadable"
        for name, sides in zip(("height", "width"), zip(*self.sizes, strict=True), strict=False):
            low, high = min(sides), max(sides)
            text += f", {name} {low}" if low == high else f", {name} {low} to {high}"
        return "\n  ".join([text, *self.unreadable]).encode(errors="backslashreplace").decode()


def tables(experiment: Experiment, splits: Mapping[Split, SplitSummary]) -> list[Table]:
    """Returns the counts by class, and by size for the commonest sizes."""
    names, found = label_names(experiment), splits.values()
    labels = sorted(set(names).union(*(each.labels for each in found)))
    classes = [
        (str(label), names.get(label, "(no class)"), *(each.labels[label] for each in found))
        for label in labels
    ]
    ranked = [size for size, _ in sum((each.sizes for each in found), Counter()).most_common()]
    sizes: list[tuple[object, ...]] = [
        (list(size), *(each.sizes[size] for each in found)) for size in ranked[:_MOST_SIZES]
    ]
    if rest := ranked[_MOST_SIZES:]:
        others = (sum(each.sizes[size] for size in rest) for each in found)
        sizes.append((f"{len(rest):,} more", *others))
    return [
        Table(("label", "class", *splits), classes).with_totals(*splits),
        Table(("height x width", *splits), sizes),
    ]


def draw_batch(experiment: Experiment, split: Split) -> Path:
    """Draws the start of a shuffled batch, as the network would get it. Returns the picture."""
    images, targets = _batch(experiment, split)
    names, dataset, task = label_names(experiment), experiment.dataset.name, experiment.task
    path = experiment.system.search_path.plot_folder(dataset) / "batch.png"
    outlines = [task.outline(target, experiment.classes) for target in targets]
    captions = [
        "" if marks else " ".join(f"{each}: {names.get(each, '(no class)')}" for each in labels)
        for marks, labels in zip(outlines, map(task.labels_in, targets), strict=True)
    ]
    pictures.batch(path, images, captions, outlines, title=f"{dataset}, {split}")
    return path


def _batch(experiment: Experiment, split: Split) -> tuple[Array, Array]:
    source, system = experiment.source(split), experiment.system
    config = v1.ConfigProto(device_count={"GPU": 0})
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        batches = Batches(
            source,
            Shuffled(len(source), system.seed),
            experiment.task.recipe(split),
            size=min(system.batch_size, _MOST_PICTURED),
            seed=system.seed,
            threads=system.preprocess.num_threads,
            skip_bad=True,
        )
        tensors = batches.next()
        batches.seek(session, 0)
        try:
            while not (batch := session.run(tensors)).weights.any():
                pass  # All of this batch is unreadable, and some of the split is not.
        except tf.errors.OpError as error:
            raise batches.explain(error) or error from None
        finally:
            batches.stop(session)
    return batch.images[batch.weights > 0], batch.targets[batch.weights > 0]
