import io
import os
import random
import resource
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from oap.errors import OapError, UnavailableError
from oap.model.time import now
from oap.services.storage import Order, Retention, Scan
from oap_modules.storage import embedded_tables, embedded_terms
from oap_modules.storage.embedded import EmbeddedSettings, EmbeddedStorage
from oap_modules.storage.embedded_files import FORMAT_VERSION
from tests.modules.storage.blocks import DAY, TODAY, block, holds, ids


def test_everything_outlives_a_restart(embedded, monkeypatch):
    monkeypatch.setattr(embedded_terms, "FULL_RUN", 25)
    blocks = [block(n, terms=[7, *range(100 * n + 10, 100 * n + 19)], commit=n) for n in range(8)]
    for new in blocks:
        embedded.put([new])
    embedded.delete([blocks.pop().block])
    version = embedded.swap("head", b"1", None)
    embedded.close()
    embedded.open()
    embedded.put([block("next"), blocks[0]])
    assert embedded.get("head") == (b"1", version)
    assert holds(embedded, blocks)
    assert [ids(embedded, terms=[100 * n + 10]) for n in range(8)] == [*([str(n)] for n in range(7)), []]
    assert sorted(ids(embedded, terms=[7])) == list("0123456")


@pytest.mark.parametrize(("full_run", "long_run"), [(1, 10_000), (1, 30), (40, 400), (10_000, 80_000)])
def test_terms_are_found_however_their_runs_have_merged(embedded, monkeypatch, full_run, long_run):
    monkeypatch.setattr(embedded_terms, "LONG_RUN", long_run)
    monkeypatch.setattr(embedded_terms, "FULL_RUN", full_run)
    draw, blocks = random.Random(full_run), []
    terms = [0, 1, 2**31, 2**32 - 2, 2**32 - 1, *(draw.getrandbits(32) for _ in range(5))]
    for commit in range(60):
        new = []
        for n in range(draw.choice([1, 1, 3, 70])):
            start, own = TODAY + draw.randrange(20 * commit + 1), draw.sample(terms, draw.randrange(6))
            own += own[:1]
            fields = {"start": start, "end": start + draw.choice([0, 5, 300]), "rank": draw.randrange(50)}
            new.append(block(f"{commit}-{n}", terms=own, **fields))
        embedded.put(new + blocks[-1:])
        blocks += new
        wanted, order, limit = (
            draw.sample(terms, draw.randrange(4)),
            draw.choice(list(Order)),
            draw.choice([1, 9, None]),
        )
        first, last = sorted(TODAY + draw.randrange(20 * commit + 1) for _ in range(2))
        found = embedded.scan(Scan(Retention.RECORDS, "segment", (first, last), None, wanted, order=order, limit=limit))
        expected = [it for it, _, own in blocks if set(wanted) <= set(own) and it.end >= first and it.start <= last]
        values = sorted((getattr(it, order.field) for it in expected), reverse=order.descends)[:limit]
        assert [getattr(it, order.field) for it in found] == values
        assert len(set(found) & set(expected)) == len(found)


def test_only_the_owner_can_enter_the_store(embedded, tmp_path):
    assert (tmp_path / "store").stat().st_mode & 0o077 == 0


def test_a_second_server_is_refused(embedded, tmp_path):
    with pytest.raises(OapError, match=r"^data folder .* is locked: another oap server is using it$"):
        EmbeddedStorage(EmbeddedSettings(dataDir=tmp_path)).open()
    assert embedded.swap("head", b"", None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"store/v{FORMAT_VERSION + 1}.work.sqlite", "has a newer format"),
        (f"store/v{FORMAT_VERSION}.work.sqlite", "file is not a database"),
        ("store/v1.duckdb", "not a valid DuckDB database"),
        ("store", "cannot be used"),
    ],
)
def test_what_cannot_be_read_is_refused_untouched(tmp_path, name, message):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("something else" * 1000)
    with pytest.raises(OapError, match=rf"^.*{message}.*$"):
        EmbeddedStorage(EmbeddedSettings(dataDir=tmp_path)).open()
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "something else" * 1000


