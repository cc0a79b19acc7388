"""The synsets of ImageNet's validation images, from Kaggle's table or from the devkit.

That file is looked for in the images' folder, and in up to four above it.
"""

from __future__ import annotations

import io
import logging
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from runner.config.text import decode_text, read_text
from runner.data.sources.walking import entries
from runner.errors import Origin, UserError, brief, listing

log = logging.getLogger(__name__)

VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_(\d{8})", re.IGNORECASE)
SYNSET = re.compile(r"n\d{8}", re.IGNORECASE)

_TABLE, _DEVKIT = "LOC_val_solution.csv", "ILSVRC2012_devkit_t12"
_IDS, _META = "data/ILSVRC2012_validation_ground_truth.txt", "data/meta.mat"
_FROM_KAGGLE = "comes with Kaggle's imagenet-object-localization-challenge"
_FROM_IMAGENET = "is the development kit for tasks 1 and 2 of ILSVRC 2012, from image-net.org"
_LEVELS = 5
"""How far above the images to look. Kaggle has them in ILSVRC/Data/CLS-LOC/val."""
_MAX_BYTES = 1 << 26


def synsets_of(images: Sequence[str], place: Path) -> list[str]:
    """Returns the synset of each of the `images`, which are names of files in `place`."""
    file = _find(place)
    is_table = file.name.lower() == _TABLE.lower()
    known = _from_table(file) if is_table else _from_devkit(file)
    numbers = [int(m[1]) if (m := VALIDATION_IMAGE.match(name)) else None for name in images]
    if lacking := [name for name, each in zip(images, numbers, strict=True) if each not in known]:
        raise UserError(
            f"has no label for {len(lacking):,} of the {len(images):,} images in {place}: "
            f"{listing(lacking, 2)}. {_remedy(is_table)}",
            Origin(str(file if is_table else file / _IDS)),
        )
    if absent := len(known) - len(set(numbers)):
        log.warning(
            "%s lacks %s of the %s images that %s lists, so scores are for the rest. Finish "
            "unpacking it.",
            *(place, f"{absent:,}", f"{len(known):,}", file.name),
        )
    return [known[number] for number in numbers if number is not None]


def _remedy(is_table: bool) -> str:
    name, source = (_TABLE, _FROM_KAGGLE) if is_table else (f"{_DEVKIT}.tar.gz", _FROM_IMAGENET)
    return f"Fetch {name} again. It {source}."


def _find(place: Path) -> Path:
    """Returns the nearest file of labels in or above `place`, or above what it is a link to."""
    wanted = [name.lower() for name in (_TABLE, f"{_DEVKIT}.tar.gz", f"{_DEVKIT}.tar", _DEVKIT)]
    for start in (Path(os.path.abspath(place)), place.resolve()):
        for folder in [start, *start.parents][:_LEVELS]:
            if folder.is_dir() and os.access(folder, os.R_OK):
                found = {each.name.lower(): Path(each.path) for each in entries(str(folder))}
                for name in filter(found.__contains__, wanted):
                    return found[name]
    raise UserError(
        "holds ImageNet's validation images, and their labels are missing. Put one of these in "
        f"a folder above them: {_TABLE}, which {_FROM_KAGGLE}; or {_DEVKIT}.tar.gz, which "
        f"{_FROM_IMAGENET}.",
        Origin(str(place)),
    )


def _from_table(file: Path) -> dict[int, str]:
    """Returns the synset by each image's number. A row has its name, then a synset for each box."""
    known: dict[int, str] = {}
    for line, row in enumerate(read_text(file, max_bytes=_MAX_BYTES).split("\n"), 1):
        # Neither cell can hold a delimiter, so it does not matter which a spreadsheet has used.
        if image := VALIDATION_IMAGE.search(row):
            synsets = {each.lower() for each in SYNSET.findall(row)}
            if len(synsets) != 1 or known.setdefault(int(image[1]), min(synsets)) not in synsets:
                raise UserError(
                    f"{brief(row)} should give the image its one synset. {_remedy(True)}",
                    Origin(str(file), line),
                )
    return known


def _from_devkit(devkit: Path) -> dict[int, str]:
    """Returns the synset by each image's number, which is a line of the devkit's list of ids."""
    ids, meta = _devkit_files(devkit)
    synsets = _synsets_by_id(meta, devkit / _META)
    known: dict[int, str] = {}
    for line, text in enumerate(decode_text(ids, devkit / _IDS).rstrip().split("\n"), 1):
        if text.strip() not in synsets:
            raise UserError(
                f"{brief(text)} is no ILSVRC2012_ID in {_META}. {_remedy(False)}",
                Origin(str(devkit / _IDS), line),
            )
        known[line] = synsets[text.strip()]
    return known


def _devkit_files(devkit: Path) -> tuple[bytes, bytes]:
    """Returns the list of ids and meta.mat, from the devkit's archive or its unpacked folder."""
    import tarfile

    found: dict[str, bytes] = {}
    try:
        if devkit.is_dir():
            found = {k: (devkit / k).read_bytes() for k in (_IDS, _META) if (devkit / k).exists()}
        else:
            with tarfile.open(devkit) as archive:
                for member in archive:
                    name = "/".join(member.name.split("/")[-2:])
                    if name in (_IDS, _META) and (file := archive.extractfile(member)):
                        found[name] = file.read(_MAX_BYTES)
    except (OSError, EOFError, zlib.error, tarfile.TarError):
        raise UserError(f"is damaged. {_remedy(False)}", Origin(str(devkit))) from None
    for name in {_IDS, _META} - found.keys():
        raise UserError(f"lacks {name}. {_remedy(False)}", Origin(str(devkit)))
    return found[_IDS], found[_META]


def _synsets_by_id(meta: bytes, place: Path) -> dict[str, str]:
    """Reads meta.mat. Its ids are not in the order of the synsets: 1 is n02119789."""
    from scipy.io import loadmat

    try:
        rows = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"].ravel()
        return {str(int(row["ILSVRC2012_ID"])): str(row["WNID"]) for row in rows}
    except Exception:  # SciPy raises many kinds of error for a damaged file.
        raise UserError(f"is damaged. {_remedy(False)}", Origin(str(place))) from None
