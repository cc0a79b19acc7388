"""A checkpoint as the rest of runner sees it, whatever its format: arrays and metadata."""

from __future__ import annotations

import functools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from runner.errors import Origin, UserError
from runner.lazy import Array

CONVERT = "convert"
"""The action whose checkpoints may lack weights on purpose."""
VALIDATION_HOOK = "validation"
"""The name under which the validation hook keeps its state."""
_LFS_POINTER = b"version https://git-lfs"
_SMALL_BYTES = 1 << 26
"""A file may declare this much, however short it is."""
DEFLATE_RATIO = 1100
"""More than zip and gzip can shrink anything by."""

ARITHMETIC = 3
"""Goes up when the same line starts to draw or round differently, so that resuming can say so."""
CONVENTIONS = 3
"""Goes up when the same data is read differently. A run keeps the version that it began with.

Under 1, images of 16 bits are read in 8, records do not name their classes, and files of one name
in several folders are held out or selected all together. timm's resize is for 224 pixels.
Under 1 and 2, a shipped dataset's moments replace those of a pretrained model that comes before it.
"""


class BadCheckpoint(UserError):
    """A file that should be a checkpoint is damaged, or is something else."""


@contextmanager
def reading(path: Path, *others: type[Exception]) -> Iterator[None]:
    """Turns what readers raise on a bad file, and these `others`, into a BadCheckpoint."""
    faults: tuple[type[Exception], ...] = (
        OSError,
        KeyError,
        ValueError,
        TypeError,
        RuntimeError,
        *others,
    )
    try:
        yield
    except faults as error:
        raise BadCheckpoint(
            f"is damaged or no checkpoint ({error}). Load another, or copy it again.",
            Origin(str(path)),
        ) from None


def first_bytes(path: Path, count: int = 64) -> bytes:
    """Returns the start of a file, and refuses one that only stands for a file in Git LFS."""
    with reading(path), path.open("rb") as file:
        start = file.read(count)
    if start.startswith(_LFS_POINTER):
        raise BadCheckpoint(
            "is a Git LFS pointer, and not the file itself. Run `git lfs pull` in its repository.",
            Origin(str(path)),
        )
    return start


def check_size(path: Path, declared: int, room: int) -> None:
    """Refuses a file that declares more bytes of arrays than it has `room` for, or than fit."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if declared > min(_SMALL_BYTES + room, memory):
        limit = "a file of its size" if declared > _SMALL_BYTES + room else "this machine's memory"
        raise BadCheckpoint(
            f"declares {declared:,} bytes of arrays, more than {limit} can hold. Load another, or "
            "copy it again.",
            Origin(str(path)),
        )


class Entry(NamedTuple):
    """The shape and dtype of a stored array."""

    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


@dataclass(frozen=True)
class Progress:
    """How far a run has come.

    Attributes:
        step: The optimizer steps made.
        examples: The examples seen, which is also the position in the training stream.
        epoch: `examples`, in epochs.
    """

    step: int = 0
    examples: int = 0
    epoch: float = 0.0

    @property
    def epoch_size(self) -> int | None:
        """The examples in an epoch, if any progress has been made to tell that by."""
        return round(self.examples / self.epoch) if self.examples and self.epoch else None

    @property
    def shown_epoch(self) -> float:
        """`epoch` for messages: a whole number if the last step has run past an epoch's end."""
        if not (self.epoch_size and self.step):
            return self.epoch
        epochs, past = divmod(self.examples, self.epoch_size)
        return epochs if past * self.step < self.examples else self.epoch


@dataclass(frozen=True)
class Validation:
    """What validating during training has found so far.

    Attributes:
        examples: The position in the training stream of the last validation.
        scores: That validation's metrics, by name.
        metric: The name of the metric that picks the best checkpoint.
        percentage: Whether that metric is shown as a percentage.
        best: The best value of that metric so far.
        stale: The validations since the one that scored `best`.
        definition: The settings that give the `metric` its meaning, such as its terms' weights.
    """

    examples: int = 0
    scores: Mapping[str, float] = field(default_factory=dict)
    metric: str = ""
    percentage: bool = True
    best: float | None = None
    stale: int = 0
    definition: str = ""

    @property
    def measure(self) -> tuple[str, str]:
        """What `best` is a value of. Scores can be compared only if this is the same."""
        return self.metric, self.definition


