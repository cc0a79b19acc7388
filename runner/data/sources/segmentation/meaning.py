"""Decides what a set's masks hold: indices, colours, or black and white."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from runner.data.sources.base import BadExample, Request
from runner.data.sources.segmentation.files import COLOURED, described
from runner.data.sources.segmentation.legend import (
    BACKGROUND,
    WHITES,
    Legend,
    Rows,
    class_names,
    find_names,
    find_table,
    is_described,
)
from runner.data.sources.segmentation.pairs import Pair
from runner.data.sources.segmentation.survey import Seen, survey
from runner.errors import Origin, UserError

log = logging.getLogger(__name__)


class MaskSet(NamedTuple):
    """The masks of a split, as a format finds them.

    Attributes:
        format: The name of that format.
        folder: Where they lie. Lists of names and tables of colours are looked for from there.
        training: Gives the pairs that are trained on, if those are others. It is rarely called.
        names: The class names that the format knows, in case no file gives any.
    """

    format: str
    pairs: Sequence[Pair | BadExample]
    folder: Path
    training: Callable[[], Iterable[Pair | BadExample]]
    names: tuple[str, ...] = ()

    @property
    def advice(self) -> str:
        """Says how to give a table of colours."""
        return (
            "Put a class_dict.csv with lines such as sky,70,130,180 beside the data, or set "
            f"dataset.format={{type: {self.format}, colours: {{sky: [70, 130, 180], road: 128}}}}."
        )


def legend_of(found: MaskSet, seen: Sequence[Seen], request: Request, colours: Any) -> Legend:
    """Returns what the keys mean. Where the masks must tell, those for training do.

    Args:
        seen: What each of the set's valid pairs holds.
        colours: A table of colours or its file, or None to look for one.
    """
    pairs, folder = _pairs(found.pairs), found.folder
    training = cache(lambda: _pairs(found.training()) if request.split != "train" else [])
    deciding = cache(lambda: survey(training()) or seen)
    if not is_described(folder) and training():
        folder = Path(training()[0].mask).parent
    rows, place = find_table(folder, colours)
    if rows and (legend := _of_table(rows, place, deciding(), is_given=bool(colours))):
        return legend
    _refuse_colours(pairs, seen, found.advice)

    names, file = find_names(folder)
    # Masks of indices often come with a table that only says how to show them.
    shown = () if names else tuple(dict.fromkeys(name for name, _ in rows))
    names = names or class_names(shown) or found.names
    if len(names) == 1:
        names = (BACKGROUND, *names)
    count = len(names) or request.num_classes
    if (count or 2) == 2 and _are_black_and_white(each.keys for each in _clean(deciding())):
        rule = "the training masks hold only 0 and 255, which are the two classes"
        return Legend({0: 0} | dict.fromkeys(WHITES, 1), names, rule=rule)
    _warn_of_two_conventions(pairs, seen)
    if len(shown) > len(names):  # One of them is void.
        return Legend.of_table([(k, at) for at, k in enumerate(shown)], place, by_colour=False)
    if count:
        owner = (file or place or "the format") if names else "dataset.task.num_classes"
        rule = f"{owner} gives the classes 0 to {count - 1}, and 255 is ignored"
        return Legend.of_values(count, names, rule)
    values = (key for each in _clean(seen) for key in each.keys if key < WHITES[1])
    count = max((value for value in values if value != WHITES[0]), default=0) + 1
    return Legend.of_values(count, (), "the other masks hold grey values, from 0 up")


def _of_table(rows: Rows, place: str, seen: Sequence[Seen], *, is_given: bool) -> Legend | None:
    """Returns the legend of a table, or None if the masks do not hold what it lists."""
    listed = {key for _, key in rows}
    if listed.isdisjoint(WHITES) and _are_black_and_white(each.colours for each in _clean(seen)):
        return None
    telling = [each for each in seen if any(each.keys)]  # All zeros fit either reading.
    fits = 2 * sum(set(each.colours) <= {*listed, *WHITES} for each in telling) > len(telling)
    has_colours = max(listed) >= COLOURED
    if fits or is_given or not has_colours or any(map(_is_coloured, telling)):
        return Legend.of_table(rows, place, by_colour=has_colours or fits)
    return None


def _refuse_colours(pairs: Sequence[Pair], seen: Sequence[Seen], advice: str) -> None:
    """Raises UserError if the masks tell classes by colour, as RGB or by palettes of their own."""
    coloured = [i for i, each in enumerate(seen) if _is_coloured(each)]
    if 2 * len(coloured) > sum(any(each.keys) for each in seen):
        message = f"has {described(seen[coloured[0]].keys[-1])}, and nothing gives its class."
        raise UserError(f"{message} {advice}", Origin(pairs[coloured[0]].mask))
    colours_of: dict[int, set[int]] = defaultdict(set)
    files_of: dict[int, dict[int, str]] = defaultdict(dict)
    for pair, each in zip(pairs, seen, strict=True):
        if list(each.keys) != list(each.colours):
            for index, colour in zip(each.keys, each.colours, strict=True):
                colours_of[index].add(colour)
                files_of[colour].setdefault(index, pair.mask)
    for colour, files in files_of.items():
        if len(set(files.values())) > 1 and any(len(colours_of[index]) > 1 for index in files):
            (first, file), *_, (last, other) = files.items()
            raise UserError(
                f"has {described(colour)} at index {first} of its palette, and {other} at {last}, "
                f"so the indices are no classes. Each colour needs a name. {advice}",
                Origin(file),
            )


def _pairs(found: Iterable[Pair | BadExample]) -> list[Pair]:
    return [each for each in found if isinstance(each, Pair)]


def _clean(seen: Sequence[Seen]) -> Iterable[Seen]:
    return (each for each in seen if not each.is_noisy)


def _is_coloured(seen: Seen) -> bool:
    return max(seen.keys, default=0) >= COLOURED


def _are_black_and_white(masks: Iterable[Sequence[int]]) -> bool:
    keys = {key for each in masks for key in each} - {0}
    return bool(keys) and keys <= set(WHITES)


def _warn_of_two_conventions(pairs: Sequence[Pair], seen: Sequence[Seen]) -> None:
    """Warns where a few masks keep a set from being one of 0 and 255."""
    others = [i for i, each in enumerate(seen) if set(each.keys) - {0, *WHITES}]
    whites = sum(set(each.keys) == {0, WHITES[0]} for each in seen)
    if others and whites >= len(others):
        log.warning(
            "255 is ignored, though %s masks hold only 0 and 255, since others such as %s hold "
            "more. If 255 is a class, store all masks alike.",
            *(f"{whites:,}", pairs[others[0]].mask),
        )
