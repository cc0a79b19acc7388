"""What a dataset's files hold, before any of it is selected or relabelled."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from runner.data.classes import LabelsFile, match, plain
from runner.data.dataset import Dataset
from runner.data.fields import LABELS, NO_CLASS, Kinds
from runner.data.sources import Request, Source, open_source
from runner.data.sources.base import FORMATS, SPLITS, Format, Split
from runner.data.sources.recognition import format_of
from runner.data.sources.shards import spelling
from runner.data.sources.walking import entries
from runner.errors import Origin, UserError, listing

log = logging.getLogger(__name__)

_AGREEMENT = 0.9
"""The share of two lists of names that must agree for them to be lists of the same classes."""


class Inventory:
    """Opens a dataset's files as they are needed, once each.

    Args:
        folders: `system.search_path.dataset`.
        declared: `dataset.task.num_classes`, if it is given.
        background: 1 if the data's label 0 is a background, else 0.
        channels: The number of channels that image files are decoded to.
        fields: The parts of an example that are needed besides the image, such as its label.
        conventions: The version of `runner.checkpoint.stored.CONVENTIONS` to read them by.

    Attributes:
        target: The name of the first of the `fields`, which is what the task learns.
    """

    def __init__(
        self,
        dataset: Dataset,
        folders: Sequence[str],
        declared: int | None,
        background: int,
        channels: int,
        fields: Kinds,
        conventions: int,
    ) -> None:
        self.dataset, self.background, self.fields = dataset, background, fields
        self.target, self.conventions = next(iter(fields)), conventions
        self.declared = declared if any(kind.has_classes for kind in fields.values()) else 0
        self._folders, self._channels = folders, channels
        self._opened: dict[Split, Source] = {}
        self._formats: dict[Split, Format] = {}

    def paths(self, split: Split) -> tuple[Path, ...]:
        """Returns those files of `split` that exist."""
        return self._own_paths("train" if self._is_marked(split) else split)

    def open(self, split: Split) -> Source:
        """Returns the examples of `split` as they are stored."""
        if split not in self._opened and (marked := self._is_marked(split) and self._marked):
            self._opened[split] = marked
        if split not in self._opened:
            self._opened[split] = source = open_source(self._request(split), self.format(split))
            if not source.class_names:
                source.class_names = self._names_of_numbers(split)
            if not source.class_names:
                self._check_spellings(split)
        return self._opened[split]

    def format(self, split: Split) -> Format:
        """Returns the format that `split` is stored in."""
        split = "train" if split not in self._formats and self._is_marked(split) else split
        if split not in self._formats:
            request = self._request(split)
            try:
                self._formats[split] = format_of(request, self.dataset.format)
            except UserError:
                if self.dataset.format or not self._are_class_folders(request):
                    raise
                self._formats[split] = FORMATS.default("folders")
        return self._formats[split]

    def names_in(self, split: Split) -> tuple[str, ...]:
        """Returns the names that the files of `split` give their classes, if any."""
        names, aliases = self.open(split).class_names, self._labels_file.aliases
        return self._as_ids(tuple(aliases.get(name, name) for name in names), split)

    def without_published(self) -> Inventory:
        """Returns the same files, with the classes that the first release gave them.

        It had no `dataset.known_classes`, and counted a category that only groups others.
        """
        other = copy.copy(self)
        for derived in ("names", "count", "names_or_numbers"):
            vars(other).pop(derived, None)
        other.published, other._own_names = (), self._stored_names
        return other

    @cached_property
    def published(self) -> tuple[str, ...]:
        """The ids of `dataset.known_classes`, unless the data or their number is another."""
        ids = tuple(self._known)
        fits = bool(ids) and len(ids) + self.background == self.declared
        return ids if fits and set(self._own_names) <= set(ids) else ()

    @cached_property
    def listed(self) -> tuple[str, ...]:
        """The names in the labels file, without the line that some have for the background."""
        names = self._labels_file.names
        if self._labels_file.ids:
            return names
        has_line = len(names) == self.declared or (names and "background" in names[0].lower())
        return names[self.background :] if has_line else names

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of all the classes, if they are known."""
        return self.listed or self.published or self._own_names

    @cached_property
    def count(self) -> int:
        """The number of all the labels."""
        if self.declared is not None:
            count = self.declared
        elif self.names:
            count = len(self.names) + self.background
        else:
            skipped = self.background * self.format("train").counts_from_zero
            count = self.open("train").count_labels() + skipped
        if self.dataset.is_for_classifier:
            self._refuse_one_class(count)
        return count

    @cached_property
    def names_or_numbers(self) -> tuple[str, ...]:
        """The names of all the classes, or else their labels as text."""
        return self.names or tuple(map(str, range(self.background, self.count)))

    def renaming_lines(self, own: Sequence[str]) -> dict[str, int]:
        """Returns the place in `listed` of the new name of each class that a source calls `own`.

        There are normally none. But if the labels file mentions none of the classes, and has one
        line for each, its lines rename them in order.
        """
        if not self.listed or set(match(own, self.listed)) != {None}:
            return {}
        orders = (self._own_names, self._stored_names, self.published)
        if not (order := next((each for each in orders if len(each) == len(self.listed)), ())):
            return {}
        pairs = zip(order, self.listed, strict=True)
        log.info(
            "The labels file mentions no class of the data, so it names them in order: %s.",
            listing((f"{name} is {line!r}" for name, line in pairs), 3),
            extra={"once": True},
        )
        places = zip(own, match(own, order), strict=True)
        return {name: place for name, place in places if place is not None}

    @cached_property
    def _own_names(self) -> tuple[str, ...]:
        """The `_stored_names`, less any parent class that the configuration does not count."""
        names = self._stored_names
        if self._selects_by_label or len(names) + self.background == self.declared:
            return names
        # Sources that have parent classes tell their names only once they are opened.
        split = next(filter(self.paths, SPLITS), None)
        parents = self._opened[split].parent_classes if split in self._opened else ()
        return tuple(name for name in names if name not in parents)

    @cached_property
    def _stored_names(self) -> tuple[str, ...]:
        """The names in the training data, such as its folders', or else in the validation data."""
        for split in SPLITS:
            if self.paths(split):
                return self._peek_at_names(split)
        return ()

    @cached_property
    def _labels_file(self) -> LabelsFile:
        return self.dataset.labels_file(self._folders)

    @property
    def _selects_by_label(self) -> bool:
        return any(map(str.isdigit, self.dataset.select.classes))

    @property
    def _goes_by_spelling(self) -> bool:
        """Whether records name the classes: if nothing else names, counts or numbers them."""
        is_numbered = self.declared is not None or self.background or self._selects_by_label
        return self.conventions > 1 and not (is_numbered or self._labels_file.names)

    @cached_property
    def _known(self) -> dict[str, str]:
        return self.dataset.published_classes(self._folders)

    @cached_property
    def _marked(self) -> Source | None:
        """The validation examples among the training files, as a table's column marks them."""
        try:
            may_have = self._own_paths("train") and self.format("train").marks_validation
        except UserError:  # It is raised again if an action opens the training data.
            return None
        return self.open("train").validation if may_have else None

    def _is_marked(self, split: Split) -> bool:
        """Tells whether `split` has no files of its own, and is `_marked` in those for training."""
        if split != "validate" or self.dataset.patterns(split) or self._own_paths(split):
            return False
        return self._marked is not None

    def _own_paths(self, split: Split) -> tuple[Path, ...]:
        return self.dataset.locate(split, self._folders, self.target, required=False)

    def _are_class_folders(self, request: Request) -> bool:
        """Tells whether folders are classes, whatever they look like.

        They are if the training data has them, or a run of the first release took them for that.
        """
        if tuple(self.fields) != (LABELS,) or not all(map(Path.is_dir, request.paths)):
            return False
        names = {plain(e.name) for path in request.paths for e in entries(str(path)) if e.is_dir()}
        if self.conventions == 1 or not names:
            return bool(names)
        has_others = request.split != "train" and self.paths("train")
        return bool(has_others) and names <= set(self.names_in("train"))

    def _peek_at_names(self, split: Split) -> tuple[str, ...]:
        """Like `names_in`, but opens the split only if it must, since that may unpack it."""
        try:
            if self._goes_by_spelling and self.format(split).spells_classes:
                return self.names_in(split)
            names = self.format(split).peek_at_names(self._request(split))
        except UserError:  # It is raised again if an action opens the split.
            return ()
        return self.names_in(split) if names is None else self._as_ids(names, split)

    def _names_of_numbers(self, split: Split) -> tuple[str, ...]:
        """Returns the name of each label of a source that only numbers its classes, if any is told.

        A label map tells by its ids, unless those are the labels anyway. Records tell by the text
        beside each label, so that the splits need not number their classes alike.
        """
        source, file = self._opened[split], self._labels_file
        first = self.background * (not self.format(split).counts_from_zero)
        if file.ids and file.ids != tuple(range(first, first + len(file.ids))):
            names = dict(zip(file.ids, file.names, strict=True))
            return spelling.in_order(names, source.count_labels() - 1)
        if not self._goes_by_spelling:
            return ()
        spelled = spelling.by_label(source.spellings(of_all=True))
        if spelled and split != "train" and self.paths("train"):
            # With other words than the training data has, only the numbers are left to go by.
            places = match(list(spelled.values()), self._stored_names)
            spelled = {} if set(places) == {None} else spelled
        in_order = spelling.in_order(spelled)
        return in_order if len(set(in_order)) == len(in_order) else ()

    def _check_spellings(self, split: Split) -> None:
        """Compares the names in some records with the labels file, and with the other split's."""
        if not (own := self._opened[split].spellings(of_all=False)):
            return
        place, names = listing(self.paths(split), 1), dict(enumerate(self.listed, self.background))
        spelling.warn_of_disagreement(own, place, names, str(self.dataset.path.labels))
        for other in self._opened.keys() - {split}:
            names = spelling.by_label(self._opened[other].spellings(of_all=False))
            spelling.warn_of_disagreement(own, place, names, f"dataset.path.{other}")

    def _refuse_one_class(self, count: int) -> None:
        """Raises a UserError if a classifier would have nothing to tell apart.

        `count` is the number of labels. Data that only numbers its classes may use one alone.
        """
        only = self.names[:1] if count < 2 else ()
        if self.declared is None and not self.listed and not self.background:
            source = self._opened.get("train")
            labels = set(source.labels.tolist()) - {NO_CLASS} if source else ()
            if len(labels) == 1:
                only = tuple(self.names[label] if self.names else str(label) for label in labels)
        if count >= 2 and not only:
            return
        origin = Origin(listing(self.paths("train") or self.paths("validate"), 3) or "dataset")
        cause = f"has only the class {only[0]!r}" if only else "has no labels"
        remedy = "Give it examples of at least two, such as a folder of images for each."
        if self.declared is not None:
            origin, cause = self.dataset.origin("task"), "dataset.task.num_classes is 1"
            remedy = "Set it to 2 for yes or no, or to null to count the classes."
        elif self.listed:
            origin, cause = self.dataset.path.origin("labels"), f"the labels file {cause}"
            remedy = "Give each class a line of its own."
        raise UserError(f"{cause}, so a classifier has nothing to tell apart. {remedy}", origin)

    def _as_ids(self, names: tuple[str, ...], split: Split) -> tuple[str, ...]:
        """Returns the ids of the known classes, if `names` describe those in label order.

        Hugging Face's ImageNet has `tench, Tinca tinca` for n01440764. A few names differ.
        """
        if not names or len(names) != len(self._known) or not self.format(split).counts_from_zero:
            return names
        pairs = zip(names, self._known.values(), strict=True)
        same = sum(own.split(",")[0] == known.split(",")[0] for own, known in pairs)
        are_listed = None not in match(names, self.listed)
        return tuple(self._known) if same >= _AGREEMENT * len(names) and not are_listed else names

    def _request(self, split: Split) -> Request:
        paths = self.dataset.locate(split, self._folders, self.target)
        known = self._channels, self.declared, self.dataset.skip_bad, self.fields
        return Request(paths, split, *known, self._own_paths("train") if split != "train" else ())
