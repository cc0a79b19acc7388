"""The `dataset` section, and finding the files that it names."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from runner import shipped
from runner.config.settings import Settings, group, setting
from runner.config.types import Before, Count, Limits, Many, converter
from runner.data.classes import LabelsFile, read_names
from runner.data.prepare.download import Download
from runner.data.shares import Fold
from runner.data.sources.base import FORMATS, Format, Split
from runner.data.sources.layouts import SplitFiles, is_empty, splits_in
from runner.data.sources.recognition import is_for_plugin
from runner.errors import Origin, UserError, listing

_SPLIT_GLOBS = {"train": "train*", "validate": "val*"}
"""A path that ends so stands for that split of its folder, in whatever layout the folder has."""
_BESIDE_DATA = (".txt", ".csv", ".json", ".sh", ".py")
"""Lists and scripts, such as `valprep.sh`, which those globs match too."""


class Paths(Settings):
    """`dataset.path`."""

    train: Many[str] = setting((), "The training data: a path or glob, or a list of them.")
    validation: Many[str] = setting((), "The data that `eval` scores.", key="validate")
    labels: str | None = setting(None, "A file with one class name on each line, or a label map.")

    @classmethod
    def coerce(cls, value: Any) -> Any:
        """Also reads a bare path, which names a folder that holds the splits."""
        return cls(train=value) if isinstance(value, str | list) else super().coerce(value)


class Counts(Settings):
    """`dataset.num_examples_per_epoch`."""

    train: Count | None = setting(None, "The examples that make an epoch. By default, all.")
    validation: Count | None = setting(None, "The examples to score.", key="validate")
    test: Count | None = setting(None, "Accepted for mayo's sake; it has no effect.")


class Selection(Settings):
    """`dataset.select`."""

    classes: Many[str] = setting((), "The classes to keep, by name or label. They are renumbered.")
    fraction: float = setting(1, "The share of the training examples to keep.", gt=0, le=1)


def _shapes(value: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(value or {}, Mapping) or [] in (value or {}).values():
        raise ValueError("it should map names to shapes, as in {age: [1]} for one number")
    shape = converter(Annotated[Many[Count], Limits(min_length=1)])
    return {str(name): shape(each) for name, each in (value or {}).items() if each is not None}


def _fold(value: Any) -> str | None:
    return None if value is None else str(Fold.parse(str(value)))


class Dataset(Settings):
    """The data, and what to learn from it."""

    name: str = setting(
        ..., "Names the run folder. Null takes the data folder's name.", min_length=1
    )
    task: Any = setting(None, "What a label, a loss and a metric are.")
    path: Paths = group("Where the data is. A bare path names a folder that holds the splits.")
    format: Annotated[Format | None, FORMATS.field] = setting(
        None, "How the data is stored. By default, its content tells."
    )
    known_classes: str | None = setting(
        None, "A file of the dataset's published classes in label order: an id, then its names."
    )
    search_path: Many[str] = setting((), "Folders to try after system.search_path.dataset.")
    num_examples_per_epoch: Counts = group("Counted when absent.")
    input_shapes: Annotated[Any, Before(_shapes)] = setting(
        None, "One example's shape for each further input of the model. By default, the data's."
    )
    select: Selection = group("A part of the data.")
    hold_out: float = setting(0, "The share to validate on, if there is no such data.", ge=0, lt=1)
    fold: Annotated[str | None, Before(_fold)] = setting(
        None, "With 2/5, validate on the second of five stratified parts of the training data."
    )
    skip_bad: bool = setting(False, "Pass over and count unreadable examples, rather than stop.")
    download: Many[Download] = setting((), "The files that the `download` action fetches.")
    advice: str = setting("", "How to get the data, for the message that says it is missing.")

    def declared_count(self, split: Split) -> int | None:
        """Returns the number of examples that the configuration gives for `split`."""
        is_divided = self.hold_out or self.fold
        if self.select.classes or is_divided or (split == "train" and self.select.fraction < 1):
            return None  # The declared count is for the whole split, and only a part is used.
        counts = self.num_examples_per_epoch
        return counts.train if split == "train" else counts.validation

    def patterns(self, split: Split) -> tuple[str, ...]:
        """Returns the paths or globs that are set for `split`."""
        return self.path.train if split == "train" else self.path.validation

    def locate(
        self, split: Split, folders: Sequence[str], target: str, *, required: bool = True
    ) -> tuple[Path, ...]:
        """Returns the files of `split`, looking in the working directory and then in `folders`.

        A folder that holds both splits is replaced by its part for `split`. `target` is the
        field that the task learns, which tells what layouts to look for.
        """
        found: list[Path] = []
        for pattern in self.patterns(split):
            matches = _unpacked(self._matches(pattern, folders))
            if all(path.suffix.lower() in _BESIDE_DATA or is_empty(path) for path in matches):
                matches = self._by_layout(split, pattern, folders, target) or matches
            if required and not matches:
                raise self._missing(split, pattern, folders)
            found += (part for at in matches for part in self._parts(at, split, target, required))
        if split == "validate" and not self.patterns(split):
            found = self._beside_training(folders, target)
        if required and not found:
            raise UserError(f"dataset.path.{split} is not set. {self.advice}", self.path.origin())
        return tuple(found)

    def class_names(self, folders: Sequence[str], *, required: bool = False) -> tuple[str, ...]:
        """Returns the names in the labels file. A missing file gives none, unless `required`."""
        return self.labels_file(folders, required=required).names

    def labels_file(self, folders: Sequence[str], *, required: bool = False) -> LabelsFile:
        """Reads the labels file. A missing one counts as empty, unless `required`."""
        if self.path.labels is None:
            return LabelsFile()
        found = self._matches(self.path.labels, folders)
        if not found and required and self.expects_labels:
            raise self._missing("labels", self.path.labels, folders)
        return LabelsFile.read(found[0]) if found else LabelsFile()

    @property
    def is_for_classifier(self) -> bool:
        """Whether the task is `classify`. A plug-in's task may have labels and need no classes."""
        kind = (self.task or {}).get("type", "classify")
        return kind in ("classify", "mayo.task.image.Classify")

    @property
    def expects_labels(self) -> bool:
        """Whether a labels file should be there. Beside `known_classes`, a glob may find none."""
        return bool(self.path.labels and not (self.known_classes and _is_glob(self.path.labels)))

    def published_classes(self, folders: Sequence[str]) -> dict[str, str]:
        """Returns the description of each of the `known_classes` by its id, in label order."""
        if self.known_classes is None:
            return {}
        if not (found := self._matches(self.known_classes, folders)):
            raise UserError(
                f"dataset.known_classes: found no {self.known_classes!r}. Name a file, or null.",
                self.origin("known_classes"),
            )
        lines = (line.split(maxsplit=1) for line in read_names(found[0]))
        return {words[0]: words[-1] for words in lines}

    def _splits_in(self, path: Path, target: str) -> SplitFiles:
        as_published = path.is_dir() and not is_for_plugin(path, self.format)
        return splits_in(path, target, as_published=as_published)

    def _parts(self, path: Path, split: Split, target: str, required: bool) -> list[Path]:
        """Returns the parts of `path` that hold `split`, or `path` if it has no splits."""
        parts = self._splits_in(path, target)
        if not parts or split in parts:
            return parts.get(split, [path])
        if required:
            raise UserError(
                f"holds {'validation' if split == 'train' else 'training'} data, and none to "
                f"{split} on. Name that in dataset.path.{split}.",
                Origin(str(path)),
            )
        return []

    def _by_layout(
        self, split: Split, pattern: str, folders: Sequence[str], target: str
    ) -> list[Path]:
        """Returns what `folder/train*` or `folder/val*` stands for where nothing is named so."""
        folder, name = os.path.split(pattern)
        if not folder or name != _SPLIT_GLOBS.get(split):
            return []
        for place in ("", *folders, *self.search_path):
            root = Path(os.path.expanduser(place), os.path.expanduser(folder))
            if parts := self._splits_in(root, target).get(split):
                return parts
        return self._beside_training(folders, target) if split == "validate" else []

    def _beside_training(self, folders: Sequence[str], target: str) -> list[Path]:
        """Returns the validation data in the folders that `path.train` names."""
        roots = (path for each in self.path.train for path in self._matches(each, folders))
        splits = (self._splits_in(root, target) for root in roots)
        return [part for each in splits for part in each.get("validate", ())]

    def _matches(self, pattern: str, folders: Sequence[str]) -> list[Path]:
        """Returns the matches of `pattern` in the first place that has any.

        The places are the working directory, `folders`, `search_path` and the shipped datasets. A
        glob is matched in all of `folders` at once, since shards may be spread over them.
        """
        pattern = os.path.expanduser(pattern)
        shared = [folders] if _is_glob(pattern) else [[folder] for folder in folders]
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

    def _missing(self, key: str, pattern: str, folders: Sequence[str]) -> UserError:
        places = (
            ""
            if os.path.isabs(pattern)
            else f" in {listing([Path.cwd(), *folders, *self.search_path])}"
        )
        advice = self.advice or "Put the data there, or set system.search_path.dataset."
        return UserError(
            f"dataset.path.{key}: found no {pattern!r}{places}. {advice}", self.path.origin(key)
        )


def _is_glob(pattern: str) -> bool:
    return any(char in pattern for char in "*?[")


def _unpacked(paths: list[Path]) -> list[Path]:
    """Where a glob finds folders, drops the archives and lists that lie beside them."""
    return [path for path in paths if path.is_dir()] or paths
