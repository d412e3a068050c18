"""Stores that earlier releases wrote still read whole. If one fails, raise the format version; never make it anew."""

import gzip
import json
import shutil
from contextlib import closing
from itertools import count
from zipfile import ZipFile

import duckdb
import pytest

from oap import wire
from oap.errors import OapError
from oap.l2 import codec
from oap.l2.head import Position
from oap.l2.reader import Search
from oap.l2.records import tag_term
from oap.model import tables
from oap.model.ids import Name
from oap.model.time import Step
from oap.services.storage import Block, Retention, Scan
from oap_modules.storage import elastic_indices, embedded_files
from oap_modules.storage.commands import unpack
from oap_modules.storage.embedded import EmbeddedSettings, EmbeddedStorage
from tests.node import Node
from tests.stored.make import HERE, on_elasticsearch


def check(node):
    store, time, shop = node.store, node.store.document("made"), Name("shop").id
    for retention in (Retention.RECORDS, Retention.METRICS):
        blocks = store.storage.scan(Scan(retention))
        assert blocks and all(codec.decode(data).height for data in store.read(blocks))
    assert store.head().deltas
    assert store.head().lanes == {"kafka:segments:0": Position(4, 5, time, 6)}

    def records(kind, **search):
        return node.reader.snapshot().top(Search(kind, **search), 10)

    assert sorted(records(tables.SEGMENTS)["trace"]) == ["one", "two"]
    [tagged] = records(tables.SEGMENTS, terms=[tag_term("user", "7")])["data"]
    assert wire.message("SegmentObject").FromString(tagged).traceId == "one"
    assert (records(tables.LOGS)["content"].item(), records(tables.EVENTS)["name"].item()) == ("paid", "Start")
    # The pending delta adds to the pages.
    node.fold()
    assert [node.values("service_resp_time", shop, time, step=step) for step in (Step.MINUTE, Step.DAY)] == [[300]] * 2
    assert node.values("endpoint_cpm", Name("shop", True, "/pay").id, time) == [2]
    assert max(node.values("service_percentile", shop, time)) == 400
    assert node.values("top_n_database_statement", Name("db:1", False).id, time) == [300]


@pytest.mark.parametrize("version", range(1, embedded_files.FORMAT_VERSION + 1))
def test_embedded(tmp_path, version):
    unpack(HERE / f"v{version}-embedded.zip", tmp_path / "data")
    with Node(tmp_path) as node:
        check(node)


def test_a_move_to_the_new_format_that_is_broken_off_starts_again(tmp_path, monkeypatch):
    unpack(HERE / "v1-embedded.zip", tmp_path / "data")
    put, calls = EmbeddedStorage.put, count()

    def put_until_full(storage, blocks):
        if next(calls) == 2:
            raise OapError("the disk is full")
        put(storage, blocks)

    monkeypatch.setattr(EmbeddedStorage, "put", put_until_full)
    with pytest.raises(OapError, match="the disk is full"):
        EmbeddedStorage(EmbeddedSettings(dataDir=tmp_path / "data")).open()
    with Node(tmp_path) as node:
        check(node)
    assert not list(tmp_path.glob("data/store/v1.*"))


def test_large_blocks_move_whole(tmp_path):
    unpack(HERE / "v1-embedded.zip", tmp_path)
    with duckdb.connect(tmp_path / "store/v1.duckdb") as old:
        old.execute("INSERT INTO work.blocks VALUES ('large', 'work', 'w', 1, 0, 0, 0, '', '', 500)")
        old.execute("INSERT INTO work.chunks SELECT 500, encode(printf('%0256d', n)) FROM range(120000) AS t(n)")
    with closing(storage := EmbeddedStorage(EmbeddedSettings(dataDir=tmp_path))):
        storage.open()
        [data] = storage.read([Block("large", Retention.WORK, "work", "w", 1)])
    assert data == b"".join(b"%0256d" % n for n in range(120_000))


def test_a_move_without_room_writes_nothing(tmp_path, monkeypatch):
    unpack(HERE / "v1-embedded.zip", tmp_path)
    usage = shutil.disk_usage(tmp_path)._replace(total=10**10, free=128 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OapError, match=r"needs \d+ MiB more of free disk"):
        EmbeddedStorage(EmbeddedSettings(dataDir=tmp_path)).open()
    assert [path.name for path in (tmp_path / "store").iterdir()] == ["v1.duckdb"]


def test_an_old_store_is_not_mixed_into_a_new_one(tmp_path):
    unpack(HERE / "v2-embedded.zip", tmp_path)
    ZipFile(HERE / "v1-embedded.zip").extractall(tmp_path / "store")
    with pytest.raises(OapError, match="two different stores"):
        EmbeddedStorage(EmbeddedSettings(dataDir=tmp_path)).open()


@pytest.mark.server
@pytest.mark.parametrize("version", range(1, elastic_indices.FORMAT_VERSION + 1))
def test_elasticsearch(tmp_path, elasticsearch, version):
    indices = json.loads(gzip.decompress((HERE / f"v{version}-elasticsearch.json.gz").read_bytes()))
    for name, index in indices.items():
        documents = index.pop("documents")
        elasticsearch.request("PUT", f"/{name}", index | {"settings": {"translog.durability": "async"}})
        for key, document in documents.items():
            elasticsearch.request("PUT", f"/{name}/_doc/{key}", document)
        elasticsearch.request("POST", f"/{name}/_refresh")
    with Node(tmp_path, **on_elasticsearch(elasticsearch, version)) as node:
        check(node)
    for name in indices:
        elasticsearch.request("DELETE", f"/{name}")
