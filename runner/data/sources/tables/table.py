"""The format `table`: a CSV file with a column of image files, and their labels."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import ClassVar

from runner.config.settings import setting
from runner.config.types import Many
from runner.data.classes import plain
from runner.data.fields import IMAGE, LABEL_SET, LABELS, NO_CLASS, VALUES, NamedArrays
from runner.data.sources.base import FORMATS, Format, Request, Source, Split
from runner.data.sources.images import ImageFiles, read_file
from runner.data.sources.tables import folder
from runner.data.sources.tables.columns import Choice, columns_of
from runner.data.sources.tables.finder import Finder
from runner.data.sources.tables.labels import Labels
from runner.data.sources.tables.rows import Part, Rows
from runner.data.sources.tables.sheet import Sheet, is_table
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np

log = logging.getLogger(__name__)

_ONCE = {"once": True}


@FORMATS.register("table")
class Table(Format):
    """A CSV file with a column of image files and their labels, or a folder that holds one."""

    holds: ClassVar[tuple[str, ...]] = (LABELS, LABEL_SET, VALUES)
    holds_any_values: ClassVar[bool] = True
    marks_validation: ClassVar[bool] = True

    image: str | None = setting(None, "The column of files, if that is not evident.")
    label: Many[str] = setting((), "The column of labels, or the columns of 0 and 1. Likewise.")
    split: str | None = setting(None, "The column that says train, val or test. Likewise.")
    separator: str | None = setting(None, "What joins a cell's labels. Likewise.", min_length=1)
    exact: bool = setting(False, "Take labels as written: `A` beside `a`, and `a b` as one class.")

    def recognises(self, path: Path, head: bytes) -> bool:
        with suppress(UserError):
            return bool(folder.tables_in(path)) if path.is_dir() else is_table(path)
        return False

    def open(self, request: Request) -> Source:
        origin = Origin(listing(request.paths, 3))
        rows = Rows([part for path in request.paths for part in self._parts(path, request)])
        own, validation = _splits_to_read(rows, request, origin)
        used = [split is not None and split in (own, validation) for split in rows.splits]
        paths, several = rows.paths(used), LABEL_SET in request.fields
        labels: list[Labels] = [()] * len(rows)
        if several or LABELS in request.fields:
            labels = rows.labels(used, self.separator, several=several, exact=self.exact)
        numbers = {
            name: rows.numbers(None if name == VALUES else name, used)
            for name in request.fields
            if name not in (LABELS, LABEL_SET)
        }
        repeats = rows.repeats(paths, labels, [*numbers.values()], merge=several)
        rows.flaws.report(origin, len(rows), skip_bad=request.skip_bad)
        for row in repeats | rows.flaws.bad:
            used[row] = False
        names = rows.classes(compress(labels, used))
        if several and not names:
            raise UserError("has no label in any row. Add some.", origin)
        arrays = numbers | _numbered(labels, names, request)

        def source(wanted: Split) -> Source:
            kept = np.array([each == wanted for each in rows.splits]) & used
            fields = {name: array[kept] for name, array in arrays.items()}
            return _Listed([*compress(paths, kept.tolist())], fields, names, request)

        found = source(own)
        found.mended = {flaw.rows: places for flaw, places in rows.flaws.places.items()}
        found.validation = (validation and source(validation)) or None
        return found

    def _parts(self, path: Path, request: Request) -> Iterator[Part]:
        """Yields the table at `path`, or those in that folder."""
        if not path.is_dir():
            finder = Finder(path.parent)
            yield self._part(Sheet.read(path, finder.names_image), finder, request.split, request)
            return
        tables = folder.chosen(path)
        for sheet, finder, _, split in tables:
            split = (len(tables) > 1 and split) or request.split
            try:
                yield self._part(sheet, finder, split, request)
            except UserError:
                if split != "test" or request.split == "test":  # Its labels are often withheld.
                    raise

    def _part(self, sheet: Sheet, finder: Finder, split: Split, request: Request) -> Part:
        choice = Choice(self.image, self.label, self.split)
        sheet, columns = columns_of(sheet, finder, choice, request.fields)
        roles = {"files": [columns.image], "labels": columns.labels}
        roles["splits"] = [] if columns.split is None else [columns.split]
        shown = {
            k: listing((repr(sheet.header[n]) for n in at), 4) for k, at in roles.items() if at
        }
        text = "; ".join(f"{role} in {names}" for role, names in shown.items())
        log.info("%s has %s.", sheet.path, text, extra=_ONCE)
        return Part(sheet, columns, finder, split)


def _splits_to_read(rows: Rows, request: Request, origin: Origin) -> tuple[Split, Split | None]:
    """Returns the split whose rows are asked for, and the one that validates what is trained on it.

    As in other formats, the test rows stand in for missing validation rows, if they have labels.
    Withheld ones are often written as -1 or `?`, so some must be those of a training row.
    """
    counts = Counter(rows.splits)
    validation: Split | None = "validate" if counts["validate"] else None
    if not validation and counts["test"] and (written := rows.label_cells("test")):
        are_true = not counts["train"] or not written.isdisjoint(rows.label_cells("train"))
        validation = "test" if are_true else None
    if counts["test"] and request.split != "test":
        use = "are the table's validation data" if validation == "test" else "are not used"
        log.info("%s: the %s test rows %s.", origin, f"{counts['test']:,}", use, extra=_ONCE)
    own = validation if request.split == "validate" else request.split
    if own is None or not counts[own]:
        rows.flaws.report(origin, len(rows), skip_bad=request.skip_bad)
        raise UserError(
            f"has no row to {request.split} on, only rows of {listing(filter(None, counts))}. Mark "
            "some so, or name another table.",
            origin,
        )
    return own, validation if own == "train" else None


def _numbered(labels: Sequence[Labels], names: Sequence[str], request: Request) -> NamedArrays:
    """Returns the field of labels that is asked for, if any. Unused rows may lack a class."""
    places = {name: place for place, name in enumerate(names)}
    sets = {each: place for place, each in enumerate(dict.fromkeys(labels))}
    table = np.full((len(sets), max(1, *map(len, sets))), NO_CLASS, np.int64)
    for own, row in zip(sets, table, strict=True):
        known = sorted(places[name] for name in own if name in places)
        row[: len(known)] = known
    padded = table[np.fromiter(map(sets.__getitem__, labels), np.int64, len(labels))]
    fields = {LABELS: padded[:, 0], LABEL_SET: padded}
    return {name: array for name, array in fields.items() if name in request.fields}


class _Listed(ImageFiles):
    """Image files, with their other fields in `arrays`."""

    def __init__(
        self, paths: Sequence[str], arrays: NamedArrays, names: tuple[str, ...], request: Request
    ) -> None:
        labels: Array = arrays.get(LABELS, np.full(len(paths), NO_CLASS))
        super().__init__(paths, labels, request.channels)
        self._arrays, self.class_names = arrays, names
        self.label_sets = arrays.get(LABEL_SET, labels[:, None])
        self.fields = {IMAGE: self.image} | {
            name: request.fields[name](array.shape[1:]) for name, array in arrays.items()
        }

    def read_encoded(self, indices: Array) -> NamedArrays:
        files = np.array([read_file(self.name_of(index)) for index in indices], object)
        return {IMAGE: files} | {name: array[indices] for name, array in self._arrays.items()}

    def key_of(self, index: int) -> str:
        """The file's name alone, so that mending a label does not move it to another split."""
        return plain(self.name_of(index).rpartition("/")[2])
