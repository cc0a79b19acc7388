"""The workers of a Slurm job step, from the variables that `srun` sets."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping

MAX_TASKS = 65_536


def addresses(variables: Mapping[str, str], port: int) -> list[str]:
    """Returns each task's host:port, node by node.

    Raises:
        ValueError: The variables are malformed, or contradict each other.
        KeyError: One is missing.
    """
    nodes = _tasks_by_node(variables)
    return [f"{node}:{port + task}" for node, count in nodes for task in range(count)]


def index(variables: Mapping[str, str]) -> int:
    """Returns this task's place among the `addresses`, and raises as that does.

    SLURM_PROCID is that place only under Slurm's default distribution, and not `srun -m cyclic`.
    """
    if not {"SLURM_NODEID", "SLURM_LOCALID"} <= variables.keys():
        return int(variables["SLURM_PROCID"])
    counts = [count for _, count in _tasks_by_node(variables)]
    node, task = int(variables["SLURM_NODEID"]), int(variables["SLURM_LOCALID"])
    if not (0 <= node < len(counts) and 0 <= task < counts[node]):
        raise ValueError(f"the step has no task {task} on node {node}")
    return sum(counts[:node]) + task


def local_id(variables: Mapping[str, str]) -> int | None:
    """Returns this task's place on its node, or None outside a step of several tasks."""
    text = variables.get("SLURM_LOCALID", "")
    return int(text) if is_parallel(variables) and text.isdecimal() else None


def is_parallel(variables: Mapping[str, str]) -> bool:
    """Tells whether this process is one of several tasks under `srun`."""
    return variables.get("SLURM_STEP_NUM_TASKS", "1") != "1"


def _tasks_by_node(variables: Mapping[str, str]) -> list[tuple[str, int]]:
    nodes, total = hosts(variables["SLURM_STEP_NODELIST"]), int(variables["SLURM_STEP_NUM_TASKS"])
    counts: list[int] = []
    for item in variables["SLURM_STEP_TASKS_PER_NODE"].split(","):
        count, _, times = item.rstrip(")").partition("(x")
        counts += [int(count)] * min(int(times or 1), MAX_TASKS)
    if len(counts) != len(nodes) or not sum(counts) == total <= MAX_TASKS:
        raise ValueError(f"{len(nodes)} nodes do not hold {total} tasks as listed")
    return list(zip(nodes, counts, strict=True))


def hosts(text: str) -> list[str]:
    """Expands a list such as `gpu[01-03,07],login`."""
    items = re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text.strip())
    if ",".join(items) != text.strip():
        raise ValueError(f"{text[:100]!r} is no list of hosts")
    found = list(itertools.islice(itertools.chain(*map(_expand, items)), MAX_TASKS + 1))
    if len(found) > MAX_TASKS:
        raise ValueError(f"there are more than {MAX_TASKS:,} hosts")
    return found


def _expand(item: str) -> Iterator[str]:
    """Yields the host names of one item such as `gpu[01-03,07]`, keeping leading zeros."""
    head, bracket, rest = item.partition("[")
    if not bracket:
        yield item
        return
    spans, _, tail = rest.partition("]")
    for span in spans.split(","):
        first, _, last = span.partition("-")
        for number in range(int(first), int(last or first) + 1):
            yield from (f"{head}{number:0{len(first)}}{each}" for each in _expand(tail))
