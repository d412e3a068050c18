import asyncio
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from oap.errors import OapError, UnavailableError
from oap.services.storage import Retention
from oap_modules.storage.elastic import BULK_BYTES, ElasticProvider, ElasticStorage
from oap_modules.storage.elastic_client import ElasticSettings
from oap_modules.storage.elastic_disk import DISK, demanded
from oap_modules.storage.elastic_indices import FORMAT_VERSION
from tests.modules.storage.blocks import DAY, TODAY, block, holds, ids
from tests.services.proxy import FaultProxy
from tests.services.support import free_port

server = pytest.mark.server


@pytest.fixture
def proxy(elasticsearch):
    with FaultProxy(elasticsearch.address) as proxy:
        yield proxy


@pytest.fixture
def store(elasticsearch, connect, proxy):
    return connect(elasticsearch, clusterNodes=proxy.address)


@server
def test_a_cluster_that_is_down_from_the_start_is_used_once_it_is_up(store, proxy):
    proxy.down = True
    for call in (store.open, lambda: store.get("head"), lambda: store.put([block("a")]), lambda: ids(store)):
        with pytest.raises(UnavailableError, match=f"^Elasticsearch at {proxy.address} is unreachable: .*$"):
            call()
    proxy.heal()
    store.put([block("a")])
    assert ids(store) == ["a"]


async def test_the_provider_starts_without_a_cluster(caplog):
    settings = ElasticSettings(clusterNodes=f"127.0.0.1:{free_port()}")
    provider = ElasticProvider("storage.elasticsearch", settings, SimpleNamespace(supervise=asyncio.create_task))
    provider.prepare()
    await provider.start()
    await asyncio.gather(*provider.tasks)
    await provider.stop()
    assert "is unreachable" in caplog.text


@server
def test_another_node_stands_in(elasticsearch, connect, proxy):
    proxy.down = True
    store = connect(elasticsearch, clusterNodes=f"{proxy.address}, http://{elasticsearch.address}/")
    store.put([block("a")])
    assert ids(store) == ["a"]


