"""Calls between services: what entry spans, exit spans and spans continued on another thread say.

A row's `service`, `instance` and `endpoint` are the called side; the caller's columns start with `from_`.
"""

from dataclasses import dataclass

import polars as pl

from oap import wire
from oap.files import Reloading
from oap.ingest.naming import Naming
from oap.ingest.output import Output
from oap.model import ids, layers, tables
from oap.model.ids import USER, Scope
from oap_modules.agent_analyzer import sources
from oap_modules.agent_analyzer.aliases import Aliases
from oap_modules.agent_analyzer.sources import REQUEST_TYPES, emit
from oap_modules.agent_analyzer.spans import ENTRY, EXIT, HAS_REFS, LOCAL, MAX_LATENCY, in_layer, with_endpoint_id

col, lit = pl.col, pl.lit
_CLIENT, _SERVER = (sources.DETECT_POINTS.index(side) for side in ("CLIENT", "SERVER"))
_CROSS_PROCESS = wire.enum("RefType").index("CrossProcess")
_ANALYSED = ~col("skipAnalysis")
_HAS_ENDPOINT = ~(ENTRY & in_layer("FAAS"))
_CALL = ("time", "latency", "delay", "status", "type", "tags", "componentId", "layer", "endpoint")
_CALLEE = ("service", "instance", "service_id", "instance_id")
_CALLER = ("from_layer", *(f"from_{name}" for name in _CALLEE))
_SIDES = {"client:sum": (col("side") == _CLIENT).cast(pl.Int64), "server:sum": (col("side") == _SERVER).cast(pl.Int64)}


def _by_layer(otherwise: object, **choices: object) -> pl.Expr:
    return pl.coalesce(*(pl.when(in_layer(name)).then(lit(one)) for name, one in choices.items()), lit(otherwise))


_TYPE = _by_layer(
    REQUEST_TYPES.index("RPC"),
    **{layer: REQUEST_TYPES.index(layer.upper()) for layer in ("Http", "Database", "MQ")},
    GenAI=REQUEST_TYPES.index("GenAI"),
)
_OWN_LAYER = _by_layer("GENERAL", FAAS="FAAS")
_PEER_LAYER = _by_layer(
    "UNDEFINED",
    **{layer: f"VIRTUAL_{layer.upper()}" for layer in ("Database", "Cache", "MQ", "GenAI")},
    FAAS="FAAS",
    Http="GENERAL",
    RPCFramework="GENERAL",
)


def _service_id(name: str, layer: str) -> pl.Expr:
    return ids.services(col(name), ~col(layer).is_in(list(layers.VIRTUAL)))


