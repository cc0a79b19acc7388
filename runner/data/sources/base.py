"""What a source of examples is, and how its format is told from its content."""

from __future__ import annotations

import gzip
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, NamedTuple

from runner.config.registry import Registry
from runner.config.settings import Component
from runner.errors import Origin, UserError, listing
from runner.lazy import Array

Split = Literal["train", "validate"]
MAX_BOXES = 100


class BadExample(UserError):
    """One example cannot be used. The others may be sound."""

    def __init__(self, cause: str, origin: Origin) -> None:
        super().__init__(f"{cause} Mend or remove it, or set dataset.skip_bad=true.", origin)
        self.summary = f"{origin}: {cause}"


class Examples(NamedTuple):
    """Some examples, stacked.

    Attributes:
        images: [N, height, width, channels], as uint8 or as float32 on the scale 0..1.
        labels: [N] integers, as the data numbers them. -1 is no class.
        boxes: [N, MAX_BOXES, 4] of ymin, xmin, ymax and xmax in 0..1, padded with zeros.
    """

    images: Array
    labels: Array
    boxes: Array | None = None


class Source(ABC):
    """Examples that can be read by index, from any thread.

    Attributes:
        image_shape: Height, width and channels. Where the first two are None, sizes vary and
            `read` is asked for one example at a time.
        dtype: The name of the images' dtype.
        labels: Every example's label. Some sources must read all their files for that.
        class_names: What the labels stand for, if the source itself names them.
    """

    image_shape: tuple[int | None, int | None, int]
    dtype: str = "uint8"
    has_boxes: bool = False
    labels: Array
    class_names: tuple[str, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: Array) -> Examples:
        """Returns the examples at `indices`, or raises BadExample."""

    @abstractmethod
    def name_of(self, index: int) -> str:
        """Says where a user would find an example."""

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


class Format(Component):
    """A way of storing examples."""

    def recognises(self, path: Path, head: bytes) -> bool:
        """Tells whether `path` is in this format, given its first bytes after any gzip."""
        raise NotImplementedError

    def open(self, request: Request) -> Source:
        """Returns the examples of all the requested files, in order."""
        raise NotImplementedError


FORMATS = Registry("data format", Format)


def open_source(request: Request) -> Source:
    """Opens the requested files in whichever format they have."""
    path = next(
        (each for each in request.paths if each.is_file() and each.stat().st_size), request.paths[0]
    )
    head = b""
    if len({each.is_dir() for each in request.paths}) > 1:
        raise UserError(
            "are files and folders mixed. Name one kind.", Origin(listing(request.paths, 4))
        )
    if not path.is_dir():
        with opened(path) as file:
            head = file.read(1 << 16)
    for cls in FORMATS.values():
        if cls().recognises(path, head):
            source = cls().open(request)
            if not len(source):
                raise UserError("holds no examples.", Origin(listing(request.paths, 3)))
            return source
    if head.startswith((b"\xff\xd8", b"\x89PNG")):
        raise UserError(
            "is one image. Name the folder that holds the class folders.", Origin(str(path))
        )
    cause = "is empty" if not head and path.is_file() else "is in no format that runner reads"
    raise UserError(f"{cause}. The formats are {listing(FORMATS)}.", Origin(str(path)))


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
