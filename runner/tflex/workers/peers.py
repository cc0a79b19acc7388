"""Compares the devices that the workers of a cluster have found, before they train together."""

from __future__ import annotations

import logging
import os
import socket
from typing import NamedTuple

from runner.config.system import System
from runner.errors import UserError
from runner.tflex import nvidia
from runner.tflex.devices import Towers
from runner.tflex.workers import slurm
from runner.tflex.workers.team import Team

log = logging.getLogger(__name__)


class _Peer(NamedTuple):
    """What a worker tells the others.

    Attributes:
        gpus: Names for its GPUs, which differ from those of all other GPUs in the cluster.
        obstacle: Why TensorFlow cannot use its machine's GPUs, with the remedy.
    """

    kind: str
    replicas: int
    gpus: list[str]
    obstacle: str | None


def compare(team: Team, towers: Towers, replicas: int, system: System) -> tuple[int, bool]:
    """Returns the number of replicas over all workers, and whether NCCL can sum their gradients.

    Raises:
        UserError: If some workers have GPUs and others do not.
    """
    has_fallen_back = team.count > 1 and towers.kind == "CPU" and system.device != "cpu"
    obstacle = nvidia.obstacle() if has_fallen_back else None
    own = _Peer(towers.kind, replicas, _gpu_names(towers, team), obstacle)
    peers = [_Peer(*each) for each in team.gather(own, patient=True)]
    has_gpus = any(each.kind == "GPU" for each in peers)
    for index, peer in enumerate(peers):
        if has_gpus and peer.kind == "CPU":
            remedy = peer.obstacle or "Give every worker a GPU, or set system.device=cpu."
            raise UserError(f"worker {index} has no GPU, and others do. {remedy}")
        if peer.obstacle and peer.obstacle != obstacle:  # Only the chief's messages are shown.
            log.warning("worker %d runs on the CPU. %s", index, peer.obstacle)
    gpus = [name for peer in peers for name in peer.gpus]
    if is_shared := len(set(gpus)) < len(gpus):
        message = "Workers share a GPU, which NCCL refuses, so gradients are summed more slowly."
        log.info(message, extra={"once": True})
    return sum(each.replicas for each in peers), has_gpus and not is_shared


def _gpu_names(towers: Towers, team: Team) -> list[str]:
    if towers.kind != "GPU":
        return []
    # Slurm may number the GPUs of each task from 0.
    owner = socket.gethostname() if slurm.local_id(os.environ) is None else team.index
    visible = dict(enumerate(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))))
    return [f"{owner}:{visible.get(index, index)}" for index in towers.cores]
