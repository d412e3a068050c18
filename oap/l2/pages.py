"""Pages: the folded states of one table, step and bucket, cut by entity. A fold writes all of a bucket's anew."""

from collections.abc import Iterator, Sequence

import polars as pl

from oap.l2 import codec
from oap.l2.head import Head
from oap.l2.writer import draft
from oap.metrics.states import Table, pack
from oap.model.time import Calendar, Step
from oap.services.storage import Block, NewBlock, Scan

PAGE_ENTITIES = 512
EDGE_LENGTH = 500
"""A store may refuse a long key, and would do so at every fold."""
LAST_KEY = "\U0010ffff"


def scan(table: Table, step: Step, during: tuple[int, int], keys: tuple[str, str] | None = None) -> Scan:
    return Scan(table.retention, _name(table, step), during, keys)


def current(pages: Sequence[Block], head: Head) -> list[Block]:
    """Of each bucket, the pages of the last published fold."""
    published = [page for page in pages if head.has_published(page)]
    last_fold = {page.end: page.rank for page in sorted(published, key=lambda page: page.rank)}
    return [page for page in published if page.rank == last_fold[page.end]]


def time_of(bucket: int, step: Step, calendar: Calendar) -> int:
    """A page is dated by the end of its bucket, so that it is kept as long as any minute in it."""
    return calendar.shift(bucket, step) - 1


def cut(table: Table, step: Step, states: pl.DataFrame, fold: int, calendar: Calendar) -> Iterator[NewBlock]:
    """A bucket's pages cover every possible entity, so a scan that finds an old page finds its successor too."""
    name, packed, start = _name(table, step), pack(states).sort("bucket", "entity"), 0
    for count, bucket in packed["bucket"].rle().struct.unnest().iter_rows():
        rows, time, start = packed.slice(start, count), time_of(bucket, step, calendar), start + count
        edges = ["", *rows["entity"].gather_every(PAGE_ENTITIES)[1:], LAST_KEY]
        encoded = codec.encode_slices(rows, [PAGE_ENTITIES] * (len(edges) - 1))
        for data, first, last in zip(encoded, edges, edges[1:], strict=False):
            first, last = first[:EDGE_LENGTH], last[:EDGE_LENGTH] + (LAST_KEY if last[EDGE_LENGTH:] else "")
            yield draft(data, table.retention, name, start=time, end=time, rank=fold, first=first, last=last)


def _name(table: Table, step: Step) -> str:
    return f"{table.name}/{step.name}"
