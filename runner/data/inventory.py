"""What a dataset's files hold, before any of it is selected or relabelled."""

from __future__ import annotations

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
from runner.data.sources.base import SPLITS, Split
from runner.data.sources.opening import format_of
from runner.errors import UserError, listing

log = logging.getLogger(__name__)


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

    def paths(self, split: Split) -> tuple[Path, ...]:
        """Returns those files of `split` that exist."""
        return self.dataset.locate(split, self._folders, self.target, required=False)

    def open(self, split: Split) -> Source:
        """Returns the examples of `split` as they are stored."""
        if split not in self._opened:
            self._opened[split] = open_source(self._request(split), self.dataset.format)
        return self._opened[split]

    @cached_property
    def listed(self) -> tuple[str, ...]:
        """The names in the labels file, without the line that some have for the background."""
        names = self.dataset.class_names(self._folders)
        has_line = len(names) == self.declared or (names and "background" in names[0].lower())
        return names[self.background :] if has_line else names

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of all the classes, if they are known."""
        return self.listed or self._own_names

    @cached_property
    def count(self) -> int:
        """The number of all the labels."""
        if self.declared is not None:
            return self.declared
        return (
            len(self.names) + self.background if self.names else self.open("train").count_labels()
        )

    @cached_property
    def names_or_numbers(self) -> tuple[str, ...]:
        """The names of all the classes, or else their labels as text."""
        return self.names or tuple(map(str, range(self.background, self.count)))

    def describe(self, own: Sequence[str]) -> Sequence[str]:
        """Returns the names to use for the classes that a source calls `own`.

        They are normally unchanged. But if the labels file mentions none of them, and has one line
        for each class of the data, its lines rename the classes in order.
        """
        if set(match(own, self.listed)) != {None} or len(self.listed) != len(self._own_names):
            return own
        pairs = zip(self._own_names, self.listed, strict=True)
        log.info(
            "The labels file mentions no class of the data, so it names them in order: %s.",
            listing((f"{name} is {line!r}" for name, line in pairs), 3),
            extra={"once": True},
        )
        places = zip(own, match(own, self._own_names), strict=True)
        return [name if place is None else self.listed[place] for name, place in places]

    @cached_property
    def _own_names(self) -> tuple[str, ...]:
        """The names in the training data, such as its folders', or else in the validation data."""
        for split in SPLITS:
            if self.paths(split):
                return self.open(split).class_names if self._may_name(split) else ()
        return ()

    def _may_name(self, split: Split) -> bool:
        """Tells whether the format of `split` can store class names."""
        try:
            return format_of(self._request(split), self.dataset.format).names_classes
        except UserError:  # It is raised again if an action opens the split.
            return False

    def _request(self, split: Split) -> Request:
        paths = self.dataset.locate(split, self._folders, self.target)
        skip_bad = self.dataset.skip_bad
        return Request(paths, split, self._channels, self.declared, skip_bad, self.fields)
