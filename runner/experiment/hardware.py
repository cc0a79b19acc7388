"""The tables of the `devices` action."""

from __future__ import annotations

import itertools

from runner.config.system import System
from runner.lazy import tf
from runner.report.tables import Table
from runner.tflex.choice import layout_for
from runner.tflex.layout import Layout
from runner.tflex.tpu import topology
from runner.tflex.tpu.replicas import Replicas
from runner.tflex.workers.cluster import Cluster
from runner.tflex.workers.team import Team


def tables(system: System) -> list[Table]:
    """Returns this machine's devices, any cluster's workers, and where each tower would run."""
    found = [
        (each.name, tf.config.experimental.get_device_details(each).get("device_name"))
        for each in tf.config.list_physical_devices()
    ]
    cluster = Cluster.find(system)
    workers = [
        (index, address, "this process" if index == cluster.index else None)
        for index, address in enumerate(cluster.addresses if len(cluster) > 1 else ())
    ]
    if not workers and system.num_workers > 1:
        workers = [(index, "127.0.0.1", "a local process") for index in range(system.num_workers)]
    if system.tpu.topology:
        layout: Layout = Replicas.on(system, (), topology.planned(system.tpu))
    else:
        layout = layout_for(system, Team(), is_separable=False)
    places = layout.placements()
    if layout.towers.kind == "GPU":  # TensorFlow numbers only the GPUs that it has opened.
        indices = itertools.cycle(layout.towers.cores)
        places = [(part, f"/physical_device:GPU:{next(indices)}") for part, _ in places]
    rows = [(*place, system.batch_size_per_gpu) for place in places]
    return [
        Table(("device found", "model"), found),
        Table(("worker", "address", ""), workers),
        Table(("planned" if system.tpu.topology else "part", "runs on", "examples"), rows),
    ]