@server
def test_another_node_stands_in_for_one_that_hangs(elasticsearch, connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        nodes = f"127.0.0.1:{silent.getsockname()[1]},{elasticsearch.address}"
        store = connect(elasticsearch, clusterNodes=nodes, responseTimeout=3000)
        assert store.get("head") is None


@server
def test_a_login_that_has_worked_is_tried_again(store, proxy, monkeypatch):
    version = store.swap("head", b"1", None)
    with monkeypatch.context() as restart:
        restart.setattr(proxy, "answer", lambda *_: (401, b"{}"))
        with pytest.raises(UnavailableError, match="check SW_ES_USER"):
            store.get("head")
    assert store.get("head").version == version


@server
def test_a_slow_cluster_is_given_up_on(elasticsearch, connect, proxy):
    proxy.delay = 2
    with pytest.raises(UnavailableError, match="timed out"):
        connect(elasticsearch, clusterNodes=proxy.address, responseTimeout=100).get("head")


@server
def test_rejected_items_alone_are_sent_again(store, proxy):
    blocks = [block(n) for n in range(100)]
    store.put(blocks[:1])
    proxy.requests.clear()
    proxy.reject_share = 0.1
    store.put(blocks)
    first, second, *_ = (size for _, _, size in proxy.requests)
    assert second < first / 4
    assert holds(store, blocks)
    proxy.reject_share = 1
    with pytest.raises(UnavailableError, match="429 es_rejected_execution_exception"):
        store.delete([blocks[0].block])


@server
def test_a_lost_reply_is_not_taken_for_a_conflict_and_doubles_nothing(store, proxy):
    store.put([block("a")])
    version = store.swap("head", b"1", None)
    proxy.lose_reply = lambda method, path: True
    for call in (lambda: store.put([block("b")]), lambda: store.swap("head", b"2", version)):
        with pytest.raises(UnavailableError):
            call()
    proxy.heal()
    assert store.get("head").data == b"2"
    assert holds(store, [block("b")])
    store.put([block("b")])
    assert sorted(ids(store)) == ["a", "b"]


@server
def test_a_large_put_goes_in_bounded_requests(store, proxy):
    blocks = [block(n, Retention.WORK, data=os.urandom(100_000)) for n in range(110)]
    store.put(blocks)
    assert max(size for _, _, size in proxy.requests) <= BULK_BYTES
    assert holds(store, blocks)


@server
def test_nodes_may_start_together_on_an_empty_cluster(elasticsearch, connect):
    stores = [connect(elasticsearch, indexShardsNumber=2) for _ in range(4)]

    def start(n):
        stores[n].put([block(n)])
        return stores[n].swap("head", b"", None)

    with ThreadPoolExecutor(4) as pool:
        assert len(list(filter(None, pool.map(start, range(4))))) == 1
    assert sorted(ids(stores[0])) == list("0123")


@server
def test_namespaces_keep_apart(elasticsearch, connect, namespace):
    names = [namespace + tail for tail in ("", "-b", ".records_1")]
    stores = [connect(elasticsearch, namespace=name.upper()) for name in names]
    for name, store in zip(names, stores, strict=True):
        store.put([block(name)])
    assert [ids(store) for store in stores] == [[name] for name in names]
    stores[0].drop(Retention.RECORDS, TODAY + DAY)
    assert [ids(store) for store in stores] == [[], names[1:2], names[2:]]
    assert stores[0].size() == 0


@server
def test_an_index_deleted_behind_our_back_returns_with_our_mapping(elasticsearch, store, namespace):
    index = f"oap-{namespace}.records_20270101"
    store.put([block("a")])
    elasticsearch.request("DELETE", f"/{index}")
    store.put([block("b")])
    found = elasticsearch.request("GET", f"/oap-{namespace}*/_mapping")
    assert {name: each["mappings"]["dynamic"] for name, each in found.items()} == {index: "strict"}


@server
def test_an_index_that_cannot_answer_is_an_error_not_a_gap(elasticsearch, store, namespace):
    store.put([block("a"), block("b", start=TODAY - DAY)])
    elasticsearch.request("POST", f"/oap-{namespace}.records_20270101/_close")
    for call in (lambda: ids(store), lambda: holds(store, [block("a")])):
        with pytest.raises(UnavailableError, match="closed"):
            call()


@server
def test_a_newer_format_is_refused_untouched(elasticsearch, store, proxy, namespace):
    elasticsearch.request("PUT", f"/oap-{namespace}.new", {"mappings": {"_meta": {"format": FORMAT_VERSION + 1}}})
    calls = (store.open, lambda: store.swap("head", b"", None), lambda: store.put([block("a")]), lambda: ids(store))
    for call in calls:
        with pytest.raises(OapError, match="has a newer format") as caught:
            call()
        assert not isinstance(caught.value, UnavailableError)
    assert {method for method, _, _ in proxy.requests} == {"GET"}


@server
def test_writing_pauses_before_the_disk_watermark(elasticsearch, connect, store):
    def limit(enabled, size):
        marks = {f"{DISK}.watermark.{mark}": size for mark in ("low", "high")}
        marks |= {f"{DISK}.watermark.flood_stage": size and "1b", f"{DISK}.threshold_enabled": enabled}
        elasticsearch.request("PUT", "/_cluster/settings", {"persistent": marks})

    connect(elasticsearch).put([block("a")])
    [node] = elasticsearch.request("GET", "/_nodes/stats/fs")["nodes"].values()
    free = node["fs"]["total"]["available_in_bytes"]
    try:
        limit(True, f"{int(free * 0.91)}b")
        with pytest.raises(UnavailableError, match=r"writing is paused, since node .* is near its high disk watermark"):
            store.put([block("b")])
        store.delete([block("a").block])
        limit(True, "1mb")
        store.put([block("c")])
    finally:
        limit(None, None)
    assert ids(store) == ["c"]


@pytest.mark.parametrize(
    ("watermark", "headroom", "free"),
    [("90%", "-1", 1000), ("0.75", "150GB", 2500), ("87.5%", "1KB", 1024), ("2gb", "-1", 2 << 30), ("0b", "-1", 0)],
)
def test_watermarks_are_read_in_each_form(watermark, headroom, free):
    assert demanded(watermark, headroom, 10_000) == pytest.approx(free)


@pytest.mark.parametrize(
    "settings",
    [{"clusterNodes": nodes} for nodes in ("", "me:secret@host:9200", "host:99999", "ftp://host")]
    + [{"namespace": name} for name in ("a*", "a,b", "a/b", "a~b")],
)
def test_bad_addresses_and_namespaces_are_refused(settings):
    with pytest.raises(ValidationError):
        ElasticSettings(**settings)


@pytest.mark.parametrize(("protocol", "message"), [("https", "not a readable PEM file"), ("http", "without TLS")])
def test_an_unusable_authority_is_named(tmp_path, protocol, message):
    with pytest.raises(OapError, match=message):
        ElasticStorage(ElasticSettings(protocol=protocol, caFile=str(tmp_path / "absent.pem")))
