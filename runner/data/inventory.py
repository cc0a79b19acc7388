"""What a dataset's files hold, before any of it is selected or relabelled."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from runner.data.classes import match
from runner.data.dataset import Dataset
from runner.data.fields import (
    Kinds,
)
from runner.data.sources import Request, Source, open_source
from runner.data.sources.base import SPLITS, Format, Split
from runner.data.sources.recognition import format_of
from runner.errors import UserError, listing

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
    ) -> None:
        self.dataset, self.background, self.fields = dataset, background, fields
        self.target = next(iter(fields))
        self.declared = declared if any(kind.has_classes for kind in fields.values()) else 0
        self._folders, self._channels = folders, channels
        self._opened: dict[Split, Source] = {}
        self._formats: dict[Split, Format] = {}

    def paths(self, split: Split) -> tuple[Path, ...]:
        """Returns those files of `split` that exist."""
        return self.dataset.locate(split, self._folders, self.target, required=False)

    def open(self, split: Split) -> Source:
        """Returns the examples of `split` as they are stored."""
        if split not in self._opened:
            self._opened[split] = open_source(self._request(split), self.format(split))
        return self._opened[split]

    def format(self, split: Split) -> Format:
        """Returns the format that `split` is stored in."""
        if split not in self._formats:
            self._formats[split] = format_of(self._request(split), self.dataset.format)
        return self._formats[split]

    def names_in(self, split: Split) -> tuple[str, ...]:
        """Returns the names that the files of `split` give their classes, if any."""
        return self._as_ids(self.open(split).class_names, split)

    def without_published(self) -> Inventory:
        """Returns the same files, with their classes as if `dataset.known_classes` were not set."""
        other = copy.copy(self)
        for derived in ("names", "count", "names_or_numbers"):
            vars(other).pop(derived, None)
        other.published = ()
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
        names = self.dataset.class_names(self._folders)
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
            return self.declared
        if self.names:
            return len(self.names) + self.background
        skipped = self.background * self.format("train").counts_from_zero
        return self.open("train").count_labels() + skipped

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
        order = self._own_names if len(self._own_names) == len(self.listed) else self.published
        if len(order) != len(self.listed):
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
        """The names in the training data, such as its folders', or else in the validation data."""
        for split in SPLITS:
            if self.paths(split):
                return self._peek_at_names(split)
        return ()

    @cached_property
    def _known(self) -> dict[str, str]:
        return self.dataset.published_classes(self._folders)

    def _peek_at_names(self, split: Split) -> tuple[str, ...]:
        """Like `names_in`, but opens the split only if it must, since that may unpack it."""
        try:
            names = self.format(split).peek_at_names(self._request(split))
        except UserError:  # It is raised again if an action opens the split.
            return ()
        return self.names_in(split) if names is None else self._as_ids(names, split)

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
        skip_bad = self.dataset.skip_bad
        return Request(paths, split, self._channels, self.declared, skip_bad, self.fields)
