"""Reads a layer's `overrider` key into chains.

A target is a tensor of the layer, such as `weights` or `activation`. Its chain is the overriders
that it passes through in turn, such as a pruner and then a quantizer.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from runner.config.language.reader import Section
from runner.errors import UserError, brief
from runner.lazy import Array, Tensor, tf
from runner.overriders.base import OVERRIDERS, Overrider, Round, select
from runner.overriders.site import Site, State
from runner.roles import Role

log = logging.getLogger(__name__)

ACTIVATION, GRADIENT, ERROR = "activation", "gradient", "gradient.error"

Entries = dict[str, list[tuple[float | None, Overrider]]]
"""For each target, its (`_priority`, overrider) pairs in the order written."""


@dataclass(frozen=True)
class Chain:
    """The overriders of one target, in running order."""

    members: Sequence[Overrider]

    @classmethod
    def of(cls, entries: Sequence[tuple[float | None, Overrider]]) -> Chain:
        """Orders by descending priority. On a tie the later entry runs first, as in mayo."""
        members = [each for _, each in sorted(entries, key=lambda pair: pair[0] or 0)][::-1]
        for index, member in enumerate(members):
            if twin := next((each for each in members[:index] if type(each) is type(member)), None):
                raise UserError(
                    f"{member.type} is on this target already, from {twin.origin()}. Keep one.",
                    member.origin(),
                )
        if len(members) > 1 and all(priority is None for priority, _ in entries):
            log.warning(
                "%s: these overriders have no _priority, so the last listed runs first.",
                members[0].origin(),
            )
        return cls(members)

    def __call__(self, x: Tensor, site: Site) -> Tensor:
        y = exact = tf.cast(x, tf.float32)
        for member in self.members:
            y = member(y, site)
        if len(self.members) > 1:
            enable = State(self._switch(site), (), True, "bool", False, None, Role.SWITCH)
            y = select(site.store.declare(enable), y, exact)
        return tf.cast(y, x.dtype)

    @property
    def fits_input(self) -> bool:
        """Whether an update needs the tensor."""
        return any(each.should_update and each.fits_input for each in self.members)

    def inputs(self, x: Array | None, site: Site) -> Iterator[tuple[Overrider, Array]]:
        """Yields each member with its input, computed lazily so that it reflects updates."""
        for member in self.members:
            yield member, x  # type: ignore[misc]
            if x is not None and member is not self.members[-1]:
                x = member.output(x, site)

    def update(self, x: Array | None, site: Site, round: Round) -> None:
        """Updates the members, each seeing the new state of those before it."""
        for member, given in self.inputs(x, site):
            member.refresh(given, site, round)

    def bits(self, site: Site) -> float | None:
        """Returns the bits of one value of the output, if a member fixes them."""
        return next(filter(None, (each.bits(site) for each in self._enabled(site)[::-1])), None)

    def density(self, site: Site) -> float:
        """Returns the share of the values that the members keep."""
        return min((each.density(site) for each in self._enabled(site)), default=1)

    def _enabled(self, site: Site) -> list[Overrider]:
        is_on = len(self.members) == 1 or site.values[self._switch(site)]
        return [each for each in self.members if is_on and each.get(site, "enable")]

    def _switch(self, site: Site) -> str:
        """Returns the name of the variable that turns a chain of several members on or off."""
        return f"{site.scope}/ChainOverrider.enable"


def read_entries(section: Section) -> Entries:
    """Reads an `overrider` mapping. The targets under `gradient` become `gradient.<target>`."""
    entries: Entries = {}
    for target in _public(section):
        labelled = section.child(target)
        if target == GRADIENT:
            entries |= {f"{GRADIENT}.{key}": each for key, each in read_entries(labelled).items()}
        elif isinstance(labelled.get("type"), str):  # A lone overrider needs no label.
            entries[str(target)] = [_entry(labelled)]
        elif labels := [label for label in _public(labelled) if labelled[label] is not None]:
            entries[str(target)] = [_entry(labelled.child(label)) for label in labels]
    return entries


def chains_of(sources: Sequence[Entries]) -> Mapping[str, Chain]:
    """Joins the entries from several places into a chain for each target."""
    targets = dict.fromkeys(target for entries in sources for target in entries)
    return {
        target: Chain.of([entry for entries in sources for entry in entries.get(target, ())])
        for target in targets
    }


def _entry(section: Section) -> tuple[float | None, Overrider]:
    priority = section.get("_priority")
    if not (priority is None or (type(priority) in (int, float) and math.isfinite(priority))):
        message = f"_priority must be a number, not {brief(priority)}."
        raise UserError(message, section.origin_of("_priority"))
    return priority, OVERRIDERS.read(section)


def _public(section: Section) -> list[str]:
    return [key for key in section if not str(key).startswith("_")]
