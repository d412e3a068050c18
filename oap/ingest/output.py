"""What a handler gives back."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from oap.errors import TooLargeError
from oap.l2.records import into_blocks
from oap.metrics.catalog import Catalog
from oap.metrics.source import Source
from oap.metrics.states import OWN_TEXT, Table, collect
from oap.model import tables
from oap.model.time import Step
from oap.services.storage import NewBlock, Retention
from oap.wire.bounded import decode_bounded, parses

MAX_AHEAD_MS = Step.DAY
MAX_SUGGESTED_TAG = 256
MAX_TAGS = 10_000
"""On a span or a log."""
MAX_COPIES = 2_000_000
_TIME = pl.col("time")
_MINUTE = (_TIME.cast(pl.Int64) // Step.MINUTE.value * Step.MINUTE.value).alias("bucket")

Handler = Callable[[pl.DataFrame, "Output"], None]
"""Takes a batch of one kind: `data` and `key` (bytes), and `received` (when each record entered its lane).

It runs in a worker thread, keeps no state and reads no clock. If it raises, what it gave is thrown away and it gets
each half of the batch, until the record at fault is refused alone.
"""


class Memory(NamedTuple):
    rows: pl.DataFrame
    """Must be bounded: it is stored whole after each run."""
    due: int | None = None
    """When to run again even without input."""


Stage = Callable[[pl.DataFrame | None, pl.DataFrame | None, "Output"], Memory]
"""Work that needs memory across records. Takes what handlers deferred to it (None if it is merely due) and its own last
`Memory.rows` (None at first). It runs on one node, and its output is published together with its memory."""


class Output:
    def __init__(
        self,
        kind: str,
        now: int,
        catalog: Catalog,
        keep_ms: dict[Retention, int],
        tag_keys: Callable[[pl.Series], pl.Series] = lambda unbounded: unbounded,
    ) -> None:
        self._tag_keys = tag_keys
        self.kind, self.now, self._catalog, self._keep_ms = kind, now, catalog, keep_ms
        self.rows: dict[Table, list[pl.DataFrame]] = defaultdict(list)
        self.blocks: list[NewBlock] = []
        self.deferred: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self.refused: Counter[str] = Counter()
        self.oddities: Counter[str] = Counter()
        self.entities: pl.DataType = pl.String()
        """The type that `rows` have for their entities."""
        self._plans: list[tuple[Table, pl.LazyFrame]] = []
        self._records: list[Callable[[], None]] = []

    def finish(self) -> None:
        """Makes `rows` and `blocks`, which need not hold up the handler."""
        self._collect()
        while self._records:
            self._records.pop(0)()
        self._collect()

    def _collect(self) -> None:
        plans, self._plans = self._plans, []
        for (table, _), states in zip(plans, collect([plan.with_columns(OWN_TEXT) for _, plan in plans]), strict=True):
            if not states.is_empty():
                self.rows[table].append(states)

    def stores(self, stream: str | Table) -> bool:
        return self._catalog.stores(stream)

    def reads(self, source: Source) -> set[str]:
        return self._catalog.reads(source)

    def source(self, source: Source, rows: pl.DataFrame, **columns: pl.Expr | str) -> None:
        """Feeds the source's OAL rules. Of the `columns` added to the rows, only those that a rule reads are made."""
        if not rows.is_empty():
            self._plans += self._catalog.states(source, rows, self._keys(), **columns)

    def states(self, table: Table, rows: pl.DataFrame | pl.LazyFrame) -> None:
        """The table's columns, with `time` in place of `bucket`. Rows may repeat: L1 merges them."""
        if self.stores(table) and (isinstance(rows, pl.LazyFrame) or not rows.is_empty()):
            self._plans.append((table, rows.lazy().select(*self._keys(), pl.exclude("entity", "time"))))

    def _keys(self) -> tuple[pl.Expr, pl.Expr]:
        return pl.col("entity").cast(self.entities), _MINUTE

    def register(self, table: Table, rows: pl.DataFrame, entity: pl.Expr | str, **keys: pl.Expr | str) -> None:
        """Lists services (with the key `layer`), instances or endpoints as seen at each row's `time`."""
        first = {"first:min": _TIME} if table is tables.INSTANCES else {}
        seen = rows.lazy().select("time", entity=entity, **keys, **first, **{"last:max": _TIME})
        self.states(table, seen.drop_nulls("entity"))

    def records(
        self, kind: str, records: pl.DataFrame, indexed: Sequence[str], tags: pl.DataFrame | None = None
    ) -> None:
        """Stores rows that have `time`, maybe a whole number `rank` to sort by, and any other columns.

        Terms are made from the `indexed` columns, the first of which also groups the rows, and from `tags`: row (a
        position in `records`), key and value. If `error` is indexed, the rows that have it get blocks of their own.
        """
        if not records.is_empty() and self.stores(kind):
            tags = None if tags is None else tags.clone()
            self._records.append(partial(self._store, kind, records.clone(), indexed, tags))

    def _store(self, kind: str, records: pl.DataFrame, indexed: Sequence[str], tags: pl.DataFrame | None) -> None:
        blocks, distinct = into_blocks(kind, records, indexed, tags)
        self.blocks += blocks
        short = pl.col("key").str.len_bytes() + pl.col("value").str.len_bytes() < MAX_SUGGESTED_TAG
        # Every zone's midnight falls on a quarter hour.
        quarter = (_TIME // (15 * Step.MINUTE)).alias("quarter")
        latest = distinct.lazy().filter(short).group_by("key", quarter, "value").agg(_TIME.max()).sort("time")
        suggestions = latest.group_by("key", "quarter").tail(tables.SUGGESTIONS).collect(engine="in-memory")
        entity = self._tag_keys(f"{kind}:" + suggestions["key"])
        self.states(tables.TAGS, suggestions.select("time", "value", entity=entity, **{tables.SUGGESTED: _TIME}))

    def defer(self, stage: str, rows: pl.DataFrame) -> None:
        """Commits the rows as input for a `Stage`."""
        if not rows.is_empty():
            self.deferred[stage].append(rows)

    def refuse(self, reason: str, details: pl.Series | Sequence[str]) -> None:
        """One detail for each refused record, to help the operator find it. Reasons are few and fixed."""
        if not len(details):
            return
        self.refused[reason] += len(details)
        row = {"entity": f"{self.kind}:{reason}", "time": self.now}
        self.states(tables.REJECTS, pl.DataFrame(row | {"count:sum": len(details), "last:max": self.now}))
        samples = pl.Series(details[:10], dtype=pl.String).fill_null("").str.slice(0, 500)
        self.states(tables.REJECT_SAMPLES, pl.DataFrame(row | {"detail": samples, "last:top10": self.now}))

    def keep(self, rows: pl.DataFrame, good: pl.Expr, reason: str, detail: pl.Expr) -> pl.DataFrame:
        """Refuses the rows that are not `good`, and gives the rest."""
        mask = rows.select(good.fill_null(False)).to_series()
        if mask.all():
            return rows
        self.refuse(reason, rows.filter(~mask).with_columns(detail=detail)["detail"])
        return rows.filter(mask)

    def is_timely(self, time: pl.Expr, retention: Retention) -> pl.Expr:
        return time.is_between(self.now - self._keep_ms[retention], self.now + MAX_AHEAD_MS)

    def timely(self, rows: pl.DataFrame, retention: Retention, about: pl.Expr) -> pl.DataFrame:
        """Refuses the rows whose `time` is past retention or over a day ahead. `about` names the sender."""
        seconds = _TIME.is_between(10**9, 10**10)
        hint = pl.when(seconds).then(pl.lit(", which looks like seconds, not milliseconds")).otherwise(pl.lit(""))
        detail = pl.format("{}: time {}{}", about, _TIME, hint)
        rows = self.keep(rows, self.now + MAX_AHEAD_MS >= _TIME, "too_far_ahead", detail)
        return self.keep(rows, self.is_timely(_TIME, retention), "past_retention", detail)

    def odd(self, oddity: str, count: int | float) -> None:
        """Counts something that was kept although it is not right."""
        if count:
            self.oddities[oddity] += int(count)

    def decode(self, batch: pl.DataFrame, message: Any) -> pl.DataFrame:
        """The batch's columns and the message's fields, without the records that do not parse."""
        try:
            return batch.hstack(decode_bounded(batch["data"], message))
        except ValueError:
            good = pl.Series([parses(data, message) for data in batch["data"]])
        start = pl.col("data").bin.slice(0, 24).bin.encode("hex")
        detail = pl.format(f"not a {message.__name__}: {{}} bytes, starting {{}}", pl.col("data").bin.size(), start)
        batch = self.keep(batch, pl.lit(good), "malformed", detail)
        return batch.hstack(decode_bounded(batch["data"], message))


def check_copies(rows: pl.DataFrame, exploded: str, copied: str) -> None:
    """Exploding one list copies another for each item, so a small record could fill the memory."""
    extra = (pl.col(exploded).list.len().cast(pl.Int64) - 1).clip(0)
    if rows.select((extra * pl.col(copied).list.len()).sum()).item() > MAX_COPIES:
        raise TooLargeError(f"its {exploded} times its {copied} make over {MAX_COPIES}")
