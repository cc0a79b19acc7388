"""The rows of a dataset's tables: each one's file, split, labels and numbers, checked.

A file that is listed twice alike is one example, with a warning. One that is listed with another
label, split or number is an error, and `dataset.skip_bad` then leaves out all of its rows. A label
that is spelt two ways, as `Cat` and `cat`, is an error even so, as is a table of mostly bad rows.
"""

from __future__ import annotations

import bisect
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from runner.data.classes import plain
from runner.data.sources.base import Split
from runner.data.sources.tables import labels as naming
from runner.data.sources.tables.columns import Columns, flag_in, split_in
from runner.data.sources.tables.finder import Finder
from runner.data.sources.tables.flaws import Flaw, Flaws
from runner.data.sources.tables.labels import Labels
from runner.data.sources.tables.sheet import Sheet
from runner.errors import Origin, UserError, brief, listing
from runner.lazy import Array, np

log = logging.getLogger(__name__)

EXACT = "'dataset.format={type: table, exact: true}'"
_NO_SPACES = "'dataset.format={type: table, separator: ;}'"
_MULTILABEL = "If an image may have any number of labels, set dataset.task.type=multilabel."

_MISSING = Flaw("Rows whose file is missing", "Mend the names, or put the files below the table.")
_AMBIGUOUS = Flaw("Rows that fit several files", "Give the folder and the suffix of each.")
_NO_SPLIT = Flaw("Rows of no known split", "Write train, val or test.")
_NO_FLAG = Flaw("Cells that are neither 0 nor 1", "Write one of those.")
_NO_NUMBER = Flaw("Cells that are no number", "Write one, such as 1234.5.")
_NO_LABEL = Flaw("Rows with no label", f"Give each one. {_MULTILABEL}")
_BLANK = Flaw(
    "Labels that stand for a missing value", f"Write the label. If that is a class, set {EXACT}."
)
_SEVERAL = Flaw("Rows with several labels", _MULTILABEL, can_be_skipped=False)
_SPELLING = Flaw(
    "Labels that are spelt two ways",
    f"Spell each one way. If they are different classes, set {EXACT}.",
    can_be_skipped=False,
)
_REPEATED = Flaw("Files that are listed twice", "Each counts once.", is_harmless=True)
_MERGED = Flaw(
    "Files that are listed twice, with another label", "Each gets them all.", is_harmless=True
)
_CONFLICT = Flaw("Files that are listed twice, in rows that disagree", "Keep one row of each.")


class Part(NamedTuple):
    """One of the tables. `split` is that of its rows, unless a column names theirs."""

    sheet: Sheet
    columns: Columns
    finder: Finder
    split: Split


