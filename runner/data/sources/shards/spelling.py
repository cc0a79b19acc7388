"""The class names that records spell beside their labels, as in `image/class/text`."""

from __future__ import annotations

import logging
from collections.abc import Mapping

from runner.data.classes import match
from runner.data.sources.base import Spellings
from runner.errors import listing

log = logging.getLogger(__name__)


def by_label(spellings: Spellings) -> dict[int, str]:
    """Returns the name of each label, or nothing unless each has one name, which is its own.

    Some records have a caption or a file's name there. Inception's have `crane` for two labels.
    """
    names = {label: text for label, text in spellings if text}
    texts = {text for _, text in spellings if text}
    is_complete = all(label in names for label, _ in spellings)
    pairs = sum(bool(text) for _, text in spellings)
    return names if is_complete and len(names) == len(texts) == pairs else {}


def in_order(names: Mapping[int, str], highest: int = -1) -> tuple[str, ...]:
    """Returns a name for every label from 0, up to `highest` at least. A gap gets its number."""
    return tuple(names.get(label, str(label)) for label in range(max([highest, *names]) + 1))


def warn_of_disagreement(
    spellings: Spellings, place: str, names: Mapping[int, str], owner: str
) -> None:
    """Warns if the records at `place` give the `names` of `owner` to other labels than it does."""
    pairs = sorted(pair for pair in spellings if pair[1])
    places = match([text for _, text in pairs], list(names.values())) if names else ()
    known = [pair for pair, found in zip(pairs, places, strict=False) if found is not None]
    wrong = [(k, text) for k, text in known if match([text], [names.get(k, "")]) == [None]]
    # One alone among many is a word with two meanings, since any reordering moves two.
    if len(wrong) > 1 or (wrong and wrong == known):
        log.warning(
            "%s: the records and %s number the classes differently: %s. Labels are used as they "
            "are, so results would bear the wrong names. Make the two agree, or set "
            "dataset.path.labels and dataset.task.num_classes to null to go by the records' names.",
            *(place, owner),
            listing((f"{k} is {text!r} and not {names.get(k)!r}" for k, text in wrong), 3),
        )
