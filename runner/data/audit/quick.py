"""The checks that run unasked before training. They decode nothing, and warn rarely.

A flaw gets a warning only if it is common enough to move a score. `data-info` lists the rest.

That is 0.5% of the validation examples for copies of training examples. It is 1% for copies under
another label, for validation examples of a class that training lacks, and for repeated boxes.

The splits give equal parts of a sample where they can. Of ImageNet's folders, that compares 30% of
the validation images with 1.2% of the training images. A plug-in's `Source` is not read unasked.
"""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

from runner.data.audit import classes, digests, samples
from runner.data.audit.boxes import REPEATED, BoxCheck
from runner.data.audit.copies import Copies
from runner.data.audit.overview import format_name, stored_split
from runner.data.audit.samples import Sample, Samples
from runner.data.catalog import Catalog
from runner.data.fields import BOXES, LABEL_SET, LABELS, MASK
from runner.data.sources.base import Source, Split
from runner.data.sources.walking import files_below
from runner.errors import UserError, listing
from runner.lazy import np

log = logging.getLogger(__name__)

MOST_FILES, SAMPLE_OF_FILES = 100_000, 30_000
"""With more examples than the first number, a sample of the second is checked."""
MOST_RECORDS = 4_000
"""The limit and the sample for records, which must be read whole to find their images."""
MOST_WITH_BOXES = 500
"""The images of a split whose boxes are checked. Getting at boxes means reading the file."""

PILOT, _PILOT_OF_RECORDS, _PLENTY = 2_000, 400, 100
"""Confirming a copy costs most. So if a small first sample has 100, no larger one is drawn."""
_LEAKED, _FLAWED = 0.005, 0.01
"""The shares that get a warning: of validation examples that are trained on, and of other flaws."""
_NO_CHANCE = 3
"""The fewest copies in a sample from which their share of the whole is estimated."""
_SMALL_BYTES, _SMALL_FILES = 50_000_000, 2_000


def with_validation(catalog: Catalog, splits: Mapping[Split, Source]) -> dict[Split, Source]:
    """Adds the validation data to the `splits` of a line that only trains, if that is cheap.

    It is for a held-out split, class folders and small files. Others may need unpacking or an
    index. Any error is left to the action that needs the data.
    """
    with suppress(UserError, OSError):
        if "validate" not in splits and _can_check(splits) and _opens_cheaply(catalog, "validate"):
            return {**splits, "validate": catalog.source("validate")}
    return dict(splits)


def check_validation(catalog: Catalog, validation: Source) -> None:
    """Warns a line that only scores of copies of training examples, if that is cheap."""
    with suppress(UserError, OSError):
        if catalog.holds_out or (catalog.is_present("train") and _opens_cheaply(catalog, "train")):
            splits: dict[Split, Source] = {"train": catalog.source("train"), "validate": validation}
            if _can_check(splits):
                _warn_of_leak(*_find_copies(catalog, splits), is_held_out=catalog.holds_out)


def check(catalog: Catalog, splits: Mapping[Split, Source], names: Mapping[int, str]) -> None:
    """Warns of flaws in the `splits` that can move a score. `names` are the labels'."""
    if catalog.target == MASK and not catalog.dataset.skip_bad:
        for split in splits.values():
            _refuse_unknown_labels(Sample.of(split))
    if not _can_check(splits):
        return
    drawn, copies = _find_copies(catalog, splits)
    if any(sample.share < 1 for sample in drawn.values()):
        log.info(
            "Checked a sample of %s of the %s examples for copies. data-info checks them all.",
            *(f"{sum(map(len, each.values())):,}" for each in (drawn, splits)),
            extra={"once": True},
        )
    if "validate" in drawn:
        _warn_of_leak(drawn, copies, is_held_out=stored_split(catalog, "validate") == "train")
    if catalog.fields[catalog.target].is_class_of_example:
        _warn_of_two_labels(drawn, copies, names)
    # The catalog warns if some of the known classes are missing.
    if catalog.target in (LABELS, LABEL_SET, MASK) and not catalog.dataset.known_classes:
        _warn_of_untrained_classes(drawn, names)
    if BOXES in catalog.fields:
        _warn_of_repeated_boxes([Sample.of(each, MOST_WITH_BOXES) for each in splits.values()])


def _refuse_unknown_labels(sample: Sample) -> None:
    """Raises BadExample for a mask with a value past the classes of a labels file or of training.

    A source that only numbers its classes cannot know of those.
    """
    sets = sample.view.source.label_sets[sample.stored_indices(sample.indices)]
    sample.view.read_encoded(sample.indices[[sets.max(axis=1).argmax()]])


