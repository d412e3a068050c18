"""Metric functions. Each says how one row makes a state, and what a merged state is worth."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

import polars as pl

from oap.metrics.states import ROW, stamped, unstamped

RANKS = (50, 75, 90, 95, 99)
NO_LABELS = "{}"
_SERIES = (*ROW, "labels")
_ONE = pl.lit(1, pl.Int64)
_SUM, _COUNT, _KEY = pl.col("sum:sum"), pl.col("count:sum"), pl.col("key")


class Shape(StrEnum):
    """Named as GraphQL names them."""

    REGULAR = "REGULAR_VALUE"
    LABELED = "LABELED_VALUE"
    HEATMAP = "HEATMAP"
    RECORD = "SAMPLED_RECORD"


def with_label(labels: pl.Expr, name: str, value: pl.Expr) -> pl.Expr:
    """Labels are the text of a JSON object."""
    added = pl.struct(value.cast(pl.String).alias(name)).struct.json_encode()
    joined = pl.concat_str(labels.str.strip_suffix("}"), pl.lit(","), added.str.strip_prefix("{"))
    return pl.when(labels == NO_LABELS).then(added).otherwise(joined)


class Function(ABC):
    """Subclasses are frozen dataclasses: two that are equal make the same states."""

    shape: ClassVar[Shape] = Shape.REGULAR

    def key(self, value: pl.Expr) -> pl.Expr | None:
        """If there is one, each distinct `key` has a state of its own."""
        return None

    @abstractmethod
    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        """State columns, named as `Table` says."""

    @abstractmethod
    def finish(self, states: pl.LazyFrame) -> pl.LazyFrame:
        """From entity, bucket, labels, minutes (the bucket's length), key and states, makes `value`."""


class Simple(Function):
    """One state gives one value."""

    @abstractmethod
    def value(self) -> pl.Expr: ...

    def finish(self, states: pl.LazyFrame) -> pl.LazyFrame:
        return states.with_columns(value=self.value())


def _if_counted(value: pl.Expr) -> pl.Expr:
    return pl.when(_COUNT > 0).then(value)


def _divide(total: pl.Expr, count: pl.Expr) -> pl.Expr:
    """Cuts toward zero."""
    return total.sign() * (total.abs() // count)


@dataclass(frozen=True)
class Sum(Simple):
    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"sum:sum": value, "count:sum": _ONE}

    def value(self) -> pl.Expr:
        return _if_counted(_SUM)


@dataclass(frozen=True)
class Avg(Sum):
    def value(self) -> pl.Expr:
        return _if_counted(_SUM / _COUNT)


@dataclass(frozen=True)
class LongAvg(Sum):
    def value(self) -> pl.Expr:
        return _if_counted(_divide(_SUM, _COUNT))


@dataclass(frozen=True)
class LabelAvg(LongAvg):
    """Never 0 unless the sum is."""

    def value(self) -> pl.Expr:
        return pl.when(_SUM > 0).then(super().value().clip(1)).otherwise(super().value())


@dataclass(frozen=True)
class SumPerMinute(Sum):
    def value(self) -> pl.Expr:
        return _if_counted(_SUM / pl.col("minutes"))


@dataclass(frozen=True)
class Count(Simple):
    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"count:sum": _ONE}

    def value(self) -> pl.Expr:
        return _if_counted(_COUNT)


@dataclass(frozen=True)
class CountPerMinute(Count):
    def value(self) -> pl.Expr:
        return _if_counted(_COUNT / pl.col("minutes"))


@dataclass(frozen=True)
class Percent(Simple):
    """Of 10,000 rows, how many meet the condition."""

    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"sum:sum": conditions[0].cast(pl.Int64), "count:sum": _ONE}

    def value(self) -> pl.Expr:
        return _if_counted(_SUM * 10_000 // _COUNT)


@dataclass(frozen=True)
class Rate(Simple):
    """Rows that meet the first condition, for each 10,000 that meet the second."""

    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"sum:sum": conditions[0].cast(pl.Int64), "of:sum": conditions[1].cast(pl.Int64), "count:sum": _ONE}

    def value(self) -> pl.Expr:
        return _if_counted((_SUM * 10_000 // pl.col("of:sum")).fill_null(0))


@dataclass(frozen=True)
class Apdex(Simple):
    """Takes a latency, a threshold and a status. A satisfied call scores 2 and a tolerated one 1."""

    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        threshold, succeeded = conditions
        score = (value <= threshold).cast(pl.Int64) + (value <= 4 * threshold).cast(pl.Int64)
        return {"sum:sum": score * succeeded.cast(pl.Int64), "count:sum": _ONE}

    def value(self) -> pl.Expr:
        return _if_counted(_SUM * 5_000 // _COUNT)


@dataclass(frozen=True)
class Max(Simple):
    at_least: int | None = None

    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"max:max": value}

    def value(self) -> pl.Expr:
        return pl.col("max:max").clip(self.at_least)


@dataclass(frozen=True)
class Min(Simple):
    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"min:min": value}

    def value(self) -> pl.Expr:
        return pl.col("min:min")


@dataclass(frozen=True)
class Latest(Simple):
    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"latest:max": stamped(value, pl.col("time"))}

    def value(self) -> pl.Expr:
        return unstamped(pl.col("latest:max").cast(pl.String)).cast(pl.Float64)


