import subprocess
import sys
import threading
import weakref

import polars as pl
import pytest

from oap.threads import Threads
from tests.services.support import eventually


def test_polars_works_on_the_thread_that_asks():
    def threads_used():
        used = set()

        def note(values):
            used.add(threading.get_ident())
            return values

        pl.DataFrame({"a": [1], "b": [2]}).select(pl.col(name).map_batches(note, pl.Int64) for name in "ab")
        return used - {threading.get_ident()}

    assert threads_used()
    with Threads(1) as threads:
        assert not threads.submit(threads_used).result()


def test_an_error_arrives_as_it_was_raised():
    with Threads(1) as threads, pytest.raises(KeyError, match="gone"):
        threads.submit({}.pop, "gone").result()


def test_a_thread_that_waits_holds_up_no_query():
    released = threading.Event()
    with Threads(9) as threads:
        waiting = [threads.submit(released.wait, 20) for _ in range(8)]
        query = pl.LazyFrame({"a": [1, 1]}).group_by("a").len()
        assert threads.submit(query.collect, engine="streaming").result().rows() == [(1, 2)]
        released.set()
        assert all(one.result() for one in waiting)


def test_no_more_threads_start_than_allowed_and_none_keeps_its_last_work():
    with Threads(2) as threads:
        assert len({one.result() for one in [threads.submit(threading.get_ident) for _ in range(50)]}) <= 2
        kept = weakref.ref(threads.submit(lambda same: same, threading.Event()).result())
        eventually(lambda: kept() is None, 5)


def test_a_shutdown_can_cancel_what_waits():
    began, released, threads = threading.Event(), threading.Event(), Threads(1)
    running, waiting = threads.submit(lambda: began.set() or released.wait(20)), threads.submit(int)
    began.wait(20)
    threads.shutdown(wait=False, cancel_futures=True)
    released.set()
    threads.shutdown()
    assert running.result() and waiting.cancelled()
    with pytest.raises(RuntimeError):
        threads.submit(int)


def test_work_in_hand_finishes_before_the_process_ends():
    code = "import time; from oap.threads import Threads; Threads(1).submit(lambda: time.sleep(0.2) or print('done'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=20) == "done\n"
