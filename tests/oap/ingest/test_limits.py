"""What is past a limit costs itself alone, and a fault that is no record's costs none."""

import asyncio
import gc
import random
import weakref
from array import array

import polars as pl
import pytest

from oap import wire
from oap.errors import UnavailableError
from oap.ingest import naming
from oap.ingest.journal import Journal
from oap.ingest.l1 import L1
from oap.ingest.suspects import Suspects
from oap.l2.reader import Search
from oap.metrics import catalog
from oap.model import ids, tables
from oap.model.ids import Name
from oap.resources import MIB, Budget
from oap.wire import bounded, json
from tests.node import Node
from tests.services.support import eventually
from tests.spans import T0, ref, segment, span

SHOP = Name("shop").id
EMPTY_SPAN, EMPTY_REF, EMPTY_TAG = b"\x1a\0", b"\x2a\0", b"\x62\0"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node:
        yield node


def handle(node, kind, records, key=None):
    data = [one if isinstance(one, bytes) else one.SerializeToString() for one in records]
    batch = pl.DataFrame({"data": data}).with_columns(key=pl.lit(key, pl.Binary), received=T0)
    (l1 := L1(node.pipeline.new_output)).handle(kind, batch, node.pipeline.handlers[kind])
    return l1


def with_span(fields):
    one = wire.message("SpanObject")(**span()).SerializeToString() + fields
    return segment().SerializeToString() + b"\x1a" + wire.message("oap.Records")(values=[one]).SerializeToString()[1:]


def stored(node, table):
    return node.reader.snapshot().states(table, whole=True)["entity"].unique()


@pytest.mark.parametrize(
    "record",
    [
        lambda: EMPTY_SPAN * 8_000_000,
        lambda: EMPTY_SPAN * 250_000,
        lambda: segment().SerializeToString() + EMPTY_SPAN * 50_000,
        lambda: with_span(EMPTY_TAG * 10_001),
        lambda: with_span((EMPTY_REF + EMPTY_TAG) * 2000),
        lambda: segment(trace="t" * 1001),
    ],
    ids=["fields", "decoded", "spans", "tags", "refs times tags", "id"],
)
def test_a_record_past_a_limit_is_refused_alone(node, record, monkeypatch):
    monkeypatch.setattr(bounded, "MAX_FIELDS", 100_000)
    l1 = handle(node, "segment", [segment(), record()])
    assert l1.refused == {("segment", "too_large"): 1}
    assert l1.size < MIB
    assert [new.block.table for new in l1.flush().blocks].count(tables.SEGMENTS) == 1


def test_long_records_within_the_limits_pass_and_a_cut_one_is_malformed(node):
    long = segment(*[span(tags={"sql": "b*j" * 100})] * 2000).SerializeToString()
    assert handle(node, "segment", [long, segment(), long[:-200_000] + b"\xff"]).refused == {
        ("segment", "malformed"): 1
    }


@pytest.mark.parametrize("item", [b"{}", b"[]"])
def test_json_of_countless_objects_or_arrays_is_refused_unparsed(item):
    with pytest.raises(ValueError, match="at most 500000 objects"):
        json.parse(b"[" + b",".join([item] * 500_001) + b"]")


def test_mangled_records_of_every_kind_are_kept_or_refused_with_a_reason(node):
    sender, dice = {"service": "shop", "serviceInstance": "shop-0"}, random.Random(5)
    call = span("Exit", layer="Database", peer="db:1", took=900, tags={"db.type": "sql", "db.statement": "select"})
    meter = {"histogram": {"name": "h", "values": [{"bucket": 1, "count": 2}]}, "timestamp": T0} | sender
    seeds = {
        "segment": segment(span(refs=[ref()], tags={"x-le": '{"logic-span":true}'}), call),
        "jvm": wire.message("JVMMetricCollection")(metrics=[{"time": T0, "gc": [{"count": 1}], "cpu": {}}], **sender),
        "clr": wire.message("CLRMetricCollection")(metrics=[{"time": T0, "gc": {}, "thread": {}}], **sender),
        "management": wire.message("InstanceProperties")(properties=[{"key": "ipv4", "value": "v"}], **sender),
        "meter": wire.message("MeterDataCollection")(meterData=[meter]),
        "log": wire.message("LogData")(timestamp=T0, body={"text": {"text": "t"}}, tags={"data": [{}]}, **sender),
        "event": wire.message("Event")(uuid="u", source=sender, startTime=T0, layer="GENERAL", parameters={"a": "b"}),
    }
    for kind, seed in seeds.items():
        records = [bytearray(seed.SerializeToString()) for _ in range(200)]
        for record in records:
            at = dice.randrange(len(record))
            record[at : at + dice.choice([0, 1, 1, 1, 200])] = dice.randbytes(dice.choice([0, 1, 1, 1, 9]))
        l1 = handle(node, kind, [*map(bytes, records), b""], b"register-")
        assert l1.refused[kind, "malformed"] and not l1.refused[kind, "failed"], kind
        assert l1.flush().blocks


