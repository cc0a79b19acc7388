"""The base classes for reading data: a `Format` opens files as a `Source` of examples.

An example is made of named "fields": its image, and others such as its label or its boxes.
"""

from __future__ import annotations

import gzip
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, ClassVar, Literal, NamedTuple, cast

from runner.config.registry import Registry
from runner.config.settings import Component
from runner.data.boxes import MAX_BOXES
from runner.data.fields import (
    IMAGE,
    LABELS,
    NO_CLASS,
    Field,
    Image,
    Kinds,
    Label,
    NamedArrays,
    Values,
)
from runner.data.jpeg import Header
from runner.errors import Origin, UserError
from runner.lazy import Array, np

Split = Literal["train", "validate", "test"]
SPLITS: tuple[Split, ...] = ("train", "validate")
"""The splits of a dataset. The `test` action reads system.search_path.run.inputs instead."""

Spellings = Mapping[tuple[int, str], int]
"""For each label and the text beside it, which may be empty, the first example that has both."""


class BadExample(UserError):
    """One example cannot be used, though the others may be fine."""

    def __init__(self, cause: str, place: Origin | str) -> None:
        origin = Origin(place) if isinstance(place, str) else place
        super().__init__(f"{cause} Mend or remove it, or set dataset.skip_bad=true.", origin)
        self.cause, self.summary = cause, f"{origin}: {cause}"


def check_box_count(count: int, name: str) -> None:
    """Refuses an example with more boxes than a batch can hold."""
    if count > MAX_BOXES:
        raise BadExample(f"has {count:,} boxes, past the limit of {MAX_BOXES:,}.", Origin(name))


def padded_sets(labels: Sequence[Collection[int]]) -> Array:
    """Returns the `labels` of each example as `Source.label_sets` has them."""
    sets = np.full((len(labels), max([1, *map(len, labels)])), NO_CLASS, np.int64)
    for row, own in zip(sets, labels, strict=True):
        row[: len(own)] = sorted(own)
    return sets


class Span(NamedTuple):
    """The range of bytes in a file that holds one encoded image."""

    path: str
    offset: int
    size: int


class Source(ABC):
    """Examples that can be read by index, from any thread.

    Attributes:
        fields: The parts of an example by name: the image, and at least those that were asked for.
        class_names: What the labels stand for, if the source itself names them.
        parent_classes: Those of the `class_names` that only group others, and have no example.
        fetches_cheaply: Whether `read_encoded`, or failing that `read`, does no more than fetch
            stored bytes. A plug-in's source may decode, or do anything else.
        mended: For each kind of flaw that opening the files mended or passed over, the places
            that have it. `data-info` lists them, after a count and the key.
        validation: The examples that the same files mark for validation, which it does not hold.
    """

    fields: Mapping[str, Field]
    class_names: tuple[str, ...] = ()
    parent_classes: frozenset[str] = frozenset()
    fetches_cheaply: bool = True
    mended: Mapping[str, Sequence[Origin | str]] = {}
    validation: Source | None = None

    @property
    def image(self) -> Image:
        """The field that every source has."""
        return cast(Image, self.fields[IMAGE])

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: Array) -> NamedArrays:
        """Returns the examples at `indices`, or raises BadExample.

        Where the images differ in size, it is asked for one at a time.
        """

    @abstractmethod
    def name_of(self, index: int) -> str:
        """Says where a user would find an example."""

    def annotation_of(self, index: int) -> str:
        """Says where a user would find an example's labels."""
        return self.name_of(index)

    @cached_property
    def labels(self) -> Array:
        """Every example's label, or NO_CLASS. A subclass that knows them already can set this."""
        each = (self.read(np.array([index])).get(LABELS, [NO_CLASS]) for index in range(len(self)))
        return np.array([found[0] for found in each], np.int64)

    @cached_property
    def label_sets(self) -> Array:
        """Every example's labels as [N, most], with NO_CLASS in the places that hold none.

        A source of the field LABEL_SET sets this. For any other, it is `labels` as one column.
        """
        return self.labels[:, None]

    def count_labels(self) -> int:
        """Returns one more than the highest label of any example or box."""
        return int(self.labels.max()) + 1

    def first_with(self, label: int) -> int | None:
        """Returns the index of an example that has `label`, if there is one."""
        return next(map(int, np.flatnonzero((self.label_sets == label).any(axis=1))), None)

    def spellings(self, *, of_all: bool) -> Spellings:
        """Returns the class names that examples store beside their labels: all, or a sample."""
        return {}

    def key_of(self, index: int) -> str:
        """Identifies an example in a way that survives moving or copying the data."""
        return str(index)

    def read_encoded(self, indices: Array) -> NamedArrays | None:
        """Like `read`, but leaves each image as the bytes of its file, in an array of objects.

        It takes any number of `indices`. Returns None if the images are not stored as files.
        """
        return None

    def span_of(self, index: int) -> Span | None:
        """Returns where an encoded image lies, or None if only reading it tells. Raises OSError."""
        return None

    def orientation_of(self, index: int, header: Header) -> int:
        """Returns the EXIF orientation that `read` gives a JPEG file, or raises as it would."""
        return header.orientation


