"""States are rows that merge. A column's name says how, so any node can merge what any rule wrote."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import polars as pl

from oap.model.time import Step
from oap.services.storage import Retention

ROW = ("entity", "bucket")
MERGE_ROWS = 30_000
"""New rows are merged once they pass this, and outnumber the merged ones."""
PART_ROWS = 60_000
"""Merged at a time. Many more groups outgrow the processor's cache, and each row then costs three times as much."""
OWN_TEXT = pl.col(pl.String) + ""
"""A copy. Text is a view into the rows that it came from, and would keep all of those in memory."""
_AS_WRITTEN = pl.QueryOptFlags.none()
_STAMP_WIDTH = 14


class Table(NamedTuple):
    """Its columns are `entity` (text), `bucket`, any further keys, and states.

    A state is named `NAME:sum`, `NAME:min`, `NAME:max`, or `NAME:topN`: a max, of which each entity and bucket
    keeps the N highest rows.
    """

    name: str
    retention: Retention = Retention.METRICS
    """METRICS or YEARS."""
    steps: tuple[Step, ...] = (Step.MINUTE, Step.HOUR, Step.DAY)

    def step_for(self, wanted: Step) -> Step:
        """The shortest of its steps that is no shorter, else its longest."""
        return next((step for step in self.steps if step >= wanted), self.steps[-1])

    def spell(self) -> str:
        return " ".join((self.name, self.retention, *(step.name for step in self.steps)))

    @classmethod
    def from_spelling(cls, text: str) -> Self:
        name, retention, *steps = text.split()
        return cls(name, Retention(retention), tuple(Step[step] for step in steps))


def new_numbering() -> pl.DataType:
    """A type for `entity`: numbers group, and take room, far better than long ids. It lasts while a column has it."""
    return pl.Categorical(pl.Categories.random())


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A column that some lack is null there."""
    try:
        return pl.concat(frames)
    except (pl.exceptions.SchemaError, pl.exceptions.ShapeError):
        # Several times slower.
        return pl.concat(frames, how="diagonal_relaxed")


def collect(plans: Sequence[pl.LazyFrame]) -> list[pl.DataFrame]:
    """In one call, which leaves Python's lock to other threads. Optimizing would mostly take longer than the work."""
    return pl.collect_all(plans, engine="in-memory", optimizations=_AS_WRITTEN) if plans else []


def merge(states: pl.DataFrame, *, cap: bool = True) -> pl.DataFrame:
    """Combines the rows that have the same keys. The order of rows never matters."""
    parts = [states]
    if (count := states.height // PART_ROWS) > 1 and "entity" in states:
        parts = states.with_columns(_part=pl.col("entity").hash() % count).partition_by("_part", include_key=False)
    return pl.concat(collect([_merged(part.rechunk().lazy(), states.columns, cap) for part in parts]))


def _merged(states: pl.LazyFrame, columns: Collection[str], cap: bool) -> pl.LazyFrame:
    operations = {name: name.rpartition(":")[2] for name in columns if ":" in name}
    merged = states.group_by(name for name in columns if name not in operations).agg(
        getattr(pl.col(name), "max" if how.startswith("top") else how)() for name, how in operations.items()
    )
    for name, how in operations.items():
        if cap and how.startswith("top"):
            merged = merged.sort(name, descending=True).group_by(ROW).head(int(how.removeprefix("top")))
    return merged


def compact(*tables: list[pl.DataFrame]) -> None:
    """Merges each list of frames that has grown, so that it stays near the size of its result."""
    grown = [held for held in tables if sum(frame.height for frame in held[1:]) > max(MERGE_ROWS, held[0].height)]
    plans = []
    for held in grown:
        states = pl.concat([frame.lazy() for frame in held], how="diagonal_relaxed", rechunk=True, parallel=False)
        columns = dict.fromkeys(name for frame in held for name in frame.columns)
        plans.append(_merged(states, columns, cap=True).with_columns(OWN_TEXT))
    for held, merged in zip(grown, collect(plans), strict=True):
        held[:] = [merged]


def pack(states: pl.DataFrame) -> pl.DataFrame:
    """One row for each entity and bucket, so that stored states spell an entity once."""
    if any(":" not in name and name not in ROW for name in states.columns):
        states = states.lazy().group_by(ROW).agg(pl.all()).collect(engine="in-memory")
    return states.with_columns(states["entity"].cast(pl.String))


def unpack(frames: Sequence[pl.DataFrame], entities: pl.DataType | None = None) -> pl.DataFrame:
    """`entities` is a numbering."""
    packed = stack(frames)
    if entities:
        packed = packed.with_columns(packed["entity"].cast(entities))
    lists = [name for name, dtype in packed.schema.items() if isinstance(dtype, pl.List)]
    if not lists:
        return packed
    shapes: dict[frozenset[str], list[pl.DataFrame]] = {}
    for frame in frames:
        shapes.setdefault(frozenset(frame.columns), []).append(frame)
    # Lists explode together only where none is missing.
    if len(shapes) == 1:
        return packed.explode(lists)
    return stack([unpack(alike, entities) for alike in shapes.values()])


def stamped(value: pl.Expr, time: pl.Expr) -> pl.Expr:
    """Text whose max is the latest value."""
    return pl.concat_str(time.cast(pl.String).str.zfill(_STAMP_WIDTH), value.cast(pl.String))


def unstamped(state: pl.Expr) -> pl.Expr:
    return state.str.slice(_STAMP_WIDTH)


def stamp_of(state: pl.Expr) -> pl.Expr:
    return state.str.head(_STAMP_WIDTH).cast(pl.Int64)
