"""Chooses between a TPU and CPU or GPU towers, as the `system` section asks."""

from __future__ import annotations

import functools

from runner.config.system import System
from runner.errors import UserError
from runner.tflex.cluster import Cluster
from runner.tflex.layout import Layout
from runner.tflex.team import Team
from runner.tflex.tpu import address, replicas

# Initializing resets the TPU, so it is done once: validation's session would wipe out training's.
_initialized = functools.cache(replicas.initialize)


def layout_for(system: System, team: Team, *, is_separable: bool) -> Layout:
    """Returns TPU replicas if a TPU is named, and otherwise the towers of `Layout.of`."""
    if not (hosts := address.find(system)):
        return Layout.of(system, team, is_separable=is_separable)
    if len(Cluster.find(system)) > 1:
        raise UserError(
            "one process drives all the hosts of a TPU. List them in system.tpu.name, and set "
            "system.cluster=false."
        )
    return replicas.Replicas.on(system, hosts, _initialized(hosts))
