"""Updates the state of all of a network's overriders, such as masks and ranges, in NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from runner.lazy import Array, np, tf
from runner.overriders.base import Round
from runner.overriders.chains import Chain
from runner.overriders.site import HostValues, Kind, Site
from runner.roles import Role


@dataclass(frozen=True)
class Attachment:
    """A chain on one `target` of a `layer`. The other attributes are as in `Site`."""

    chain: Chain
    layer: str
    target: str
    scope: str
    kind: Kind
    roles: Mapping[str, Role]
    channel_axes: int = 1

    def site(self, values: HostValues) -> Site:
        """Returns where the chain finds its state among `values`."""
        return Site(self.scope, self.layer, self.kind, values, self.roles, self.channel_axes)

    def overridden(self, values: HostValues) -> Array:
        """Returns the target variable's value after the chain, such as its pruned weights."""
        return np.asarray(self.chain(tf.constant(values[self.scope]), self.site(values)))


def update_all(
    attachments: Sequence[Attachment],
    values: HostValues,
    sample: Callable[[str], Array | None],
    progress: float = 1,
) -> None:
    """Updates variables' chains, then activations' in running order, then gradients' in reverse.

    `sample(scope)` returns the activation or gradient there, computed with the current `values`.
    `progress` is as in `Round`.
    """

    def input_of(each: Attachment) -> Array | None:
        if not each.chain.fits_input:
            return None
        return values[each.scope] if each.kind == "variable" else sample(each.scope)

    @functools.cache
    def pool(kind: type) -> Array:
        scores = [
            member.scores(x, each.site(values))
            for each in attachments
            if kind in map(type, each.chain.members)
            for member, x in each.chain.inputs(input_of(each), each.site(values))
            if type(member) is kind and member.should_update
        ]
        return np.concatenate([each for each in scores if each is not None])

    for kind, direction in (("variable", 1), ("activation", 1), ("gradient", -1)):
        for each in (each for each in attachments[::direction] if each.kind == kind):
            x = input_of(each)
            if x is not None or not each.chain.fits_input:  # No gradient reaches a frozen layer.
                each.chain.update(x, each.site(values), Round(progress, pool))
