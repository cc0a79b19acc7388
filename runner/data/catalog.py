"""Decides which classes a network learns, and gives each split's examples with those labels."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from runner.data import shares
from runner.data.classes import Classes, match
from runner.data.fields import (
    DROPPED,
)
from runner.data.fingerprint import Fingerprint
from runner.data.inventory import Inventory
from runner.data.sources import Source
from runner.data.sources.base import SPLITS, Format, Split
from runner.data.view import View
from runner.errors import Origin, UserError, listing, suggest
from runner.lazy import Array, np

log = logging.getLogger(__name__)


class Catalog:
    """Applies `dataset.select`, `hold_out` or `fold`, and a class map to what the files hold.

    A class map is the list of class names whose order gives each class its label.

    Args:
        trained: The class map of a checkpoint, which then fixes the labels.
    """

    def __init__(self, inventory: Inventory, trained: tuple[str, ...] = ()) -> None:
        self._files, self._trained = inventory, trained
        self.dataset, self._select = inventory.dataset, inventory.dataset.select
        self.fields, self.target = inventory.fields, inventory.target
        self._by_folder = inventory.conventions > 1

    def as_trained(self, names: tuple[str, ...]) -> Catalog:
        """Returns this catalog under a checkpoint's class map."""
        listed = self._files.listed
        if not listed and self.dataset.known_classes and all(map(str.isdigit, names)):
            # It chose its classes by label, from data that gave them no names.
            return Catalog(self._files.without_published(), names)
        if set(match(listed, names)) != {None}:
            return Catalog(self._files, names)
        places = match(names, listed)
        if set(places) == {None} and not self._select.classes:
            return self  # A labels file that mentions no class of that map renames them on purpose.
        # Lines such as `cat Katze` describe the classes, which keep the checkpoint's order.
        pairs = zip(names, places, strict=True)
        return Catalog(self._files, tuple(name if at is None else listed[at] for name, at in pairs))

    def as_resumed(self, names: tuple[str, ...]) -> Catalog:
        """Returns the catalog with which a run goes on whose checkpoint has the class map `names`.

        A run that began without `dataset.known_classes`, or that counted a category which only
        groups others, keeps the classes that the data gave it.
        """
        if names == self.classes.names:
            return self
        earlier = Catalog(self._files.without_published())
        return earlier if earlier.classes.names == names else self

    @property
    def lacks_own_names(self) -> bool:
        """Whether the classes have no names, or only the ids of `dataset.known_classes`."""
        return not self.classes.names or bool(not self._trained and self._files.published)

    @property
    def known_count(self) -> int | None:
        """The number of labels, or None if the data must be read to find it."""
        if not self._select.classes:
            return self._files.declared
        return len(self._trained or self._select.classes) + self._files.background

    @cached_property
    def classes(self) -> Classes:
        """The classes that the network learns."""
        if names := self._trained or self._selected():
            is_alone = len(names) == 1 and not (self._trained or self.has_background)
            if is_alone and self.dataset.is_for_classifier:
                raise UserError(
                    "dataset.select.classes names one class, so a classifier has nothing to tell "
                    "apart. Name at least two.",
                    self._select.origin("classes"),
                )
            return Classes(self.known_count or len(names) + self._files.background, names)
        return Classes(self._files.count, self._files.names)

    @property
    def has_background(self) -> bool:
        """Whether the data's label 0 is the background."""
        return bool(self._files.background)

    @property
    def label_names(self) -> dict[int, str]:
        """The name of every label of the data. One with no name goes by its number."""
        count, names = self.classes.count, self.classes.names
        if names and self.has_background:
            names = ("background", *names)
        return {label: names[label] if label < len(names) else str(label) for label in range(count)}

    def open_splits(self) -> dict[Split, Source]:
        """Opens every configured split. Raises a UserError if there is none."""
        if not (sources := {each: self.source(each) for each in SPLITS if self.has_split(each)}):
            raise UserError(
                "neither dataset.path.train nor dataset.path.validate is set. "
                + self.dataset.advice,
                self.dataset.path.origin(),
            )
        return sources

    def has_split(self, split: Split) -> bool:
        """Tells whether the configuration says where `split` comes from."""
        return self._has_own("train" if self.holds_out else split)

    def paths(self, split: Split) -> tuple[Path, ...]:
        """Returns the files that `split` has of its own."""
        return self._files.paths(split)

    def format(self, split: Split) -> Format:
        """Returns the format of those files."""
        return self._files.format(split)

    def is_present(self, split: Split) -> bool:
        """Tells whether `split` has files of its own on disk."""
        return bool(self._files.paths(split))

    def stored(self, split: Split) -> Source:
        """Returns all the examples in the files that `split` is taken from, as they are there."""
        return self._files.open("train" if self.holds_out else split)

    def source(self, split: Split) -> Source:
        """Returns the examples of `split`."""
        source = self.stored(split)
        self._warn_of_gaps()
        if split == "train":
            self._warn_of_missing_classes(source)
        view = View(source, *self._choose(split))
        if not len(view):
            remedy = "Add some, or loosen dataset.select."
            if self.dataset.fold:
                remedy = "Add some, or divide them into fewer parts in dataset.fold."
            elif self.holds_out and split == "validate" and not self.held_out.any():
                remedy = "No class has two. Add some, or set dataset.hold_out=0."
            raise UserError(
                f"none of the {len(source)} examples is left to {split} on. {remedy}",
                self.dataset.origin("select"),
            )
        return view

    def fingerprint(self) -> Fingerprint:
        """Returns what a checkpoint recognises the training data by."""
        source, (chosen, _) = self.stored("train"), self._choose("train")
        learnt = np.arange(len(source)) if chosen is None else chosen
        found = Fingerprint.of(source, self.target, learnt, type(self.format("train")).__name__)
        return replace(found, fold=self.dataset.fold or "")

    @cached_property
    def holds_out(self) -> bool:
        """Whether the validation examples are a share of the training files."""
        dataset = self.dataset
        return bool(dataset.fold) or (dataset.hold_out > 0 and not self._has_own("validate"))

    @cached_property
    def held_out(self) -> Array:
        """A mask of that share."""
        source = self.stored("train")
        if not self.dataset.fold:
            return shares.held_out(source, self.dataset.hold_out, by_folder=self._by_folder)
        if (fold := shares.Fold.parse(self.dataset.fold)).parts > len(source):
            raise UserError(
                f"dataset.fold: {len(source):,} examples make no {fold.parts:,} parts. Use fewer.",
                self.dataset.origin("fold"),
            )
        if self._has_own("validate"):
            log.info(
                "dataset.fold validates on a part of the training data, so the dataset's own "
                "validation data is not used.",
                extra={"once": True},
            )
        return shares.in_fold(source, fold)

    @cached_property
    def _in_fraction(self) -> Array:
        source = self.stored("train")
        return shares.fraction(source, self._select.fraction, by_folder=self._by_folder)

    def _choose(self, split: Split) -> tuple[Array | None, list[int]]:
        """Returns the indices in `stored` of the examples of `split`, or None, and `_relabel`."""
        relabel = self._relabel("train" if self.holds_out else split)
        masks: list[Array] = []
        if DROPPED in relabel and self.fields[self.target].is_class_of_example:
            kept = np.flatnonzero(np.not_equal(relabel, DROPPED))
            masks.append(np.isin(self.stored(split).labels, kept))
        if self.holds_out:
            masks.append(self.held_out == (split == "validate"))
        if split == "train" and self._select.fraction < 1:
            masks.append(self._in_fraction)
        return np.flatnonzero(np.all(masks, axis=0)) if masks else None, relabel

    def _has_own(self, split: Split) -> bool:
        return bool(self.dataset.patterns(split) or self._files.paths(split))

    def _selected(self) -> tuple[str, ...]:
        """Returns the names of the classes in `dataset.select.classes`."""
        if not (wanted := self._select.classes):
            return ()
        names = self._files.names_or_numbers
        by_label = {str(place + self._files.background): place for place in range(len(names))}
        chosen: list[str] = []
        for word, found in zip(wanted, match(wanted, names), strict=True):
            place = by_label.get(word.lstrip("0") or "0") if found is None else found
            if place is None or names[place] in chosen:
                cause = f"is no class. {suggest(word, names)}" if place is None else "is repeated."
                raise UserError(
                    f"dataset.select.classes: {word!r} {cause}", self._select.origin("classes")
                )
            chosen.append(names[place])
        return tuple(chosen)

    def _kept(self) -> Sequence[int | None]:
        """Returns the selected classes' indices in `classes`, where a checkpoint may have more."""
        wanted, names = self._select.classes, self.classes.names
        if not (wanted and self._trained):
            return range(len(names))
        places = match(wanted, names)
        if None in places:
            places = match(selected := self._selected(), names)
            if None in places:
                raise UserError(
                    f"dataset.select.classes: the checkpoint lacks the class "
                    f"{selected[places.index(None)]!r}. It has {listing(names)}.",
                    self._select.origin("classes"),
                )
        return places

    def _relabel(self, split: Split) -> list[int]:
        """Returns, for each label in the files of `split`, its label in `classes` or DROPPED."""
        files, classes, source = self._files, self.classes, self._files.open(split)
        skipped = files.background * files.format(split).counts_from_zero
        stored = files.names_in(split)
        lines = files.renaming_lines(stored) if stored else {}
        own: Sequence[str]
        if stored:
            own, first = [files.listed[lines[k]] if k in lines else k for k in stored], []
        elif self._select.classes or files.listed not in ((), classes.names):
            own, first = files.names_or_numbers, [0] * (files.background - skipped)
        else:
            return list(range(skipped, classes.count))
        places = match(own, classes.names)
        if lines and classes.names == files.listed:  # A name may come twice, as crane does.
            places = [lines.get(name) for name in stored]
        if not self._select.classes:
            self._refuse_unknown_classes(source, own, places)
        kept = {place: place + files.background for place in self._kept() if place is not None}
        labels = [DROPPED if place is None else kept.get(place, DROPPED) for place in places]
        if max(labels, default=0) >= classes.count:
            raise UserError(
                f"there are {len(classes.names)} classes, more than dataset.task.num_classes "
                f"allows at {classes.count}. Raise it, or set it to null.",
                Origin(source.name_of(0)),
            )
        return first + labels

    def _refuse_unknown_classes(
        self, source: Source, own: Sequence[str], places: Sequence[int | None]
    ) -> None:
        """Raises a UserError if the source has examples of a class that the class map lacks.

        `own` holds the source's class names, and `places` the index of each in the map, or None.
        """
        unknown = {
            name: example
            for label, name in enumerate(own)
            if places[label] is None
            if (example := source.first_with(label) if source.class_names else 0) is not None
        }
        for name, example in unknown.items():
            owner = "labels file" if self._files.listed else "training data"
            raise UserError(
                f"the {'checkpoint' if self._trained else owner} lacks the classes "
                f"{listing(map(repr, unknown))}. {suggest(name, self.classes.names)} Rename or "
                "remove them, or leave them out with dataset.select.classes.",
                Origin(source.name_of(example)),
            )

    def _warn_of_missing_classes(self, source: Source) -> None:
        """Warns if the training data has only some of the `dataset.known_classes`."""
        found, known = len(source.class_names), len(self._files.published)
        if 0 < found < known and not self._select.classes:
            log.warning(
                "only %d of the %d classes have training images. Finish unpacking the data, or "
                "name the classes that you mean in dataset.select.classes.",
                *(found, known),
                extra={"once": True},
            )

    def _warn_of_gaps(self) -> None:
        """Warns if the labels file gives no names, or not one name for each class."""
        path, named = self.dataset.path, len(self.classes.names)
        if self.dataset.expects_labels and not self._files.listed:
            log.warning("%s: found no class names in %r.", path.origin("labels"), path.labels)
        if named and named + self._files.background != self.classes.count:
            log.warning(
                "%s: %d classes have names, and dataset.task.num_classes is %d. Labels follow "
                "those names, so list all classes in dataset.path.labels.",
                *(path.origin("labels"), named, self.classes.count),
            )
