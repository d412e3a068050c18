"""Writes a small store of today's format for each provider: `python -m tests.stored.make`. It keeps any that exists."""

import gzip
import json
import tempfile
from pathlib import Path
from zipfile import ZIP_LZMA, ZipFile

from oap import wire
from oap.l2.head import Position
from oap_modules.storage import elastic_indices, embedded_files
from tests.node import Node
from tests.services.servers import Elasticsearch
from tests.spans import T0, ref, segment, span

HERE = Path(__file__).parent
SENDER = {"service": "shop", "serviceInstance": "shop-0"}


def on_elasticsearch(engine, version):
    return {"SW_STORAGE": "elasticsearch", "SW_STORAGE_ES_CLUSTER_NODES": engine.address, "SW_NAMESPACE": f"v{version}"}


def fill(node):
    """Leaves pages, records, a pending delta and a lane's position."""
    query = span("Exit", layer="Database", peer="db:1", took=300, tags={"db.type": "sql", "db.statement": "SELECT 1"})
    node.ingest("segment", [segment(span(name="/pay", took=400, refs=[ref()], tags={"user": "7"}), query, trace="one")])
    node.ingest("log", [wire.message("LogData")(timestamp=T0, body={"text": {"text": "paid"}}, **SENDER)])
    node.ingest("event", [wire.message("Event")(uuid="e", name="Start", source=SENDER, startTime=T0, layer="GENERAL")])
    node.fold()
    node.ingest("segment", [segment(span(name="/pay", took=200), trace="two")])
    node.store.change_head(lambda head: head.lanes.update({"kafka:segments:0": Position(4, 5, T0, 6)}) or True)
    node.store.update("made", lambda _: T0)


def embedded(folder, path):
    with Node(folder) as node:
        fill(node)
    with ZipFile(path, "w", ZIP_LZMA) as archive:
        for file in (folder / "data/store").iterdir():
            archive.write(file, file.name)


def elasticsearch(folder, path):
    with Elasticsearch() as engine, Node(folder, **on_elasticsearch(engine, elastic_indices.FORMAT_VERSION)) as node:
        fill(node)
        engine.request("POST", "/oap-*/_refresh")
        indices = engine.request("GET", "/oap-*?filter_path=*.mappings,*.aliases")
        for name, index in indices.items():
            hits = engine.request("GET", f"/{name}/_search?size=10000")["hits"]["hits"]
            index["documents"] = {hit["_id"]: hit["_source"] for hit in hits}
    path.write_bytes(gzip.compress(json.dumps(indices).encode()))


if __name__ == "__main__":
    for make, store, suffix in ((embedded, embedded_files, "zip"), (elasticsearch, elastic_indices, "json.gz")):
        if not (path := HERE / f"v{store.FORMAT_VERSION}-{make.__name__}.{suffix}").exists():
            with tempfile.TemporaryDirectory() as folder:
                make(Path(folder), path)
