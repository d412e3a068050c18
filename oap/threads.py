"""Threads that do their own Polars work.

Polars hands each operation to its pool and sleeps until it is done. That triples the cost of a small one, and makes
all our threads queue for the pool. Within a Python function that a streaming query calls, it works in place instead.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import polars as pl

T = TypeVar("T")
_NOTHING = pl.LazyFrame()


def in_place(work: Callable[[], T]) -> T:
    # Polars would turn what `work` raises into an error of its own.
    results: list[T] = []
    errors: list[BaseException] = []

    def run(frame: pl.DataFrame) -> pl.DataFrame:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        return frame

    _NOTHING.map_batches(run).collect(engine="streaming", optimizations=pl.QueryOptFlags.none())
    if errors:
        raise errors.pop()
    return results.pop()


class Threads(ThreadPoolExecutor):
    def submit(self, work: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        return super().submit(in_place, partial(work, *arguments, **named))