def test_a_folder_may_have_any_name(tmp_path):
    store = EmbeddedStorage(EmbeddedSettings(dataDir=tmp_path / "it's a földer" / "a:b?c=%41#d"))
    store.open()
    assert store.swap("head", b"", None)
    assert store.size() > 0
    store.close()


@pytest.mark.parametrize(
    "room", [500_000, 4_000_000, 20_000_000], ids=["for the log", "for a few puts", "for a checkpoint"]
)
def test_a_full_disk_passes(embedded, room):
    stored, limits = [], resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(UnavailableError, match="disk I/O error"):
            for n in range(100):
                stored.append(block(n, data=os.urandom(900_000), commit=n))
                embedded.put(stored[-1:])
        assert holds(embedded, stored[:-1])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    embedded.put(stored[-1:])
    assert holds(embedded, stored)
    assert len(ids(embedded)) == len(stored)


def test_the_space_of_deleted_blocks_is_given_back(embedded, tmp_path):
    draw, live = random.Random(1), []
    for commit in range(60):
        fields = {"commit": commit, "retention": Retention.METRICS}
        live += [block(f"{commit}-{n}", data=draw.randbytes(100_000), **fields) for n in range(30)]
        embedded.put(live[-30:])
        draw.shuffle(live)
        embedded.delete([new.block for new in live[50:]])
        del live[50:]
    assert holds(embedded, live)
    assert sum(path.stat().st_size for path in (tmp_path / "store").iterdir()) < 8_000_000  # Of 180 MB written.
    embedded.drop(Retention.METRICS, TODAY + DAY)
    assert embedded.size() == 0


def test_reads_do_not_wait_for_a_write(embedded, monkeypatch):
    first, insert = block("first"), embedded_tables.insert
    embedded.put([first])

    def read():
        return embedded.get("head"), ids(embedded), holds(embedded, [first])

    def insert_then_read(*arguments):
        insert(*arguments)
        assert pool.submit(read).result(30) == (None, ["first"], True)

    monkeypatch.setattr(embedded_tables, "insert", insert_then_read)
    with ThreadPoolExecutor(1) as pool:
        embedded.put([block("second", commit=2)])
    assert len(ids(embedded)) == 2


def test_reads_stay_whole_while_terms_are_sorted_days_dropped_and_writes_fail(embedded, monkeypatch):
    monkeypatch.setattr(embedded_terms, "FULL_RUN", 3)
    kept, done = block("kept", terms=[1]), threading.Event()
    embedded.put([kept])

    def read():
        while not done.is_set():
            assert ids(embedded, terms=[1]) == ["kept"]
            assert holds(embedded, [kept])

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for n in range(2, 20):
                embedded.put([block(n, terms=[2, 3], commit=n), block(-n, start=TODAY - DAY, commit=n)])
                embedded.drop(Retention.RECORDS, TODAY)
                if n % 6 == 0:
                    with pytest.raises(OverflowError):
                        embedded.put([block("good"), block("bad", terms=[-1])])
        finally:
            done.set()
    assert [reader.exception() for reader in readers] == [None, None]
    assert "good" not in ids(embedded)


def test_at_its_limit_the_earliest_records_go_and_metrics_stay(embedded):
    embedded._max_bytes, draw = 24 << 20, random.Random(1)
    metrics = block("metrics", Retention.METRICS, start=now())
    embedded.put([metrics, block("yesterday", start=TODAY - DAY)])
    for commit in range(20):
        last = [block(10 * commit + n, data=draw.randbytes(300_000), terms=[7], commit=commit) for n in range(10)]
        embedded.put(last)
    kept = sorted(map(int, ids(embedded, terms=[7])))
    assert 20 < len(kept) < 100
    assert kept == list(range(200 - len(kept), 200))
    assert holds(embedded, [metrics, *last])
    assert "yesterday" not in ids(embedded)
    assert embedded.size() < 30 << 20  # Of 60 MB written.