@dataclass(frozen=True)
class Author:
    """The command line that wrote a checkpoint, and the index and name of the writing action."""

    line: tuple[str, ...] = ()
    position: int = 0
    action: str = ""


@dataclass(frozen=True)
class Metadata:
    """What a checkpoint holds besides arrays.

    Attributes:
        classes: The class names in label order, if they are known.
        config: The configuration, as YAML.
        hooks: The state of each of training's hooks that has any, by name, as JSON data.
        run: The run's id, shared by all checkpoints that count their steps from the same start.
        seconds: The time spent in training steps.
        layout: The devices, threads and compiler, which the last bits of its results depend on.
        arithmetic: The ARITHMETIC of the runner that trained it.
        conventions: The CONVENTIONS by which its data is read.
        data: The fingerprint of the data that it was last trained on, as JSON data, if known.
        given: The values of overriders' state that `key=value` arguments have already set. The
            same argument does not reset that state when the run resumes.
        plugins: The kinds of component that plug-ins had registered, each with their names.
        search: How far a search has come, as plain data.
        name: The name that it was saved under. A file with another name is a user's copy.
        sequence: Counts the saves into a run folder, so the latest is known without file times.
            With 0, it is never the latest.
    """

    progress: Progress = field(default_factory=Progress)
    classes: tuple[str, ...] = ()
    config: str = ""
    author: Author = field(default_factory=Author)
    hooks: Mapping[str, Any] = field(default_factory=dict)
    run: str = ""
    seconds: float = 0.0
    layout: str = ""
    arithmetic: int = 1
    conventions: int = CONVENTIONS
    data: Mapping[str, Any] = field(default_factory=dict)
    given: Mapping[str, float] = field(default_factory=dict)
    plugins: Mapping[str, Sequence[str]] = field(default_factory=dict)
    search: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    sequence: int = 0

    @property
    def validation(self) -> Validation:
        """The state of the validation hook."""
        return Validation(**self.hooks.get(VALIDATION_HOOK, {}))

    def restarted(self) -> Metadata:
        """Returns the metadata of a new run, which has yet to make a step."""
        kept = ("classes", "config", "conventions", "data", "given")
        return Metadata(**{name: getattr(self, name) for name in kept})


@dataclass(frozen=True)
class Checkpoint:
    """Named arrays that are read on demand, and their metadata.

    Attributes:
        path: The file, or None for a state that is only in memory.
        is_named: The user named or converted it, so training may initialize weights that it lacks.
        keeps_dtypes: Whether dtypes must match. If not, an array fits a variable of any dtype.
    """

    path: Path | None
    entries: Mapping[str, Entry]
    read: Callable[[str], Array]
    metadata: Metadata
    is_named: bool = False
    keeps_dtypes: bool = True

    @classmethod
    def in_memory(cls, arrays: Mapping[str, Array], metadata: Metadata) -> Checkpoint:
        """Returns a checkpoint of `arrays`."""
        entries = {name: Entry(array.shape, array.dtype.name) for name, array in arrays.items()}
        return cls(None, entries, arrays.__getitem__, metadata)

    def arrays(self) -> Iterator[tuple[str, Array]]:
        """Reads the arrays one by one."""
        return ((name, self.read(name)) for name in self.entries)

    def verify(self) -> Checkpoint:
        """Reads every array, and returns this checkpoint or raises BadCheckpoint."""
        for name in self.entries:
            self.read(name)
        return self

    def keeping(self, test: Callable[[str], bool]) -> Checkpoint:
        """Returns a view of the arrays whose names pass `test`."""
        return replace(self, entries={k: v for k, v in self.entries.items() if test(k)})

    def changed(self, arrays: Mapping[str, Array]) -> Checkpoint:
        """Returns a view in which some arrays have new values, of the same shape and dtype."""
        return replace(
            self, path=None, read=lambda name: arrays[name] if name in arrays else self.read(name)
        )

    def __repr__(self) -> str:
        return f"<{self}: {len(self.entries)} arrays at step {self.metadata.progress.step}>"

    def __str__(self) -> str:
        return "the state in memory" if self.path is None else str(self.path)


def checksum(arrays: Iterable[Array]) -> int:
    """Returns one CRC-32 of the bytes of all the `arrays`."""
    return functools.reduce(lambda found, array: zlib.crc32(array.tobytes(), found), arrays, 0)
