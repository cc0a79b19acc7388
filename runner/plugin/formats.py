"""The data format and the source of examples that plug-ins subclass, and their adapters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from runner.data import fields
from runner.data.boxes import COLUMNS
from runner.data.fields import BOXES, IMAGE, LABELS, NO_CLASS, VALUES, kinds_of
from runner.data.sources import arrays, base
from runner.data.sources.images import in_eight_bits
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np
from runner.plugin.base import Adapter, Plugin


@dataclass(frozen=True)
class Request:
    """What a format is asked to open.

    Attributes:
        channels: What encoded images are to be decoded to.
        num_classes: Labels must lie below this, if it is known.
        skip_bad: Whether to pass over damage, rather than refuse it.
        target: What the task learns: labels, boxes or values.
    """

    paths: tuple[Path, ...]
    split: base.Split
    channels: int
    num_classes: int | None = None
    skip_bad: bool = False
    target: str = "labels"


_TARGETS = (LABELS, BOXES, VALUES)
"""The fields that `Examples` has room for."""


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
        return np.array([NO_CLASS if found is None else found[0] for found in each], np.int64)


class Arrays(Source):
    """The inputs and the targets of one or more files, checked and joined."""

    def __init__(self, files: Mapping[Path, tuple[Array, Array]], request: Request) -> None:
        self.__target = target = request.target
        known = request.paths, request.split, request.channels, request.num_classes
        named = {path: {IMAGE: x, target: y} for path, (x, y) in files.items()}
        self.__inner = inner = arrays.Arrays(named, base.Request(*known, fields=kinds_of(target)))
        self.image_shape, self.dtype = inner.image.shape, inner.image.dtype
        self.value_shape, self.labels = inner.fields[target].shape, inner.labels

    def __len__(self) -> int:
        return len(self.__inner)

    def read(self, indices: Array) -> Examples:
        found = self.__inner.read(indices)
        images = in_eight_bits(found[IMAGE]) if self.dtype == "uint8" else found[IMAGE]
        return Examples(images, **{self.__target: found[self.__target]})

    def name_of(self, index: int) -> str:
        return self.__inner.name_of(index)


class Format(Plugin):
    """A way of storing examples. Subclasses write `open`."""

    targets: ClassVar[tuple[str, ...]] = ("labels",)
    """What it can give a task to learn: some of labels, boxes and values."""

    def recognises(self, path: Path, head: bytes) -> bool:
        """Tells whether `path` is in this format, given its first bytes after any gzip."""
        return False

    def open(self, request: Request) -> Source:
        """Returns the examples of all the requested files, in order."""
        raise NotImplementedError


class FormatAdapter(Adapter, base.Format):
    """Opens files through a plug-in's format, which may claim any of them."""

    public, required, registry = Format, ("open",), base.FORMATS
    is_asked_first: ClassVar[bool] = True

    @classmethod
    def mistakes_in(cls, plugin: Any) -> Iterator[str]:
        yield from super().mistakes_in(plugin)
        if not (plugin.targets and set(plugin.targets) <= set(_TARGETS)):
            yield f"has targets = {plugin.targets!r}. It must be a tuple of some of {_TARGETS}."

    @classmethod
    def constants_of(cls, plugin: Any) -> dict[str, Any]:
        return {"holds": tuple(plugin.targets)}

    def recognises(self, path: Path, head: bytes) -> bool:
        return self.plugin.recognises(path, head)

    def open(self, request: base.Request) -> base.Source:
        known = request.paths, request.split, request.channels, request.num_classes
        source = self.plugin.open(Request(*known, request.skip_bad, next(iter(request.fields))))
        if not isinstance(source, Source) or len(getattr(source, "image_shape", ())) != 3:
            raise UserError(
                "its format must return a Source whose image_shape is height, width and channels.",
                Origin(listing(request.paths, 3)),
            )
        return _SourceAdapter(source, request.fields)


class _SourceAdapter(base.Source):
    """Gives a plug-in's examples as fields, and checks that they are as its attributes say."""

    def __init__(self, source: Source, wanted: fields.Kinds) -> None:
        self._source, self._wanted, self.class_names = source, wanted, source.class_names
        self.fetches_cheaply = type(source).read is Arrays.read
        known = {
            IMAGE: fields.Image(tuple(source.image_shape), np.dtype(source.dtype).name),
            LABELS: fields.Label(),
            BOXES: fields.Boxes.up_to(source.most_boxes, only_guide_crops=BOXES not in wanted),
            VALUES: fields.Values(tuple(source.value_shape)),
        }
        names = IMAGE, *wanted, *[BOXES] * bool(source.most_boxes)
        self.fields = {name: known[name] for name in names}

    def __len__(self) -> int:
        return len(self._source)

    @cached_property
    def labels(self) -> Array:
        return np.asarray(self._source.labels)

    def name_of(self, index: int) -> str:
        return self._source.name_of(index)

    def read(self, indices: Array) -> fields.NamedArrays:
        examples = self._source.read(indices)
        for mistake in self._mistakes_in(examples, len(indices)):
            message = f"{type(self._source).__name__}.read gives {mistake}. Mend that class."
            raise UserError(message, Origin(self.name_of(indices[0])))
        found = zip((IMAGE, LABELS, BOXES, VALUES), examples, strict=True)
        return {k: np.asarray(x) for k, x in found if k in self.fields and x is not None}

    def _mistakes_in(self, examples: Any, count: int) -> Iterator[str]:
        if not isinstance(examples, Examples):
            yield f"a {type(examples).__name__}, and not Examples"
        shapes = {"images": self.image.shape} | {k: self.fields[k].shape for k in self._wanted}
        for name, row in shapes.items():
            array, shape = (
                getattr(examples, name),
                (count, *((None, COLUMNS) if name == BOXES else row)),
            )
            if not isinstance(array, np.ndarray):
                yield f"no array of {name}"
            if array.ndim != len(shape) or any(
                size not in (found, None) for found, size in zip(array.shape, shape, strict=True)
            ):
                yield f"{name} of the shape {array.shape}, where {shape} is expected"
            if name == LABELS and (array % 1).any():
                yield "labels that are not whole numbers"
            if name == BOXES and array.shape[1] > row[0]:
                yield f"{array.shape[1]} boxes, past its most_boxes of {row[0]}"
        if examples.images.dtype != self.image.dtype:
            yield f"{examples.images.dtype} images, and its dtype is {self.image.dtype}"
