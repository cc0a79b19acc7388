"""Finds the folders of images and of masks, and which mask belongs to which image."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from runner.data.classes import plain
from runner.data.sources.base import BadExample
from runner.data.sources.images import SUFFIXES
from runner.data.sources.walking import entries, files_below
from runner.errors import Origin, UserError, listing

IMAGES = re.compile(r"images?|imgs?|jpegimages|photos|img_dir", re.IGNORECASE)
_MASK = r"masks?|labels?|annot(ations?)?|ann_dir|segmentations?|gt|ground[-_ ]?truth|trimaps"
_MASKS = re.compile(_MASK, re.IGNORECASE)
_ENDING = re.compile(r"[-_. ](mask|gt|seg|segmentation|labels?|labelids|annotation|l|m|p)$")
_LOOKED_AT = 500
"""The files of a folder among which masks must show, if they lie beside their images."""


class Pair(NamedTuple):
    """The paths of an image and of its mask."""

    image: str
    mask: str


class Places(NamedTuple):
    """A folder of images and the folder of their masks, which may be the same one."""

    images: Path
    masks: Path

    def pairs(self) -> Iterator[Pair | BadExample]:
        """Yields each image with its mask, and an error for each file that lacks its partner."""
        images, masks = list(pictures_below(self.images)), list(pictures_below(self.masks))
        if self.images == self.masks:
            masks = _masks_among(images)
            images = sorted(set(images) - set(masks), key=plain)
        found: dict[str, list[str]] = {_name(image, self.images): [] for image in images}
        strays: list[str] = []
        for mask in masks:
            names = _names_of_image(_name(mask, self.masks))[self.images == self.masks :]
            next((found[name] for name in names if name in found), strays).append(mask)
        owners: dict[str, str] = {}
        for image in images:
            own = found[name := _name(image, self.images)]
            if (owner := owners.setdefault(name, image)) != image:
                yield BadExample(f"has the name of {owner}, so one mask would fit both.", image)
            elif len(own) > 1:
                yield BadExample(f"has several masks: {listing(own, 3)}.", image)
            elif own:
                yield Pair(image, own[0])
            else:
                yield BadExample(f"has no mask of its name in {self.masks}.", image)
        for mask in strays:
            yield BadExample(f"is a mask with no image of its name in {self.images}.", mask)


def places_of(path: Path) -> list[Places]:
    """Returns each way in which the folder `path` is, or holds, images and masks."""
    if not path.is_dir():
        return []
    for ways in (_inside(path), _mirrored(path), _by_ending(path)):
        if found := [each for each in ways if all(map(_has_pictures, each))]:
            return found
    first = list(itertools.islice(pictures_below(path), _LOOKED_AT))
    return [Places(path, path)] if _masks_among(first) else []


def the_places(path: Path) -> Places:
    """Returns the one way in which `path` has images and masks, or raises a UserError."""
    found = places_of(path)
    if len(found) == 1:
        return found[0]
    message = "holds no images with masks, as in images/1.jpg and masks/1.png."
    if found:
        message = f"has masks in {listing(each.masks for each in found)}. Name one of those."
    raise UserError(message, Origin(str(path)))


def pictures_below(folder: Path) -> Iterator[str]:
    """Yields the files at any depth that are named as images are."""
    files = files_below(str(folder))
    return (file for file in files if os.path.splitext(file)[1].lower() in SUFFIXES)


def _inside(folder: Path) -> Iterator[Places]:
    """`images/` and `masks/` in `folder`. A single other folder may have any name."""
    inner = _folders_in(folder)
    if masks := [each for each in inner if _MASKS.fullmatch(each.name)]:
        images = _images_among(inner)
        yield from (Places(images, each) for each in masks if images)


def _mirrored(folder: Path) -> Iterator[Places]:
    """`folder` is `images/` or `masks/`, or a split of one, and the other lies beside that."""
    whole = folder if len(folder.parts) > 2 else Path(os.path.abspath(folder))
    for top in (whole, whole.parent):
        rest = whole.relative_to(top)
        if IMAGES.fullmatch(top.name):
            masks = (each for each in _folders_in(top.parent) if _MASKS.fullmatch(each.name))
            yield from (Places(folder, each / rest) for each in masks)
        elif _MASKS.fullmatch(top.name) and (images := _images_among(_folders_in(top.parent))):
            yield Places(images / rest, folder)


def _by_ending(folder: Path) -> Iterator[Places]:
    """`train/` or `train_images/` beside `train_masks/` or `trainannot/`."""
    whole = Path(os.path.abspath(folder))
    stem = re.sub(r"[-_ ](images|imgs)$", "", whole.name, flags=re.IGNORECASE)
    name = re.compile(rf"{re.escape(stem)}[-_ ]?({_MASK})", re.IGNORECASE)
    beside = _folders_in(whole.parent) if os.access(whole.parent, os.R_OK) else []
    return (Places(folder, each) for each in beside if name.fullmatch(each.name))


def _images_among(folders: list[Path]) -> Path | None:
    named = [each for each in folders if IMAGES.fullmatch(each.name)]
    others = (each for each in folders if not _MASKS.fullmatch(each.name) and _has_pictures(each))
    found = named or list(itertools.islice(others, 2))
    return found[0] if len(found) == 1 else None


def _masks_among(files: Iterable[str]) -> list[str]:
    """Returns those `files` that are named after another, with an ending such as `_mask`."""
    names = {file: os.path.splitext(file)[0].casefold() for file in files}
    known = set(names.values())
    return [k for k, name in names.items() if not known.isdisjoint(_names_of_image(name)[1:])]


def _names_of_image(mask: str) -> list[str]:
    """Returns what the image of a mask may be called, first of all the mask's own name."""
    bare = _ENDING.sub("", mask)
    stem, suffix = os.path.splitext(bare)
    return list(dict.fromkeys([mask, bare, stem if suffix in SUFFIXES else bare]))


def _name(file: str, folder: Path) -> str:
    """Returns a file's path below `folder`, without its suffix and its letter case."""
    return plain(os.path.splitext(file[len(str(folder)) :])[0]).casefold()


def _folders_in(folder: Path) -> list[Path]:
    return [Path(each.path) for each in entries(str(folder)) if each.is_dir()]


def _has_pictures(folder: Path) -> bool:
    return folder.is_dir() and any(pictures_below(folder))
