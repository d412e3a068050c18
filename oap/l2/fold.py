"""Adds pending deltas to pages."""

from itertools import groupby

import polars as pl

from oap.l2 import codec, pages
from oap.l2.head import Head, Pending
from oap.l2.store import Store
from oap.l2.writer import Writer, draft_work
from oap.metrics.states import Table, compact, merge, new_numbering, pack, stack, unpack
from oap.model.time import Calendar, Step
from oap.services.storage import Block, NewBlock

# Each is a count, an age in ms and a size in bytes; the first to be reached starts a fold.
DELTA_LIMITS = (60, 60_000, 16 << 20)
# Hour and day pages are the largest, so they are rewritten less often.
CARRY_LIMITS = (10, 600_000, 16 << 20)


def is_due(head: Head, now: int) -> bool:
    return _over(head.deltas, DELTA_LIMITS, now) or settles(head, now)


def settles(head: Head, now: int) -> bool:
    """Whether hour and day pages are due."""
    return _over(head.carried, CARRY_LIMITS, now)


def fold(store: Store, writer: Writer, calendar: Calendar, head: Head, *, settle: bool) -> bool:
    """With `settle` it also rewrites hour and day pages. False if another node folded first."""
    deltas = _oldest(head.deltas, store.budget.fold)
    carried = head.carried if settle else []
    by_minute, by_hour = store.bundles(deltas), store.bundles(carried)
    drafts: list[NewBlock] = []
    replaced: list[Block] = []
    carry = {}

    def add(table: Table, step: Step, states: pl.DataFrame, *, is_merged: bool = True) -> None:
        if step not in table.steps:
            return
        times = sorted(pages.time_of(bucket, step, calendar) for bucket in states["bucket"].unique())
        old = []
        # Late data must not list all the pages between its time and now.
        for _, near in groupby(times, lambda time: time // (60 * step)):
            wanted = set(near)
            found = store.storage.scan(pages.scan(table, step, (min(wanted), max(wanted))))
            old += [page for page in found if page.end in wanted and page.rank <= head.fold]
        stored = [codec.decode(data) for data in store.read(pages.current(old, head))]
        if stored:
            states = stack([states, unpack(stored, states["entity"].dtype)])
        merged = states if is_merged and not stored else merge(states)
        drafts.extend(pages.cut(table, step, merged, head.fold + 1, calendar))
        replaced.extend(old)

    for name in {name for parts in by_minute + by_hour for name in parts}:
        table, entities = Table.from_spelling(name), new_numbering()
        later: list[pl.DataFrame] = []
        for data in (bundle[name] for bundle in by_hour if name in bundle):
            later.append(unpack([codec.decode(data)], entities))
            compact(later)
        if fine := [codec.decode(bundle[name]) for bundle in by_minute if name in bundle]:
            minutes = unpack(fine, entities)
            if Step.MINUTE in table.steps:
                add(table, Step.MINUTE, minutes := merge(minutes))
            later.append(calendar.floor_buckets(minutes, Step.HOUR))
        if table.steps == (Step.MINUTE,):
            continue
        hours = merge(stack(later))
        if settle:
            add(table, Step.HOUR, hours)
            add(table, Step.DAY, calendar.floor_buckets(hours, Step.DAY), is_merged=False)
        else:
            carry[name] = codec.encode(pack(hours))
    kept = [draft_work(codec.bundle(carry))] if carry else []

    def publish(latest: Head) -> bool:
        if latest.fold != head.fold:
            return False
        latest.fold += 1
        latest.deltas = [delta for delta in latest.deltas if delta not in deltas]
        latest.carried = [*latest.carried[len(carried) :], *(pending for _, pending in kept)]
        return True

    if not writer.commit([*(new for new, _ in kept), *drafts], publish, refresh=True):
        return False
    store.storage.delete([*replaced, *(pending.block for pending in deltas + carried)])
    return True


def _over(pending: list[Pending], limits: tuple[int, int, int], now: int) -> bool:
    count, age, size = limits
    return bool(pending) and (
        len(pending) >= count or abs(now - pending[0].time) >= age or sum(p.size for p in pending) >= size
    )


def _oldest(deltas: list[Pending], most: int) -> list[Pending]:
    """As many as one fold holds in memory."""
    size = 0
    for count, delta in enumerate(deltas):
        if size >= most:
            return deltas[:count]
        size += delta.size
    return deltas
