import threading

import polars as pl
import pytest

from oap.threads import Threads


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
