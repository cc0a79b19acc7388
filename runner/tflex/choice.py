"""Chooses between a TPU and CPU or GPU towers, as the `system` section asks."""

from __future__ import annotations

import functools
from contextlib import suppress

from runner.config.system import System
from runner.errors import UserError
from runner.lazy import before_tensorflow_runs, tf
from runner.tflex import gpus
from runner.tflex.layout import Layout
from runner.tflex.tpu import address, replicas
from runner.tflex.workers.cluster import Cluster
from runner.tflex.workers.team import Team

# Initializing resets the TPU, so it is done once: validation's session would wipe out training's.
_initialized = functools.cache(replicas.initialize)


def prepare_process(system: System) -> None:
    """Sets what TensorFlow reads only once, as it starts. This does not import TensorFlow.

    Mistakes are left for `layout_for` to report, since not every action needs a device.
    """
    hosts: tuple[str, ...] = ()
    with suppress(UserError):
        hosts = address.find(system)
    if address.LOCAL in hosts:
        address.announce_local_runtime()

    def take_gpus() -> None:
        process = gpus.of_process()
        if system.device in ("auto", "gpu") and not hosts:
            with suppress(UserError):
                process.take(system.num_gpus, system)

    before_tensorflow_runs(take_gpus)


def describe(layout: Layout) -> str:
    """Returns a layout in words, with the index and the model of each of its GPUs."""
    if layout.towers.kind == "CPU" and layout.all_replicas == 1 < layout.towers.count:
        return f"the CPU, in {layout.towers.count} lanes"
    if layout.towers.kind != "GPU":
        return str(layout)
    models = ", ".join(f"GPU {index}: {gpus.model_of(index)}" for index in layout.towers.cores)
    return f"{layout} ({models})"


def layout_for(system: System, team: Team, *, is_separable: bool) -> Layout:
    """Returns TPU replicas if a TPU is named, and otherwise the towers of `Layout.of`."""
    if system.deterministic:
        tf.config.experimental.enable_op_determinism()
    if not (hosts := address.find(system)):
        return Layout.of(system, team, is_separable=is_separable)
    if len(Cluster.find(system)) > 1:
        raise UserError(
            "one process drives all the hosts of a TPU. List them in system.tpu.name, and set "
            "system.cluster=false."
        )
    return replicas.Replicas.on(system, hosts, _initialized(hosts))
