"""Every metric that the server knows, and the OAL rules that make some of them."""

import logging
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import polars as pl

from oap.errors import OapError, suggest
from oap.files import Reloading, read_text, read_yaml
from oap.metrics.functions import ByLabel
from oap.metrics.metric import Metric
from oap.metrics.oal import GRAMMAR, Rule, compile_rule
from oap.metrics.source import Source
from oap.metrics.states import ROW, Table
from oap.model import tables
from oap.model.slow import SLOW_METRICS
from oap.syntax import ParseError, parse

APDEX_FILE = "service-apdex-threshold.yml"
MAX_LABELS = 10_000
DEFAULT_APDEX_MS = 500
_STREAMS: dict[str, str | Table] = {
    "segment": tables.SEGMENTS,
    "log": tables.LOGS,
    "event": tables.EVENTS,
    "endpoint_relation_server_side": tables.ENDPOINT_CALLS,
    **{name: name for name in SLOW_METRICS},
}
"""What `disable` can name besides OAL metrics, as SkyWalking calls it."""
log = logging.getLogger(__name__)


class _Plan(NamedTuple):
    """The rules that share a table."""

    table: Table
    matches: pl.Expr
    columns: dict[str, pl.Expr]
    reads: set[str]


class _Rules(NamedTuple):
    metrics: dict[str, Metric]
    plans: dict[str, list[_Plan]]
    disabled: set[str | Table]


class Catalog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources: dict[str, Source] = {}
        self._shipped: list[Path] = []
        self._suppliers: list[Callable[[], Mapping[str, Metric]]] = []

    def add_rules(self, path: Path, *sources: Source) -> None:
        """An OAL file that a module ships, and the sources that it adds. A user's rule of the same name wins."""
        self._shipped.append(path)
        self._sources |= {source.name: source for source in sources}

    def add_metrics(self, supplier: Callable[[], Mapping[str, Metric]]) -> None:
        """Metrics whose states a module writes itself. The supplier is asked at each look-up."""
        self._suppliers.append(supplier)

    def load(self) -> None:
        self._rules = Reloading(lambda: [*self._own_files(), self._folder / APDEX_FILE], self._compile)

    def metrics(self) -> Mapping[str, Metric]:
        return ChainMap(self._rules.get().metrics, *(cast(Any, supplier()) for supplier in self._suppliers))

    def get(self, name: str) -> Metric:
        metrics = self.metrics()
        if name not in metrics:
            raise OapError(f"unknown metric {name}{suggest(name, metrics)}")
        return metrics[name]

    def states(
        self, source: Source, rows: pl.DataFrame, keys: Sequence[pl.Expr], **made: pl.Expr | str
    ) -> Iterator[tuple[Table, pl.LazyFrame]]:
        """What each row adds to the metrics of its source.

        `made` gives the fields that are not columns yet, and `keys` make a state's entity and bucket from the fields.
        """
        plans = self._rules.get().plans.get(source.name, ())
        fields = rows.lazy().select(**{name: made.get(name, name) for name in _reads(plans)}).with_columns(keys).cache()
        for table, matches, columns, _ in plans:
            yield table, fields.filter(matches).select(*ROW, **columns)

    def reads(self, source: Source) -> set[str]:
        """The fields that its rules use."""
        return _reads(self._rules.get().plans.get(source.name, ()))

    def stores(self, stream: str | Table) -> bool:
        """False for a kind of record, a table or a metric of slow records that a rule disables."""
        return stream not in self._rules.get().disabled

    def _own_files(self) -> list[Path]:
        return sorted([*self._folder.glob("[!.]*.oal"), *self._folder.glob("oal/[!.]*.oal")])

    def _compile(self, paths: list[Path]) -> _Rules:
        problems: list[str] = []
        thresholds: dict[str, int] = {}
        if (path := self._folder / APDEX_FILE) in paths:
            try:
                thresholds = {str(name): ms for name, ms in read_yaml(path, dict[str | int, int]).items()}
            except OapError as error:
                problems += error.args
        default = thresholds.pop("default", DEFAULT_APDEX_MS)

        def apdex(service: pl.Expr) -> pl.Expr:
            return service.replace_strict(thresholds, default=default) if thresholds else pl.lit(default)

        rules: dict[str, Rule] = {}
        disabled = {}
        for files in (self._shipped, [path for path in paths if path.suffix == ".oal"]):
            places: dict[str, str] = {}
            for place, statement in _statements(files, problems):
                name = str(statement.children[0])
                try:
                    if statement.data == "disable":
                        disabled[name] = place
                    elif places.setdefault(name, place) is not place:
                        raise OapError(f"already defined at {places[name]}")
                    else:
                        rules[name] = compile_rule(statement, self._sources, apdex)
                except OapError as error:
                    problems.append(f"{place}: {name}: {error}")
        if problems:
            raise OapError(*problems)
        for name in sorted(disabled.keys() - (known := {*rules, *_STREAMS})):
            # No error: SkyWalking has streams that we lack.
            log.warning("%s: disable(%s) has no effect%s", disabled[name], name, suggest(name, known))
        streams = {stream for name, stream in _STREAMS.items() if name in disabled}
        active = [rule for name, rule in rules.items() if name not in disabled]
        return _Rules({rule.metric.name: rule.metric for rule in active}, _plans(active), streams)


def _reads(plans: Sequence[_Plan]) -> set[str]:
    return {"entity", "time"}.union(*(plan.reads for plan in plans))


def _statements(files: list[Path], problems: list[str]) -> Iterator[tuple[str, Any]]:
    for path in files:
        try:
            statements: list[Any] = parse(GRAMMAR, read_text(path)).children
            yield from ((f"{path}:{statement.meta.line}", statement) for statement in statements)
        except ParseError as error:
            problems.append(f"{path}:{error.line}: {error.problem} in column {error.column}")
        except OapError as error:
            problems += error.args


def _plans(rules: list[Rule]) -> dict[str, list[_Plan]]:
    by_table: dict[Table, list[Rule]] = defaultdict(list)
    for rule in rules:
        by_table[rule.metric.table].append(rule)
    plans = defaultdict(list)
    for table, shared in by_table.items():
        columns = {} if shared[0].key is None else {"key": shared[0].key}
        if isinstance(shared[0].metric.function, ByLabel):
            # Past the limit the same labels win everywhere, so those that stay are exact.
            columns[f"order:top{MAX_LABELS}"] = (columns["key"].hash() % 2**31).cast(pl.Int32)
        for rule in shared:
            for name, state in rule.states.items():
                columns[name] = state if rule.matches is None else pl.when(rule.matches).then(state)
        filters = [rule.matches for rule in shared if rule.matches is not None]
        matches = pl.any_horizontal(filters) if len(filters) == len(shared) else pl.lit(True)
        reads = {name for one in (matches, *columns.values()) for name in one.meta.root_names() if name}
        plans[shared[0].source.name].append(_Plan(table, matches, columns, reads))
    return plans
