"""What a source of examples is, and what a format is."""

from __future__ import annotations

import gzip
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, ClassVar, Literal, NamedTuple

from runner.config.registry import Registry
from runner.config.settings import Component
from runner.data.boxes import MAX_BOXES
from runner.errors import Origin, UserError
from runner.lazy import Array, np

Split = Literal["train", "validate"]
Target = Literal["labels", "boxes", "values"]
"""What a task learns: the field of `Examples` with this name."""


class BadExample(UserError):
    """One example cannot be used. The others may be sound."""

    def __init__(self, cause: str, place: Origin | str) -> None:
        origin = Origin(place) if isinstance(place, str) else place
        super().__init__(f"{cause} Mend or remove it, or set dataset.skip_bad=true.", origin)
        self.summary = f"{origin}: {cause}"


def check_box_count(count: int, name: str) -> None:
    """Refuses an example with more boxes than a batch can hold."""
    if count > MAX_BOXES:
        raise BadExample(f"has {count:,} boxes, past the limit of {MAX_BOXES:,}.", Origin(name))


class Examples(NamedTuple):
    """Some examples, stacked. They need only the target that was asked for.

    Attributes:
        images: [N, height, width, channels], as uint8 or as float32 on the scale 0..1.
        labels: [N] integers, as the data numbers them. -1 is no class.
        boxes: [N, any number, 6], as `runner.data.boxes` lays them out.
        values: [N, *value_shape] numbers.
    """

    images: Array
    labels: Array | None = None
    boxes: Array | None = None
    values: Array | None = None


class Source(ABC):
    """Examples that can be read by index, from any thread.

    Attributes:
        image_shape: Height, width and channels. Where the first two are None, sizes vary and
            `read` is asked for one example at a time.
        dtype: The name of the images' dtype.
        class_names: What the labels stand for, if the source itself names them.
        most_boxes: The most that one example has.
        value_shape: That of one example's values.
    """

    image_shape: tuple[int | None, int | None, int]
    dtype: str = "uint8"
    class_names: tuple[str, ...] = ()
    most_boxes: int = 0
    value_shape: tuple[int, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: Array) -> Examples:
        """Returns the examples at `indices`, or raises BadExample."""

    @abstractmethod
    def name_of(self, index: int) -> str:
        """Says where a user would find an example."""

    @cached_property
    def labels(self) -> Array:
        """Every example's label, or -1. A source that can tell without reading all sets this."""
        each = (self.read(np.array([index])).labels for index in range(len(self)))
        return np.array([-1 if found is None else found[0] for found in each], np.int64)

    def count_labels(self) -> int:
        """Returns one more than the highest label of any example or box."""
        return int(self.labels.max()) + 1

    def first_with(self, label: int) -> int | None:
        """Returns the index of an example that has `label`, if there is one."""
        return next(map(int, np.flatnonzero(self.labels == label)), None)

    def key_of(self, index: int) -> str:
        """Identifies an example in a way that survives moving or copying the data."""
        return str(index)

    def encoded(self, index: int) -> bytes | None:
        """Returns the image file of an example, if that is how it is stored."""
        return None


@dataclass(frozen=True)
class Request:
    """What a format is asked to open.

    Attributes:
        channels: What encoded images are decoded to.
        num_classes: Labels must lie below this, if it is known.
        skip_bad: Whether to pass over damage, rather than refuse it.
    """

    paths: tuple[Path, ...]
    split: Split
    channels: int
    num_classes: int | None = None
    skip_bad: bool = False
    target: Target = "labels"


class Format(Component):
    """A way of storing examples."""

    targets: ClassVar[tuple[Target, ...]] = ("labels",)
    """What it can give a task to learn."""
    names_classes: ClassVar[bool] = True
    """Whether its sources may have `class_names`, and so must be opened to learn the classes."""

    def recognises(self, path: Path, head: bytes) -> bool:
        """Tells whether `path` is in this format, given its first bytes after any gzip."""
        return False

    def open(self, request: Request) -> Source:
        """Returns the examples of all the requested files, in order."""
        raise NotImplementedError


FORMATS = Registry("data format", Format)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Opens a file, through gzip if its content says so. Failures to read it name it."""
    try:
        with path.open("rb") as file:
            is_gzip = file.read(3) == b"\x1f\x8b\x08"
            file.seek(0)
            yield gzip.GzipFile(fileobj=file) if is_gzip else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"is damaged ({error}). Fetch it again.", Origin(str(path))) from None
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}.", Origin(str(path))) from None