@dataclass(frozen=True)
class Request:
    """What a format is asked to open.

    Attributes:
        channels: The number of channels that image files are decoded to.
        num_classes: Labels must lie below this, if it is known.
        skip_bad: Whether to pass over damage, rather than refuse it.
        fields: What is needed besides the image. In a dataset, the first is what the task learns.
        training: The training data, if this is another split. Where only the data itself tells
            what its values mean, that decides.
    """

    paths: tuple[Path, ...]
    split: Split
    channels: int
    num_classes: int | None = None
    skip_bad: bool = False
    fields: Kinds = field(default_factory=lambda: {LABELS: Label})
    training: tuple[Path, ...] = ()


class Format(Component):
    """A way of storing examples."""

    holds: ClassVar[tuple[str, ...]] = (LABELS,)
    """The names of the fields that it can give besides the image."""
    holds_any_values: ClassVar[bool] = False
    """Whether it can also give `Values` under whatever name is asked for."""
    names_classes: ClassVar[bool] = True
    """Whether its sources may have `class_names`, and so must be opened to learn the classes."""
    counts_from_zero: ClassVar[bool] = False
    """Whether label 0 is always the first class, even where the task expects a background."""
    is_asked_first: ClassVar[bool] = False
    """Whether it may claim files before the other formats, as a plug-in's does."""
    spells_classes: ClassVar[bool] = False
    """Whether its sources number their classes, and may have `spellings` as well."""
    only_guesses: ClassVar[bool] = False
    """Whether its files have no signature, so that any other format's claim is better."""
    marks_validation: ClassVar[bool] = False
    """Whether its training sources may have a `validation`, so that only opening them tells."""

    @classmethod
    def lacks(cls, fields: Kinds) -> list[str]:
        """Returns the names of those `fields` that it cannot give."""
        others = (name for name in fields if name not in cls.holds)
        return [name for name in others if not (cls.holds_any_values and fields[name] is Values)]

    def holds_in(self, path: Path) -> tuple[str, ...]:
        """Returns those of `holds` that the data at `path` has, if it is in this format."""
        return self.holds

    def recognises(self, path: Path, head: bytes) -> bool:
        """Tells whether `path` is in this format. `head` is its first bytes, decompressed."""
        return False

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        """Returns how many of the `images` below a `folder` that it recognises are its examples.

        It is asked only if the folder's format is in doubt.
        """
        return 0

    def peek_at_names(self, request: Request) -> tuple[str, ...] | None:
        """Returns the source's `class_names`, or None if only opening it can tell them."""
        return None if self.names_classes else ()

    def open(self, request: Request) -> Source:
        """Returns the examples of all the requested files, in order."""
        raise NotImplementedError


FORMATS = Registry("data format", Format)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Opens a file, decompressing it if it is gzipped. A failure to read becomes a UserError."""
    try:
        with path.open("rb") as file:
            is_gzip = file.read(3) == b"\x1f\x8b\x08"
            file.seek(0)
            yield gzip.GzipFile(fileobj=file) if is_gzip else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"is damaged ({error}). Fetch it again.", Origin(str(path))) from None
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}.", Origin(str(path))) from None


def head_of(path: Path) -> bytes:
    """Returns the first bytes of a file, decompressed, or none for a folder."""
    if path.is_dir():
        return b""
    with opened(path) as file:
        return file.read(1 << 16)
