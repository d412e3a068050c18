"""Finds the entities for which each rule holds."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from math import inf

import polars as pl

from oap.errors import OapError, UnavailableError
from oap.l2.head import Head
from oap.l2.reader import Reader, Snapshot
from oap.l2.store import StaleError
from oap.metrics.functions import NO_LABELS
from oap.metrics.metric import Metric
from oap.metrics.states import Table
from oap.model.time import Period, Step
from oap.services.query import Expression, Mqe, numbering
from oap_modules.alarm import downtime
from oap_modules.alarm.health import Cluster
from oap_modules.alarm.lifecycle import Alarm, Verdict
from oap_modules.alarm.rule import Rule

LOOK_BACK = 10
"""An entity is missed if it last reported within this many minutes before a rule's period."""
MISSED_FOR_MS = Step.DAY
BEHIND_MS = 90_000
"""With no lag, the last complete minute ended at most about 70 seconds ago."""
log = logging.getLogger(__name__)


class View(Snapshot):
    """Gives the evaluator its values from a function."""

    def __init__(self, reader: Reader, read: Callable[[Metric, Period], pl.DataFrame]) -> None:
        super().__init__(reader, Head())
        self.read = cache(read)

    def outside(self, gaps: tuple[tuple[int, int], ...]) -> "View":
        whole = self.read

        def read(metric: Metric, period: Period) -> pl.DataFrame:
            return whole(metric, period).filter(~pl.col("bucket").is_between(*gap, "left") for gap in gaps)

        return self.once(gaps, lambda: View(self._reader, read)) if gaps else self

    def values(
        self,
        metric: Metric,
        period: Period,
        entities: Sequence[str] | None = None,
        prefix: str = "",
        *,
        whole: bool = False,
    ) -> pl.DataFrame:
        return self.read(metric, period)


def holding(expression: Expression, view: View, period: Period) -> pl.Series:
    return expression.evaluate(view, period).filter(pl.col("value") == 1)["entity"]


def holds_for_silence(expression: Expression, reader: Reader, period: Period) -> bool:
    gap = pl.select(
        entity=pl.lit(""), bucket=pl.lit(period.last), labels=pl.lit(NO_LABELS), value=pl.lit(None, pl.Float64)
    )
    return not holding(expression, View(reader, lambda *_: gap), period).is_empty()


@dataclass
class _Memo:
    """What is known of a rule, for as long as it and its metrics stay the same."""

    rule: Rule
    expression: Expression
    metrics: tuple[Metric, ...]
    is_early: bool
    """It is safe to judge on a minute that is still filling."""
    on_silence: bool
    true: dict[Period, set[str]] = field(default_factory=dict)


