"""The usual ways in which one folder holds both splits of a dataset."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from runner.data.fields import (
    BOXES,
    LABELS,
    MASK,
    kinds_of,
)
from runner.data.sources.annotations.data_yaml import DataYaml, is_data_yaml
from runner.data.sources.annotations.yolo import Yolo
from runner.data.sources.base import Split
from runner.data.sources.folders import has_images
from runner.data.sources.imagenet.truth import SYNSET, VALIDATION_IMAGE
from runner.data.sources.images import is_hidden, is_image
from runner.data.sources.recognition import is_recognised
from runner.data.sources.segmentation.pairs import IMAGES, places_of
from runner.data.sources.shards.naming import shards_in
from runner.data.sources.walking import files_below, warn_of_dead_link
from runner.errors import Origin, UserError, listing

T = TypeVar("T")
Splits = dict[Split, Path]
SplitFiles = dict[Split, list[Path]]

_NAMES: Mapping[Split, tuple[str, ...]] = {
    "train": ("train", "training", "trainval"),
    "validate": ("validate", "validation", "valid", "val", "test"),
}
_HOLDERS = ("annotations", "labels", "images")
_VOC_LISTS = {BOXES: "main", MASK: "segmentation"}
"""For each target that annotations give, the folder in ImageSets/ that lists its splits."""
_GENERIC = {*_NAMES["train"], *_NAMES["validate"], "annotations", "labels", "imagesets", "main"}
_AROUND_TABLES = {"data", "dataset", "images", "meta", "metadata"}
_COCO = re.compile(r"(?:instances_)?(train|val|valid|validation|test)(\d*)\.json")
_IMAGENET = re.compile(r"ilsvrc2012_img_(train|val)(\.tar)?")
_WRAPPER = re.compile(r"data|ilsvrc.*|cls-loc|imagenet.*|\d+\.\d+\.\d+")
"""The folders that Kaggle, Hugging Face and TensorFlow Datasets put around the splits."""
_MAX_WRAPPERS = 4


def splits_in(path: Path, target: str, *, as_published: bool = True) -> SplitFiles:
    """Returns the files or folders of each split that `path` holds. There may be none.

    Args:
        target: The field that the task learns. Each kind of data has layouts of its own.
        as_published: Whether to look for shards and archives too, and into folders around them.
    """
    is_annotated = target in _VOC_LISTS
    if not path.is_dir():
        found = _of_data_yaml(path) if is_annotated and is_data_yaml(path) else {}
        return {split: [part] for split, part in found.items()}
    folders = _folders_in(path)
    if is_annotated:
        found = next(filter(None, _annotated_layouts(path, folders, target)), {})
    else:
        found = _of_classes(folders) if target == LABELS else _named(folders)
    if not as_published:
        return {split: [part] for split, part in found.items()}
    # A folder called training may hold only configuration files, with the data beside it.
    has_data = any(_holds_data(part, target) for part in found.values())
    if has_data or (found and not is_recognised(path, kinds_of(target))):
        return _completed(found, path)
    if target != LABELS or _are_classes(folders):
        return {}
    level = [path]
    for _ in range(_MAX_WRAPPERS + 1):
        held = {folder: splits for folder in level if (splits := _published(folder))}
        if len(held) > 1:
            raise _unclear(path, held)
        if held:
            return next(iter(held.values()))
        level = [inner for folder in level for inner in _wrappers_in(folder)]
    return {}


def name_from(path: str, *, is_table: bool = False) -> str:
    """Names a dataset after its path, skipping generic parts: `flowers/train` gives `flowers`."""
    whole = Path(os.path.abspath(os.path.expanduser(path)))
    fixed = list(itertools.takewhile(lambda part: "*" not in part, whole.parts[1:]))
    # Tools give the annotations of all datasets the same name, so that is not enough.
    is_annotation = is_table or whole.suffix.lower() in (".json", ".txt", ".yaml", ".yml")
    file = [Path(fixed.pop()).stem] if is_annotation and "*" not in str(whole) else []
    generic = _GENERIC | _AROUND_TABLES if is_table else _GENERIC
    folder = next((part for part in reversed(fixed) if part.lower() not in generic), "data")
    return "-".join([folder, *file])


def _holds_data(part: Path, target: str) -> bool:
    """Tells whether what is named like a split is one. If it is a file, its name is enough."""
    if not part.is_dir() or (target == LABELS and has_images(part)):
        return True
    return is_recognised(part, kinds_of(target))


def _named(entries: Mapping[str, Path]) -> Splits:
    """Picks the splits among `entries` by their names. One of them must be for training."""
    if "trainval" in entries and "train" not in entries:  # It includes val.
        entries = {name: path for name, path in entries.items() if name != "val"}
    found = _by_split(entries)
    return found if "train" in found else {}


def _by_split(entries: Mapping[str, T]) -> dict[Split, T]:
    return {
        split: next(entries[name] for name in names if name in entries)
        for split, names in _NAMES.items()
        if any(name in entries for name in names)
    }


def _published(folder: Path) -> SplitFiles:
    """Returns the splits directly in `folder`. People often fetch only the one for validation."""
    folders = _folders_in(folder)
    if usual := _of_classes(folders):
        return _completed(usual, folder)
    found = {
        name: [path]
        for name, path in folders.items()
        if name in _GENERIC and (shards_in(path) or _is_of_imagenet(path))
    }
    shards = {series: files for series, files in shards_in(folder).items() if series.split}
    if len({series.dataset for series in shards}) > 1:
        raise _unclear(folder, (files[0] for files in shards.values()))
    found = _official_in(folder) | found
    return _by_split(found | {series.split: files for series, files in shards.items()})


def _official_in(folder: Path) -> dict[str, list[Path]]:
    """Returns ImageNet's archives under `train` and `val`, or the folders of the same names."""
    paths = sorted(folder.glob("[Ii]*"), reverse=True)  # So a folder replaces its archive.
    return {match[1]: [each] for each in paths if (match := _IMAGENET.fullmatch(each.name.lower()))}


