"""Reads what is published: pages plus pending deltas, and blocks of records."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from time import monotonic
from typing import Any, NamedTuple, TypeVar, cast

import polars as pl

from oap.errors import OapError, UnavailableError
from oap.l2 import pages
from oap.l2.head import Head
from oap.l2.records import peak
from oap.l2.store import StaleError, Store, cached_size
from oap.metrics.functions import NO_LABELS, Shape
from oap.metrics.metric import Metric
from oap.metrics.states import Table, collect, merge, pack, stack, unpack
from oap.model.time import Calendar, Period, Step, now
from oap.services.storage import Block, Order, Retention, Scan

T = TypeVar("T")
Filter = Callable[[pl.DataFrame], pl.DataFrame]
SEARCH_BUDGET = 4096
"""Blocks that one search reads at most: up to a million records."""
_READ_AT_ONCE = 32
_CACHED_BYTES = 4 << 20
"""What one search of records may add to the cache. More would push the metrics out."""
_PAGES_AT_ONCE = 128
_SHARED_PAGES = 2048
_VALUES = {"entity": pl.String, "bucket": pl.Int64, "labels": pl.String, "value": pl.Float64}
_RECORD = {"id": pl.String, "statement": pl.String, "trace": pl.String}


@dataclass
class Reader:
    store: Store
    calendar: Calendar
    keep_ms: dict[Retention, int]
    refreshed: Head | None = None

    def snapshot(self, deadline: float = inf, max_bytes: float = inf, trust_seconds: float = 0) -> "Snapshot":
        """Take one for each request. It blocks, and so do its methods.

        They give up past the `monotonic` deadline, or once the states that it holds would pass so many bytes.
        """
        return Snapshot(self, self.store.head(trust_seconds), deadline, max_bytes)

    def look_up(self, table: Table, period: Period | None = None) -> pl.DataFrame | None:
        """The merged states, for a handler. It waits out any fault, which would else be blamed on the records."""

        def read() -> pl.DataFrame | None:
            try:
                return self.snapshot().states(table, period, whole=True)
            except Exception as error:
                raise UnavailableError(f"cannot read the stored {table.name}: {error}") from None

        return self.store.patiently(read)

    def retained(self) -> Period:
        """Every day that metrics are kept for."""
        return self.calendar.period(Step.DAY, now() - self.keep_ms[Retention.METRICS], now() + Step.DAY)


@dataclass
class Search:
    """Selects blocks of records. `keep` is the exact filter, since terms only narrow the blocks down."""

    kind: str
    during: tuple[int, int] | None = None
    terms: Sequence[int] = ()
    keep: Filter = lambda records: records
    order: Order = Order.NEWEST
    min_rank: int | None = None
    budget: int = SEARCH_BUDGET
    identity: Sequence[str] = ()
    """Of the records that agree in these columns, `top` gives one."""
    group: int | None = None
    """If `keep` wants one value of the first indexed column: its term."""
    refine: Filter | None = None
    """A costly filter, which runs last."""
    cut: bool = field(default=False, init=False)
    """Set if the budget or the time ran out before the search did."""


class _Query(NamedTuple):
    table: Table
    period: Period
    entities: tuple[str, ...] | None
    prefix: str
    whole: bool


class Snapshot:
    """Sees all that was published when it was taken, and reads the same states only once."""

    def __init__(self, reader: Reader, head: Head, deadline: float = inf, max_bytes: float = inf) -> None:
        self.head, self._reader, self._store, self._deadline = head, reader, reader.store, deadline
        self._bytes_left = max_bytes
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps what was made from this snapshot, for as long as it lives."""
        if key not in self._made:
            self._made[key] = make()
        return cast(T, self._made[key])

    def states(
        self,
        table: Table,
        period: Period | None = None,
        entities: Sequence[str] | None = None,
        prefix: str = "",
        *,
        whole: bool = False,
    ) -> pl.DataFrame | None:
        """Merged states, or None if there are none.

        The period defaults to all that is kept, and widens to the table's nearest step. With `whole`, its buckets
        merge into one.
        """
        period = period or self._reader.retained()
        period = period.at(table.step_for(period.step))
        query = _Query(table, period, None if entities is None else tuple(entities), prefix, whole)
        return self.once(query, lambda: self._read_consistently(query))

    def values(
        self,
        metric: Metric,
        period: Period,
        entities: Sequence[str] | None = None,
        prefix: str = "",
        *,
        whole: bool = False,
    ) -> pl.DataFrame:
        """Rows of entity, bucket, labels (JSON) and value, in no order; for slow records also id, statement, trace.

        A bucket without data has no row. With `whole`, the value is that of the period's merged state.
        """
        period = period.at(max(period.step, Step.MINUTE) if metric.derive else metric.table.step_for(period.step))
        key = metric, period, None if entities is None else tuple(entities), prefix, whole
        return self.once(key, lambda: self._finish(metric, period, entities, prefix, whole))

    def _finish(
        self, metric: Metric, period: Period, entities: Sequence[str] | None, prefix: str, whole: bool
    ) -> pl.DataFrame:
        own = metric.entity_prefix
        entities = None if entities is None else [own + entity for entity in entities]
        if metric.derive is None:
            states = self.states(metric.table, period, entities, own + prefix, whole=whole)
        elif (states := metric.derive(self, period, entities, own + prefix)) is not None:
            within = states.filter(pl.col("bucket").is_between(period.first, period.end))
            minutely = within.with_columns(pl.col("bucket") - pl.col("bucket") % Step.MINUTE.value)
            stepped = period.calendar.floor_buckets(minutely, period.step)
            states = None if within.is_empty() else _merge_whole(stepped, period) if whole else merge(stepped)
        schema = _VALUES | (_RECORD if metric.shape is Shape.RECORD else {})
        columns = {name: metric.column_prefix + name for name in metric.states}
        if states is None or not set(columns.values()) <= set(states.columns):
            return pl.DataFrame(schema=schema)
        calendar, step = period.calendar, period.step
        if whole or step is not Step.DAY:
            minutes = pl.lit(max(1, (period.end + 1 - period.first if whole else step) // Step.MINUTE))
        else:
            lengths = {day: (calendar.shift(day, step) - day) // Step.MINUTE for day in states["bucket"].unique()}
            minutes = pl.col("bucket").replace_strict(lengths)
        labels = pl.col("labels").fill_null(NO_LABELS) if "labels" in states else pl.lit(NO_LABELS)
        rows = states.lazy().with_columns(
            **columns, entity=pl.col("entity").str.slice(len(own)), labels=labels, minutes=minutes
        )
        values = metric.function.finish(rows).select(pl.col(name).cast(kind) for name, kind in schema.items())
        return collect([values.drop_nulls("value")])[0]

    def top(self, search: Search, limit: int) -> pl.DataFrame | None:
        """The first records in the search's order, or None if none match."""
        # The costly filter mostly passes all that the others do, and then needs to see only one page.
        best = self._top(search, limit, None)
        if search.refine is None or best is None or (passed := search.refine(best)).height == best.height:
            return best
        # It may run out of time before it gets as far.
        best = self._top(search, limit, search.refine)
        return passed if passed.height > (0 if best is None else best.height) else best

    def _top(self, search: Search, limit: int, refine: Filter | None) -> pl.DataFrame | None:
        column = "rank" if search.order is Order.HIGHEST else "time"
        descending = search.order.descends
        best: pl.DataFrame | None = None
        last: int | None = None

        def reaches(values: Any) -> Any:
            """Whether a value, or each of a series, could still be among the best."""
            return last is None or (values >= last if descending else values <= last)

        def may_improve(block: Block) -> bool:
            return bool(reaches(getattr(block, search.order.field)))

        def keep(records: pl.DataFrame) -> pl.DataFrame:
            return search.keep(records if last is None else records.filter(reaches(records[column])))

        # The newest records lie together, and the highest all over.
        narrowed = replace(search, keep=keep, refine=refine)
        for records in self.matches(narrowed, may_improve, limit if search.order is Order.HIGHEST else 2):
            # The order of ties is fixed, so that pages of results neither skip nor repeat.
            best = records if best is None else stack([best, records])
            order = [column, *(name for name, kind in best.schema.items() if kind == pl.String)]
            best = best.sort(order, descending=descending)
            best = (best.unique(search.identity, maintain_order=True) if search.identity else best).head(limit)
            last = best[column][-1] if best.height == limit else None
        search.cut |= narrowed.cut
        return best

    def matches(
        self, search: Search, wanted: Callable[[Block], bool] = lambda _: True, at_once: int = _READ_AT_ONCE
    ) -> Iterator[pl.DataFrame]:
        """Matching records, some blocks at a time in the search's order, up to the first block not `wanted`."""
        reader, storage = self._reader, self._store.storage
        if reader.refreshed is not self.head:
            storage.refresh(Retention.RECORDS)
            reader.refreshed = self.head
        scan = Scan(Retention.RECORDS, search.kind, search.during, None, search.terms, search.min_rank)
        seen: set[str] = set()
        room: float = _CACHED_BYTES
        at_once = max(1, min(at_once, _READ_AT_ONCE))
        group = search.group if search.order is Order.HIGHEST else None
        for limit in sorted({min(size, search.budget) for size in (8 * at_once, 512, search.budget)}):
            found = storage.scan(scan._replace(order=search.order, limit=limit))
            blocks = [block for block in found if block.id not in seen and self.head.has_published(block)]
            seen.update(block.id for block in found)
            if group is not None:
                blocks = sorted((one._replace(rank=peak(one, group)) for one in blocks), key=lambda one: -one.rank)
            while blocks:
                some, blocks = [block for block in blocks[:at_once] if wanted(block)], blocks[at_once:]
                if not some:
                    break
                if monotonic() > self._deadline:
                    search.cut = True
                    return
                at_once = min(at_once * 4, _READ_AT_ONCE)
                try:
                    frames = self._store.frames(some, room)
                except StaleError:
                    raise UnavailableError("some of these records have just expired; ask again") from None
                records, room = stack(frames), room - sum(map(cached_size, frames))
                if (during := search.during) and any(one.start < during[0] or one.end > during[1] for one in some):
                    records = records.filter(pl.col("time").is_between(*during))
                for narrow in filter(None, (search.keep, search.refine)):
                    records = records if records.is_empty() else narrow(records)
                if not records.is_empty():
                    yield records
            if len(found) < limit or not wanted(found[-1]):
                return
        search.cut = True

    def _read_consistently(self, query: _Query) -> pl.DataFrame | None:
        for attempt in range(5):
            try:
                return self._read(query, fresh=attempt > 0)
            except StaleError:
                self.head = self._store.head()
        raise UnavailableError("the stored metrics kept changing during the query; ask again")

    def _read(self, query: _Query, *, fresh: bool) -> pl.DataFrame | None:
        table, period, entities, prefix, whole = query
        if entities is None:
            keys, wanted = (prefix, prefix + pages.LAST_KEY), pl.col("entity").str.starts_with(prefix)
        elif entities:
            keys, wanted = (min(entities), max(entities)), pl.col("entity").is_in(entities)
        else:
            return None
        blocks = self._pages(table, period, keys, fresh=fresh)
        pending = self.head.deltas + (self.head.carried if period.step > Step.MINUTE else [])
        frames, selected = self._store.parts(pending, table.spell()), []
        wanted &= pl.col("bucket").is_between(period.first, period.end)
        # A long period's pages need not fit in memory together.
        for start in range(0, len(blocks) or 1, _PAGES_AT_ONCE):
            if monotonic() > self._deadline:
                raise OapError("the query ran out of time; ask for a shorter range or a longer step")
            selected += _select([*frames, *self._store.frames(blocks[start : start + _PAGES_AT_ONCE])], wanted)
            frames = []
            if whole and len(selected) > 4 and not _is_capped(selected[0]):
                selected = [pack(_merge_whole(unpack(selected), period))]
            size = sum(rows.estimated_size() for rows in selected)
            if size > self._bytes_left:
                raise OapError("the query reads too much; ask for fewer entities, a shorter range or a longer step")
        if not selected:
            return None
        self._bytes_left -= size
        states = unpack(selected)
        if not whole or _is_capped(states):
            states = merge(period.calendar.floor_buckets(states, period.step))
        return _merge_whole(states, period) if whole else states

    def _pages(self, table: Table, period: Period, keys: tuple[str, str], *, fresh: bool) -> list[Block]:
        """Queries of any entity and of nearby periods share one listing, unless it would be long."""
        first, end, span = period.first, period.end, 64 * period.step
        shared = pages.scan(table, period.step, (first - first % span, end - end % span + span - 1))
        found = self._store.listing(shared._replace(limit=_SHARED_PAGES), self.head.fold, fresh=fresh)
        if len(found) >= _SHARED_PAGES:
            found = self._store.listing(pages.scan(table, period.step, (first, end), keys), self.head.fold, fresh=fresh)
        found = [page for page in found if first <= page.end <= end and page.first <= keys[1] and keys[0] <= page.last]
        return pages.current(found, self.head)


def _is_capped(states: pl.DataFrame) -> bool:
    return any(":top" in name for name in states.columns)


def _merge_whole(states: pl.DataFrame, period: Period) -> pl.DataFrame:
    return merge(states.with_columns(bucket=pl.lit(period.first, pl.Int64)), cap=False)


def _select(frames: Sequence[pl.DataFrame], wanted: pl.Expr) -> list[pl.DataFrame]:
    shapes: dict[tuple[str, ...], list[pl.DataFrame]] = {}
    for frame in frames:
        shapes.setdefault(tuple(frame.columns), []).append(frame)
    selected = (stack(alike).rechunk().filter(wanted) for alike in shapes.values())
    return [rows for rows in selected if not rows.is_empty()]