def test_old_metrics_go_when_they_are_what_fills_it_and_then_writing_pauses(embedded):
    def metrics(name, days):
        return block(name, Retention.METRICS, start=now() - days * DAY, data=os.urandom(5 << 20))

    embedded.put([metrics("old", 3), metrics("new", 0), block("trace")])
    embedded._max_bytes = embedded.size() - (1 << 20)
    embedded.put([block("next", commit=2)])
    assert (ids(embedded, Retention.METRICS), len(ids(embedded))) == (["new"], 2)
    embedded._max_bytes = 1 << 20
    with pytest.raises(UnavailableError, match="raise maxSizeMB"):
        embedded.put([block("more", commit=3)])


def test_a_disk_that_others_fill_pauses_writing_while_deleting_still_works(embedded, monkeypatch):
    embedded.put([block("old", start=TODAY - DAY), block("new")])
    usage = shutil.disk_usage(".")._replace(total=10**10, free=50 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UnavailableError, match="nearly full"):
        embedded.put([block("more", commit=2)])
    embedded.drop(Retention.RECORDS, TODAY)
    assert ids(embedded) == ["new"]


def test_a_year_of_days_is_scanned_with_few_open_files(embedded):
    before = psutil.Process().num_fds()
    for day in range(365):
        embedded.put([block(day, start=TODAY - day * DAY, terms=[7])])
    embedded.close()
    embedded.open()
    assert ids(embedded) == ids(embedded, terms=[7]) == [str(day) for day in range(365)]
    assert ids(embedded, limit=2) == ["0", "1"]
    assert psutil.Process().num_fds() - before < 100


def test_searches_for_many_terms_run_at_once(embedded):
    terms = list(range(100))
    embedded.put([block(day, start=TODAY - day * DAY, terms=terms[day % 2 :]) for day in range(8)])
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: ids(embedded, terms=[*terms, 5]), range(8))) == [list("0246")] * 8


def test_a_failed_write_gives_its_room_back(embedded):
    embedded.put([block("first")])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (7 << 20, limits[1]))
    try:
        with pytest.raises(UnavailableError):
            embedded.put([block("large", data=os.urandom(8 << 20))])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert embedded.size() < 1 << 20


def test_another_process_stays_locked_out_after_a_backup(embedded, tmp_path):
    embedded.put([block("first")])
    embedded.backup(io.BytesIO())
    embedded.put([block("second"), block("second")])
    [path] = tmp_path.glob("store/*.sqlite")
    look = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('SELECT * FROM blocks')"
    assert b"database is locked" in subprocess.run([sys.executable, "-c", look, path], capture_output=True).stderr


def test_steady_readers_of_a_day_do_not_hold_up_its_drop(embedded):
    blocks, done = [block(n, start=TODAY - DAY) for n in range(50)], threading.Event()
    embedded.put(blocks)

    def read():
        while not done.is_set():
            assert embedded.read([new.block for new in blocks]) in ([None] * 50, [new.data for new in blocks])

    with ThreadPoolExecutor(5) as pool:
        readers = [pool.submit(read) for _ in range(4)]
        try:
            pool.submit(embedded.drop, Retention.RECORDS, TODAY).result(30)
        finally:
            done.set()
    assert [reader.exception() for reader in readers] == [None] * 4
    assert embedded.size() == 0


def test_a_closed_store_gives_errors_and_not_empty_answers(embedded):
    embedded.put([new := block("first")])
    embedded.close()
    for call in (ids, lambda it: it.put([block(1, Retention.WORK)]), lambda it: it.delete([new.block])):
        with pytest.raises(UnavailableError, match="closed"):
            call(embedded)
