"""Which processes train together, and whether they can be reached. This needs no TensorFlow."""

from __future__ import annotations

import json
import os
import re
import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from runner.config.system import System
from runner.errors import Origin, UserError, brief, listing
from runner.tflex.workers import slurm

_ADDRESS = re.compile(r"(?:\[(?P<six>[\w:.%]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})")
_PROBE_SECONDS = 1.0
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Cluster:
    """The workers' host:port addresses, and this process's `index` among them.

    The default is a single process with no address.
    """

    addresses: tuple[str, ...] = ("",)
    index: int = 0

    @classmethod
    def find(cls, system: System, variables: Mapping[str, str] = os.environ) -> Cluster:
        """Reads `system.cluster`, or else TF_CONFIG, or else Slurm's variables."""
        settings = system.cluster
        if settings is None:
            return cls()
        if settings.workers:
            if settings.index is None:
                raise UserError(
                    "system.cluster needs 'index': this process's place in 'workers', from 0.",
                    settings.origin("workers"),
                )
            return cls(settings.workers, settings.index)._checked(settings.origin("workers"))
        if (found := _from_tf_config(variables.get("TF_CONFIG", "").strip() or "{}")) is not None:
            return found._checked(Origin("TF_CONFIG"))
        if not slurm.is_parallel(variables):
            return cls()
        try:
            found = cls(tuple(slurm.addresses(variables, settings.port)), slurm.index(variables))
        except (KeyError, ValueError) as error:
            raise UserError(
                f"cannot read Slurm's variables ({error!r}). Set system.cluster to the workers, or "
                "to false."
            ) from None
        return found._checked(Origin("Slurm's variables"))

    def __len__(self) -> int:
        return len(self.addresses)

    def name_of(self, *indices: int) -> str:
        """Names workers for a message."""
        return listing(f"worker {index} ({self.addresses[index]})" for index in indices)

    @property
    def peers(self) -> list[int]:
        """The indices of the other workers."""
        return [index for index in range(len(self)) if index != self.index]

    @property
    def local_index(self) -> int:
        """How many workers before this one have the same host."""
        hosts = [address.rpartition(":")[0] for address in self.addresses]
        return hosts[: self.index].count(hosts[self.index])

    def silent_peers(self) -> list[int]:
        """Returns the indices of the other workers whose server does not answer."""
        with ThreadPoolExecutor(32) as pool:
            answers = list(pool.map(answers_at, (self.addresses[each] for each in self.peers)))
        return [peer for peer, answer in zip(self.peers, answers, strict=True) if not answer]

    def check_port(self) -> None:
        """Raises a UserError if this process cannot listen where the others expect it."""
        port = split(self.addresses[self.index])[1]
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("", port))  # Bind as TensorFlow will, but without listening.
            except OSError as error:
                raise UserError(
                    f"{self.name_of(self.index)} cannot listen on port {port}: {error.strerror}. "
                    "End the process that has it, or give the cluster another port."
                ) from None

    def _checked(self, origin: Origin) -> Cluster:
        """Checks the addresses and the index. A cluster of one becomes the default Cluster."""
        for address in self.addresses:
            try:
                split(address)
            except ValueError as error:
                raise UserError(f"{error}.", origin) from None
            if self.addresses.count(address) > 1:
                raise UserError(
                    f"{address} is listed twice. Give each worker its own port.", origin
                )
        if not 0 <= self.index < len(self):
            raise UserError(
                f"the index is {self.index}, and {len(self)} workers are listed. Count from 0.",
                origin,
            )
        return self if len(self) > 1 else Cluster()


def split(address: str) -> tuple[str, int]:
    """Returns the host and the port, or raises ValueError."""
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match["port"]) < 2**16:
        raise ValueError(f"{brief(address)} is no address. Write host:port")
    return match["six"] or match["host"], int(match["port"])


def answers_at(address: str, seconds: float = _PROBE_SECONDS) -> bool:
    """Tells whether a live gRPC server is at `address`.

    A live server sends the first bytes, whereas a frozen one only accepts the connection.
    """
    try:
        with socket.create_connection(split(address), seconds) as connection:
            return bool(connection.recv(1))
    except (OSError, UnicodeError):
        return False


def _from_tf_config(text: str) -> Cluster | None:
    """Parses TF_CONFIG. All its tasks become workers, with any chief or master first.

    Returns None if it lists no cluster, which is how it describes a single machine.
    """
    try:
        data = json.loads(text)
        if not data.get("cluster") and not int((data.get("task") or {}).get("index", 0)):
            return None
        jobs, kind, index = data["cluster"], data["task"]["type"], data["task"]["index"]
        if others := jobs.keys() - {"chief", "master", "worker"}:
            raise ValueError(f"runner has no job {listing(sorted(others))}")
        if not all(isinstance(each, list) for each in jobs.values()):
            raise ValueError("a job must be a list of addresses")
        tasks = [(job, place) for job in sorted(jobs) for place in range(len(jobs[job]))]
        if (kind, int(index)) not in tasks:
            raise ValueError(f"the cluster has no {kind} {index}")
        return Cluster(
            tuple(str(jobs[job][n]) for job, n in tasks), tasks.index((kind, int(index)))
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(
            f"is malformed: {cause}. Unset it, or write it as {_EXAMPLE}.", Origin("TF_CONFIG")
        ) from None
