"""Assigns TPU cores to replicas, the copies of the program that each take a share of the batch.

The assignment is checked here, because TensorFlow's `DeviceAssignment` accepts impossible ones.
"""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any

from runner.config.machines import TpuSettings
from runner.config.system import System
from runner.errors import UserError, listing
from runner.lazy import np, tf

_CORES_PER_CHIP = 2
_HOST_SIDE = 2
"""Each host machine drives a square of chips with this many on a side."""
_SHAPES = {1: [1, 1, 1, 1], 2: [1, 1, 1, 2], 4: [1, 2, 1, 2], 8: [2, 2, 1, 2], 16: [4, 2, 1, 2]}
"""For each number of cores in a replica, its extent as [x, y, z, cores of a chip]."""


def planned(settings: TpuSettings) -> Any:
    """Builds the `Topology` that `settings` describe, to plan without a TPU.

    It assumes two cores on each chip, as on a v2 or v3.
    """
    assert settings.topology is not None
    chips = list(itertools.product(*map(range, settings.topology)))
    hosts: dict[Any, list[Any]] = {}
    if strays := set(settings.missing_chips) - set(chips):
        raise UserError(
            f"the topology has no chip at {listing(map(list, strays))}. Count from 0.",
            settings.origin("missing_chips"),
        )
    for x, y, z in sorted(set(chips) - set(settings.missing_chips), key=lambda chip: chip[::-1]):
        cores = hosts.setdefault((z, y // _HOST_SIDE, x // _HOST_SIDE), [])
        cores += [(x, y, z, core) for core in range(_CORES_PER_CHIP)]
    if len(set(map(len, hosts.values()))) != 1:
        raise UserError(
            "TensorFlow needs the same number of chips on each host, and at least one. A host has "
            f"{_HOST_SIDE} x {_HOST_SIDE}: leave out all of them, or as many from each.",
            settings.origin("missing_chips" if settings.missing_chips else "topology"),
        )
    mesh = [*settings.topology, _CORES_PER_CHIP]
    return tf.tpu.experimental.Topology(mesh_shape=mesh, device_coordinates=list(hosts.values()))


def assign(topology: Any, system: System) -> Any:
    """Returns the `DeviceAssignment` that `system.tpu` asks for."""
    settings = system.tpu
    each, present = settings.cores_per_replica, topology.device_coordinates.reshape(-1, 4)
    groups = _chosen(present, settings) if settings.cores else _blocks(present, topology, settings)
    wanted = settings.replicas or (system.num_gpus if system.num_gpus > 1 else len(groups)) or 1
    if wanted > len(groups):
        raise UserError(
            f"{wanted} replicas of {each} cores do not fit: there is room for {len(groups)}. Lower "
            "system.tpu.replicas, system.num_gpus or system.tpu.cores_per_replica.",
            settings.origin("replicas") if settings.replicas else system.origin("num_gpus"),
        )
    assignment = tf.tpu.experimental.DeviceAssignment
    # Where it can be used, `build` is better: it orders the replicas for a fast ring all-reduce.
    if not (settings.cores or len(topology.missing_devices)):
        return assignment.build(topology, _shape(topology, settings), num_replicas=wanted)
    return assignment(topology, np.array(groups[:wanted], np.int32))


def _chosen(present: Any, settings: TpuSettings) -> list[Any]:
    """Groups the cores in `system.tpu.cores` into replicas. `present` is [cores, 4] coordinates."""
    cores, origin = settings.cores, settings.origin("cores")
    if repeated := [core for core, count in Counter(cores).items() if count > 1]:
        raise UserError(f"system.tpu.cores repeats {listing(repeated)}. Name each once.", origin)
    if absent := [core for core in cores if core >= len(present)]:
        raise UserError(
            f"there is no core {listing(absent)}: this TPU has 0 to {len(present) - 1}.", origin
        )
    if len(cores) % settings.cores_per_replica:
        raise UserError(
            f"{len(cores)} cores do not make whole replicas of {settings.cores_per_replica}.",
            origin,
        )
    return list(present[list(cores)].reshape(-1, settings.cores_per_replica, 4))


def _blocks(present: Any, topology: Any, settings: TpuSettings) -> list[Any]:
    """Tiles the mesh with blocks of one replica's shape, and returns those that lack no core."""
    shape = _shape(topology, settings)
    blocks: dict[Any, list[Any]] = {}
    for core in present:
        blocks.setdefault(tuple(core // shape), []).append(core)
    return [block for block in blocks.values() if len(block) == settings.cores_per_replica]


def _shape(topology: Any, settings: TpuSettings) -> list[int]:
    """Returns the extent of one replica on this TPU, as [x, y, z, cores of a chip]."""
    # Later generations have one core a chip, so a replica spans twice the chips.
    is_single = topology.mesh_shape[3] == 1
    shapes = {n // 2: [*s[:3], 1] for n, s in _SHAPES.items() if n > 1} if is_single else _SHAPES
    if settings.cores_per_replica not in shapes:
        raise UserError(
            f"system.tpu.cores_per_replica must be one of {listing(shapes)}.",
            settings.origin("cores_per_replica"),
        )
    return shapes[settings.cores_per_replica]