def at_ranks(counts: pl.LazyFrame, ranks: Sequence[int], count: pl.Expr = _COUNT) -> pl.LazyFrame:
    """For each rank, under label `p`, the first key at which the running count reaches that share, half up."""
    running, total = count.cum_sum().over(_SERIES), count.sum().over(_SERIES)
    key = pl.when(pl.col("total") > 0).then(_KEY).otherwise(0)
    # A column for each rank groups several times faster than a row for each.
    reached = {str(p): pl.when(pl.col("running") >= (pl.col("total") * p + 50) // 100).then(key) for p in ranks}
    rows = counts.sort("key").select(*_SERIES, "key", running=running, total=total).select(*_SERIES, **reached)
    firsts = rows.group_by(_SERIES).min().unpivot(index=_SERIES, variable_name="p")
    return firsts.with_columns(pl.col("p").cast(pl.Int32), labels=with_label(pl.col("labels"), "p", pl.col("p")))


# From each edge on, values round to a multiple of its width, which is at most a 25th of the edge.
_WIDTHS = pl.Series([digit * 10**power for power in range(16) for digit in (1, 2, 5)])
_EDGES = _WIDTHS[1:] * 25


@dataclass(frozen=True)
class Percentiles(Function):
    """Within 1 or 2% of the true sample, from under 90 keys for each power of ten."""

    shape = Shape.LABELED

    def key(self, value: pl.Expr) -> pl.Expr:
        width = pl.lit(_WIDTHS).gather(pl.lit(_EDGES).search_sorted(value.abs().fill_null(0), side="right"))
        return (value + width // 2) // width * width

    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"count:sum": _ONE}

    def finish(self, states: pl.LazyFrame) -> pl.LazyFrame:
        return at_ranks(states.filter(_COUNT > 0), RANKS)


@dataclass(frozen=True)
class CoarsePercentiles(Percentiles):
    """The lower edge of the sample's bucket."""

    width: int

    def key(self, value: pl.Expr) -> pl.Expr:
        return _divide(value, pl.lit(self.width)) * self.width


@dataclass(frozen=True)
class NumberedPercentiles(CoarsePercentiles):
    """Labelled 0 to 4."""

    def finish(self, states: pl.LazyFrame) -> pl.LazyFrame:
        number = pl.col("p").replace_strict(RANKS, range(len(RANKS)))
        return super().finish(states).with_columns(labels=with_label(pl.lit(NO_LABELS), "_", number))


@dataclass(frozen=True)
class Histogram(Function):
    """A count for each bucket, under label `le`: its lower edge."""

    width: int
    last: int
    shape = Shape.HEATMAP

    def key(self, value: pl.Expr) -> pl.Expr:
        return (value // self.width).clip(0, self.last) * self.width

    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"count:sum": _ONE}

    def finish(self, states: pl.LazyFrame) -> pl.LazyFrame:
        edges = pl.LazyFrame({"key": range(0, self.width * self.last + 1, self.width)})
        every = states.filter(_COUNT > 0).select(_SERIES).unique().join(edges, how="cross")
        counts = every.join(states, on=[*_SERIES, "key"], how="left")
        return counts.with_columns(value=_COUNT.fill_null(0), labels=with_label(pl.col("labels"), "le", _KEY))


@dataclass(frozen=True)
class ByLabel(Function):
    """Another function for each key, under label `n`. The rule gives the key."""

    inner: Simple
    shape = Shape.LABELED

    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return self.inner.state(value, *conditions)

    def finish(self, states: pl.LazyFrame) -> pl.LazyFrame:
        return self.inner.finish(states).with_columns(labels=with_label(pl.col("labels"), "n", _KEY))


@dataclass(frozen=True)
class Slowest(Function):
    """The 50 slowest of each entity and bucket. The further keys are id, statement and trace."""

    shape = Shape.RECORD

    def state(self, value: pl.Expr, *conditions: pl.Expr) -> dict[str, pl.Expr]:
        return {"latency:top50": value}

    def finish(self, states: pl.LazyFrame) -> pl.LazyFrame:
        return states.with_columns(value=pl.col("latency:top50"))