def _can_check(splits: Mapping[Split, Source]) -> bool:
    return all(samples.source_of(each).fetches_cheaply for each in splits.values())


def _opens_cheaply(catalog: Catalog, split: Split) -> bool:
    if not catalog.has_split(split):
        return False
    if stored_split(catalog, split) != split or not (paths := catalog.paths(split)):
        return True
    if split == "validate" and format_name(catalog, split) == "folders":
        return True
    files = chain(*(files_below(str(path)) if path.is_dir() else [str(path)] for path in paths))
    size = 0
    for count, file in enumerate(files):
        if count >= _SMALL_FILES or (size := size + os.path.getsize(file)) > _SMALL_BYTES:
            return False
    return True


def _find_copies(catalog: Catalog, splits: Mapping[Split, Source]) -> tuple[Samples, Copies]:
    """Compares the stored bytes of all examples, or of as many as can be afforded."""
    sources = map(samples.source_of, splits.values())
    count = sum(map(len, splits.values()))
    sizes: tuple[int | None, ...] = (None,)
    if any(each.image.varies_in_size and not digests.has_spans(each) for each in sources):
        if count > MOST_RECORDS:
            sizes = (_PILOT_OF_RECORDS, MOST_RECORDS)
    elif count > MOST_FILES:
        sizes = (PILOT, SAMPLE_OF_FILES)
    for size in sizes:
        drawn = samples.draw(splits, size)
        copies = Copies(drawn, digests.of_stored(drawn, digests.inputs_of(catalog)))
        if len(copies) >= _PLENTY:
            break
    return drawn, copies


def _warn_of_leak(drawn: Samples, copies: Copies, *, is_held_out: bool) -> None:
    found, train, validation = copies.across_splits(), drawn["train"], drawn["validate"]
    # A copy is seen only if its original is in the training sample.
    expected = found.count / train.share if found.count >= _NO_CHANCE else found.count
    if expected < _LEAKED * len(validation):
        return
    log.warning(
        "%s of the %s %s examples are copies of training examples, as in %s.%s The score will be "
        "too high. data-info finds them. Remove them from the validation data, or else remove "
        "them from the training data and train afresh.",
        *(f"{found.count:,}", f"{len(validation):,}", _kind(validation, is_held_out)),
        found.first(),
        f" Only {100 * train.share:.3g}% of the training data was compared."
        if train.share < 1
        else "",
    )


def _kind(validation: Sample, is_held_out: bool) -> str:
    return "sampled " * (validation.share < 1) + ("held-out" if is_held_out else "validation")


def _warn_of_two_labels(drawn: Samples, copies: Copies, names: Mapping[int, str]) -> None:
    found, count = copies.under_two_labels(names), sum(map(len, drawn.values()))
    if found.count >= _FLAWED * count:
        log.warning(
            "%s of %s examples are copies of one with another label, as in %s. Keep each under one "
            "label. data-info finds them.",
            *(f"{found.count:,}", f"{count:,}", found.first()),
        )


def _warn_of_untrained_classes(drawn: Samples, names: Mapping[int, str]) -> None:
    views = {split: sample.view for split, sample in drawn.items()}
    if "validate" not in views or not all(map(samples.knows_labels, views.values())):
        return
    sets = {split: view.label_sets for split, view in views.items()}
    counts = {
        split: Counter(dict(enumerate(np.bincount(each[each >= 0]).tolist())))
        for split, each in sets.items()
    }
    labels = classes.untrained(counts, names)
    lost, count = int(np.isin(sets["validate"], labels).any(axis=1).sum()), len(views["validate"])
    if lost >= _FLAWED * count:
        log.warning(
            "%s of the %s validation examples are of classes with no training example: %s. Add "
            "some, or leave those classes out with dataset.select.classes.",
            *(f"{lost:,}", f"{count:,}", listing((names[label] for label in labels), 3)),
        )


def _warn_of_repeated_boxes(drawn: list[Sample]) -> None:
    checks = list(map(BoxCheck, drawn))
    for sample, each in zip(drawn, checks, strict=True):
        for row in range(len(sample)):
            with suppress(UserError):  # Whatever reads a bad example reports it.
                each.add(row, sample.fetch(row)[BOXES][0])
    pairs = [(each.finding(REPEATED), each.count) for each in checks]
    if common := [found for found, count in pairs if found and found.count >= _FLAWED * count]:
        log.warning(
            "%s of %s boxes%s are listed twice, as on %s. A detector that finds such an object "
            "once is scored as missing one. Remove the repeats, which data-info finds.",
            f"{sum(found.count for found, _ in pairs):,}",
            f"{sum(count for _, count in pairs):,}",
            " in a sample" if any(sample.share < 1 for sample in drawn) else "",
            common[0].first(),
        )
