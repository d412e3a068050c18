"""Threads that do their own Polars work.

Polars hands each operation to its pool and sleeps until it is done. That triples the cost of a small one, and makes
all our threads queue for the pool. Within a Python function that a streaming query calls, it works in place instead.
"""

import atexit
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from threading import Lock, Semaphore, Thread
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
    """Each stays in place for life, since getting there takes two more threads and as long as a small query.

    A process that outlives SIGINT must replace Polars' handler of it, which would fail every query from then on.
    """

    def __init__(self, most: int, name: str | None = None) -> None:
        super().__init__(most)
        self._most, self._name, self._open = most, name, True
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._started: list[Thread] = []
        self._idle, self._lock, self._cancels = Semaphore(0), Lock(), False
        atexit.register(self.shutdown)

    def submit(self, work: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        with self._lock:
            if not self._open:
                raise RuntimeError("these threads have ended")
            self._tasks.put((future := Future[T](), partial(work, *arguments, **named)))
            if not self._idle.acquire(blocking=False) and len(self._started) < self._most:
                (thread := Thread(target=in_place, args=[self._serve], name=self._name, daemon=True)).start()
                self._started.append(thread)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._open, self._cancels = False, self._cancels or cancel_futures
        for _ in self._started:
            self._tasks.put(None)
        for thread in self._started if wait else ():
            thread.join()

    def _serve(self) -> None:
        while task := self._tasks.get():
            if self._cancels:
                task[0].cancel()
            _settle(*task)
            # It may hold large tables.
            del task
            self._idle.release()


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
            # The error's traceback holds this frame.
            del future, work
