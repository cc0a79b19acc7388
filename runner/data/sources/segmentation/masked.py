"""Image files whose masks are files too, whatever the layout of those."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import Any

from runner.data import masks
from runner.data.classes import plain
from runner.data.fields import IMAGE, MASK, NO_CLASS, Mask, NamedArrays
from runner.data.jpeg import UPRIGHT, Header
from runner.data.sources.base import BadExample, Request, padded_sets
from runner.data.sources.images import ImageFiles, turned
from runner.data.sources.segmentation.files import MaskFile, described
from runner.data.sources.segmentation.legend import WHITES
from runner.data.sources.segmentation.meaning import MaskSet, legend_of
from runner.data.sources.segmentation.pairs import Pair
from runner.data.sources.segmentation.survey import Seen, survey
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np

log = logging.getLogger(__name__)

_NOISE = "specks of many values, as JPEG's noise or a smooth resizing leaves them"
_MOST_UNUSED = 8


class MaskedImages(ImageFiles):
    """The valid pairs of a set. Opening it checks every mask.

    Args:
        colours: A table of colours or its file, or None to look for one.
        exif: Whether masks were drawn on the image as EXIF turns it. If None, their size tells.
    """

    def __init__(self, found: MaskSet, request: Request, colours: Any, exif: bool | None) -> None:
        pairs = [each for each in found.pairs if isinstance(each, Pair)]
        seen, self._exif, self._advice = survey(pairs), exif, found.advice
        self._legend = legend_of(found, seen, request, colours)
        flaws = [each for each in found.pairs if isinstance(each, BadExample)]
        valid, noisy, labels, self._turns = [], [], [], []
        for pair, each in zip(pairs, seen, strict=True):
            try:
                turn = self._turn(pair, each)
                labels.append(set(self._labels(pair, each)) - {masks.IGNORED})
            except BadExample as error:
                flaws.append(error)
                continue
            valid.append(pair)
            noisy += [pair.mask] * each.is_noisy
            self._turns.append(turn)
        _refuse_or_skip(flaws, request.skip_bad)
        if noisy:
            log.warning("%s: has %s. Each counts as its class.", listing(noisy, 3), _NOISE)
        if request.split == "train" and len(set().union(*labels)) == 1:
            _refuse_ignored_foreground(pairs, seen)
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
                f"{count} classes would be empty. If that value is a slip, mend this file. If the "
                "values are the labels, name them in a classes.txt, or set "
                f"dataset.task.num_classes. If they are shades, they need a table. {self._advice}",
                Origin(self._masks[self.first_with(count - 1) or 0]),
            )
        if count < 2:
            raise UserError(
                "this and all other masks hold no class but 0, so there is nothing to tell apart. "
                "Export them again, with each pixel's class as its value.",
                Origin(self._masks[0]),
            )
        return count

    def annotation_of(self, index: int) -> str:
        return self._masks[index]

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


def _refuse_ignored_foreground(pairs: Sequence[Pair], seen: Sequence[Seen]) -> None:
    for pair, each in zip(pairs, seen, strict=True):
        if not set(WHITES).isdisjoint(each.colours):
            raise UserError(
                "has white, which is ignored, and all masks together hold only one class. If white "
                "is a class, name just two, and mend or remove any mask with a third value.",
                Origin(pair.mask),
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
