"""The tables in a folder that label its images."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.data.sources.base import Split
from runner.data.sources.tables.columns import image_column, split_in
from runner.data.sources.tables.finder import Finder
from runner.data.sources.tables.sheet import SUFFIXES, Sheet, is_table
from runner.data.sources.walking import entries
from runner.errors import Origin, UserError, listing

_RESULTS = re.compile(r"submission|prediction", re.I)
"""Tables that have a label for each image, and not the true one."""
_LABEL_COLUMN = re.compile(r"label|class|categor|target|species|breed|diagnos|tag|grade", re.I)
_MOST_TABLES = 20


class Found(NamedTuple):
    """A table whose column `image` names images.

    Attributes:
        split: The one that its name or its folder's says, as in `val.csv`, if any.
    """

    sheet: Sheet
    finder: Finder
    image: int | None
    split: Split | None


def tables_in(folder: Path) -> list[Found]:
    """Returns the tables that name images below `folder`: its own, or else its subfolders'.

    Raises:
        UserError: There is none, and one could not be read.
    """
    whole, errors = Finder(folder), []
    for files in _candidates(folder):
        found = []
        for file in files[:_MOST_TABLES]:
            home = split_in(file.parent.name) if file.parent != folder else None
            words = map(split_in, re.split(r"[^a-z]", file.stem.lower()))
            named = set(filter(None, words))
            finder = Finder(file.parent) if home else whole
            try:
                sheet = Sheet.read(file, finder.names_image)
            except UserError as error:
                errors.append(error)
                continue
            split = home or (named.pop() if len(named) == 1 else None)
            image = None
            with suppress(UserError):  # Several columns name images. Opening it says so.
                image = image_column(sheet, finder)
                if image is None or not any(map(finder.matches, sheet.sample(image))):
                    continue
            found.append(Found(sheet, finder, image, split))
        if found:
            return found
    if errors:
        raise errors[0]
    return []


def chosen(folder: Path) -> list[Found]:
    """Returns the folder's one table, or its one table for each split."""
    found = tables_in(folder)
    if not found:
        raise UserError("holds no .csv or .tsv file that names its images.", Origin(str(folder)))
    splits = [each.split for each in found]
    if len(set(splits)) < len(splits) or (None in splits and "train" in splits):
        names = (each.sheet.path.relative_to(folder) for each in found)
        raise UserError(
            f"holds the tables {listing(names)}. Name those to use in dataset.path.train and "
            ".validate.",
            Origin(str(folder)),
        )
    return found


def count_labelled(folder: Path, images: Sequence[Path], *, may_be_classes: bool) -> int:
    """Returns how many of the `images` below `folder` its tables name.

    Args:
        may_be_classes: Whether its folders could be classes. A table then counts only if it names
            most images, and has labels other than those folders' names.
    """
    tops = {image.relative_to(folder).parts[0] for image in images}
    named = set[str]()
    for sheet, finder, image, _ in tables_in(folder):
        if not may_be_classes or _has_other_labels(sheet, finder, tops):
            columns = sheet.columns if image is None else [sheet.columns[image]]
            cells = (cell for each in (sheet.header, *columns) for cell in each)
            named.update(path for cell in cells for path in finder.matches(cell))
    count = sum(str(image) in named for image in images)
    return count if 2 * count > len(images) or not may_be_classes else 0


def _has_other_labels(sheet: Sheet, finder: Finder, folders: set[str]) -> bool:
    has_labels = any(_LABEL_COLUMN.search(k) or finder.names_image(k) for k in sheet.header)
    return has_labels and not any(folders <= set(cells) for cells in sheet.columns)


def _candidates(folder: Path) -> Iterator[list[Path]]:
    """Yields the tables directly in `folder`, and then those one level below."""

    def inside(place: str) -> list[Path]:
        names = (each.path for each in entries(place) if each.name.lower().endswith(SUFFIXES))
        return [
            file for file in map(Path, names) if is_table(file) and not _RESULTS.search(file.name)
        ]

    yield inside(str(folder))
    yield [file for each in entries(str(folder)) if each.is_dir() for file in inside(each.path)]
