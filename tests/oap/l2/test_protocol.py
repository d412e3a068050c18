"""The commit protocol on a real store whose calls fail at chosen moments."""

import random
from collections import Counter
from functools import partial

import polars as pl
import pytest

from oap.errors import OapError, UnavailableError
from oap.ingest.output import Memory
from oap.l2 import fold, pages, reader, records, sweep
from oap.l2.reader import Search
from oap.l2.records import term
from oap.l2.store import Store
from oap.l2.writer import Writer, draft_work
from oap.model import tables
from oap.model.ids import Name
from oap.model.time import Step, now
from oap.services.storage import Order, Retention, Scan
from tests.node import Node
from tests.spans import T0, segment, span

SHOP = Name("shop").id


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as node:
        node.store.closing.wait = lambda _: False
        yield node


def intercept(node, method, around):
    real = getattr(node.store.storage, method)
    setattr(node.store.storage, method, lambda *arguments: around(lambda: real(*arguments)))


def once(node, method, around):
    waiting = [around]
    intercept(node, method, lambda call: waiting.pop()(call) if waiting else call())


def segments(node):
    return sum(part.height for part in node.reader.snapshot().matches(Search(tables.SEGMENTS)))


def fold_as_another_node(node, head=None):
    store = Store(node.store.storage, "other")
    return fold.fold(store, Writer(store), node.reader.calendar, head or store.head(), settle=True)


