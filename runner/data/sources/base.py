"""What a source of examples is, and how its format is told from its content."""

from __future__ import annotations

import gzip
import itertools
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
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np

Split = Literal["train", "validate"]
Target = Literal["labels", "boxes", "values"]
"""What a task learns: the field of `Examples` with this name."""

_TARGETS = {
    "labels": "a class for each image",
    "boxes": "boxes around objects",
    "values": "numbers for each example",
}


class BadExample(UserError):
    """One example cannot be used. The others may be sound."""

    def __init__(self, cause: str, origin: Origin) -> None:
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
        return len(self.class_names) or int(self.labels.max()) + 1

    def first_with(self, label: int) -> int | None:
        """Returns the index of an example that has `label`, if there is one."""
        return next(map(int, np.flatnonzero(self.labels == label)), None)

    def key_of(self, index: int) -> str:
        """Identifies an example in a way that survives moving or copying the data."""
        return str(index)

    def encoded(self, index: int) -> bytes | None:
        """Returns the image file of an example, if that is how it is stored."""
        return None

    def check(self, examples: Examples, target: Target | None, index: int) -> None:
        """Refuses what `read` gave from `index` on, unless it is as the attributes promise."""
        images, wanted = examples.images, getattr(examples, target or "images")
        sides = itertools.zip_longest(images.shape[1:], self.image_shape)
        if images.dtype != self.dtype or any(b not in (a, None) for a, b in sides):
            cause = f"{images.dtype} {images.shape[1:]}, for {self.dtype} {self.image_shape}"
        elif wanted is None:
            cause = f"no {target}, which the task learns"
        elif target == "values" and wanted.shape[1:] != self.value_shape:
            cause = f"values of {wanted.shape[1:]}, for a value_shape of {self.value_shape}"
        elif target == "boxes" and wanted.shape[1] > self.most_boxes:
            cause = f"{wanted.shape[1]} boxes, past its most_boxes of {self.most_boxes}"
        else:
            return
        raise UserError(f"the source gives {cause}. Mend its class.", Origin(self.name_of(index)))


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


def open_source(request: Request, given: Format | None = None) -> Source:
    """Opens the requested files in the format that is `given`, or else that their content shows."""
    source = format_of(request, given).open(request)
    origin = Origin(listing(request.paths, 3))
    if not len(source):
        raise UserError("holds no examples.", origin)
    if request.target == "boxes" and not source.most_boxes:
        raise UserError(f"holds no boxes, and the task learns {_TARGETS['boxes']}.", origin)
    return source


def format_of(request: Request, given: Format | None = None) -> Format:
    """Returns the format to open `request` with. It must have the target that is asked for."""
    if len({each.is_dir() for each in request.paths}) > 1:
        raise UserError(
            "are files and folders mixed. Name one kind.", Origin(listing(request.paths, 4))
        )
    path = next(
        (each for each in request.paths if each.is_file() and each.stat().st_size), request.paths[0]
    )
    found = given or _recognise(path, request.target)
    if request.target not in found.targets:
        raise UserError(
            f"holds {' or '.join(map(_TARGETS.__getitem__, found.targets))}, and the task learns "
            f"{_TARGETS[request.target]}. Change dataset.task.type, or give data in one of the "
            f"formats {listing(k for k, v in FORMATS.items() if request.target in v.targets)}.",
            Origin(str(path)),
        )
    return found


def _recognise(path: Path, target: Target) -> Format:
    head = b""
    if not path.is_dir():
        with opened(path) as file:
            head = file.read(1 << 16)
    # The last to be registered is the first to be asked, so a plug-in can claim any file.
    newest_first = list(FORMATS.values())[::-1]
    for cls in sorted(newest_first, key=lambda cls: target not in cls.targets):
        needs_settings = any(field.default is ... for field in cls.fields().values())
        if not needs_settings and cls().recognises(path, head):
            return cls()
    if head.startswith((b"\xff\xd8", b"\x89PNG")):
        raise UserError("is one image. Name the folder that holds the data.", Origin(str(path)))
    cause = "is empty" if not head and path.is_file() else "is in no format that runner reads"
    raise UserError(f"{cause}. The formats are {listing(sorted(FORMATS), 20)}.", Origin(str(path)))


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
