"""Mask folders: a folder of images, and one of masks with the same names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from runner.config.settings import setting
from runner.data.fields import MASK
from runner.data.sources.base import FORMATS, BadExample, Format, Request, Source
from runner.data.sources.segmentation.legend import COLOURS_DOC, Colours
from runner.data.sources.segmentation.masked import MaskedImages
from runner.data.sources.segmentation.meaning import MaskSet
from runner.data.sources.segmentation.pairs import Pair, places_of, the_places
from runner.data.sources.walking import SPLIT_NAME


@FORMATS.register("masks")
class Masks(Format):
    """`images/x.jpg` with `masks/x.png`, in which a pixel's value or colour is its class."""

    holds: ClassVar[tuple[str, ...]] = (MASK,)
    counts_from_zero: ClassVar[bool] = True

    colours: Colours = setting(None, COLOURS_DOC)
    exif: bool | None = setting(
        None, "Whether masks follow an image's EXIF rotation. By default, their size tells."
    )

    def recognises(self, path: Path, head: bytes) -> bool:
        return bool(places_of(path))

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        """Counts images and masks alike. A JPEG file is more likely a photograph than a mask."""
        pairs = (k for places in places_of(folder) for k in places.pairs() if isinstance(k, Pair))
        likely = (pair for pair in pairs if not pair.mask.lower().endswith((".jpg", ".jpeg")))
        paired = {os.path.abspath(file) for pair in likely for file in pair}
        return sum(os.path.abspath(image) in paired for image in images)

    def open(self, request: Request) -> Source:
        def training() -> Iterator[Pair | BadExample]:
            for path in request.training or _training_beside(request.paths[0]):
                for each in places_of(path)[:1]:
                    yield from each.pairs()

        places = list(map(the_places, request.paths))
        pairs = [pair for each in places for pair in each.pairs()]
        found = MaskSet("masks", pairs, places[0].masks, training)
        return MaskedImages(found, request, self.colours, self.exif)


def _training_beside(split: Path) -> list[Path]:
    """Returns the folder that is named like `split`, but for training, if there is one."""
    whole = Path(os.path.abspath(split))
    tops = (top for top in (whole, whole.parent) if SPLIT_NAME.fullmatch(top.name))
    beside = ((each, top) for top in tops for each in sorted(top.parent.glob("[Tt]rain*")))
    return [
        each / whole.relative_to(top) for each, top in beside if SPLIT_NAME.fullmatch(each.name)
    ]