def test_late_data_in_any_order_with_any_folds_gives_the_same_numbers(node, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ENTITIES", 3)
    dice, sent = random.Random(7), []
    for _ in range(8):
        batch = [(f"/e{dice.randrange(12)}", -dice.choice([0, 1, 61, 1500]) * Step.MINUTE) for _ in range(25)]
        node.ingest("segment", [segment(span(name=name, at=at)) for name, at in batch])
        sent += batch
        if dice.random() < 0.6:
            settle = dice.choice([False, True])
            assert fold.fold(node.store, Writer(node.store), node.reader.calendar, node.store.head(), settle=settle)
        for step in (Step.MINUTE, Step.HOUR, Step.DAY):
            period = node.reader.calendar.period(step, T0 - 2 * Step.DAY, T0)
            expected = Counter((Name("shop", True, name).id, (T0 + at) // step * step) for name, at in sent)
            for wanted in (None, [dice.choice(list(expected))[0]]):
                rows = node.reader.snapshot().values(node.catalog.get("endpoint_cpm"), period, wanted)
                found = {(entity, bucket): round(cpm * step / Step.MINUTE) for entity, bucket, _, cpm in rows.rows()}
                assert found == {key: n for key, n in expected.items() if not wanted or key[0] in wanted}


@pytest.mark.parametrize(("method", "applied"), [("put", False), ("swap", False), ("swap", True)])
def test_a_failed_call_or_a_lost_reply_counts_once(node, method, applied):
    def fail(call):
        if applied:
            call()
        raise UnavailableError("timed out")

    once(node, method, fail)
    node.ingest("segment", [segment()])
    once(node, method, fail)
    node.fold()
    assert (node.values("service_cpm", SHOP, T0), segments(node)) == ([1], 1)


def test_what_is_unpublished_is_unseen_and_swept_and_its_writer_is_fenced(node):
    node.ingest("segment", [segment()])

    def freeze(call):
        call()
        assert (node.values("service_cpm", SHOP, T0), segments(node)) == ([1], 1)
        sweep.sweep(Store(node.store.storage, "other"), node.reader.keep_ms, now() + Step.HOUR)

    once(node, "put", freeze)
    with pytest.raises(OapError, match="commit"):
        node.ingest("segment", [segment()])
    assert [len(node.store.storage.scan(Scan(kept))) for kept in (Retention.WORK, Retention.RECORDS)] == [1, 1]
    node.ingest("segment", [segment()])
    assert (node.values("service_cpm", SHOP, T0), segments(node)) == ([2], 2)


def test_of_two_nodes_that_fold_at_once_one_wins(node):
    node.ingest("segment", [segment()])
    once(node, "put", lambda call: (call(), fold_as_another_node(node)))
    assert not fold_as_another_node(node)
    assert node.values("service_cpm", SHOP, T0) == [1]
    node.ingest("segment", [segment()])
    node.fold()
    assert node.values("service_cpm", SHOP, T0) == [2]
    assert len(node.store.storage.scan(Scan(Retention.METRICS, "Service/MINUTE"))) == 1


@pytest.mark.parametrize("method", ["scan", "read"])
def test_a_fold_during_a_query_neither_hides_nor_doubles(node, method):
    node.ingest("segment", [segment()])
    node.fold()
    node.ingest("segment", [segment()])
    once(node, method, lambda call: (fold_as_another_node(node), call())[1])
    assert node.values("service_cpm", SHOP, T0) == [2]


def test_a_writer_that_was_refused_never_publishes_those_blocks(node):
    writer = Writer(node.store)
    assert not writer.commit([draft_work(b"x")[0]], lambda _: False)
    assert writer.commit([], lambda _: True)
    assert [node.store.head().has_published(b) for b in node.store.storage.scan(Scan(Retention.WORK))] == [False]


def test_retention_drops_records_before_metrics(node):
    node.ingest("segment", [segment()])
    node.fold()
    seen = []
    for days in (2, 5, 11):
        sweep.sweep(node.store, node.reader.keep_ms, now() + days * Step.DAY)
        seen.append((segments(node), node.values("service_cpm", SHOP, T0), bool(node.store.head().writers)))
    assert seen == [(1, [1], True), (0, [1], True), (0, [], False)]


def test_a_lease_has_one_holder_until_it_is_released(node):
    other = Store(node.store.storage, "other")
    assert (node.store.leads("task"), other.leads("task"), node.store.leads("task")) == (True, False, True)
    node.store.release_leases()
    assert other.leads("task")


def test_a_search_finds_the_top_records_across_blocks_and_says_when_it_was_cut(node, monkeypatch):
    monkeypatch.setattr("oap.l2.records.BLOCK_RECORDS", 4)
    dice = random.Random(3)
    calls = list(zip(dice.sample(range(-9000, 9000), 200), dice.sample(range(5000), 200), strict=True))
    node.ingest("segment", [segment(span(at=at, took=took), service=f"s{took % 5}") for at, took in calls])
    snapshot, times = node.reader.snapshot(), sorted(T0 + at for at, _ in calls)
    for order, column, expected in (
        (Order.NEWEST, "time", times[::-1]),
        (Order.OLDEST, "time", times),
        (Order.HIGHEST, "rank", sorted((took for _, took in calls), reverse=True)),
    ):
        for limit in (7, 180):
            search = Search(tables.SEGMENTS, order=order)
            assert (snapshot.top(search, limit)[column].to_list(), search.cut) == (expected[:limit], False)
    search = Search(tables.SEGMENTS, budget=10)
    assert (snapshot.top(search, 100).height, search.cut) == (40, True)


@pytest.mark.parametrize("peaks", ["own", "shared", "none, as in older blocks"])
def test_the_slowest_of_a_service_are_found_without_reading_its_neighbours_blocks(node, monkeypatch, peaks):
    if peaks == "shared":
        monkeypatch.setattr("oap.l2.records._peak_key", lambda group: f" {group % 2}=")
    elif peaks != "own":
        monkeypatch.setattr("oap.l2.records._peaks", lambda *_: {})
    dice, tooks, read = random.Random(5), {"fast": [], "middling": [], "slow": []}, []
    for _ in range(25):
        calls = [(name, dice.randrange(100**n)) for n, name in enumerate(tooks, 1) for _ in range(3)]
        node.ingest("segment", [segment(span(took=took), service=name) for name, took in calls])
        for name, took in calls:
            tooks[name].append(took)
    frames = node.store.frames
    monkeypatch.setattr(node.store, "frames", lambda blocks, _: read.extend(blocks) or frames(blocks))
    for name, own in tooks.items():
        service, read[:] = Name(name).id, []
        group, keep = term("service", service), partial(pl.DataFrame.filter, service=service)
        search = Search(tables.SEGMENTS, None, [group], keep, Order.HIGHEST, group=group)
        assert node.reader.snapshot().top(search, 5)["rank"].to_list() == sorted(own, reverse=True)[:5]
        assert len(read) <= (7 if peaks == "own" else 25)


def test_only_a_lone_writer_trusts_the_head_that_it_has(node):
    def commit(store):
        assert Writer(store).commit([], lambda _: True)
        return store.head()

    own, other, reads = node.store, Store(node.store.storage, "other"), []
    for _ in range(2):
        commit(own)
    intercept(node, "get", lambda call: reads.append(1) or call())
    latest = commit(own)
    assert (own.head(60), len(reads)) == (latest, 1)
    assert commit(other) == own.head(0) == own.head(60) != latest
    commit(own)
    assert commit(other) == own.head(60)


def test_a_stage_whose_output_fails_remembers_each_row_once(node):
    def stage(rows, memory, out):
        time = pl.col("data").cast(pl.String).cast(pl.Int64)
        out.states(tables.LANES, rows.lazy().select(entity=pl.lit("lane"), time=time, **{"stored:sum": 1}))
        remembered.append(rows if memory is None else pl.concat([memory, rows]))
        return Memory(remembered[-1])

    remembered = []
    node.pipeline.add_stage("notes", stage)
    node.pipeline.add_handler("note", lambda batch, out: out.defer("notes", batch.select("data")))
    node.ingest("note", [b"%d" % T0, b"bad", b"%d" % T0])
    assert remembered[-1]["data"].to_list() == [b"%d" % T0] * 2
    assert node.reader.snapshot().states(tables.LANES, whole=True)["stored:sum"].to_list() == [2]


def test_the_slowest_lie_in_small_blocks(node, monkeypatch):
    dice, read, frames = random.Random(7), [], node.store.frames
    tooks = dice.sample(range(100_000), 2000)
    node.ingest("segment", [segment(span(at=n, took=took)) for n, took in enumerate(tooks)])
    monkeypatch.setattr(node.store, "frames", lambda blocks, _: read.extend(frames(blocks)) or frames(blocks))
    found = node.reader.snapshot().top(Search(tables.SEGMENTS, order=Order.HIGHEST), 1)
    assert (found["rank"].item(), [rows.height for rows in read]) == (max(tooks), [31])


@pytest.mark.parametrize(("every", "most_refined"), [(1, 30), (7, 1000)])
def test_a_costly_filter_sees_few_records_if_those_fill_the_page(node, every, most_refined):
    def refine(records):
        seen.append(records.height)
        return records.filter(pl.col("rank") % every == 0)

    seen = []
    node.ingest("segment", [segment(span(at=n, took=n % 500)) for n in range(1000)])
    found = node.reader.snapshot().top(Search(tables.SEGMENTS, refine=refine), 20)
    assert found["time"].to_list() == [T0 + n for n in range(999, 0, -1) if n % 500 % every == 0][:20]
    assert sum(seen) <= most_refined


def test_a_search_that_runs_out_of_time_keeps_what_passed_the_costly_filter(node):
    def refine(records):
        snapshot._deadline = 0
        return records.filter(pl.col("rank") % 2 == 0)

    node.ingest("segment", [segment(span(at=n, took=n)) for n in range(50)])
    snapshot, search = node.reader.snapshot(), Search(tables.SEGMENTS, refine=refine)
    assert (snapshot.top(search, 6)["rank"].to_list(), search.cut) == ([48, 46, 44], True)


def test_a_long_search_leaves_the_cache_to_the_metrics(node, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_RECORDS", 10)
    monkeypatch.setattr(reader, "_CACHED_BYTES", 300_000)
    node.ingest("segment", [segment(span(at=n)) for n in range(3000)])
    before = node.store._cache.currsize
    assert segments(node) == 3000
    assert 0 < node.store._cache.currsize - before <= 300_000


def test_a_search_for_failures_reads_only_failures(node):
    node.ingest("segment", [segment(span(at=n, isError=n % 50 == 0)) for n in range(1000)])
    found = pl.concat(node.reader.snapshot().matches(Search(tables.SEGMENTS, terms=[term("error", True)])))
    assert found["error"].to_list() == [True] * 20


def test_hours_and_days_are_local(tmp_path):
    with Node(tmp_path, SW_CORE_TIME_ZONE="Asia/Kolkata") as node:
        midnight = (T0 // Step.DAY - 1) * Step.DAY - 330 * Step.MINUTE
        calls = {-1: 1, 0: 2, 45 * Step.MINUTE: 4, Step.HOUR: 9}
        node.ingest("segment", [segment(span(at=midnight - T0 + at, took=took)) for at, took in calls.items()])
        for _ in range(2):
            around = ("service_resp_time", SHOP, midnight - 1, midnight + Step.HOUR)
            assert (node.values(*around, Step.HOUR), node.values(*around, Step.DAY)) == ([1, 3, 9], [1, 5])
            node.fold()


def test_a_batch_across_local_midnight_suggests_its_tags_on_both_days(tmp_path):
    with Node(tmp_path, SW_CORE_TIME_ZONE="Asia/Kathmandu") as node:
        calendar = node.reader.calendar
        sides = [calendar.floor(T0, Step.DAY) + offset for offset in (-1000, 1000)]
        node.ingest("segment", [segment(span(at=at - T0, tags={"env": "prod"})) for at in sides for _ in range(256)])
        for at in sides:
            tags = node.reader.snapshot().states(tables.TAGS, calendar.period(Step.DAY, at, at))
            assert tags["value"].to_list() == ["prod"]


def test_the_edges_of_pages_are_short_and_cover_entities_of_any_length(node, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ENTITIES", 1)
    entities = ["a", *("b" * 40_000 + end for end in "xyz"), "c"]
    states = pl.DataFrame({"entity": entities, "bucket": T0, "count:sum": 1})
    blocks = [new.block for new in pages.cut(tables.REJECTS, Step.DAY, states, 1, node.reader.calendar)]
    for entity, block in zip(entities, blocks, strict=True):
        assert block.first <= entity <= block.last
        assert len(block.first + block.last) < 2000
