"""The sources that segments give, with upstream's attribute names, and how each is made from a row of calls."""

from typing import Any

import polars as pl

from oap.ingest.output import Output
from oap.metrics.source import TAGS, FieldType, Source, tag
from oap.model.ids import Scope

REQUEST_TYPES = ("DATABASE", "HTTP", "RPC", "gRPC", "LOGIC", "TCP", "MQ", "GenAI")
DETECT_POINTS = ("CLIENT", "SERVER", "PROXY")
CACHE_OPERATIONS = ("Write", "Read", "Others")
MQ_OPERATIONS = ("Consume", "Produce")

_Fields = dict[str, tuple[FieldType, Any]]
_MADE: dict[Source, dict[str, Any]] = {}


def _source(name: str, scope: Scope, entity: str, texts: dict[str, str], others: _Fields) -> Source:
    fields: _Fields = {field: (pl.String, column) for field, column in texts.items()} | others
    source = Source(name, scope, {field: kind for field, (kind, _) in fields.items()})
    _MADE[source] = {"entity": entity} | {field: made for field, (_, made) in fields.items()}
    return source


def emit(out: Output, source: Source, rows: pl.DataFrame) -> None:
    out.source(source, rows, **_MADE[source])


def lighten(spans: pl.DataFrame, out: Output) -> pl.DataFrame:
    """Blanks the tags unless a rule needs them, since each filter and join would copy them."""
    needed = any(out.reads(source) & _FROM_TAGS for source in _MADE)
    return spans if needed else spans.with_columns(tags=None)


_STATUS: _Fields = {"status": (pl.Boolean, "status")}
_TIMED: _Fields = _STATUS | {"latency": (pl.Int64, "latency")}
_HTTP_STATUS = pl.coalesce(tag("http.status_code"), tag("status_code")).cast(pl.Int64, strict=False).fill_null(0)
_REQUEST: _Fields = _TIMED | {
    "type": (REQUEST_TYPES, "type"),
    "httpResponseStatusCode": (pl.Int64, _HTTP_STATUS),
    "rpcStatusCode": (pl.String, tag("rpc.status_code")),
    "tags": (TAGS, "tags"),
    "transmissionLatency": (pl.Int64, "delay"),
}
_RELATION: _Fields = _REQUEST | {"componentId": (pl.Int32, "componentId"), "detectPoint": (DETECT_POINTS, "side")}
_MQ: _Fields = _STATUS | {
    "typeId": (pl.Int32, "componentId"),
    "transmissionLatency": (pl.Int64, "delay"),
    "operation": (MQ_OPERATIONS, "operation"),
}
_ENDS = {
    "sourceServiceName": "from_service",
    "sourceServiceInstanceName": "from_instance",
    "destServiceName": "service",
    "destServiceInstanceName": "instance",
    "endpoint": "endpoint",
}

SERVICE = _source(
    "Service",
    Scope.SERVICE,
    "service_id",
    {"name": "service", "layer": "layer", "serviceInstanceName": "instance", "endpointName": "endpoint"},
    _REQUEST,
)
INSTANCE = _source(
    "ServiceInstance",
    Scope.INSTANCE,
    "instance_id",
    {"name": "instance", "serviceName": "service", "serviceLayer": "layer", "endpointName": "endpoint"},
    _REQUEST,
)
ENDPOINT = _source(
    "Endpoint",
    Scope.ENDPOINT,
    "endpoint_id",
    {"name": "endpoint", "serviceName": "service", "serviceLayer": "layer", "serviceInstanceName": "instance"},
    _REQUEST,
)
SERVICE_RELATION = _source(
    "ServiceRelation",
    Scope.SERVICE_RELATION,
    "entity",
    _ENDS | {"sourceLayer": "from_layer", "destLayer": "layer"},
    _RELATION,
)
INSTANCE_RELATION = _source(
    "ServiceInstanceRelation",
    Scope.INSTANCE_RELATION,
    "entity",
    _ENDS | {"sourceServiceLayer": "from_layer", "destServiceLayer": "layer"},
    _RELATION,
)
ENDPOINT_RELATION = _source(
    "EndpointRelation",
    Scope.ENDPOINT_RELATION,
    "entity",
    {
        "endpoint": "from_endpoint",
        "serviceName": "from_owner",
        "serviceInstanceName": "from_instance",
        "serviceLayer": "from_layer",
        "childEndpoint": "endpoint",
        "childServiceName": "service",
        "childServiceInstanceName": "instance",
        "childServiceLayer": "layer",
    },
    _RELATION | {"rpcLatency": (pl.Int64, "latency")},
)
DATABASE = _source(
    "DatabaseAccess", Scope.SERVICE, "peer_id", {"name": "peer"}, _TIMED | {"databaseTypeId": (pl.Int32, "componentId")}
)
CACHE = _source(
    "CacheAccess",
    Scope.SERVICE,
    "peer_id",
    {"name": "peer"},
    _TIMED | {"cacheTypeId": (pl.Int32, "componentId"), "operation": (CACHE_OPERATIONS, "operation")},
)
MQ = _source("MQAccess", Scope.SERVICE, "peer_id", {"name": "peer"}, _MQ)
MQ_ENDPOINT = _source(
    "MQEndpointAccess", Scope.ENDPOINT, "endpoint_id", {"serviceName": "peer", "endpoint": "endpoint"}, _MQ
)
ALL = tuple(_MADE)
_FROM_TAGS = {
    field
    for fields in _MADE.values()
    for field, made in fields.items()
    if "tags" in ([made] if isinstance(made, str) else made.meta.root_names())
}