def test_past_their_limits_new_names_overflow_and_known_ones_stay(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(naming, "MAX_TAG_KEYS", 5)
    monkeypatch.setattr(catalog, "MAX_LABELS", 5)
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/mine.oal").write_text('by_user = from(Service.*).labelCount(tag["user"]);')
    limits = {f"SW_CORE_MAX_{name}": "5" for name in ("SERVICES", "PEERS", "INSTANCES_PER_SERVICE")}
    known = segment(span(), span("Exit", layer="Database", peer="db"))

    def flood(n):
        entry, call = span(tags={f"k{n}": "", "user": f"u{n}"}), span("Exit", layer="Database", peer=f"p{n}")
        return [segment(entry, call, instance=f"i{n}"), segment(span(refs=[ref(f"c{n}")]), service=f"s{n}")]

    with Node(tmp_path, **limits) as node:
        node.ingest("segment", [known])
        node.ingest("segment", [*(one for n in range(20) for one in flood(n)), known])
    with Node(tmp_path, **limits) as node:
        node.ingest("segment", [*(one for n in range(20, 40) for one in flood(n)), known])
        assert node.values("service_instance_cpm", Name("shop", True, "shop-0").id, T0) == [3]
        assert node.values("database_access_cpm", Name("db", False).id, T0) == [3]
        assert node.values("service_cpm", SHOP, T0) == [43]
        assert node.values("service_cpm", Name("_overflow").id, T0) == [36]
        assert len(node.values("by_user", SHOP, T0)) == 5
        assert len(stored(node, tables.TAGS)) == 6
        assert stored(node, tables.SERVICES).str.ends_with(".0").sum() <= 6
        assert stored(node, tables.INSTANCES).str.starts_with(SHOP).sum() == 6
        callers = stored(node, tables.SERVICE_CALLS).to_frame().select(ids.service_names(pl.col("entity")))
        assert set(callers["entity"]) == {"User", "shop", "_overflow"}
    assert "There are 5 services" in caplog.text


def test_endless_urls_leave_nothing_behind(node):
    names, services = node.service(naming.Naming), pl.Series(["urls"] * 5000)
    for start in range(0, 20_000, 5000):
        final = names.endpoints(services, pl.Series([f"/o/{n}" for n in range(start, start + 5000)]))
    assert set(final) == {"/o/{id}"}
    assert len(names._endpoints.names["urls"]) == 3001


def test_a_fault_of_storage_under_a_handler_refuses_nothing(node, monkeypatch):
    monkeypatch.setattr(node.service(naming.Naming)._services, "_refresh_at", 0)
    monkeypatch.setattr(node.store.storage, "get", lambda _: 1 / 0)
    monkeypatch.setattr(node.store.closing, "wait", lambda _: True)
    with pytest.raises(UnavailableError, match="cannot read the stored services"):
        handle(node, "segment", [segment(service="new")])


def test_folds_go_on_without_a_block_that_the_store_lost(node):
    for instance in ("lost", "kept"):
        node.ingest("management", [wire.message("InstancePingPkg")(service="shop", serviceInstance=instance)], b"")
    node.store.storage.delete([node.store.head().deltas[0].block])
    node.store._cache.clear()
    assert node._upkeep.fold_now()
    assert list(stored(node, tables.INSTANCES)) == [Name("shop", True, "kept").id]
    assert list(stored(node, tables.REJECTS)) == ["lane:lost_by_storage"]


def test_a_record_that_fails_on_the_second_thread_is_refused_alone(node):
    def handler(batch, out):
        times = batch.select(time=pl.col("data").cast(pl.String).cast(pl.Int64, strict=False))
        out.states(tables.LANES, batch.select(entity=pl.lit("lane"), time=T0, **{"stored:sum": pl.len()}))
        out.records("notes", times if times["time"].is_not_null().all() else batch, ())

    l1, good = L1(node.pipeline.new_output), [b"%d" % T0] * 5
    for data in (good, [*good, b"bad", *good], good, [b"bad"]):
        l1.handle("note", pl.DataFrame({"data": data}), handler, overlap=True)
    node.commit(l1)
    assert l1.refused == {("note", "failed"): 2}
    assert sum(part.height for part in node.reader.snapshot().matches(Search("notes"))) == 20
    assert node.reader.snapshot().states(tables.LANES, whole=True)["stored:sum"].to_list() == [20]


@pytest.mark.parametrize("overlap", [False, True])
def test_a_failed_batch_leaves_nothing_for_the_collector(node, overlap):
    def handler(batch, out):
        outputs.append(weakref.ref(out))
        out.states(tables.LANES, batch.lazy().select(entity="data", time=pl.col("data").cast(pl.Int64)))
        assert batch["data"][0] != "early"

    l1, outputs = L1(node.pipeline.new_output), []
    gc.disable()
    try:
        l1.handle("note", pl.DataFrame({"data": ["1", "late", "early", "1"]}), handler, overlap=overlap)
        l1.settle()
        eventually(lambda: not any(output() for output in outputs), 2)
    finally:
        gc.enable()
    assert l1.refused == {("note", "failed"): 2}


def test_a_batch_stays_in_hand_while_the_second_thread_has_it(node, tmp_path):
    l1, suspects, in_hand = L1(node.pipeline.new_output), Suspects(), []

    def note(*_):
        in_hand.append(array("Q", (tmp_path / "in-hand").read_bytes())[0])

    suspects.open(tmp_path)
    for count in (1, 10, 100):
        suspects.watch("note", pl.DataFrame({"data": [b"%d" % n for n in range(count)]}), note, l1)
    suspects.settle(l1)
    note()
    suspects.close()
    assert in_hand == [1, 11, 110, 0]


async def test_senders_past_the_budget_are_refused_without_waiting():
    journal = Journal(None, budget := Budget(512 * MIB))
    journal.append("segment", bytes(budget.journal))
    waiting = [asyncio.create_task(journal.room()) for _ in range(budget.waiters + 1)]
    with pytest.raises(UnavailableError, match="full"):
        await waiting.pop()
    assert not any(task.done() for task in waiting)
    for task in waiting:
        task.cancel()


@pytest.mark.parametrize("deadly", [{b"7", b"290"}, set()], ids=["two records", "kills from outside"])
def test_only_records_that_kill_the_process_are_set_aside(node, tmp_path, deadly):
    batch, dice = pl.DataFrame({"data": [b"%d" % n for n in range(300)]}), random.Random(1)

    def handler(piece, _):
        if deadly & set(piece["data"]) or (not deadly and dice.random() < (0.9 if piece.height > 1 else 0.01)):
            # What a dead process leaves.
            raise SystemExit((tmp_path / "in-hand").read_bytes())
        seen.extend(piece["data"])

    for _ in range(100):
        seen, l1, suspects = [], L1(node.pipeline.new_output), Suspects()
        suspects.open(tmp_path)
        try:
            suspects.watch("segment", batch, handler, l1)
            suspects.close()
            break
        except SystemExit as death:
            suspects.close()
            (tmp_path / "in-hand").write_bytes(death.code)
    assert sorted(seen) == sorted(set(batch["data"]) - deadly)
    assert l1.refused["segment", "crashes"] == len(deadly)
    assert {path.read_bytes() for path in tmp_path.glob("set-aside/*")} == deadly
