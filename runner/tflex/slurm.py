"""The workers of a Slurm job step, from the variables that `srun` sets."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping

MAX_TASKS = 65_536


def addresses(variables: Mapping[str, str], port: int) -> list[str]:
    """Returns each task's host:port, in Slurm's default order: node by node.

    Raises:
        ValueError: The variables are malformed, or contradict each other.
        KeyError: One is missing.
    """
    nodes, total = hosts(variables["SLURM_STEP_NODELIST"]), int(variables["SLURM_STEP_NUM_TASKS"])
    counts: list[int] = []
    for item in variables["SLURM_STEP_TASKS_PER_NODE"].split(","):
        count, _, times = item.rstrip(")").partition("(x")
        counts += [int(count)] * min(int(times or 1), MAX_TASKS)
    if len(counts) != len(nodes) or not sum(counts) == total <= MAX_TASKS:
        raise ValueError(f"{len(nodes)} nodes do not hold {total} tasks as listed")
    pairs = zip(nodes, counts, strict=True)
    return [f"{node}:{port + task}" for node, count in pairs for task in range(count)]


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
