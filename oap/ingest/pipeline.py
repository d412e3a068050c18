"""Gathers runs into batches, has handlers analyse them, and commits the result with the lanes' positions."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from time import monotonic
from typing import Any

import polars as pl
from prometheus_client import CollectorRegistry

from oap.errors import OapError, UnavailableError, suggest
from oap.ingest.counters import Counters
from oap.ingest.l1 import L1
from oap.ingest.lanes import GAP, Feed, Lag, Run, gap
from oap.ingest.output import Handler, Output, Stage
from oap.ingest.suspects import Suspects
from oap.l2.head import Head, Position
from oap.l2.store import Store
from oap.l2.writer import Writer
from oap.model import tables

RECORD_OVERHEAD = 100
"""Bytes that a queued record takes beyond its value."""
MAX_PENDING = 600
"""Commits wait while the head lists more blocks of work than this, so that folds catch up."""
BUSY_TICKS = 3
"""Under a backlog L1 merges for this many ticks."""
log = logging.getLogger(__name__)


class _ConflictError(Exception):
    """A lane is not where this node thought it was."""


@dataclass
class _Tick:
    l1: L1
    began: float = field(default_factory=monotonic)
    after: dict[str, Position | None] = field(default_factory=dict)
    until: dict[str, Position] = field(default_factory=dict)
    records: Counter[str] = field(default_factory=Counter)


class Pipeline:
    def __init__(
        self,
        store: Store,
        new_output: Callable[[str], Output],
        registry: CollectorRegistry,
        tick_seconds: float,
        batch_bytes: int,
        max_rate: int = 0,
    ) -> None:
        self._store, self.new_output = store, new_output
        self._tick_seconds, self.batch_bytes = tick_seconds, batch_bytes
        self.handlers: dict[str, Handler] = {}
        self.stages: dict[str, Stage] = {}
        self.audits_lanes = False
        """Whether to fill `tables.LANES`. A batch with a refusal is then analysed again, lane by lane."""
        self.counters = Counters(registry, self.lag)
        self.suspects = Suspects()
        self._feeds: dict[Feed, asyncio.Task[None] | None] = {}
        self._writer = Writer(store)
        self._changed = asyncio.Condition()
        self._hurried = 0
        self._max_rate, self._next_offer = max_rate, 0.0
        self._stopped: set[Feed] = set()
        self._forget()

    def add_handler(self, kind: str, handler: Handler) -> None:
        if self.handlers.setdefault(kind, handler) is not handler:
            raise OapError(f"two modules handle the records of kind {kind}")

    def add_stage(self, name: str, stage: Stage) -> None:
        self.stages[name] = stage

    def add_feed(self, feed: Feed) -> None:
        """Call it no later than `start`."""
        self._feeds[feed] = None

    async def remove_feed(self, feed: Feed, seconds: float = 5) -> None:
        """Stops the feed, and waits a while for what it offered to be committed."""
        if task := self._feeds.get(feed):
            self._stopped.add(feed)
            task.cancel()
            await asyncio.wait([task])
            lanes = feed.lag().keys()
            await self.drain(lambda: not lanes & self.offered.keys(), seconds)
        self._feeds.pop(feed, None)

    async def position(self, lane: str) -> Position | None:
        """Where to go on reading; None for a new lane. Waits out an outage."""
        if lane in self.offered:
            return self.offered[lane]
        return (await asyncio.to_thread(self._store.patiently, self._store.head)).lanes.get(lane)

    @property
    def full(self) -> bool:
        """Whether `offer` would wait."""
        return self._queued_bytes >= self.batch_bytes

    async def offer(self, run: Run) -> None:
        if self._max_rate:
            due = max(self._next_offer, monotonic())
            self._next_offer = due + len(run.values) / self._max_rate
            await asyncio.sleep(due - monotonic())
        async with self._changed:
            await self._changed.wait_for(lambda: not self.full)
            self._queue.append(run)
            self._queued_bytes += sum(map(len, run.values)) + RECORD_OVERHEAD * len(run.values)
            self.offered[run.lane] = run.until
            if len(self._queue) == 1 or self.full:
                self._changed.notify_all()

    def lag(self) -> dict[str, Lag]:
        return {lane: lag for feed in list(self._feeds) for lane, lag in feed.lag().items()}

    async def survey(self) -> list[dict[str, Any]]:
        """Every lane that this node can read, whoever reads it now."""
        positions = (await asyncio.to_thread(self._store.head)).lanes
        return [
            {"lane": lane, "owner": owner, "offset": at.offset, "watermark": at.time or None}
            | {"lagRecords": lag.records, "lagSeconds": lag.seconds}
            for feed in list(self._feeds)
            for lane, (owner, lag) in (await feed.survey(self._store.node, positions)).items()
            for at in [positions.get(lane, Position(0))]
        ]

    async def skip(self, lane: str, time: int) -> int:
        """Gives up the lane's records before the time, and says how many. Another owner learns at its next commit."""
        found = [until for feed in list(self._feeds) if (until := await feed.find(lane, time))]
        if not found:
            raise OapError(f"unknown lane {lane}{suggest(lane, self.lag())}")
        while True:
            after = (await asyncio.to_thread(self._store.head)).lanes.get(lane)
            start = after or Position(0)
            if (until := found[0]._replace(origin=start.origin)).offset <= start.offset:
                return 0
            tick, detail = _Tick(L1(self.new_output)), f"offsets {start.offset} to {until.offset - 1} were skipped"
            await asyncio.to_thread(self._handle, [gap(lane, after, until, "skipped", detail)], tick)
            if await asyncio.to_thread(self._publish, tick, Writer(self._store)):
                log.warning("Gap in %s: %s", lane, detail)
                self.counters.count(tick.l1, tick.records)
                self._skipped.set()
                return until.offset - start.offset

    async def drain(self, done: Callable[[], bool], seconds: float) -> None:
        """Commits without waiting for ticks until `done`, or until the time is up."""
        self._hurried += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds), self._changed:
                    self._changed.notify_all()
                    await self._changed.wait_for(done)
        finally:
            self._hurried -= 1

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    ticks: asyncio.Queue[_Tick] = asyncio.Queue()
                    self._feeds = {
                        feed: tasks.create_task(feed.run()) for feed in self._feeds if feed not in self._stopped
                    }
                    tasks.create_task(self._analyse(ticks))
                    tasks.create_task(self._commit(ticks))
                    await self._skipped.wait()
                    raise _ConflictError
            except ExceptionGroup as errors:
                if other := [error for error in errors.exceptions if not isinstance(error, _ConflictError)]:
                    raise other[0] from None
            log.info("A lane has moved; reading again from the stored positions")
            self.counters.rewinds.inc()
            self._writer = Writer(self._store)
            self._forget()

    def _forget(self) -> None:
        self.suspects.let_go()
        self._queue: list[Run] = []
        self._queued_bytes, self._next_offer, self._skipped = 0, 0.0, asyncio.Event()
        self.offered: dict[str, Position] = {}
        """The lanes with records that are not committed yet, and where those end."""

    async def _take(self, due: float) -> list[Run]:
        async with self._changed:
            await self._changed.wait_for(lambda: self._queue)
            with suppress(TimeoutError):
                # Even after a quiet spell, wait a moment for what is sent together.
                async with asyncio.timeout(max(due - monotonic(), self._tick_seconds / 10)):
                    await self._changed.wait_for(lambda: self.full or self._hurried)
            runs, self._queue, self._queued_bytes = self._queue, [], 0
            self._changed.notify_all()
            return runs

    async def _analyse(self, ticks: asyncio.Queue[_Tick]) -> None:
        due = 0.0
        while True:
            runs = await self._take(due)
            tick, due = _Tick(L1(self.new_output)), monotonic() + self._tick_seconds
            while await asyncio.to_thread(self._handle, runs, tick):
                runs = await self._take(0)
            await ticks.join()
            ticks.put_nowait(tick)

    def _handle(self, runs: list[Run], tick: _Tick) -> bool:
        """Says whether the tick goes on, since more records wait and it has room for them."""
        by_kind: dict[str, list[Run]] = defaultdict(list)
        for run in runs:
            if tick.until.get(run.lane, tick.after.setdefault(run.lane, run.after)) != run.after:
                raise _ConflictError
            tick.until[run.lane] = run.until
            if run.values:
                by_kind[run.kind].append(run)
        if self.audits_lanes and by_kind:
            tick.l1.handle(GAP, _offered(runs), _count_offered)
        runs.clear()
        while by_kind:
            kind, alike = by_kind.popitem()
            batch = pl.DataFrame(
                [
                    pl.Series("data", list(chain.from_iterable(run.values for run in alike)), pl.Binary),
                    pl.Series("key", list(chain.from_iterable(run.keys for run in alike)), pl.Binary),
                    pl.Series("received", list(chain.from_iterable(run.times for run in alike)), pl.Int64),
                ]
            )
            if self.audits_lanes and kind != GAP:
                numbers = pl.int_range(len(alike)).repeat_by(pl.Series([len(run.values) for run in alike])).explode()
                batch = batch.with_columns(lane=pl.lit(pl.Series([run.lane for run in alike])).gather(numbers))
            del alike
            tick.records[kind] += batch.height
            self.counters.received.labels(kind).inc(batch.height)
            if (long := batch["data"].bin.size() > self._store.budget.record).any():
                tick.l1.handle(kind, batch.filter(long), self._refuse_long)
                batch = batch.filter(~long)
            self.suspects.watch(kind, batch, self.handlers.get(kind, _refuse_unhandled), tick.l1)
        has_room = monotonic() - tick.began < BUSY_TICKS * self._tick_seconds and tick.l1.size < 8 * self.batch_bytes
        if not (goes_on := has_room and self._queued_bytes > self.batch_bytes // 4):
            self.suspects.settle(tick.l1)
        return goes_on

    def _refuse_long(self, batch: pl.DataFrame, out: Output) -> None:
        most = self._store.budget.record
        out.refuse("too_large", [f"it has {size} bytes; the limit is {most}" for size in batch["data"].bin.size()])

    async def _commit(self, ticks: asyncio.Queue[_Tick]) -> None:
        while True:
            tick = await ticks.get()
            if not await asyncio.to_thread(self._publish, tick, self._writer):
                raise _ConflictError
            self.counters.count(tick.l1, tick.records)
            for feed in self._feeds:
                feed.committed(tick.until)
            async with self._changed:
                self.offered = {lane: at for lane, at in self.offered.items() if at != tick.until.get(lane)}
                self._changed.notify_all()
            del tick
            ticks.task_done()

    def _publish(self, tick: _Tick, writer: Writer) -> bool:
        flush = tick.l1.flush()

        def advance(head: Head) -> bool:
            if any(head.lanes.get(lane) != after for lane, after in tick.after.items()):
                return False
            if len(head.work()) > MAX_PENDING and len(self._store.head().work()) > MAX_PENDING:
                raise UnavailableError("folds are behind")
            head.lanes |= tick.until
            flush.list_in(head)
            return True

        return writer.commit(flush.blocks, advance)


def _offered(runs: list[Run]) -> pl.DataFrame:
    """A gap stands for all the offsets that it passes over."""
    rows = [
        (run.lane, max(0, run.until.offset - (run.after or Position(0)).offset) if run.kind == GAP else len(run.values))
        for run in runs
    ]
    return pl.DataFrame(rows, ["entity", "offered:sum"], orient="row")


def _count_offered(rows: pl.DataFrame, out: Output) -> None:
    out.states(tables.LANES, rows.with_columns(time=out.now))


def _refuse_unhandled(batch: pl.DataFrame, out: Output) -> None:
    out.refuse("no_handler", [f"no module that is on handles {out.kind} records"] * batch.height)