class Judge:
    """Reads each metric once for all rules, and judges a period again only if data has come for it."""

    def __init__(self, reader: Reader, mqe: Mqe) -> None:
        self._reader, self._mqe, self._head = reader, mqe, Head()
        self._memos: dict[str, _Memo] = {}
        self._broken: set[str] = set()

    def verdicts(
        self,
        snapshot: Snapshot,
        rules: Mapping[str, Rule],
        firing: Mapping[str, Mapping[str, Alarm]],
        at: int,
        cluster: Cluster,
    ) -> dict[str, Verdict]:
        minute, behind = at - at % Step.MINUTE, at - cluster.complete > BEHIND_MS
        # A period ends with the last complete minute or, for an early rule, with any later one.
        oldest = (minute if behind else cluster.complete) - Step.MINUTE
        ends = {True: range(oldest, minute + 1, Step.MINUTE), False: [] if behind else [oldest]}
        # If this check fails half way, the next one starts afresh.
        before, self._memos, changed_from = self._memos, {}, self._changes(snapshot.head)
        memos: dict[str, _Memo] = {}
        due: dict[str, set[Period]] = {}
        reach: dict[Table, int] = {}
        for name, rule in rules.items():
            with self._alone(name):
                memo = self._memo(before.get(name), rule, minute)
                periods = {self._period(rule, end) for end in ends[memo.is_early]}
                if not memo.is_early:
                    periods = {found for period in periods if (found := downtime.stretched(period, cluster.gaps))}
                changed = min(changed_from(metric.table) for metric in memo.metrics)
                memo.true = {p: true for p, true in memo.true.items() if p in periods and p.last < changed}
                memos[name], due[name] = memo, periods - memo.true.keys()
                for period, metric in product(due[name], memo.metrics):
                    first = period.reaching_back(LOOK_BACK * memo.on_silence).first
                    reach[metric.table] = min(first, reach.get(metric.table, first))
        view, verdicts = _shared(self._reader, snapshot, reach, minute), {}
        for name, memo in memos.items():
            with self._alone(name):
                for period in due[name]:
                    memo.true[period] = self._judge(view, memo, period, firing.get(name, {}), cluster.gaps)
                true: set[str] = set().union(*memo.true.values())
                if behind and true:
                    # What a backlog shows may be long over, unless the entity's data has reached the present.
                    true &= _reporting(view, memo.metrics, self._reader.calendar.period(Step.MINUTE, oldest, minute))
                verdicts[name] = Verdict(memo.metrics[0].scope, true, bool(memo.true) and not behind)
        self._memos, self._broken = memos, self._broken - verdicts.keys()
        return verdicts

    @contextmanager
    def _alone(self, name: str) -> Iterator[None]:
        """A rule that fails keeps its alarms as they are, and stops no other rule."""
        try:
            yield
        except UnavailableError:
            raise
        except (OapError, pl.exceptions.PolarsError) as error:
            if name not in self._broken:
                log.error("Alarm rule %s is not checked: %s", name, error)
            self._broken.add(name)

    def _judge(
        self, view: View, memo: _Memo, period: Period, firing: Mapping[str, Alarm], gaps: downtime.Gaps
    ) -> set[str]:
        true: set[str] = set()
        seen = view if memo.is_early else view.outside(tuple((start, end) for start, end in gaps if end > period.first))
        if not all(seen.read(metric, period).is_empty() for metric in memo.metrics):
            true.update(holding(memo.expression, seen, period))
        if memo.on_silence:
            known = _reporting(view, memo.metrics, period.reaching_back(LOOK_BACK))
            known |= {entity for entity, alarm in firing.items() if period.last - alarm.since < MISSED_FOR_MS}
            true |= known - _reporting(view, memo.metrics, period)
        return memo.rule.select(true, memo.metrics[0].scope)

    def _memo(self, memo: _Memo | None, rule: Rule, minute: int) -> _Memo:
        expression = rule.parse(self._mqe)
        if memo and (memo.rule, memo.metrics) == (rule, expression.metrics):
            return memo
        early = not expression.may_fall()
        on_silence = not early and holds_for_silence(expression, self._reader, self._period(rule, minute))
        return _Memo(rule, expression, expression.metrics, early, on_silence)

    def _period(self, rule: Rule, last: int) -> Period:
        return self._reader.calendar.period(Step.MINUTE, last - (rule.period - 1) * Step.MINUTE, last)

    def _changes(self, head: Head) -> Callable[[Table], float]:
        """The earliest minute of a table that has had data since the last check."""
        before, self._head = self._head, head
        new = list(set(head.deltas) - set(before.deltas))

        @cache
        def earliest(table: Table) -> float:
            # A fold takes deltas away, maybe before they were seen here.
            if head.fold == before.fold:
                with suppress(StaleError):
                    frames = self._reader.store.parts(new, table.spell())
                    return min((frame.select(pl.min("bucket")).item() for frame in frames), default=inf)
            return -inf

        return earliest


def _shared(reader: Reader, snapshot: Snapshot, reach: Mapping[Table, int], last: int) -> View:
    """Cuts every period from one read of each table, which goes back as far as `reach` says."""

    @cache
    def wide(metric: Metric, first: int) -> pl.DataFrame:
        rows = snapshot.values(metric, reader.calendar.period(Step.MINUTE, first, last))
        # The evaluator numbers and sorts entities. Done here, that happens once for all periods.
        return rows.cast({"entity": entities}).sort(pl.col("entity").to_physical())

    def read(metric: Metric, period: Period) -> pl.DataFrame:
        rows = wide(metric, min(period.first, reach.get(metric.table, last)))
        return rows.filter(pl.col("bucket").is_between(period.first, period.last))

    # If `wide` named the view, the two would keep each other, and all that they have read, in memory.
    entities = numbering(view := View(reader, read))
    return view


def _reporting(view: View, metrics: Sequence[Metric], period: Period) -> set[str]:
    return {entity for metric in metrics for entity in view.read(metric, period)["entity"].unique()}
