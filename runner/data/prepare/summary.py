"""What `data-info` shows: counts by class and by size, the audit's findings, and one batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from runner.config.system import System
from runner.data.audit.classes import names_of
from runner.data.audit.findings import Finding
from runner.data.audit.full import SplitContents
from runner.data.catalog import Catalog
from runner.data.fields import IMAGE
from runner.data.masks import IGNORED
from runner.data.prepare.sample import sample
from runner.data.preprocess import Recipe
from runner.data.sources.base import Split
from runner.report import pictures
from runner.report.tables import Formatted, Table

_MOST_CLASSES, _CLASSES_AT_EACH_END = 40, 10
_MOST_SIZES = 8
_MOST_UNREADABLE, _MOST_PLACES = 20, 5
_MOST_PICTURED = 32


def show(
    splits: Mapping[Split, SplitContents],
    findings: Sequence[Finding],
    names: Mapping[int, str],
    *,
    in_full: bool,
) -> None:
    """Prints the tables, a line for each split, and the findings. `in_full` cuts no list short."""
    sizes = {split: each.count_sizes() for split, each in splits.items()}
    labels = {split: each.labels for split, each in splits.items()}
    has_masks = any(each.pixels for each in splits.values())
    classes = _mask_table(splits, names) if has_masks else _class_table(labels, names, in_full)
    for table in (classes, _size_table(sizes)):
        if table.rows:
            table.show()
    for split, each in splits.items():
        unreadable = Finding("unreadable", len(each.unreadable), each.unreadable)
        text = f"{split}: {len(each.sample):,} examples, {unreadable.count:,} unreadable"
        for name, sides in zip(("height", "width"), zip(*sizes[split], strict=True), strict=False):
            low, high = min(sides), max(sides)
            text += f", {name} {low}" if low == high else f", {name} {low} to {high}"
        print(text + unreadable.list_places(None if in_full else _MOST_UNREADABLE))
    for finding in findings:
        print(f"\n{finding.describe(None if in_full else _MOST_PLACES)}")
    if not in_full and any(finding.count > _MOST_PLACES for finding in findings):
        print("\nFor the whole lists, set system.log.level=debug.")
    elif not findings and not any(each.unreadable for each in splits.values()):
        print("\nThe audit found no flaw.")
    print(end="", flush=True)


def _class_table(
    counts: Mapping[Split, Counter[int]], names: Mapping[int, str], in_full: bool
) -> Table:
    """Lists the classes that have examples. Of many, it lists the largest and the smallest."""

    def row(label: int) -> tuple[object, ...]:
        return str(label), names.get(label, "(no class)"), *(k[label] for k in counts.values())

    totals = sum(counts.values(), Counter())
    labels = sorted(totals)
    if in_full or len(labels) <= _MOST_CLASSES:
        rows = list(map(row, labels))
    else:
        ranked, end = sorted(labels, key=lambda label: -totals[label]), _CLASSES_AT_EACH_END
        rest = ranked[end:-end]
        sums = (sum(each[label] for label in rest) for each in counts.values())
        folded = ("...", f"{len(rest):,} more", *sums)
        rows = [*map(row, ranked[:end]), folded, *map(row, ranked[-end:])]
    return Table(("label", "class", *counts), rows).with_totals(*counts)


def _mask_table(splits: Mapping[Split, SplitContents], names: Mapping[int, str]) -> Table:
    """Lists the images that show each class and its share of the pixels, then the share ignored."""

    def cells(label: int) -> Iterator[object]:
        for each in splits.values():
            share = each.pixels[label] / max(each.pixels.total(), 1)
            yield None if label == IGNORED else each.labels[label]
            yield Formatted(share, f"{share:.2%}")

    labels = sorted({label for each in splits.values() for label in each.pixels} - {IGNORED})
    rows = [(str(label), names[label], *cells(label)) for label in labels]
    columns = (f"{split} {unit}" for split in splits for unit in ("images", "pixels"))
    return Table(("label", "class", *columns), [*rows, ("", "(ignored)", *cells(IGNORED))])


def _size_table(counts: Mapping[Split, Counter[tuple[int, ...]]]) -> Table:
    """Lists the commonest sizes."""
    ranked = [size for size, _ in sum(counts.values(), Counter()).most_common()]
    rows: list[tuple[object, ...]] = [
        (list(size), *(each[size] for each in counts.values())) for size in ranked[:_MOST_SIZES]
    ]
    if rest := ranked[_MOST_SIZES:]:
        others = (sum(each[size] for size in rest) for each in counts.values())
        rows.append((f"{len(rest):,} more", *others))
    return Table(("height x width", *counts), rows)


def draw_batch(catalog: Catalog, split: Split, recipe: Recipe, system: System) -> Path:
    """Draws the start of a shuffled batch, as the network would get it. Returns the picture."""
    source, dataset, target = catalog.source(split), catalog.dataset.name, catalog.target
    size = min(system.batch_size, _MOST_PICTURED)
    examples = sample(source, (IMAGE, target), recipe, system, size)
    names = names_of(catalog, system.search_path.dataset)
    overlays = [source.fields[target].draw(value, names) for value in examples[target]]
    path = system.search_path.plot_folder(dataset) / "batch.png"
    pictures.batch(path, examples[IMAGE], overlays, title=f"{dataset}, {split}")
    return path