def _completed(found: Splits, folder: Path) -> SplitFiles:
    """Returns the `found` splits, with ImageNet's archive for one that is missing or empty."""
    archives = _by_split(_official_in(folder))
    kept = {k: [path] for k, path in found.items() if k not in archives or not is_empty(path)}
    return archives | kept


def is_empty(path: Path) -> bool:
    """Tells whether `path` is a folder that shows nothing."""
    return path.is_dir() and all(is_hidden(each.name) for each in path.iterdir())


def _wrappers_in(folder: Path) -> list[Path]:
    """Returns the folders in `folder` that may hold the splits."""
    folders = _folders_in(folder)
    return [path for name, path in folders.items() if len(folders) == 1 or _WRAPPER.fullmatch(name)]


def _are_classes(folders: Mapping[str, Path]) -> bool:
    """Tells whether at least two of the `folders` hold images themselves, and are no splits."""
    others = (path for name, path in folders.items() if name not in _GENERIC)
    others = (path for path in others if not path.name.lower().startswith("ilsvrc"))
    return len(list(itertools.islice(filter(_has_images, others), 2))) == 2


def _of_classes(folders: Mapping[str, Path]) -> Splits:
    """Finds the splits of a classification dataset among `folders`, keyed by lower-case name."""
    # A test folder often has no classes, and is then no use for validation.
    bare = (*_NAMES["train"], "test")
    found = _named({k: path for k, path in folders.items() if k not in bare or _folders_in(path)})
    # A class may be called train too. It then holds images itself, as do the folders beside it.
    others = (path for name, path in folders.items() if name not in _GENERIC)
    return {} if found and _has_images(found["train"]) and any(map(_has_images, others)) else found


def _annotated_layouts(path: Path, folders: Mapping[str, Path], target: str) -> Iterator[Splits]:
    """Yields the splits, if any, under each layout of boxes or masks. `folders` lie in `path`."""

    def has_labels(part: Path) -> bool:
        return _is_annotated(part) or is_recognised(part, kinds_of(target))

    def among(parts: Mapping[str, Path], fits: Callable[[Path], object]) -> Splits:
        """Only `test` may be passed over for having no labels. Of `val`, that is an error."""
        found = _named({k: part for k, part in parts.items() if k != "test" or fits(part)})
        return found if found and fits(found["train"]) else {}

    sets = _folders_in(folders["imagesets"]) if "imagesets" in folders else {}
    if listed := sets.get(_VOC_LISTS[target]):
        if not (found := _named(lists := _lists_in(listed))) and len(lists) > 1:
            raise _unclear(listed, lists.values())
        yield found
    images = [_folders_in(folder) for name, folder in folders.items() if IMAGES.fullmatch(name)]
    if target == MASK:
        yield from (among(parts, places_of) for parts in (*images, folders))
    for folder in (folders[name] for name in _HOLDERS if name in folders):
        yield _named(_coco_files(folder))
        yield _named({k: part for k, part in _folders_in(folder).items() if _is_annotated(part)})
    yield among(folders, _is_annotated)
    yield _of_yolo(path)
    yield from (among(parts, has_labels) for parts in images)
    yield _named({k: part for k, part in folders.items() if k != "test" or has_labels(part)})


def _of_yolo(folder: Path) -> Splits:
    """Finds the splits that a data.yaml gives, or else Darknet's lists of images."""
    files = [file for file in sorted(folder.glob("*.[Yy]*[Ll]")) if is_data_yaml(file)]
    files = [file for file in files if file.stem.lower() == "data"] or files
    lists = {k: file for k, file in _lists_in(folder).items() if k in _GENERIC}
    if not (files or lists) or not Yolo().recognises(folder, b""):
        return {}
    if len(described := {file: splits for file in files if (splits := _of_data_yaml(file))}) > 1:
        raise _unclear(folder, described)
    lists = {name: file for name, file in lists.items() if Yolo().recognises(file, b"")}
    return next(iter(described.values()), None) or _named(lists)


def _of_data_yaml(file: Path) -> Splits:
    """The file stands for each of its splits, since the format needs its names too."""
    return dict.fromkeys(DataYaml(file).splits, file)


def _lists_in(folder: Path) -> dict[str, Path]:
    return {file.stem.lower(): file for file in folder.glob("*.txt")}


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
    with suppress(OSError), os.scandir(path) as found:
        shown = [each for each in found if not is_hidden(each.name)]
        for each in shown:
            if each.name.lower() in _GENERIC:  # Otherwise a split would go missing unnoticed.
                warn_of_dead_link(each.path)
        return {each.name.lower(): Path(each.path) for each in shown if each.is_dir()}
    return {}


def _has_images(path: Path) -> bool:
    with suppress(OSError), os.scandir(path) as found:
        return any(not is_hidden(each.name) and is_image(each.path) for each in found)
    return False


def _is_of_imagenet(folder: Path) -> bool:
    names = (each.name for each in folder.glob("*"))
    return any(VALIDATION_IMAGE.match(name) or SYNSET.match(name) for name in names)
