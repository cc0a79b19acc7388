"""Kinds of table that runner recognises and does not read.

Knowing them keeps their folders from being taken for classes, and lets an error say what was seen.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.data.sources.walking import files_below, start_of

TABLE_SUFFIXES = (".jsonl", ".xlsx", ".xls", ".ods")
TABLE_REMEDY = "Save it as CSV, with a column of files and one of labels."
_MAX_TABLE_BYTES = 1 << 25
_MOST_FILES = 20
"""How many files are looked into."""


def json_lines(folder: Path, images: Sequence[Path]) -> Iterator[tuple[Path, int]]:
    """Yields the files of JSON Lines that label most of the `images`, each with how many it does.

    Hugging Face's folders of images have such files.
    """
    files = (Path(each) for each in files_below(str(folder)) if each.lower().endswith(".jsonl"))
    for file in itertools.islice(files, _MOST_FILES):
        words = set(re.split(rb'["/\\]', start_of(file, _MAX_TABLE_BYTES)))
        count = sum(os.fsencode(image.name) in words for image in images)
        if 2 * count > len(images) and not words.isdisjoint((b"label", b"labels", b"class")):
            yield file, count
