"""The text of a table's labels: what joins them, their spellings and their order."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from runner.data.classes import loosely, plain

Labels = tuple[str, ...]
"""The names of one image's classes."""

_MARKS, _COMMA, _SPACE = "[;|]", ",", r"\s"
_LIST = re.compile(r"\[(.*)\]", re.DOTALL)
"""How pandas writes a cell that holds a list."""
_BLANK = re.compile(r"#N/A|#[A-Z/0]+[!?]|N/A|n/a|NA|<NA>|NaN|nan|NULL|null|\?")
"""What spreadsheets, pandas, R and databases write where they have no value."""
_WHOLE = re.compile(r"(-?\d{1,18})([.,]0+)?")


def divided(cells: Collection[str], separator: str | None) -> dict[str, Labels]:
    """Returns the labels in each of the distinct `cells`.

    Without a `separator`, spaces join labels only if no cell has a semicolon, `|` or comma.
    """
    are_lists = all(_LIST.fullmatch(cell) for cell in cells if cell)
    seen = (each for each in (_MARKS, _COMMA) if any(re.search(each, cell) for cell in cells))
    usual = _COMMA if are_lists else next(seen, _SPACE)
    split = re.compile(re.escape(separator) if separator else usual).split

    def labels(cell: str) -> Labels:
        parts = (k.strip().strip("'\"") for k in split(cell[1:-1])) if are_lists else split(cell)
        return tuple(sorted({plain(part.strip()) for part in parts} - {""}))

    return {cell: labels(cell) for cell in cells}


def seems_joined(names: Collection[str]) -> str | None:
    """Returns one of the `names` of classes that shows them to be several labels each, if any does.

    Semicolons and `|` show it at once. With spaces, it takes words that combine freely: that also
    stand alone, or come first in one name and last in another. Those of `golden retriever` do not.
    """
    if marked := next((k for k in names if re.search(_MARKS, k) or _LIST.fullmatch(k)), None):
        return marked
    words = {name: name.replace(_COMMA, " ").split() or [name] for name in names}
    free = {each[0] for each in words.values()} & {each[-1] for each in words.values()}
    phrases = {name: set(each) for name, each in words.items() if len(each) > 1}
    combined = [name for name, each in phrases.items() if each <= free]
    if combined and 2 * len(combined) >= len(phrases):
        return combined[0]
    vocabulary = set[str]().union(*phrases.values())
    return next(iter(phrases)) if vocabulary & free and len(phrases) >= len(vocabulary) else None


def seems_cut(meanings: Mapping[str, Labels]) -> str | None:
    """Returns a cell that was `divided` at its spaces and may well be one name, if any."""
    cut = next((cell for cell, own in meanings.items() if len(own) > 1 and "," not in cell), None)
    return None if seems_joined(meanings.keys() - {""}) else cut


def stands_for_blank(name: str) -> bool:
    """Tells whether a label is what some program writes in place of an empty cell."""
    return bool(_BLANK.fullmatch(name))


def misspelt(counts: Mapping[Labels, int]) -> dict[str, str]:
    """Returns the commonest spelling of each label that has another, given the rows' `counts`."""
    totals: Counter[str] = Counter()
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for labels, count in counts.items():
        for name in labels:
            totals[name] += count
    for name, count in totals.items():
        groups[_essence(name)][name] = count
    ranked = ([name for name, _ in each.most_common()] for each in groups.values())
    return {name: usual for usual, *others in ranked for name in others}


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorts the names of classes as class folders are sorted, or by value if all are numbers."""
    ordered = sorted(names)
    numbers = {name: int(found[1]) for name in ordered if (found := _WHOLE.fullmatch(name))}
    return tuple(
        sorted(ordered, key=numbers.__getitem__) if len(numbers) == len(ordered) else ordered
    )


def _essence(name: str) -> str:
    """Returns what two spellings share.

    That is all but letter case and width, what divides words, a full stop, and what cannot be seen.
    """
    name = unicodedata.normalize("NFKC", name).removesuffix(".")
    if number := _WHOLE.fullmatch(name):
        return number[1]
    words = re.sub(r"(?<=\w)-(?=[^\W\d])", " ", loosely(name)).split()
    return "".join(filter(str.isprintable, " ".join(words)))
