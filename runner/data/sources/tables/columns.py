"""Tells which of a table's columns hold the files, the labels, the split and further inputs.

Unless `dataset.format` names them, the files are in the column whose cells name images. The labels
are in the only other column, row numbers and notes aside; or in the one called `label`, `class` or
`tags`; or in all the others, if they hold 0 and 1. The split is in the column called `split`, in
one that holds `train`, `val` and `test`, or in fastai's `is_valid`.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from runner.config.language.syntax import plain_scalar
from runner.data.fields import LABEL_SET, TARGETS
from runner.data.sources.base import Split
from runner.data.sources.tables.finder import Finder, has_image_suffix
from runner.data.sources.tables.sheet import Sheet

_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validate"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_IS_VALID = "is_valid"
"""fastai's column, which is true for validation and false for training."""

_FLAG = re.compile(r"([01])([.,]0+)?(e[-+]?0+)?|(true|yes)|false|no", re.I)
_IMAGE = re.compile(r"(image|img|photo|picture|file)?[ _-]?(id|name|file|filename|path)?", re.I)
_LABEL = re.compile(r"labels?|tags|class(es)?|class[ _]?name", re.I)
_NOTES = re.compile(r"notes|comments?|remarks?", re.I)
_ROW_NUMBER = re.compile(r"|id|index|#|unnamed: \d+", re.I)
_SPLIT = ("split", _IS_VALID)


class Choice(NamedTuple):
    """The names of the columns that the user has chosen, if any."""

    image: str | None = None
    label: Sequence[str] = ()
    split: str | None = None


class Columns(NamedTuple):
    """The places of the columns that are read.

    Attributes:
        labels: One of text or numbers, or several of 0 and 1. None if no label is asked for.
        inputs: The column of each further input of the model.
    """

    image: int
    labels: Sequence[int]
    split: int | None
    inputs: dict[str, int]


def columns_of(
    sheet: Sheet, finder: Finder, choice: Choice, fields: Collection[str]
) -> tuple[Sheet, Columns]:
    """Returns the columns of the `fields`, and the `sheet` without a header if that is a row."""
    inputs = [name for name in fields if name not in TARGETS]
    has_labels = len(inputs) < len(fields)
    if not sheet.lines and not any(map(has_image_suffix, sheet.header)):
        raise sheet.error("has no rows below its header.")
    if choice.image:
        image = _named(sheet, choice.image, "dataset.format.image")
    elif (found := image_column(sheet, finder)) is None:
        raise sheet.error(
            f"has no column that names images below {finder.root.absolute()}. Put the table in a "
            "folder above its images, or give their paths. Names that are numbers need their "
            "leading zeros, which a spreadsheet may drop."
        )
    else:
        image = found
    if _lacks_header(sheet, image, finder):
        sheet = sheet.without_header()
    given = {name: _named(sheet, name, "the model's input") for name in inputs}
    labels = [_named(sheet, name, "dataset.format.label") for name in choice.label]
    taken = {image, *given.values(), *labels}
    others = [k for k, cells in enumerate(sheet.columns) if k not in taken and any(cells)]
    if choice.split:
        split: int | None = _named(sheet, choice.split, "dataset.format.split")
    else:
        split = _split_column(sheet, others, needs_label=has_labels and not labels)
    if has_labels and not labels:
        others = [each for each in others if each != split]
        labels = _label_columns(sheet, image, others, several=LABEL_SET in fields)
    return sheet, Columns(image, labels if has_labels else (), split, given)


def image_column(sheet: Sheet, finder: Finder) -> int | None:
    """Returns the column whose cells name the most images, if any does."""
    samples = [[*sheet.sample(k)] or [name] for k, name in enumerate(sheet.header)]

    def images(find: Callable[[str], Sequence[str]]) -> list[set[str]]:
        return [{found[0] for found in map(find, cells) if found} for cells in samples]

    named = images(finder.at_path)
    if 2 * max(map(len, named)) <= len(samples[0]):
        named = images(finder.matches)
    # Row numbers may find more of the images 1.jpg, 2.jpg and so on than their own column does.
    with_suffix = [k for k, cells in enumerate(samples) if any(map(has_image_suffix, cells))]
    places = [k for k in with_suffix if named[k]] or [k for k, found in enumerate(named) if found]
    if not places:
        return next(iter(with_suffix), None)  # So its rows are reported as missing.
    most = max(len(named[k]) for k in places)
    places = [k for k in places if 2 * len(named[k]) > most]
    places = [k for k in places if sheet.header[k] and _IMAGE.fullmatch(sheet.header[k])] or places
    if len({tuple(map(_stem, samples[k])) for k in places}) > 1:
        names = [sheet.header[k] for k in places]
        raise sheet.error(
            f"names images in the columns {' and '.join(map(repr, names))}. Choose one, as in "
            f"{_setting('image', names[0])}."
        )
    return places[0]


