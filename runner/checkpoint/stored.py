"""A stored state, whichever format it came in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from runner.errors import UserError
from runner.lazy import Array


class BadCheckpoint(UserError):
    """A file that should be a checkpoint is damaged, or is something else."""


class Entry(NamedTuple):
    """What a stored array looks like."""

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


@dataclass(frozen=True)
class Record:
    """What a checkpoint holds besides arrays.

    Attributes:
        classes: The class names in label order, if they are known.
        config: The configuration, as YAML.
        sequence: Counts the saves into a run folder, so the latest is known without file times.
    """

    progress: Progress = field(default_factory=Progress)
    classes: tuple[str, ...] = ()
    config: str = ""
    sequence: int = 0


@dataclass(frozen=True)
class Checkpoint:
    """Named arrays that are read on demand, and their record.

    Attributes:
        path: The file, or None for a state that is only in memory.
        is_named: The user chose it by name, so training may start afresh what it lacks.
    """

    path: Path | None
    entries: Mapping[str, Entry]
    read: Callable[[str], Array]
    record: Record
    is_named: bool = False

    @classmethod
    def in_memory(cls, arrays: Mapping[str, Array], record: Record) -> Checkpoint:
        """Returns a checkpoint of `arrays`."""
        entries = {name: Entry(array.shape, array.dtype.name) for name, array in arrays.items()}
        return cls(None, entries, arrays.__getitem__, record)

    def arrays(self) -> Iterator[tuple[str, Array]]:
        """Reads the arrays one by one."""
        return ((name, self.read(name)) for name in self.entries)

    def __str__(self) -> str:
        return "the state in memory" if self.path is None else str(self.path)
