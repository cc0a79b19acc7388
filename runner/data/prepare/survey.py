"""Visiting every example of a source, in threads, with only a few in memory at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from runner.data.fields import (
    NamedArrays,
)
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.lazy import np

T = TypeVar("T")


def survey(
    source: Source, indices: Iterable[int], visit: Callable[[int, NamedArrays], T], *, threads: int
) -> Iterator[T | BadExample]:
    """Yields `visit(index, example)` for each index in order, or the BadExample that it raised."""
    from concurrent.futures import Future, ThreadPoolExecutor

    def attempt(index: int) -> T | BadExample:
        try:
            return visit(index, source.read(np.array([index], np.int64)))
        except BadExample as error:
            return error

    if not source.image.varies_in_size:  # With nothing to decode, threads would cost time.
        yield from map(attempt, indices)
        return
    pending: deque[Future[T | BadExample]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for index in indices:
            pending.append(pool.submit(attempt, index))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
