"""The usual ways in which one folder holds both splits of a dataset."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from runner.data.fields import (
    BOXES,
    LABELS,
)
from runner.data.sources.base import Split
from runner.data.sources.images import is_hidden, is_image
from runner.data.sources.walking import files_below
from runner.errors import Origin, UserError, listing

Splits = dict[Split, Path]

_NAMES: Mapping[Split, tuple[str, ...]] = {
    "train": ("train", "training", "trainval"),
    "validate": ("validate", "validation", "valid", "val", "test"),
}
_HOLDERS = ("annotations", "labels", "images")
_GENERIC = {*_NAMES["train"], *_NAMES["validate"], "annotations", "labels", "imagesets", "main"}
_COCO = re.compile(r"(?:instances_)?(train|val|valid|validation|test)(\d*)\.json")


def splits_in(path: Path, target: str) -> Splits:
    """Returns the splits that `path` holds: none, or training's and perhaps validation's.

    Each kind of data has layouts of its own, so `target` names the field that the task learns.
    """
    return {LABELS: _of_classes, BOXES: _of_boxes}.get(target, _named)(_folders_in(path))


def name_from(path: str) -> str:
    """Names a dataset after its path, skipping generic parts: `flowers/train` gives `flowers`."""
    whole = Path(os.path.abspath(os.path.expanduser(path)))
    fixed = list(itertools.takewhile(lambda part: "*" not in part, whole.parts[1:]))
    # Tools give the annotations of all datasets the same name, so that is not enough.
    is_annotation = whole.suffix.lower() in (".json", ".txt") and "*" not in str(whole)
    file = [Path(fixed.pop()).stem] if is_annotation else []
    folder = next((part for part in reversed(fixed) if part.lower() not in _GENERIC), "data")
    return "-".join([folder, *file])


def _named(entries: Mapping[str, Path]) -> Splits:
    """Picks the splits among `entries` by their names."""
    if "trainval" in entries and "train" not in entries:  # It includes val.
        entries = {name: path for name, path in entries.items() if name != "val"}
    found = {
        split: next(entries[name] for name in names if name in entries)
        for split, names in _NAMES.items()
        if any(name in entries for name in names)
    }
    return found if "train" in found else {}


def _of_classes(folders: Mapping[str, Path]) -> Splits:
    """Finds the splits of a classification dataset among `folders`, keyed by lower-case name."""
    # A test folder often has no classes, and is then no use for validation.
    bare = (*_NAMES["train"], "test")
    found = _named({k: path for k, path in folders.items() if k not in bare or _folders_in(path)})
    # A class may be called train too. It then holds images itself, as do the folders beside it.
    others = (path for name, path in folders.items() if name not in _GENERIC)
    return {} if found and _has_images(found["train"]) and any(map(_has_images, others)) else found


def _of_boxes(folders: Mapping[str, Path]) -> Splits:
    return next(filter(None, _box_layouts(folders)), {})


def _box_layouts(folders: Mapping[str, Path]) -> Iterator[Splits]:
    """Yields the splits, if any, under each layout of detection data: VOC, COCO, plain folders."""
    if "imagesets" in folders and (main := _folders_in(folders["imagesets"]).get("main")):
        lists = {file.stem.lower(): file for file in main.glob("*.txt")}
        if not (found := _named(lists)) and len(lists) > 1:
            raise _unclear(main, lists.values())
        yield found
    for folder in (folders[name] for name in _HOLDERS if name in folders):
        yield _named(_coco_files(folder))
        yield _named({k: path for k, path in _folders_in(folder).items() if _is_annotated(path)})
    yield _named({k: path for k, path in folders.items() if k != "test" or _is_annotated(path)})


def _coco_files(folder: Path) -> dict[str, Path]:
    """Returns `instances_val2017.json` or `val.json` under `val`, and so on."""
    matches = {file: _COCO.fullmatch(file.name.lower()) for file in folder.glob("*")}
    parts = {file: match.groups() for file, match in matches.items() if match}
    files = {name: file for file, (name, _) in parts.items()}
    if len(files) < len(parts) or len({year for _, year in parts.values()}) > 1:
        raise _unclear(folder, parts)
    return files


def _is_annotated(folder: Path) -> bool:
    return any(file.lower().endswith((".xml", ".json")) for file in files_below(str(folder)))


def _unclear(folder: Path, files: Iterable[Path]) -> UserError:
    return UserError(
        f"holds {listing(sorted(file.name for file in files))}. Name those to use in "
        "dataset.path.train and .validate.",
        Origin(str(folder)),
    )


def _folders_in(path: Path) -> dict[str, Path]:
    shown = (each for each in path.glob("*") if not is_hidden(each.name))
    return {each.name.lower(): each for each in shown if each.is_dir()}


def _has_images(path: Path) -> bool:
    return any(not is_hidden(each.name) and is_image(str(each)) for each in path.glob("*"))
