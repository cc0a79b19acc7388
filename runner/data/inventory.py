"""What a dataset's files hold, before any of it is selected or relabelled."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from runner.data.classes import match
from runner.data.dataset import Dataset
from runner.data.sources import Request, Source, open_source
from runner.data.sources.base import Split
from runner.errors import listing

log = logging.getLogger(__name__)


class Inventory:
    """Opens a dataset's files as they are needed, once each.

    Args:
        folders: `system.search_path.dataset`.
        declared: `dataset.task.num_classes`, if it is given.
        background: 1 if the data's label 0 is a background, else 0.
        channels: What image files are decoded to.
    """

    def __init__(
        self,
        dataset: Dataset,
        folders: Sequence[str],
        declared: int | None,
        background: int,
        channels: int,
    ) -> None:
        self.dataset, self.declared, self.background = dataset, declared, background
        self._folders, self._channels = folders, channels
        self._opened: dict[Split, Source] = {}

    def paths(self, split: Split) -> tuple[Path, ...]:
        """Returns those files of `split` that exist."""
        return self.dataset.locate(split, self._folders, required=False)

    def open(self, split: Split) -> Source:
        """Returns the examples of `split` as they are stored."""
        if split not in self._opened:
            paths = self.dataset.locate(split, self._folders)
            request = Request(paths, split, self._channels, self.declared, self.dataset.skip_bad)
            self._opened[split] = open_source(request)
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
        return self.listed or self._class_folders

    @cached_property
    def count(self) -> int:
        """The number of all the labels."""
        if self.declared or self.names:
            return self.declared or len(self.names) + self.background
        return int(self.open("train").labels.max()) + 1

    @cached_property
    def names_or_numbers(self) -> tuple[str, ...]:
        """The names of all the classes, or else their labels as text."""
        return self.names or tuple(map(str, range(self.background, self.count)))

    def describe(self, folders: Sequence[str]) -> Sequence[str]:
        """Returns the names of class folders: their own, or their lines in the labels file.

        Lines that mention no folder, and are as many, stand for the folders in sorted order.
        """
        if set(match(folders, self.listed)) != {None} or len(self.listed) != len(
            self._class_folders
        ):
            return folders
        pairs = zip(self._class_folders, self.listed, strict=True)
        log.info(
            "The labels file mentions no folder, so it names them in sorted order: %s.",
            listing((f"{folder} is {line!r}" for folder, line in pairs), 3),
            extra={"once": True},
        )
        places = zip(folders, match(folders, self._class_folders), strict=True)
        return [name if place is None else self.listed[place] for name, place in places]

    @cached_property
    def _class_folders(self) -> tuple[str, ...]:
        """Those of the training data, or else of the validation data."""
        for split in ("train", "validate"):
            if paths := self.paths(split):
                return self.open(split).class_names if paths[0].is_dir() else ()
        return ()
