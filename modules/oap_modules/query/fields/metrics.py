"""MQE results, and the catalog of metrics."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import orjson
import polars as pl

from oap.errors import OapError
from oap.metrics.functions import NO_LABELS, Shape
from oap.model.ids import Scope
from oap.model.time import Period
from oap.patterns import compiled
from oap.services.query import Input, Result
from oap_modules.query import entities, limits
from oap_modules.query.mqe.expression import Compiled
from oap_modules.query.mqe.operators import Term
from oap_modules.query.mqe.subjects import One, Ranking
from oap_modules.query.request import Fields, Request

_CATALOGS = {scope: scope.name.replace("INSTANCE", "SERVICE_INSTANCE") for scope in Scope}
field = Fields()


def spell(value: float | None) -> str | None:
    """Up to three decimals."""
    if value is None or not math.isfinite(value):
        return None
    return f"{value:z.3f}".rstrip("0").removesuffix(".")


def label_pairs(labels: str) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in sorted(orjson.loads(labels).items())]


def label_order(labels: str) -> list[tuple[str, int, str]]:
    """Whole numbers, such as ranks and bucket edges, sort by value."""
    pairs = sorted(orjson.loads(labels).items())
    return [(key, len(value) if value.isdigit() else 0, value) for key, value in pairs]


def _check_points(count: int) -> None:
    if count > limits.POINTS:
        raise OapError(f"the result has {count} points, and at most {limits.POINTS} are sent; use a longer step")


def _point(row: dict[str, Any]) -> dict[str, Any]:
    point = {"id": row.get("name", row.get("bucket")), "value": spell(row.get("value")), "traceID": row.get("trace")}
    return point | {"owner": partial(entities.owner, row["owner"], row["scope"])} if row.get("owner") else point


def _results(term: Term, rows: pl.DataFrame, period: Period) -> list[dict[str, Any]]:
    series: dict[str, list[dict[str, Any]]] = defaultdict(list, {} if term.labeled else {NO_LABELS: []})
    is_timeline = term.result is Result.SERIES and not term.points_sorted
    buckets = period.buckets() if is_timeline else []
    _check_points(rows["labels"].n_unique() * len(buckets))
    for row in rows.iter_rows(named=True):
        series[row["labels"]].append(row)

    def points(found: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if is_timeline:
            values = {row["bucket"]: row["value"] for row in found}
            return [{"id": str(bucket), "value": spell(values.get(bucket))} for bucket in buckets]
        return [_point(row) for row in found or [{}] * (term.result is Result.SINGLE)]

    order = series if term.series_sorted else sorted(series, key=label_order)
    return [{"metric": {"labels": label_pairs(labels)}, "values": points(series[labels])} for labels in order]


@field("execExpression")
def evaluate(request: Request, expression: str, entity: Input, duration: Input) -> dict[str, Any]:
    try:
        term = Compiled(expression, request.catalog).term
    except OapError as error:
        return {"type": "UNKNOWN", "error": str(error), "results": []}
    period = request.metric_period(duration)
    return {"type": term.result, "results": _results(term, term.run(One(request.snapshot, period, entity)), period)}


@field("execExpressionForEach")
def evaluate_for_each(
    request: Request,
    expression: str,
    duration: Input,
    service_id: str | None = None,
    ids: list[str] | None = None,
    merged: bool | None = None,
) -> dict[str, Any]:
    compiled, parent = Compiled(expression, request.catalog), service_id or ""
    period = request.period(duration) if merged else limits.listable(request.metric_period(duration))
    wanted = None if ids is None else [entity for entity in ids if entity.startswith(parent)]
    rows = compiled.evaluate(request.snapshot, period, wanted, parent, merged=bool(merged))
    buckets = period.buckets() if compiled.result is Result.SERIES and not merged else []
    series = rows.group_by("entity", "labels").agg("bucket", pl.col("value").round(3))
    _check_points(series.height * max(1, len(buckets)))
    results = [
        {
            "id": entity,
            "name": entities.title(entity, with_service=not parent),
            "owner": partial(entities.owner, entity, compiled.metrics[0].scope),
            "labels": partial(label_pairs, labels),
            "values": list(map(dict(zip(times, values, strict=True)).get, buckets)) if buckets else values[:1],
            "order": label_order(labels),
        }
        for entity, labels, times, values in series.iter_rows()
    ]
    return {"buckets": buckets, "results": sorted(results, key=lambda r: (r["name"], r["id"], r["order"]))}


@field("typeOfMetrics")
def type_of(request: Request, name: str) -> str:
    metric = request.catalog.metrics().get(name)
    return metric.shape if metric else "UNKNOWN"


@field("listMetrics")
def list_metrics(request: Request, regex: str | None = None) -> list[dict[str, str]]:
    try:
        pattern = compiled.__wrapped__(regex or ".*")
    except ValueError as error:
        raise OapError(f"bad regular expression: {error}") from None
    metrics = sorted(request.catalog.metrics().items())
    return [{"name": n, "type": m.shape, "catalog": _CATALOGS[m.scope]} for n, m in metrics if pattern.fullmatch(n)]


def rank(request: Request, name: str, condition: Input, duration: Input, parent: str | None) -> list[dict[str, Any]]:
    """Entities or slow records, by a condition's `topN` and `order`. The parent is "" for all, and None for nobody."""
    ranking = Ranking(request.catalog.get(name), condition["topN"], condition["order"] == "DES")
    period = request.period(duration)
    return [
        _point(row) | {"id": row.get("owner", row.get("trace")), "name": row["name"], "refId": row.get("trace")}
        for row in ([] if parent is None else ranking.rows(request.snapshot, period, parent).to_dicts())
    ]


@field("readRecords")
def read_records(request: Request, condition: Input, duration: Input) -> list[dict[str, Any]]:
    if request.catalog.get(name := condition["name"]).shape is not Shape.RECORD:
        raise OapError(f"{name} holds no slow records")
    return rank(request, name, condition, duration, entities.id_in_scope(condition["parentEntity"], Scope.SERVICE))
