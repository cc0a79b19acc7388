"""Implements `system.num_workers`: runs the command line in several local processes, as a cluster.

The parent process only supervises. Worker 0, the chief, is the one that prints and saves.
"""

from __future__ import annotations

import json
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from runner.control import children, signals
from runner.errors import listing

_GRACE_SECONDS = 5
"""How long the chief gets to end by itself once another worker has failed."""
_POLL_SECONDS = 0.01
"""Short, so that a worker takes a forwarded signal and its own copy of it for one signal."""


def supervise(argv: Sequence[str], count: int) -> int:
    """Starts `count` workers, forwards signals to them, and returns the command's exit status."""
    addresses = [f"127.0.0.1:{port}" for port in _free_ports(count)]
    with signals.deferred() as requests, ExitStack() as stack:
        workers = []
        for index in range(count):
            workers.append(stack.enter_context(_start(argv, addresses, index)))
            stack.callback(workers[-1].kill)
        deadline, is_stopping = math.inf, False
        while None in (statuses := [each.poll() for each in workers]):
            deadline = min(deadline, time.monotonic() + _grace(statuses))
            if time.monotonic() >= deadline:
                print(f"error: {_describe_ending(statuses)}.", file=sys.stderr)
                break
            if requests.save:
                requests.save = False
                workers[0].send_signal(signal.SIGUSR1)
            if requests.stop and not is_stopping:
                is_stopping = True
                for worker in workers:
                    worker.send_signal(requests.stop)
            time.sleep(_POLL_SECONDS)
    if requests.stop and None not in statuses:
        return 128 + requests.stop
    codes = [status if status > 0 else 1 for status in statuses if status]
    return 2 if 2 in codes else next(iter(codes), 0)


def _grace(statuses: Sequence[int | None]) -> float:
    """Returns how many seconds the running workers get to finish before they are killed.

    `statuses` holds each worker's exit status, or None while it runs.
    """
    orderly = [None, 0, *(128 + each for each in signals.STOPS)]
    if statuses[0] not in orderly:
        return 0
    if any(each not in orderly for each in statuses):
        return _GRACE_SECONDS
    if not any(statuses):
        return math.inf
    # After an orderly stop, the chief may still have much to write.
    return 3600 if statuses[0] is None else _GRACE_SECONDS


def _describe_ending(statuses: Sequence[int | None]) -> str:
    """Says which workers are killed and which had exited. The first to exit may be blameless."""
    left = listing(f"worker {index}" for index, status in enumerate(statuses) if status is None)
    gone = listing(
        f"worker {index} " + (f"exited with {status}" if status > 0 else f"got signal {-status}")
        for index, status in enumerate(statuses)
        if status
    )
    return f"ending {left}, since {gone}"


def _start(argv: Sequence[str], addresses: Sequence[str], index: int) -> subprocess.Popen[bytes]:
    """Starts worker `index`, and tells it of the cluster through TF_CONFIG."""
    cluster = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    worker = children.start(
        [*children.RUNNER, *argv],
        {"TF_CONFIG": json.dumps(cluster)},
        stdin=subprocess.DEVNULL if index else None,
    )
    with suppress(AttributeError, OSError):  # Give each its own cores, if the system allows.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(worker.pid, cores[index % len(cores) :: len(addresses)])
    return worker


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]
