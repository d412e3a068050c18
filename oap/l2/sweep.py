"""Removes what is past retention, and what failed commits left behind."""

from oap.l2.head import JOURNAL_LANE, WORK_TABLE, Head, WriterMark
from oap.l2.store import Store
from oap.model.time import Step
from oap.services.storage import Retention, Scan

ABANDONED_MS = 600_000
"""A commit that is unpublished for this long is taken to have failed."""


def sweep(store: Store, keep_ms: dict[Retention, int], now: int) -> None:
    storage = store.storage
    for retention, kept in keep_ms.items():
        storage.drop(retention, now - kept)
    storage.refresh(Retention.WORK)
    old = [block for block in storage.scan(Scan(Retention.WORK, WORK_TABLE)) if block.end < now - ABANDONED_MS]
    forgotten = now - max(keep_ms.values()) - 2 * Step.DAY

    def fence(head: Head) -> bool:
        before, lanes = head.writers, head.lanes
        # Each fresh disk adds a lane. One that returns goes on from its own file: what it may repeat is past retention.
        head.lanes = {n: at for n, at in lanes.items() if at.time >= forgotten or not n.startswith(JOURNAL_LANE)}
        head.writers = {writer: mark for writer, mark in before.items() if mark.newest >= forgotten}
        for block in old:
            if not head.has_published(block):
                # A frozen writer must not wake and publish what is about to be deleted.
                mark = before.get(block.writer, WriterMark(0, 0))
                head.writers[block.writer] = WriterMark(mark.commit, max(mark.newest, now), fenced=True)
        return (head.writers, head.lanes) != (before, lanes)

    store.change_head(fence)
    head = store.head()
    for writer in {block.writer for block in old if not head.has_published(block)}:
        for retention in set(Retention) - {Retention.WORK}:
            storage.refresh(retention)
            storage.delete(storage.scan(Scan(retention, after_commit=(writer, head.writers[writer].commit))))
    listed = {pending.id for pending in head.work()}
    storage.delete([block for block in old if block.id not in listed])
