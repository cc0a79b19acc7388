"""Finds the image that a table's cell names, with or without its folder and its suffix."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from runner.data.classes import plain
from runner.data.sources.images import SUFFIXES, is_hidden, is_image

_SUFFIXES = tuple(SUFFIXES)


class Finder:
    """Looks for images at any depth below `root`, which it lists only if a name is no path.

    It makes no call of the system for each name, which a million rows could not afford.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = "" if root == Path() else os.path.join(root, "")
        self._listed: dict[str, tuple[str, frozenset[str]]] = {}

    def at_path(self, cell: str) -> Sequence[str]:
        """Returns the image whose path is `cell`, absolute or from the root, if there is one."""
        folder, slash, name = cell.replace("\\", "/").rpartition("/")
        if (listed := self._listed.get(folder + slash)) is None:
            listed = self._listed[folder + slash] = self._list(folder + slash)
        prefix, names = listed
        return (prefix + name,) if name in names and _is_image(prefix + name) else ()

    def matches(self, cell: str) -> Sequence[str]:
        """Returns the images that `cell` may mean. Letter case counts where it tells them apart."""
        if found := self.at_path(cell):
            return found
        cell = plain(cell).replace("\\", "/").removeprefix("./")
        folder, _, name = cell.rpartition("/")
        found = self._by_name.get(name.casefold(), ())
        if folder:
            found = [path for path in found if self._lies_in(path, folder.casefold())]
        if len(found) > 1:
            found = [path for path in found if name in _names_of(path)] or found
        return found

    def names_image(self, cell: str) -> bool:
        """Tells whether `cell` is the name of an image, even of one that is missing."""
        return has_image_suffix(cell) or bool(self.matches(cell))

    def _list(self, folder: str) -> tuple[str, frozenset[str]]:
        """Returns how the paths in a cell's `folder` begin, and the names in it."""
        path = os.path.normpath(os.path.join(self.root, os.path.expanduser(folder)))
        if (inner := Path(os.path.abspath(path))).is_relative_to(root := self.root.absolute()):
            path = str(self.root / inner.relative_to(root))  # So one file has one path.
        with suppress(OSError, ValueError):
            return "" if path == os.curdir else os.path.join(path, ""), frozenset(os.listdir(path))
        return "", frozenset()

    def _lies_in(self, path: str, folder: str) -> bool:
        """Tells whether a cell's `folder` ends the image's, or is its place on another disk."""
        inner = plain(path[len(self._prefix) :]).casefold().rpartition("/")[0]
        own = inner or self.root.absolute().name.casefold()
        return f"/{inner}".endswith(f"/{folder.lstrip('/')}") or f"/{folder}".endswith(f"/{own}")

    @cached_property
    def _by_name(self) -> dict[str, tuple[str, ...]]:
        """All the images, by their names in lower case, with and without the suffix."""
        index: dict[str, tuple[str, ...]] = {}
        namesakes: dict[str, list[str]] = {}
        seen: set[str] = set()
        for folder, inner, files in os.walk(self.root, followlinks=True):
            is_new = (real := os.path.realpath(folder)) not in seen  # Links may loop.
            seen.add(real)
            inner[:] = sorted(name for name in inner if is_new and not is_hidden(name))
            prefix = self._prefix + os.path.join(folder, "")[len(os.path.join(self.root, "")) :]
            for file in files if is_new else ():
                if not is_hidden(file) and _is_image(path := prefix + file):
                    alone = (path,)
                    for name in _names_of(file.casefold()):
                        if (first := index.setdefault(name, alone)) is not alone:
                            namesakes.setdefault(name, [*first]).append(path)
        index.update({name: tuple(sorted(paths)) for name, paths in namesakes.items()})
        return index


def has_image_suffix(name: str) -> bool:
    """Tells whether `name` ends as an image file's does."""
    return name.lower().endswith(_SUFFIXES)


def _is_image(path: str) -> bool:
    return has_image_suffix(path) or is_image(path)


def _names_of(path: str) -> tuple[str, ...]:
    """Returns a file's name, and that without its suffix if it has one."""
    name = plain(path.rpartition("/")[2])
    stem = name.rpartition(".")[0]
    return (name, stem) if stem else (name,)
