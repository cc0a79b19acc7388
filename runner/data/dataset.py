"""The `dataset` section, and finding the files that it names."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner import shipped
from runner.config.settings import Settings, group, setting
from runner.config.text import read_text
from runner.config.types import Count, Many
from runner.data.download import Download
from runner.data.sources.base import Split
from runner.errors import UserError, listing

MAX_LABELS_BYTES = 1 << 24


class Paths(Settings):
    """`dataset.path`."""

    train: Many[str] = setting((), "The training data: a path or glob, or a list of them.")
    validation: Many[str] = setting((), "The data that `eval` scores.", key="validate")
    labels: str | None = setting(None, "A text file with one class name on each line.")


class Counts(Settings):
    """`dataset.num_examples_per_epoch`."""

    train: Count | None = setting(None, "The examples that make an epoch. By default, all.")
    validation: Count | None = setting(None, "The examples to score.", key="validate")
    test: Count | None = setting(None, "Accepted for mayo's sake; it has no effect.")


class Dataset(Settings):
    """The data, and what to learn from it."""

    name: str = setting(..., "Names the run folder.", min_length=1)
    task: Any = setting(None, "What a label, a loss and a metric are.")
    path: Paths = group("Where the data is.")
    search_path: Many[str] = setting((), "Folders to try after system.search_path.dataset.")
    num_examples_per_epoch: Counts = group("Counted when absent.")
    download: Many[Download] = setting((), "The files that the `download` action fetches.")
    advice: str = setting("", "How to get the data, for the message that says it is missing.")

    def declared_count(self, split: Split) -> int | None:
        """Returns the number of examples that the configuration gives for `split`."""
        counts = self.num_examples_per_epoch
        return counts.train if split == "train" else counts.validation

    def locate(self, split: Split, folders: Sequence[str]) -> tuple[Path, ...]:
        """Returns the files of `split`, looking in the working directory and then in `folders`."""
        patterns = self.path.train if split == "train" else self.path.validation
        if not patterns:
            raise UserError(
                f"dataset.path.{split} is not set. {self.advice}".strip(), self.path.origin()
            )
        found: list[Path] = []
        for pattern in patterns:
            found += self._matches(pattern, folders) or self._missing(split, pattern, folders)
        return tuple(found)

    def class_names(self, folders: Sequence[str], *, required: bool = False) -> tuple[str, ...]:
        """Returns the lines of the labels file: none if it is not set, or may be missing and is."""
        if self.path.labels is None:
            return ()
        found = self._matches(self.path.labels, folders)
        if not found and required:
            self._missing("labels", self.path.labels, folders)
        text = read_text(found[0], max_bytes=MAX_LABELS_BYTES) if found else ""
        return tuple(line.strip() for line in text.split("\n") if line.strip())

    def _matches(self, pattern: str, folders: Sequence[str]) -> list[Path]:
        """Tries the working directory, then all of `folders` together, then each last resort."""
        pattern = os.path.expanduser(pattern)
        is_glob = any(char in pattern for char in "*?[")
        shared = [folders] if is_glob else [[folder] for folder in folders]
        for tier in ([""], *shared, *([each] for each in self.search_path), [shipped.DATASETS]):
            found: dict[str, Path] = {}
            for folder in map(os.path.expanduser, tier):
                literal = os.path.join(folder, pattern)
                names = (
                    [literal]
                    if os.path.exists(literal)
                    else glob.glob(os.path.join(glob.escape(folder), pattern))
                )
                found |= {os.path.realpath(name): Path(name) for name in sorted(names)}
            if found:
                return list(found.values())
        return []

    def _missing(self, key: str, pattern: str, folders: Sequence[str]) -> list[Path]:
        places = (
            ""
            if os.path.isabs(pattern)
            else f" in {listing([Path.cwd(), *folders, *self.search_path])}"
        )
        advice = self.advice or "Put the data there, or set system.search_path.dataset."
        raise UserError(
            f"dataset.path.{key}: found no {pattern!r}{places}. {advice}", self.path.origin(key)
        )