class Rows:
    """The rows of some `parts`, numbered through. Its methods note what is wrong in `flaws`.

    Attributes:
        splits: The split of each row, or None if its cell names none.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts, self.flaws = parts, Flaws()
        self._of_columns: dict[str, None] = {}
        self._starts = [0, *itertools.accumulate(len(part.sheet.lines) for part in parts)]
        self.splits = [split for start, part in self._numbered() for split in self._of(start, part)]

    def __len__(self) -> int:
        return self._starts[-1]

    def place(self, row: int) -> Origin:
        """Returns the file and the line of a row."""
        part, inner = self._locate(row)
        return Origin(str(part.sheet.path), part.sheet.lines[inner])

    def label_cells(self, split: Split) -> set[tuple[str, ...]]:
        """Returns the distinct ways in which the rows of `split` fill in their labels' cells."""
        cells = itertools.chain.from_iterable(
            zip(*(sheet.columns[each] for each in columns.labels), strict=True)
            for sheet, columns, _, _ in self._parts
        )
        own = itertools.compress(cells, (each == split for each in self.splits))
        return set(filter(any, own))

    def paths(self, used: Sequence[bool]) -> list[str]:
        """Returns each row's image, or "" if it has no single one: a flaw, if the row is `used`."""
        paths = []
        for start, (sheet, columns, finder, _) in self._numbered():
            for row, cell in enumerate(sheet.columns[columns.image], start):
                found = finder.matches(cell)
                paths.append(found[0] if len(found) == 1 else "")
                if len(found) > 1 and used[row]:
                    self._add(_AMBIGUOUS, row, f"{brief(cell)} fits {listing(found, 3)}")
                elif not found and used[row]:
                    self._add(_MISSING, row, brief(cell))
        return paths

    def labels(
        self, used: Sequence[bool], separator: str | None, *, several: bool, exact: bool
    ) -> list[Labels]:
        """Returns each row's labels.

        Args:
            several: Whether an image may have any number of labels, and not just one.
            separator, exact: The settings of the format.
        """
        of_flags = [self._has_flags(part, several=several) for part in self._parts]
        texts = (p for p, flags in zip(self._parts, of_flags, strict=True) if not flags)
        cells = dict.fromkeys(
            itertools.chain(*(p.sheet.columns[p.columns.labels[0]] for p in texts))
        )
        whole = {cell: (plain(cell),) if cell else () for cell in cells}
        meanings = naming.divided(cells, separator) if several or separator else whole
        labels: list[Labels] = []
        for (start, part), flags in zip(self._numbered(), of_flags, strict=True):
            if flags:
                labels += self._flagged(start, part, used)
            else:
                labels += map(meanings.__getitem__, part.sheet.columns[part.columns.labels[0]])
        counts = Counter(itertools.compress(labels, used))
        names = dict.fromkeys(
            name for each in counts for name in each if name not in self._of_columns
        )
        if not several:
            if not (exact or separator):
                self._check_not_joined(labels, names)
            if any(len(each) != 1 for each in counts):
                self._check_single(labels, used)
        elif not separator and (cut := naming.seems_cut(meanings)):
            log.warning(
                "%s: %r is taken as several labels. If it is one, set %s.",
                *(self.place(labels.index(meanings[cut])), cut, _NO_SPACES),
            )
        if not exact and (blanks := set(filter(naming.stands_for_blank, names))):
            self._add_blanks(labels, used, blanks)
        if not exact and (usual := naming.misspelt(counts)):
            self._add_spellings(labels, used, usual)
        return labels

    def classes(self, labels: Iterable[Labels]) -> tuple[str, ...]:
        """Returns the classes in label order: those that have a column, then any in `labels`."""
        names = set[str]().union(*set(labels)) - self._of_columns.keys()
        return (*self._of_columns, *naming.in_order(names))

    def numbers(self, name: str | None, used: Sequence[bool]) -> Array:
        """Returns the column of an input, or with None those of the labels, as float32 [N, C]."""
        parts = []
        for start, (sheet, columns, _, _) in self._numbered():
            wanted = columns.labels if name is None else [columns.inputs[name]]
            values = np.stack([_numbers(sheet, column) for column in wanted], axis=1)
            for inner, place in np.argwhere(~np.isfinite(values)).tolist():
                if used[start + inner]:
                    self._add(_NO_NUMBER, start + inner, _cell(sheet, wanted[place], inner))
            parts.append(values)
        return np.concatenate(parts)

    def repeats(
        self, paths: Sequence[str], labels: list[Labels], numbers: Sequence[Array], *, merge: bool
    ) -> set[int]:
        """Returns the rows that list a file again, and notes them.

        Args:
            merge: Whether a table may give an image's labels one to a row. Its first row in
                `labels` then gets them all.
        """
        repeated = {path for path, count in Counter(paths).items() if count > 1 and path}
        groups = defaultdict(list)
        for row, path in enumerate(paths if repeated else ()):
            if path in repeated:
                groups[path].append(row)
        merge = merge and bool(groups) and all(len(each) <= 1 for each in labels)

        def rest_of(row: int) -> tuple[Any, ...]:
            return self.splits[row], *(each[row].tobytes() for each in numbers)

        for path, rows in groups.items():
            first, own = self.place(rows[0]), {labels[row] for row in rows}
            flaw = _REPEATED if len(own) == 1 else _MERGED if merge else _CONFLICT
            flaw = _CONFLICT if len(set(map(rest_of, rows))) > 1 else flaw
            for row in rows[1:]:
                detail = f"{path} is also at {first}"
                if flaw is _CONFLICT:
                    detail += (
                        f" ({self._summary(rows[0], labels)}; here {self._summary(row, labels)})"
                    )
                self.flaws.add(flaw, self.place(row), detail, *(rows if flaw is _CONFLICT else ()))
            if flaw is _MERGED:
                labels[rows[0]] = tuple(sorted(set[str]().union(*own)))
        return {row for rows in groups.values() for row in rows[1:]}

    def _numbered(self) -> Iterator[tuple[int, Part]]:
        """Yields each part after the number of its first row."""
        return zip(self._starts, self._parts, strict=False)

    def _locate(self, row: int) -> tuple[Part, int]:
        place = bisect.bisect(self._starts, row) - 1
        return self._parts[place], row - self._starts[place]

    def _add(self, flaw: Flaw, row: int, detail: str) -> None:
        self.flaws.add(flaw, self.place(row), detail, row)

    def _summary(self, row: int, labels: Sequence[Labels]) -> str:
        return f"{self.splits[row]}: {', '.join(labels[row]) or 'no label'}"

    def _of(self, start: int, part: Part) -> Sequence[Split | None]:
        """Returns the splits of one part's rows."""
        if (column := part.columns.split) is None:
            return [part.split] * len(part.sheet.lines)
        cells, name = part.sheet.columns[column], part.sheet.header[column]
        meanings = {cell: split_in(cell, name) for cell in set(cells)}
        for inner, cell in enumerate(cells if None in meanings.values() else ()):
            if meanings[cell] is None:
                self._add(_NO_SPLIT, start + inner, _cell(part.sheet, column, inner))
        return [meanings[cell] for cell in cells]

    def _has_flags(self, part: Part, *, several: bool) -> bool:
        """Tells whether a part has a column for each class. To a classifier, one is two classes."""
        if len(columns := part.columns.labels) > 1:
            return True
        cells = set(part.sheet.columns[columns[0]]) - {""}
        return several and bool(cells) and None not in map(flag_in, cells)

    def _flagged(self, start: int, part: Part, used: Sequence[bool]) -> list[Labels]:
        """Reads columns of 0 and 1. An empty cell is 0 only in a column that never writes that."""
        sheet, columns = part.sheet, part.columns.labels
        flags = np.zeros((len(sheet.lines), len(columns)), np.int8)
        for place, column in enumerate(columns):
            cells = sheet.columns[column]
            meanings = {k: -1 if (flag := flag_in(k)) is None else flag for k in set(cells)}
            meanings[""] = -1 if False in meanings.values() else 0
            flags[:, place] = np.fromiter(map(meanings.__getitem__, cells), np.int8, len(cells))
        for inner, place in np.argwhere(flags < 0).tolist():
            if used[start + inner]:
                self._add(_NO_FLAG, start + inner, _cell(sheet, columns[place], inner))
        names = [sheet.header[column] for column in columns]
        if len(set(names) - {""}) < len(names):
            raise sheet.error("needs a name of its own for each column of 0 and 1.")
        self._of_columns |= dict.fromkeys(names)
        keys = list(map(bytes, flags > 0))
        sets = {key: tuple(sorted(itertools.compress(names, key))) for key in set(keys)}
        return [sets[key] for key in keys]

    def _check_not_joined(self, labels: Sequence[Labels], names: Collection[str]) -> None:
        """Refuses `names` of classes that seem to be several labels, and warns of any that may."""
        if joined := naming.seems_joined(names):
            raise UserError(
                f"{brief(joined)} seems to be several labels, and the task learns one class for "
                f"each image. {_MULTILABEL} If it is one class's name, set {EXACT}.",
                self.place(labels.index((joined,))),
            )
        sheet, columns, _, _ = self._parts[0]
        phrases = [name for name in names if " " in name or "," in name]
        if phrases and sheet.header[columns.labels[0]].lower() in ("labels", "tags"):
            log.warning(
                "%s: %r is taken as one class. If it is several labels, set "
                "dataset.task.type=multilabel.",
                *(self.place(labels.index((phrases[0],))), phrases[0]),
            )

    def _check_single(self, labels: Sequence[Labels], used: Sequence[bool]) -> None:
        for row, own in enumerate(labels):
            if len(own) != 1 and used[row] and row not in self.flaws.bad:
                part, inner = self._locate(row)
                name = brief(part.sheet.columns[part.columns.image][inner])
                detail = f"{name} has {listing(own)}" if own else name
                self._add(_SEVERAL if own else _NO_LABEL, row, detail)

    def _add_blanks(self, labels: Sequence[Labels], used: Sequence[bool], blanks: set[str]) -> None:
        for row, own in itertools.compress(enumerate(labels), used):
            if found := blanks.intersection(own):
                self._add(_BLANK, row, brief(min(found)))

    def _add_spellings(
        self, labels: Sequence[Labels], used: Sequence[bool], usual: dict[str, str]
    ) -> None:
        """Notes each row that has a label whose `usual` spelling is another."""
        firsts: dict[str, int] = {}
        odd = []
        for row, own in itertools.compress(enumerate(labels), used):
            for name in own:
                firsts.setdefault(name, row)
                if name in usual:
                    odd.append((row, name))
        for row, name in odd:
            detail = f"{name!r}, and {usual[name]!r} at {self.place(firsts[usual[name]])}"
            self.flaws.add(_SPELLING, self.place(row), detail)


def _cell(sheet: Sheet, column: int, row: int) -> str:
    return f"{brief(sheet.columns[column][row])} in the column {sheet.header[column]!r}"


def _numbers(sheet: Sheet, column: int) -> Array:
    """Returns a column as float32, with NaN for what is no number.

    Spreadsheets divide cells by semicolons where the comma is the decimal mark.
    """
    cells = sheet.columns[column]
    has_commas = sheet.delimiter == ";" and not any("." in cell for cell in cells)

    def number(cell: str) -> float:
        try:
            return float(cell.replace(",", ".") if has_commas else cell)
        except ValueError:
            return np.nan

    with np.errstate(over="ignore"):
        return np.array(list(map(number, cells))).astype(np.float32)
