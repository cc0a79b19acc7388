"""Gathers what is wrong with a table's rows, to report all of it at once."""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import NamedTuple

from runner.errors import Findings, Origin, UserError

log = logging.getLogger(__name__)

_MOST_SHOWN = 20


class Flaw(NamedTuple):
    """One kind of flaw.

    Attributes:
        rows: Names the rows that have it, as in "Rows with no label".
        remedy: What the user can do.
        is_harmless: Whether it gets only a warning, since what is meant is beyond doubt.
        can_be_skipped: Whether `dataset.skip_bad` leaves such rows out.
    """

    rows: str
    remedy: str
    is_harmless: bool = False
    can_be_skipped: bool = True


class Flaws:
    """The flaws that were found.

    Attributes:
        places: For each kind, where it is and what is there.
        bad: The rows that cannot be used.
    """

    def __init__(self) -> None:
        self.places: dict[Flaw, list[str]] = defaultdict(list)
        self.bad: set[int] = set()

    def add(self, flaw: Flaw, place: Origin, detail: str, *rows: int) -> None:
        """Notes a flaw, and the `rows` that it makes useless."""
        self.places[flaw].append(f"{place}: {detail}")
        self.bad.update(rows)

    def report(self, origin: Origin, count: int, *, skip_bad: bool) -> None:
        """Raises a UserError for the flaws that cannot be passed over, and warns of the others.

        Args:
            count: The number of rows. If most are bad, the table is not what it was taken for.
        """
        findings, can_skip = Findings(), 2 * len(self.bad) <= count
        for flaw, places in self.places.items():
            is_skippable, listed = flaw.can_be_skipped and can_skip, _listed(places)
            text = f"{flaw.rows}: {len(places):,}."
            if flaw.is_harmless:
                log.warning("%s: %s %s%s", origin, text, flaw.remedy, listed)
            elif is_skippable and skip_bad:
                log.warning("%s: %s They are left out.%s", origin, text, listed)
            else:
                skip = " dataset.skip_bad=true leaves them out." if is_skippable else ""
                findings.add(UserError(f"{text} {flaw.remedy}{skip}{listed}", origin))
        findings.raise_any()


def _listed(places: list[str]) -> str:
    shown = places if log.isEnabledFor(logging.DEBUG) else places[:_MOST_SHOWN]
    rest = len(places) - len(shown)
    more = [f"and {rest:,} more, which system.log.level=debug lists"] if rest else []
    return "".join(f"\n  {line}" for line in (*shown, *more))