def flag_in(cell: str) -> bool | None:
    """Reads 0 or 1, however it is written. Returns None for anything else."""
    found = _FLAG.fullmatch(cell)
    return None if found is None else found[1] == "1" or bool(found[4])


def split_in(cell: str, column: str = "") -> Split | None:
    """Returns the split that a cell of the `column` of that name stands for, if any."""
    if column.lower() != _IS_VALID:
        return _SPLIT_WORDS.get(cell.lower())
    return None if (is_valid := flag_in(cell)) is None else "validate" if is_valid else "train"


def _named(sheet: Sheet, name: str, asker: str) -> int:
    """Returns the column that has a `name`, or else that number, from 1."""
    places = [k for k, own in enumerate(sheet.header) if own == name]
    places = places or [k for k, own in enumerate(sheet.header) if own.lower() == name.lower()]
    places = places or [k for k in range(len(sheet.header)) if str(k + 1) == name]
    if len(places) != 1:
        cause = "several columns" if places else "no column"
        raise sheet.error(f"has {cause} {name!r}, which {asker} names.")
    return places[0]


def _lacks_header(sheet: Sheet, image: int, finder: Finder) -> bool:
    top = sheet.header[image]
    if _IMAGE.fullmatch(top) or any(map(has_image_suffix, sheet.sample(image))):
        return has_image_suffix(top)
    return finder.names_image(top)


def _split_column(sheet: Sheet, others: Sequence[int], *, needs_label: bool) -> int | None:
    """Returns the column that names the split. A column of labels may have the class `train`."""
    places = [k for k in others if sheet.header[k].lower() in _SPLIT]
    if not places and len(others) > needs_label:
        unclaimed = (k for k in others if not _LABEL.fullmatch(sheet.header[k]))
        places = [k for k in unclaimed if _holds_mostly(sheet, k, split_in)]
    if len(places) > 1:
        example = _setting("split", sheet.header[places[0]])
        raise sheet.error(f"has several columns that name a split. Choose one, as in {example}.")
    return next(iter(places), None)


def _label_columns(sheet: Sheet, image: int, others: Sequence[int], *, several: bool) -> list[int]:
    """Returns the only column left, the one that is called `label`, or those of 0 and 1.

    Args:
        several: Whether an image may have any number of labels. `label` may then be a class.
    """
    stems = list(map(_stem, sheet.sample(image)))
    others = [k for k in others if list(map(_stem, sheet.sample(k))) != stems]
    others = [k for k in others if not (_numbers_rows(sheet, k) or _has_notes(sheet, k))] or others
    if not others:
        raise sheet.error("has no column of labels. Add one.")
    flags = [k for k in others if _holds_mostly(sheet, k, flag_in)]
    called = [k for k in others if _LABEL.fullmatch(sheet.header[k])]
    if len(others) == 1 or (flags == others and (several or not called)):
        return others
    if len(called) == 1 and not (several and called[0] in flags):
        return called
    example = next(k for k in (*called, *others) if k not in flags or flags == others)
    remedy = f"Choose one, as in {_setting('label', sheet.header[example])}"
    if len(flags) > 1:
        names = (sheet.header[k] for k in flags)
        remedy += f", or those of 0 and 1 with {_setting('label', *names)}"
    raise sheet.error(f"has several columns that may hold the labels. {remedy}.")


def _has_notes(sheet: Sheet, column: int) -> bool:
    is_named_so = _NOTES.fullmatch(sheet.header[column])
    return bool(is_named_so) and not _holds_mostly(sheet, column, flag_in)


def _numbers_rows(sheet: Sheet, column: int) -> bool:
    cells = sheet.sample(column)
    return bool(_ROW_NUMBER.fullmatch(sheet.header[column])) and len(set(cells)) == len(cells)


def _holds_mostly(sheet: Sheet, column: int, read: Callable[[str], object]) -> bool:
    """Tells whether `read` understands a column. A few other cells are mistakes, to be reported."""
    cells = [*filter(None, sheet.sample(column))] or [*filter(None, sheet.columns[column])]
    return 2 * sum(read(cell) is not None for cell in cells) > len(cells)


def _stem(cell: str) -> str:
    return os.path.splitext(cell)[0].rpartition("/")[2] if has_image_suffix(cell) else cell


def _setting(key: str, *columns: str) -> str:
    """Returns the argument that chooses the `columns`, as a shell takes it."""
    names = ", ".join(map(_as_yaml, columns))
    value = f"[{names}]" if len(columns) > 1 else names
    return shlex.quote(f"dataset.format={{type: table, {key}: {value}}}")


def _as_yaml(name: str) -> str:
    is_plain = re.fullmatch(r"\w[\w -]*", name) and plain_scalar(name) == name
    return name if is_plain else json.dumps(name, ensure_ascii=False)
