"""The `data.yaml` of a YOLO dataset, which names its classes and the images of its splits."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import yaml

from runner.config.text import read_text
from runner.data.classes import MAX_LABELS_BYTES
from runner.data.sources.base import Split
from runner.data.sources.walking import start_of
from runner.errors import Origin, UserError, brief

_SIGN = re.compile(rb"""^\W{0,4}(names|nc)["']?\s*:""", re.MULTILINE)
_KEYS: dict[Split, tuple[str, ...]] = {"train": ("train",), "validate": ("val", "valid", "test")}


def is_data_yaml(path: Path) -> bool:
    """Tells such a file from other YAML files, by its key `names` or `nc`."""
    return path.suffix.lower() in (".yaml", ".yml") and bool(_SIGN.search(start_of(path)))


class DataYaml:
    """The content of one file. All values are text, so a class may be called `no` or `007`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            top = yaml.compose(read_text(path, max_bytes=MAX_LABELS_BYTES), yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            raise UserError(
                f"is no YAML ({getattr(error, 'problem', None) or 'it is damaged'}). Mend it.",
                Origin(str(path), mark.line + 1 if mark else None),
            ) from None
        if not isinstance(top, yaml.MappingNode):
            raise UserError("needs the keys train, val and names.", Origin(str(path)))
        pairs = ((key, node) for key, node in top.value if not node.tag.endswith(":null"))
        self._nodes = {self._text(key): node for key, node in pairs if node.value}

    @property
    def splits(self) -> list[Split]:
        """Those that it gives images for."""
        return [split for split, keys in _KEYS.items() if not self._nodes.keys().isdisjoint(keys)]

    @property
    def has_keypoints(self) -> bool:
        """Whether the numbers after a line's box are the points of a pose, and no polygon."""
        return "kpt_shape" in self._nodes

    def names(self) -> dict[int, str]:
        """Returns the name of each class by its number, in that order. There may be none."""
        if (node := self._nodes.get("names")) is None:
            return {}
        if isinstance(node, yaml.ScalarNode):
            raise UserError("names must be a list, as in [cat, dog].", self._origin(node))
        if isinstance(node, yaml.SequenceNode):
            names = dict(enumerate(map(self._text, node.value)))
        else:
            names = dict(sorted((self._number(k), self._text(name)) for k, name in node.value))
        if len(names) < len(node.value):
            raise UserError(
                "names has a number twice. Give each class its own.", self._origin(node)
            )
        if "nc" in self._nodes and (count := self._number(self._nodes["nc"])) != len(names):
            message = f"nc is {count}, and names has {len(names)} classes. Make them agree."
            raise UserError(message, self._origin(self._nodes["nc"]))
        return names

    def places(self, split: Split) -> Iterator[Path]:
        """Yields the folders and the lists of images of `split`."""
        if (key := next(filter(self._nodes.__contains__, _KEYS[split]), None)) is None:
            raise UserError(f"has no key {_KEYS[split][0]}. Add it.", Origin(str(self.path)))
        roots, node = [self.path.parent], self._nodes[key]
        if "path" in self._nodes:
            roots.insert(0, roots[0] / _posix(self._text(self._nodes["path"])))
        for each in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if (found := locate(self._text(each), roots)) is None:
                raise UserError(
                    f"{key}: found no {brief(self._text(each))}. Give its path from this file's "
                    "folder, or remove the line.",
                    self._origin(each),
                )
            yield found

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
            raise UserError("needs a name or a path here.", self._origin(node))
        return str(node.value).strip()

    def _number(self, node: yaml.Node) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text := self._text(node)):
            raise UserError(f"has {brief(text)} where it needs a number.", self._origin(node))
        return int(text)

    def _origin(self, node: yaml.Node) -> Origin:
        return Origin(str(self.path), node.start_mark.line + 1)


def locate(stated: str, roots: Iterable[Path]) -> Path | None:
    """Returns what a `stated` path leads to from the first of the `roots` that has it.

    Such paths were often written on another machine, so leading folders are dropped until one
    fits. Roboflow writes `../train/images` for `train/images`, which is therefore tried first.
    """
    path, roots = _posix(stated), list(roots)
    tails = [PurePosixPath(*path.parts[start:]) for start in range(1, len(path.parts))]
    # A bare `images` may well be those of another split.
    tails = [tail for tail in tails if str(tail).lower() != "images" or path.parts[:-1] == ("..",)]
    tries = [*tails[:1], path, *tails] if path.parts[:1] == ("..",) else [path, *tails]
    return next(filter(os.path.exists, (root / each for each in tries for root in roots)), None)


def _posix(stated: str) -> PurePosixPath:
    return PurePosixPath(stated.replace("\\", "/"))
