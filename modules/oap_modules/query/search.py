"""Turns the conditions of a request into a search of stored records."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from oap.errors import OapError
from oap.l2.reader import Search
from oap.l2.records import tag_term, term
from oap.model import tables
from oap.services.query import Input
from oap.services.storage import Order
from oap.wire import message
from oap.wire.columns import decode
from oap_modules.query import entities, limits
from oap_modules.query.request import Request

_OWNERS = {"service": "serviceId", "instance": "serviceInstanceId", "endpoint": "endpointId"}
_ITEM = pl.element().struct


class Records:
    """Terms find the blocks, and filters the records in them."""

    def __init__(self, request: Request, kind: str, duration: Input | None) -> None:
        self._request, self.period = request, request.period(duration) if duration else None
        self._terms: list[int] = []
        self._filters: list[pl.Expr] = []
        during = (self.period.first, self.period.end) if self.period else None
        self.search = Search(kind, during, self._terms, self._keep)

    def where(self, *filters: pl.Expr) -> None:
        self._filters += filters

    def indexed(self, column: str, value: str | bool | None) -> None:
        if value is not None and value != "":
            self._terms.append(term(column, value))
            self.where(pl.col(column) == value)
            if column == "service":
                self.search.group = self._terms[-1]

    def owned(self, condition: Input, trace: str | None) -> None:
        """By service, instance and endpoint, given by id or by name, and by trace."""
        if not (self.period or trace):
            raise OapError("the condition needs a queryDuration or a trace id")
        self.indexed("trace", trace)
        for column, key in _OWNERS.items():
            self.indexed(
                column, entities.id_by_name(condition[column]) if condition.get(column) else condition.get(key)
            )

    def tag_filters(self, condition: Input) -> list[pl.Expr]:
        """Narrows the blocks down, and gives the exact filters of a column `tags`."""
        filters = []
        for tag in listed(condition, "tags"):
            matches = _ITEM.field("key") == tag["key"]
            if tag.get("value") is not None:
                self._terms.append(tag_term(tag["key"], tag["value"]))
                matches &= _ITEM.field("value") == tag["value"]
            filters.append(pl.col("tags").list.eval(matches).list.any())
        return filters

    def page(self, paging: Input) -> list[dict[str, Any]]:
        page = self._request.page(paging)
        records = self._request.snapshot.top(self.search, page.stop)
        return [] if records is None else records[page].to_dicts()

    def was_cut(self) -> bool:
        if self.search.cut:
            self._request.warn(f"the search of {self.search.kind} stopped at its limit; narrow it down to see the rest")
        return self.search.cut

    def _keep(self, records: pl.DataFrame) -> pl.DataFrame:
        return records.filter(self._filters) if self._filters else records


def listed(condition: Input, key: str) -> list[Any]:
    """A condition's tags or keywords, without blank ones."""
    items = [item for item in condition.get(key) or () if not isinstance(item, str) or item.strip()]
    if len(items) > limits.CONDITIONS:
        raise OapError(f"{key} has {len(items)} items, and at most {limits.CONDITIONS} are searched for")
    return items


def mentions(text: pl.Expr, keyword: str) -> pl.Expr:
    limits.within("the length of a keyword", len(keyword), limits.KEYWORD_LENGTH)
    return text.str.contains(f"(?i){pl.escape_regex(keyword)}")


def span_rows(records: pl.DataFrame) -> pl.DataFrame:
    """A row for each span of these segments, with `row`: the segment's position."""
    spans = decode(records["data"], message("SegmentObject")).select("spans").with_row_index("row")
    return spans.explode("spans").unnest("spans")


def segments(request: Request, condition: Input) -> Records:
    found = Records(request, tables.SEGMENTS, condition.get("queryDuration"))
    found.search.identity = ("trace", "segment")
    found.search.order = Order.HIGHEST if condition.get("queryOrder") == "BY_DURATION" else Order.NEWEST
    found.owned(condition, condition.get("traceId"))
    found.indexed("error", {"ERROR": True, "SUCCESS": False}.get(condition.get("traceState") or ""))
    if (least := condition.get("minTraceDuration") or 0) > 0:
        found.search.min_rank = least
        found.where(pl.col("rank") >= least)
    if (most := condition.get("maxTraceDuration") or 0) > 0:
        found.where(pl.col("rank") <= most)
    of_some_span = found.tag_filters(condition)
    for tag in listed(condition, "tags"):
        # Spares decoding most segments: on the wire, short text follows its length.
        for text in filter(None, (tag["key"].encode(), (tag.get("value") or "").encode())):
            found.where(pl.col("data").bin.contains(bytes([len(text)]) + text if len(text) < 128 else text))
    for keyword in listed(condition, "errorKeywords"):
        found.indexed("error", True)
        in_entry = _ITEM.field("data").list.eval(mentions(_ITEM.field("value"), keyword)).list.any()
        of_some_span.append(pl.col("isError") & pl.col("logs").list.eval(in_entry).list.any())
    if of_some_span:
        found.search.refine = lambda records: _having_spans(records, of_some_span)
    return found


def _having_spans(records: pl.DataFrame, filters: Sequence[pl.Expr]) -> pl.DataFrame:
    flags = span_rows(records).select("row", *(wanted.alias(str(n)) for n, wanted in enumerate(filters)))
    rows = flags.group_by("row", maintain_order=True).agg(pl.all().any())
    return records[rows.filter(pl.all_horizontal(pl.exclude("row")))["row"]]


def tag_keys(kind: str, request: Request, duration: Input) -> list[str]:
    rows = request.snapshot.states(tables.TAGS, request.period(duration), prefix=f"{kind}:")
    keys = [] if rows is None else rows["entity"].unique().sort().str.strip_prefix(f"{kind}:").to_list()
    if len(keys) > limits.ROWS:
        request.warn(f"there are {len(keys)} tag keys, and the first {limits.ROWS} are listed")
    return keys[: limits.ROWS]


def tag_values(kind: str, request: Request, tag_key: str, duration: Input) -> list[str]:
    rows = request.snapshot.states(tables.TAGS, request.period(duration), [f"{kind}:{tag_key}"], whole=True)
    if rows is not None and rows.height >= tables.SUGGESTIONS:
        request.warn(f"only the {tables.SUGGESTIONS} values last seen are listed")
    return [] if rows is None else sorted(rows.top_k(tables.SUGGESTIONS, by=tables.SUGGESTED)["value"])
