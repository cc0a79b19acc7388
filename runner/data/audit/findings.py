"""What a check gives: one kind of flaw, how often it occurs, and where."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from runner.data.sources.base import Split

ADJECTIVES: dict[Split, str] = {"train": "training", "validate": "validation"}


@dataclass(frozen=True)
class Finding:
    """The examples, boxes or classes that have one kind of flaw. It is false if there are none.

    Attributes:
        flaw: Names them, as in "Boxes that are listed twice".
        places: Says where each one is. It may be a generator, so that a million cost no memory,
            and then it can be read only once.
        remark: What to add to the count.
    """

    flaw: str
    count: int
    places: Iterable[object]
    remark: str = ""

    def __bool__(self) -> bool:
        return self.count > 0

    def first(self) -> str:
        """Returns the first place."""
        return str(next(iter(self.places)))

    def describe(self, most: int | None) -> str:
        """Returns the flaw and its count, and then the first `most` places, each on a line."""
        remark = f" ({self.remark})" if self.remark else ""
        return f"{self.flaw}: {self.count:,}{remark}{self.list_places(most)}"

    def list_places(self, most: int | None) -> str:
        """Returns the first `most` places, or all, each indented on a new line."""
        lines = list(map(str, islice(self.places, most)))
        if most is not None and self.count > most:
            lines.append(f"and {self.count - most:,} more")
        # A file's name need not be valid text.
        return "".join(f"\n  {line}" for line in lines).encode(errors="backslashreplace").decode()
