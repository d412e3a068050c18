"""The handler for segments."""

from dataclasses import dataclass

import polars as pl

from oap import wire
from oap.files import Reloading
from oap.ingest.naming import Naming
from oap.ingest.output import Output
from oap.model import ids, tables
from oap.services.analyzers import Tracing
from oap.services.storage import Retention
from oap_modules.agent_analyzer.calls import Calls
from oap_modules.agent_analyzer.policies import Sampling
from oap_modules.agent_analyzer.settings import AnalyzerSettings
from oap_modules.agent_analyzer.spans import ENTRY, MAX_LATENCY, flatten, spread
from oap_modules.agent_analyzer.virtual import VirtualServices

col = pl.col
_FIRST = col("spanId") == 0
_DECIDES_STATUS = {"FROM_SPAN_STATUS": pl.lit(True), "FROM_ENTRY_SPAN": ENTRY, "FROM_FIRST_SPAN": _FIRST}


@dataclass
class Segments(Tracing):
    naming: Naming
    settings: AnalyzerSettings
    sampling: Reloading[Sampling]
    calls: Calls
    virtual: VirtualServices

    def handle(self, batch: pl.DataFrame, out: Output) -> None:
        decoded = out.decode(batch, wire.message("SegmentObject"))
        self.analyse(out.keep(decoded, col("spans").list.len() > 0, "no_spans", col("service")), out, related=True)

    def relate(self, segments: pl.DataFrame, out: Output, nobody: str) -> None:
        spans, _ = flatten(self.naming.senders(segments).with_row_index("row"), self.naming, out)
        self.calls.relate(spans, out, nobody)

    def analyse(self, segments: pl.DataFrame, out: Output, *, related: bool = False) -> None:
        segments = self.naming.senders(segments).with_row_index("row")
        spans, tags = flatten(segments, self.naming, out)
        if spans.is_empty():
            return
        self.calls.analyse(spans, tags, out, related=related)
        self.virtual.analyse(segments, spans, out)
        self._store(segments, spans, tags, out)

    def _store(self, segments: pl.DataFrame, spans: pl.DataFrame, tags: pl.DataFrame, out: Output) -> None:
        summaries = (
            spans.lazy()
            .with_columns(
                end=col("time") + col("latency"),
                error=col("isError") & _DECIDES_STATUS[self.settings.status],
                first=_FIRST,
                naming_span=pl.when(ENTRY | _FIRST).then(pl.int_range(pl.len())),
            )
            .group_by("row")
            .agg(col("time").min(), col("end", "error", "first", "naming_span").max())
            .filter("first")
            .collect(engine="in-memory")
        )
        out.odd("segment_without_span_0", spans["row"].n_unique() - summaries.height)
        own = segments.select("service", "service_id", "instance_id", "data", trace="traceId", segment="traceSegmentId")
        rows = summaries.hstack(own[summaries["row"]]).with_columns(
            spans["endpoint"].gather(summaries["naming_span"]), rank=(col("end") - col("time")).clip(0, MAX_LATENCY)
        )
        late = pl.format("{}: time {}; counted in the metrics, but too old to store", "service", "time")
        rows = out.keep(rows, out.is_timely(col("time"), Retention.RECORDS), "past_retention", late)
        rows = rows.filter(self.sampling.get().keeps(rows) | (col("error") & self.settings.keep_errors))
        records = rows.select(
            *("time", "rank", "trace", "segment", "error", "data"),
            service="service_id",
            instance="instance_id",
            endpoint=ids.children(col("service_id"), col("endpoint")),
        )
        position = spread(pl.int_range(rows.height, dtype=pl.UInt32, eager=True), rows["row"], segments.height)
        tags = tags.with_columns(row=position.gather(tags["row"])).drop_nulls("row")
        out.records(tables.SEGMENTS, records, ("service", "instance", "endpoint", "trace", "error"), tags)
