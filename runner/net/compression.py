"""The `compress` section: overriders for any model, and when training updates them.

An overrider, such as a pruner or a quantizer, replaces one of a layer's tensors, its "target". A
chain is the overriders on one target. An update refits their state, such as a mask, to the values.
"""

from __future__ import annotations

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

from runner.config.language.reader import Section
from runner.config.settings import Settings, setting
from runner.config.types import Before, Many, NonNegative, Positive
from runner.errors import UserError, nearest, suggest
from runner.net.context import Parameter, scope_of
from runner.net.layers import LAYERS
from runner.net.network import Network, Node
from runner.overriders.chains import ACTIVATION, ERROR, GRADIENT, Entries, chains_of, read_entries
from runner.overriders.site import Kind
from runner.overriders.updating import Attachment

log = logging.getLogger(__name__)

_SLACK = 1e-9
"""The tolerance when comparing epochs: less than any step, and more than rounding error."""


class Rule(Settings):
    """One of `compress.rules`."""

    layers: Many[str] = setting(("*",), "Globs of layers or modules. A leading ! exempts.")
    types: Many[str] = setting((), "Layer types. By default, all that have the targets.")
    overrider: Section = setting(..., "As a layer's own `overrider` key.")

    @cached_property
    def entries(self) -> Entries:
        """Its overriders, by target."""
        return read_entries(self.overrider)

    def check_together(self) -> None:
        _ = self.entries

    def select(self, network: Network) -> set[str]:
        """Returns the names of the layers that it applies to."""
        for name in self.types:
            if name.lower() not in LAYERS:
                message = f"unknown layer type {name!r}. {suggest(name, LAYERS)}"
                raise UserError(message, self.origin("types"))
        kinds = {LAYERS[name.lower()] for name in self.types}
        named = network.select(self.layers, "compress.rules", self.origin("layers"))
        nodes = [node for node in network.nodes if node.name in named]
        nodes = [node for node in nodes if not kinds or type(node.layer) in kinds]
        # Unless they are asked for by type, layers that only pass values on are left alone.
        return {n.name for n in nodes if n.layer.takes_overriders and (kinds or n.layer.has_state)}

    def unmatched(self) -> UserError:
        """Returns the error for a rule that has no effect."""
        return UserError(
            "this rule matches no layer that has one of its targets. Correct its 'layers', 'types' "
            "or 'overrider'; `info` lists the layers and their variables.",
            self.origin(),
        )


class Updates(Settings):
    """`compress.update`."""

    interval: Positive = setting(..., "The epochs between updates.")
    start: NonNegative = setting(0, "The epoch where updates, and the ramp of densities, begin.")
    end: NonNegative | None = setting(None, "Where both end. Without it, there is no ramp.")

    def check_together(self) -> None:
        if self.end is not None and self.end <= self.start:
            raise ValueError("'end' must come after 'start'.")


def _rules(value: Any) -> Any:
    if isinstance(value, Section):
        return [each for key, each in value.items() if each is not None and str(key)[:1] != "_"]
    return value


class Compression(Settings):
    """Overriders besides those that the layers name."""

    rules: Annotated[Many[Rule], Before(_rules)] = setting((), "Rules by label. Null drops one.")
    update: Updates | None = setting(None, "When training updates the overriders.")

    def next_update(self, epoch: float) -> float | None:
        """Returns the epoch of training's first update past `epoch`, if there is one."""
        if (plan := self.update) is None or epoch + _SLACK >= (plan.end or math.inf):
            return None
        count = max(0, (epoch - plan.start + _SLACK) // plan.interval) + 1
        return min(plan.start + count * plan.interval, plan.end or math.inf)

    def ramp(self, epoch: float) -> float:
        """Returns the progress of gradual pruning: 0 at `update.start`, 1 at `update.end`."""
        if (plan := self.update) is None or plan.end is None:
            return 1
        return max(0, min(1, (epoch - plan.start) / (plan.end - plan.start)))

    def settled_epoch(self, attachments: Iterable[Attachment]) -> float:
        """Returns the epoch from which training's updates compress the network no further.

        That is 0 if there are none, and infinity if they never cease to.
        """
        members = [member for each in attachments for member in each.chain.members]
        members = [each for each in members if each.enable and each.should_update]
        if (plan := self.update) is None or not members:
            return 0
        if plan.end and any(each.is_gradual for each in members):
            return plan.end
        count = max(each.updates_needed for each in members)
        return min(plan.start + count * plan.interval, plan.end or math.inf) if count else 0

    def attach(self, network: Network) -> Network:
        """Returns the network with overriders attached, from layers' own keys and the rules."""
        rules = [(rule.select(network), rule.entries) for rule in self.rules]
        for rule, (layers, _) in zip(self.rules, rules, strict=True):
            if not layers:
                raise rule.unmatched()

        def attached(node: Node) -> Node:
            own = [read_entries(node.layer.overrider)] if node.layer.overrider else []
            chains = chains_of([*own, *(each for layers, each in rules if node.name in layers)])
            if chains and not node.layer.takes_overriders:
                raise UserError(
                    f"layer {node.name!r} takes no overrider. Put it on a layer with weights, or "
                    "on an identity layer after this one.",
                    node.layer.origin("overrider"),
                )
            return replace(node, overriders=chains)

        return replace(network, nodes=tuple(map(attached, network.nodes)))

    def attachments(self, network: Network, variables: Mapping[str, Parameter]) -> list[Attachment]:
        """Returns the chains whose targets exist, in running order."""
        by_layer: dict[str, dict[str, Parameter]] = defaultdict(dict)
        for name, parameter in variables.items():
            by_layer[parameter.layer][name] = parameter
        found = [each for node in network.nodes for each in _attachments(node, by_layer[node.name])]
        pairs = {(each.layer, each.target) for each in found}
        for rule in self.rules:
            if pairs.isdisjoint(itertools.product(rule.select(network), rule.entries)):
                raise rule.unmatched()
        return found


def _attachments(node: Node, variables: Mapping[str, Parameter]) -> Iterator[Attachment]:
    """Yields a layer's chains, given its `variables` together with its overriders' state."""
    roles = {name: each.role for name, each in variables.items() if not each.state}
    for target, chain in node.overriders.items():
        scope = scope_of(node.name, target, has_own_scope=node.layer.has_state)
        kind: Kind = "gradient" if target.startswith(f"{GRADIENT}.") else "variable"
        kind = "activation" if target == ACTIVATION else kind
        if f"{chain.members[0].name_in(scope)}.enable" in variables:
            axes = variables[scope].channel_axes if scope in variables else 1
            yield Attachment(chain, node.name, target, scope, kind, roles, axes)
        elif close := nearest(target, _targets(node, roles) - {target}, cutoff=0.85):
            # As in mayo, a target that the layer lacks is ignored. This one looks mistyped.
            origin = chain.members[0].origin()
            log.warning("%s: the target %r is ignored. %s", origin, target, suggest(target, close))


def _targets(node: Node, variables: Iterable[str]) -> set[str]:
    """Returns all that an overrider could be attached to in a layer with these `variables`."""
    names = {name.removeprefix(f"{node.name}/") for name in variables}
    return {ACTIVATION, ERROR, *names, *(f"{GRADIENT}.{name}" for name in names)}
