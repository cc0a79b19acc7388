"""The `Flow` through which a layer says what becomes of its channels.

A tensor's channels are its last axis. Here each channel is an integer id, so a layer can treat an
array of ids as it treats its values: concatenate, tile or repeat them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runner.lazy import Array, np

Channels = Array
"""The id of each channel of a tensor. An id may come several times, as after `flatten`."""
Count = Callable[[Channels], int]
"""Tells how many of some channels are left."""
Resize = Callable[[Count], Mapping[str, Any]]
"""Gives the settings of a layer that has fewer channels, by their attributes' names."""


class Reading(NamedTuple):
    """An `axis` of a `variable` along which a layer weighs `channels` and sums over them."""

    variable: str
    axis: int
    channels: Channels


@dataclass
class Flow:
    """What one layer says about its channels. The names of variables are relative to the layer.

    Unless `gives` says otherwise, a variable's channel axes index the layer's output channels.

    Attributes:
        next_id: The first id that is not yet in use.
        made: The channels that it computes from all of its input's, as a convolution does.
        ties: Arrays of [sets, n]. The n channels of a set stay or go together.
        kept: The channels that it cannot do without.
        parts: For the parts that `gives` has named, their own output channels.
    """

    next_id: int
    made: list[Channels] = field(default_factory=list)
    ties: list[Array] = field(default_factory=list)
    kept: list[Channels] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    parts: dict[str, Channels] = field(default_factory=dict)
    resizes: list[Resize] = field(default_factory=list)

    def make(self, count: int) -> Channels:
        """Returns so many new channels."""
        self.made.append(np.arange(self.next_id, self.next_id + count))
        self.next_id += count
        return self.made[-1]

    def tie(self, *tensors: Channels) -> Channels:
        """Has channel i of all the `tensors` stay or go together, and returns the first."""
        self.ties.append(np.stack(tensors, axis=1))
        return tensors[0]

    def bundle(self, channels: Channels, size: int) -> None:
        """Has each run of `size` consecutive channels stay or go together."""
        self.ties.append(channels.reshape(-1, size))

    def keep(self, *tensors: Channels) -> None:
        """Forbids removing any channel of the `tensors`."""
        self.kept += tensors

    def reads(self, variable: str, channels: Channels, axis: int = -2) -> None:
        """Says that the layer weighs `channels` along an `axis` of a `variable`, and sums them."""
        self.readings.append(Reading(variable, axis, channels))

    def gives(self, part: str, channels: Channels) -> None:
        """Says that the variables under `part/` are for other `channels` than the output's."""
        self.parts[part] = channels

    def resize(self, settings: Resize) -> None:
        """Says which settings follow from the numbers of channels."""
        self.resizes.append(settings)