@dataclass
class Calls:
    naming: Naming
    aliases: Aliases
    gateways: Reloading[list[str]]
    proxies: list[int]

    def analyse(self, spans: pl.DataFrame, tags: pl.DataFrame, out: Output, *, related: bool) -> None:
        """`tags` has a row for each tag: span (its position), key and value. Unless `related`, call `relate` too."""
        spans = sources.lighten(spans, out)
        inbound = self._inbound(spans.filter(_ANALYSED & (ENTRY | HAS_REFS)))
        entries = inbound.filter(ENTRY)
        emit(out, sources.SERVICE, entries)
        emit(out, sources.INSTANCE, entries)
        out.register(tables.SERVICES, entries, "service_id", layer="layer")
        out.register(tables.INSTANCES, entries, "instance_id")
        endpoints = inbound.filter(_HAS_ENDPOINT)
        emit(out, sources.ENDPOINT, endpoints)
        out.register(tables.ENDPOINTS, endpoints, "endpoint_id")

        exits = spans.drop("refs", "operationName").filter(_ANALYSED & EXIT & (col("peer") != ""))
        self._relate(inbound if related else inbound.clear(), exits, out)
        if not (marked := tags.filter(col("key") == "x-le")).is_empty():
            self._logic_endpoints(spans[marked["span"]].with_columns(marked["value"]), out)

    def relate(self, entries: pl.DataFrame, out: Output, nobody: str) -> None:
        self._relate(self._inbound(entries, nobody), entries.clear(), out)

    def _relate(self, inbound: pl.DataFrame, exits: pl.DataFrame, out: Output) -> None:
        sides = []
        if not inbound.is_empty():
            sides.append(entries := inbound.filter(ENTRY))
            aliased = (col("refType") == _CROSS_PROCESS) & (col("from_layer") == "GENERAL") & (col("address") != "")
            self.aliases.learn(entries.lazy().filter(aliased).select("address", "instance_id", "time"), out)
            _relate_endpoints(inbound.filter(_HAS_ENDPOINT), out)
        if not exits.is_empty():
            sides.append(self._outbound(exits))
        if sides:
            _relate_services(pl.concat(side.select(*_CALL, *_CALLEE, *_CALLER, "side") for side in sides), out)

    def _inbound(self, spans: pl.DataFrame, nobody: str = USER) -> pl.DataFrame:
        """One row for each ref, or for a span that has none."""
        rows = spans.with_columns(has_ref=HAS_REFS).explode("refs", empty_as_null=True).unnest("refs")
        has_ref, queue = col("has_ref"), in_layer("MQ")
        address = pl.when(has_ref).then("networkAddressUsedAtPeer").otherwise("peer")
        rows = rows.with_columns(
            address=address,
            from_layer=pl.coalesce(
                pl.when(queue & (has_ref | ~ids.is_blank(col("peer")))).then(lit("VIRTUAL_MQ")),
                pl.when(has_ref & address.is_in(self.gateways.get())).then(lit("VIRTUAL_GATEWAY")),
                pl.when(has_ref).then(lit("GENERAL")),
                lit("UNDEFINED"),
            ),
        )
        through = col("from_layer").str.starts_with("VIRTUAL_")

        def caller(peers: pl.Series, parents: pl.Series) -> pl.Expr:
            return pl.when(through).then(peers).otherwise(parents.fill_null(nobody))

        naming = self.naming
        owner = naming.services(rows["parentService"])
        peers, instances = naming.peers(rows["address"]), naming.instances(owner, rows["parentServiceInstance"])
        rows = rows.with_columns(
            peers,
            side=_SERVER,
            from_service=caller(peers, owner),
            from_instance=caller(naming.peer_instances(rows["address"], peers), instances),
            from_owner=owner.fill_null(nobody),
            from_endpoint=naming.endpoints(owner, rows["parentEndpoint"]),
            type=_TYPE,
            layer=_OWN_LAYER,
        )
        named = pl.when(col("from_endpoint") != "").then("from_endpoint")
        rows = rows.with_columns(
            from_service_id=_service_id("from_service", "from_layer"),
            # A broker that no ref names has no endpoint.
            from_endpoint=named.when(has_ref | ~through).then(lit(nobody)),
        )
        return with_endpoint_id(rows).with_columns(
            from_instance_id=ids.children(col("from_service_id"), col("from_instance"))
        )

    def _outbound(self, spans: pl.DataFrame) -> pl.DataFrame:
        """Ids are made once for each distinct target, which are far fewer than the spans."""
        targets = spans.select("peer", "spanLayer").unique()
        gateway = in_layer("Http") & col("peer").is_in(self.gateways.get())
        targets = targets.with_columns(
            service=(peers := self.naming.peers(targets["peer"])),
            instance=self.naming.peer_instances(targets["peer"], peers),
            layer=pl.when(gateway).then(lit("VIRTUAL_GATEWAY")).otherwise(_PEER_LAYER),
        ).join(self.aliases.of(targets["peer"]), on="peer", how="left")
        aliased = col("alias_service").is_not_null()
        targets = (
            targets.with_columns(
                aliased=aliased,
                service=pl.coalesce("alias_service", "service"),
                instance=pl.coalesce("alias_instance", "instance"),
                layer=pl.when(aliased).then(lit("GENERAL")).otherwise("layer"),
            )
            .with_columns(service_id=_service_id("service", "layer"))
            .with_columns(instance_id=ids.children(col("service_id"), col("instance")))
        )
        rows = spans.rename({name: f"from_{name}" for name in _CALLEE}).join(targets, on=["peer", "spanLayer"])
        unsure = col("aliased") & col("componentId").is_in(self.proxies)
        return rows.with_columns(
            instance=pl.when(unsure).then(lit("")).otherwise("instance"),
            from_layer=_OWN_LAYER,
            type=_TYPE,
            side=_CLIENT,
        )

    def _logic_endpoints(self, spans: pl.DataFrame, out: Output) -> None:
        def field(name: str) -> pl.Expr:
            return col("value").str.json_path_match(f"$['{name}']")

        own = LOCAL & (field("logic-span") == "true").fill_null(False)
        rows = spans.filter(LOCAL | (ENTRY & _ANALYSED)).with_columns(
            endpoint=pl.when(own).then("operationName").otherwise(field("name")),
            latency=pl.when(own)
            .then("latency")
            .otherwise(
                field("latency").cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).clip(0, MAX_LATENCY)
            ),
            status=pl.when(own).then("status").otherwise(field("status").str.to_lowercase() == "true"),
            type=REQUEST_TYPES.index("LOGIC"),
            layer=lit("GENERAL"),
        )
        whole = rows.drop_nulls(["endpoint", "latency", "status"])
        out.odd("bad_x-le_tag", rows.height - whole.height)
        whole = with_endpoint_id(whole.with_columns(self.naming.endpoints(whole["service"], whole["endpoint"])))
        emit(out, sources.ENDPOINT, whole)
        out.register(tables.ENDPOINTS, whole, "endpoint_id")


def _relate_services(calls: pl.DataFrame, out: Output) -> None:
    services = calls.with_columns(
        entity=ids.relations(Scope.SERVICE_RELATION, col("from_service_id"), col("service_id")).cast(out.entities)
    )
    emit(out, sources.SERVICE_RELATION, services)
    out.states(tables.SERVICE_CALLS, services.select("entity", "time", component="componentId", **_SIDES))
    instances = calls.filter((col("instance") != "") & (col("from_instance") != "")).with_columns(
        entity=ids.relations(Scope.INSTANCE_RELATION, col("from_instance_id"), col("instance_id")).cast(out.entities)
    )
    emit(out, sources.INSTANCE_RELATION, instances)
    out.states(tables.INSTANCE_CALLS, instances.select("entity", "time", **_SIDES))


def _relate_endpoints(calls: pl.DataFrame, out: Output) -> None:
    caller = ids.children(ids.services(col("from_owner"), col("has_ref")), col("from_endpoint"))
    calls = calls.filter(col("from_endpoint").is_not_null() & (col("endpoint") != ""))
    # The endpoint that hands work to another thread may have no entry span of its own.
    out.register(tables.ENDPOINTS, calls.filter(~ENTRY), caller)
    relation = ids.relations(Scope.ENDPOINT_RELATION, caller, col("endpoint_id"))
    calls = calls.with_columns(entity=relation.cast(out.entities))
    emit(out, sources.ENDPOINT_RELATION, calls)
    out.states(tables.ENDPOINT_CALLS, calls.select("entity", "time", _SIDES["server:sum"].alias("server:sum")))
