"""Work that one node does for all: stages, folds, sweeping and retention."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from time import monotonic
from typing import Any

import polars as pl

from oap.errors import UnavailableError
from oap.ingest.l1 import L1
from oap.ingest.lanes import GAP
from oap.ingest.output import Memory, Output, Stage
from oap.ingest.pipeline import Pipeline
from oap.l2 import codec, fold, sweep
from oap.l2.head import Head, StageMark
from oap.l2.reader import Reader
from oap.l2.store import StaleError, Store
from oap.l2.writer import Writer, draft_work
from oap.metrics.states import stack
from oap.model.time import now

SWEEP_SECONDS = 300
MAX_STAGE_INPUTS = 16
STAGE_REST = 4
"""A stage rests this many times as long as it ran, unless it is behind: each run stores all its memory."""
RETENTION, STATISTICS = "retention", "statistics"
"""Tasks with a history: sweeps, and the folds that add to hours and days."""
HISTORY_RUNS = 30
MAX_STALE_ROUNDS = 3
log = logging.getLogger(__name__)


def history(store: Store, task: str) -> list[dict[str, Any]]:
    """The task's last finished runs, newest first: time, ms and node."""
    return store.document(f"history-{task}") or []


class Upkeep:
    def __init__(self, pipeline: Pipeline, reader: Reader, period_seconds: float) -> None:
        self._pipeline, self._reader, self._store, self._period = pipeline, reader, reader.store, period_seconds
        self._writer = Writer(self._store)
        self._due: dict[str, float] = {}
        self._busy, self._stale_rounds = Lock(), 0

    async def run(self) -> None:
        while True:
            if not await asyncio.to_thread(self._store.patiently, self.step):
                await asyncio.sleep(self._period)

    async def sweep_for_ever(self) -> None:
        """Apart from `run`, since a fold may be waiting for the room that retention makes."""
        while True:
            # Not worth an outage of its own: the next sweep makes up for it.
            with suppress(UnavailableError):
                await asyncio.to_thread(self._sweep)
            await asyncio.sleep(SWEEP_SECONDS)

    def step(self, *, hurried: bool = False) -> bool:
        """Says whether it did anything. If `hurried`, no stage rests."""
        with self._busy:
            if hurried:
                self._due.clear()
            return self._step()

    def fold_now(self) -> bool:
        """Folds all that is published, down to hours and days. False if that is another node's work."""
        store, began = self._store, now()
        with self._busy:
            while (head := store.head()).carried or any(delta.time <= began for delta in head.deltas):
                if not store.leads("fold"):
                    return False
                with self._unless_stale(head):
                    is_last = all(delta.time > began for delta in head.deltas)
                    fold.fold(store, self._writer, self._reader.calendar, head, settle=True)
                    if is_last:
                        break
        return True

    def _step(self) -> bool:
        store, worked = self._store, False
        head = store.head()
        with self._unless_stale(head):
            for name, stage in self._pipeline.stages.items():
                mark = head.stages.get(name, StageMark())
                has_work = mark.inputs or (mark.due is not None and mark.due <= now())
                rested = monotonic() >= self._due.get(name, 0) or len(mark.inputs) >= MAX_STAGE_INPUTS
                if has_work and rested and store.leads(f"stage-{name}"):
                    began = monotonic()
                    worked |= self._resolve(name, stage, mark)
                    self._due[name] = monotonic() + STAGE_REST * (monotonic() - began)
            if fold.is_due(head, now()) and store.leads("fold"):
                settle = fold.settles(head, start := now())
                folded = fold.fold(store, self._writer, self._reader.calendar, head, settle=settle)
                if folded and settle:
                    self._note(STATISTICS, start)
                worked |= folded
        return worked

    def _sweep(self) -> None:
        if self._store.leads("sweep"):
            sweep.sweep(self._store, self._reader.keep_ms, start := now())
            self._note(RETENTION, start)

    @contextmanager
    def _unless_stale(self, head: Head) -> Iterator[None]:
        """Mostly another node got there first, and its head tells what is left."""
        try:
            yield
        except StaleError:
            self._stale_rounds = self._stale_rounds + 1 if self._store.head().fold == head.fold else 0
            if not self._unlist_lost(head) and self._stale_rounds > MAX_STALE_ROUNDS:
                raise UnavailableError("a fold needs pages that the store lists, but cannot read") from None
        else:
            self._stale_rounds = 0

    def _unlist_lost(self, head: Head) -> bool:
        """Work is deleted only once it is unlisted: what is gone and still listed was lost by the store."""
        gone = {pending for pending in head.work() if self._store.storage.read([pending.block]) == [None]}
        if not (lost := gone.intersection(self._store.head().work())):
            return False
        detail = f"the store has lost {len(lost)} blocks of recent metrics, written from {min(p.time for p in lost)} on"
        l1 = L1(self._pipeline.new_output)
        l1.handle(GAP, pl.DataFrame(), lambda _, out: out.refuse("lost_by_storage", [detail]))
        flush = l1.flush()

        def unlist(latest: Head) -> bool:
            if not lost <= set(latest.work()):
                return False
            # A fold under way elsewhere must not publish over this.
            latest.fold += 1
            latest.deltas, latest.carried = ([p for p in ps if p not in lost] for ps in (latest.deltas, latest.carried))
            for name, (inputs, memory, due) in latest.stages.items():
                kept = tuple(pending for pending in inputs if pending not in lost)
                latest.stages[name] = StageMark(kept, *((None, None) if memory in lost else (memory, due)))
            flush.list_in(latest)
            return True

        if self._writer.commit(flush.blocks, unlist):
            log.error("Going on, although %s", detail)
        return True

    def _note(self, task: str, start: int) -> None:
        run = {"time": start, "ms": now() - start, "node": self._store.node}
        self._store.update(f"history-{task}", lambda runs: [run, *(runs or [])][:HISTORY_RUNS])

    def _resolve(self, name: str, stage: Stage, mark: StageMark) -> bool:
        taken = mark.inputs[:MAX_STAGE_INPUTS]
        used = [pending.block for pending in (*taken, mark.memory) if pending]
        frames = [codec.decode(data) for data in self._store.read(used)]
        memory = Memory(frames.pop()) if mark.memory else None

        def run(rows: pl.DataFrame, out: Output) -> None:
            nonlocal memory
            after = stage(None if rows.is_empty() else rows, memory.rows if memory else None, out)
            # If this fails the rows come again, and must not be in the memory yet.
            out.finish()
            memory = after

        l1 = L1(self._pipeline.new_output)
        l1.handle(name, stack(frames) if frames else pl.DataFrame(), run)
        flush = l1.flush()
        kept = draft_work(codec.encode(memory.rows)) if memory else None

        def publish(head: Head) -> bool:
            latest = head.stages.get(name, StageMark())
            if latest.memory != mark.memory or latest.inputs[: len(taken)] != taken:
                return False
            head.stages[name] = StageMark(latest.inputs[len(taken) :], kept and kept[1], memory.due if memory else None)
            flush.list_in(head)
            return True

        if not self._writer.commit([*(kept[:1] if kept else ()), *flush.blocks], publish):
            return False
        self._pipeline.counters.count(l1, {})
        self._store.storage.delete(used)
        return True
