"""What `data-info` shows: counts by class and by size, unreadable files, and one batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from runner.config.system import System
from runner.data.catalog import Catalog
from runner.data.fields import (
    IMAGE,
    NamedArrays,
)
from runner.data.order import Shuffled
from runner.data.pipeline import Batches
from runner.data.prepare.survey import survey
from runner.data.preprocess import Recipe
from runner.data.reader import Reader
from runner.data.sources import Source
from runner.data.sources.base import BadExample, Split
from runner.lazy import tf, v1
from runner.report import pictures
from runner.report.progress import meter
from runner.report.tables import Table

_MOST_SIZES = 8
_MOST_PICTURED = 32


@dataclass(frozen=True)
class SplitSummary:
    """What one split holds.

    Attributes:
        labels: The number of objects of each label. An unreadable example counts as one.
        sizes: The number of images of each height and width.
        unreadable: The place and the cause of each bad example.
    """

    count: int
    labels: Counter[int]
    sizes: Counter[tuple[int, ...]]
    unreadable: list[str]

    @classmethod
    def of(cls, catalog: Catalog, split: Split, threads: int) -> SplitSummary:
        """Reads every example of `split`."""
        source, target = catalog.source(split), catalog.target
        summary = cls(len(source), Counter(), Counter(), [])

        def visit(index: int, example: NamedArrays) -> tuple[tuple[int, ...], list[int]]:
            return example[IMAGE].shape[1:3], source.fields[target].labels_in(example[target][0])

        with meter(f"reading {split}", len(source)) as shown:
            for index, found in enumerate(
                survey(source, range(len(source)), visit, threads=threads)
            ):
                if isinstance(found, BadExample):
                    summary.unreadable.append(found.summary)
                    summary.labels[int(source.labels[index])] += 1
                else:
                    summary.sizes[found[0]] += 1
                    summary.labels.update(found[1])
                shown.advance(1)
        return summary

    def describe(self) -> str:
        """Returns the counts and the range of sizes, then a line for each unreadable example."""
        text = f"{self.count:,} examples, {len(self.unreadable):,} unreadable"
        for name, lengths in zip(("height", "width"), zip(*self.sizes, strict=True), strict=False):
            low, high = min(lengths), max(lengths)
            text += f", {name} {low}" if low == high else f", {name} {low} to {high}"
        return "\n  ".join([text, *self.unreadable]).encode(errors="backslashreplace").decode()


def tables(names: Mapping[int, str], splits: Mapping[Split, SplitSummary]) -> list[Table]:
    """Returns the counts by class, and by size for the commonest sizes."""
    found = splits.values()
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


def draw_batch(catalog: Catalog, split: Split, recipe: Recipe, system: System) -> Path:
    """Draws the start of a shuffled batch, as the network would get it. Returns the picture."""
    source, dataset, target = catalog.source(split), catalog.dataset.name, catalog.target
    examples, names = _batch(source, (IMAGE, target), recipe, system), catalog.label_names
    overlays = (source.fields[target].draw(value, names) for value in examples[target])
    captions, outlines = zip(*overlays, strict=True)
    path = system.search_path.plot_folder(dataset) / "batch.png"
    pictures.batch(path, examples[IMAGE], captions, outlines, title=f"{dataset}, {split}")
    return path


def _batch(source: Source, fields: Collection[str], recipe: Recipe, system: System) -> NamedArrays:
    """Returns the readable examples of the first shuffled batch that has any, preprocessed."""
    config = v1.ConfigProto(device_count={"GPU": 0})
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        pipeline = Batches(
            source,
            Shuffled(len(source), system.seed),
            recipe,
            fields=fields,
            size=min(system.batch_size, _MOST_PICTURED),
            seed=system.seed,
            threads=system.preprocess.threads,
            skip_bad=True,
        )
        batches = Reader(pipeline)
        tensors = batches.next()
        batches.seek(session, 0)
        try:
            while not (batch := session.run(tensors)).weights.any():
                pass  # All of this batch is unreadable, and some of the split is not.
        except tf.errors.OpError as error:
            raise batches.explain(error) or error from None
        finally:
            batches.stop(session)
    return {name: values[batch.weights > 0] for name, values in batch.fields.items()}
