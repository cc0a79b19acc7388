"""Image files whose masks are files too, whatever the layout of those."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from runner.data import masks
from runner.data.classes import plain
from runner.data.fields import IMAGE, MASK, NO_CLASS, Mask, NamedArrays
from runner.data.jpeg import UPRIGHT, Header
from runner.data.sources.base import BadExample, Request, padded_sets
from runner.data.sources.images import ImageFiles, turned
from runner.data.sources.segmentation.files import COLOURED, MaskFile, described
from runner.data.sources.segmentation.legend import (
    BACKGROUND,
    WHITES,
    Legend,
    find_names,
    find_table,
)
from runner.data.sources.segmentation.pairs import Pair
from runner.data.sources.segmentation.survey import Seen, survey
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np

log = logging.getLogger(__name__)

_NOISE = "specks of many values, as JPEG's noise or a smooth resizing leaves them"
_MOST_UNUSED = 8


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


class MaskedImages(ImageFiles):
    """The valid pairs of a set. Opening it checks every mask.

    Args:
        colours: A table of colours or its file, or None to look for one.
        exif: Whether masks were drawn on the image as EXIF turns it. If None, their size tells.
    """

    def __init__(self, found: MaskSet, request: Request, colours: Any, exif: bool | None) -> None:
        pairs = [each for each in found.pairs if isinstance(each, Pair)]
        seen, self._exif, self._advice = survey(pairs), exif, found.advice
        self._legend = _legend(found, pairs, seen, request, colours)
        flaws = [each for each in found.pairs if isinstance(each, BadExample)]
        valid, labels, self._turns = [], [], []
        for pair, each in zip(pairs, seen, strict=True):
            try:
                turn = self._turn(pair, each)
                labels.append(set(self._labels(pair, each)) - {masks.IGNORED})
            except BadExample as error:
                flaws.append(error)
                continue
            valid.append(pair)
            self._turns.append(turn)
        _refuse_or_skip(flaws, request.skip_bad)
        if exif is None:
            _warn_of_doubtful_turns(pairs, seen)
        super().__init__([each.image for each in valid], [NO_CLASS] * len(valid), request.channels)
        self._masks, self.label_sets = [each.mask for each in valid], padded_sets(labels)
        self.fields, self.class_names = {IMAGE: self.image, MASK: Mask()}, self._legend.names

    def read_encoded(self, indices: Array) -> NamedArrays:
        stored = np.array([self._mask(index) for index in indices], object)
        return {IMAGE: super().read_encoded(indices)[IMAGE], MASK: stored}

    def count_labels(self) -> int:
        """Refuses values with large gaps, which are shades that were chosen to be seen."""
        if self.class_names:
            return len(self.class_names)
        used = np.unique(self.label_sets[self.label_sets >= 0]).tolist()
        count = max(used, default=-1) + 1
        if count - len(used) > max(len(used), _MOST_UNUSED):
            raise UserError(
                f"has the value {count - 1}, and the masks use only {listing(used)}, so most of "
                f"{count} classes would be empty. {self._advice} If the values are the labels, set "
                "dataset.task.num_classes.",
                Origin(self._masks[self.first_with(count - 1) or 0]),
            )
        if count < 2:
            raise UserError(
                "this and all other masks hold no class but 0, so there is nothing to tell apart. "
                "Export them again, with each pixel's class as its value.",
                Origin(self._masks[0]),
            )
        return count

    def key_of(self, index: int) -> str:
        return plain(os.path.basename(self.name_of(index)))

    def _mask(self, index: int) -> bytes:
        path = self._masks[index]
        keys, palette = MaskFile.read(path)
        if palette is not None and self._legend.by_colour:
            keys = palette[keys]

        def relabel(runs: Array) -> Array:
            found, places = np.unique(runs, return_inverse=True)
            return np.array(self._look_up(found.tolist(), path))[places].reshape(runs.shape)

        return masks.relabelled([masks.encode(turned(keys, self._turns[index]))], relabel)[0]

    def _turn(self, pair: Pair, seen: Seen) -> int:
        """Returns the EXIF orientation that fits a mask to its upright image, or raises."""
        if seen.flaw:
            raise BadExample(*seen.flaw)
        header, size = Header(*seen.header), tuple(seen.size)
        if self._exif is not False and size == header.upright_size:
            return UPRIGHT
        if not self._exif and size == header[:2]:
            return header.orientation
        height, width = header[:2] if self._exif is False else header.upright_size
        raise BadExample(
            f"is {size[1]} x {size[0]} pixels, and its image {pair.image} is {width} x {height}.",
            pair.mask,
        )

    def _labels(self, pair: Pair, seen: Seen) -> list[int]:
        keys = seen.colours if self._legend.by_colour else seen.keys
        is_named = self._legend.names and set(keys) <= self._legend.labels.keys()
        if seen.is_noisy and not is_named:
            raise BadExample(f"has {_NOISE}. Export it again, as PNG.", pair.mask)
        return self._look_up(keys, pair.mask)

    def _look_up(self, keys: Sequence[int], path: str) -> list[int]:
        try:
            return [self._legend.labels[key] for key in keys]
        except KeyError as error:
            cause = f"has {described(error.args[0])}, which is no class: {self._legend.rule}."
            raise BadExample(cause, path) from None


def _legend(
    found: MaskSet, pairs: Sequence[Pair], seen: Sequence[Seen], request: Request, colours: Any
) -> Legend:
    """Decides what the keys mean. Where the masks must tell, those for training do."""

    def deciding() -> Sequence[Seen]:
        others = found.training() if request.split != "train" else ()
        return survey([each for each in others if isinstance(each, Pair)]) or seen

    rows, place = find_table(found.folder, colours)
    if rows:
        listed = {key for _, key in rows} | {*WHITES}
        telling = [each for each in deciding() if any(each.keys)]  # All zeros fit either reading.
        fits = 2 * sum(set(each.colours) <= listed for each in telling) > len(telling)
        has_colours = max(listed) >= COLOURED
        if fits or colours or not has_colours or any(map(_is_coloured, telling)):
            return Legend.of_table(rows, place, by_colour=has_colours or fits)
    coloured = [i for i, each in enumerate(seen) if _is_coloured(each)]
    if 2 * len(coloured) > sum(any(each.keys) for each in seen):
        message = f"has {described(seen[coloured[0]].keys[-1])}, and nothing gives its class."
        raise UserError(f"{message} {found.advice}", Origin(pairs[coloured[0]].mask))
    names, file = find_names(found.folder)
    if not names:  # Masks of indices often come with a table that only says how to show them.
        names = tuple(name for name, _ in rows) or found.names
    if len(names) == 1:
        names = (BACKGROUND, *names)
    count = len(names) or request.num_classes
    if (count or 2) == 2 and _are_black_and_white(deciding()):
        rule = "the training masks hold only 0 and 255, which are the two classes"
        return Legend({0: 0} | dict.fromkeys(WHITES, 1), names, rule=rule)
    _warn_of_two_conventions(pairs, seen)
    if count:
        owner = (file or place or "the format") if names else "dataset.task.num_classes"
        rule = f"{owner} gives the classes 0 to {count - 1}, and 255 is ignored"
        return Legend.of_values(count, names, rule)
    values = (key for each in seen if not each.is_noisy for key in each.keys if key < WHITES[1])
    count = max((value for value in values if value != WHITES[0]), default=0) + 1
    return Legend.of_values(count, (), "the other masks hold grey values, from 0 up")


def _is_coloured(seen: Seen) -> bool:
    return max(seen.keys, default=0) >= COLOURED


def _are_black_and_white(seen: Sequence[Seen]) -> bool:
    keys = {key for each in seen if not each.is_noisy for key in each.keys} - {0}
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


def _warn_of_doubtful_turns(pairs: Sequence[Pair], seen: Sequence[Seen]) -> None:
    headers = ((pair, Header(*each.header)) for pair, each in zip(pairs, seen, strict=True))
    for pair, header in headers:
        if header.orientation != UPRIGHT and header.upright_size == header[:2]:
            log.warning(
                "%s: has an EXIF rotation. Unless dataset.format sets exif to false, its mask is "
                "taken to follow that, here and in any like it.",
                pair.image,
            )
            return


def _refuse_or_skip(flaws: Sequence[BadExample], skip_bad: bool) -> None:
    if flaws and not skip_bad:
        first, others = flaws[0], (each.origin for each in flaws[1:])
        more = f" Others have flaws too: {listing(others, 3)}." if len(flaws) > 1 else ""
        raise BadExample(first.cause + more, str(first.origin))
    for each in flaws:
        log.warning("skipped %s", each.summary)
