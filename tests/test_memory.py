"""What a request or a check has read is freed when it ends. The server collects cycles seldom."""

import gc

import polars as pl
import pytest

from oap_modules.query import limits
from tests.modules.alarm.support import SLOW, Rig
from tests.modules.query.asking import Asked, during
from tests.spans import segment, span


def tables_left_to_the_collector(work):
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        work()
        gc.collect()
        return sum(isinstance(one, pl.DataFrame) for one in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


@pytest.mark.parametrize("state_bytes", [limits.STATE_BYTES, 1], ids=["answered", "refused"])
def test_a_query_leaves_no_tables(tmp_path, monkeypatch, state_bytes):
    def ask():
        reply = node.reply("getGlobalTopology", "nodes { name }", duration=during())
        assert ("errors" in reply) == (state_bytes == 1)

    monkeypatch.setattr(limits, "STATE_BYTES", state_bytes)
    with Asked(tmp_path) as node:
        node.ingest("segment", [segment(span())])
        assert tables_left_to_the_collector(ask) == 0


def test_a_check_of_alarms_leaves_no_tables(tmp_path):
    with Rig(tmp_path, {"rules": {"slow_rule": SLOW}}) as rig:
        rig.calls(1, took=2000)
        assert tables_left_to_the_collector(lambda: rig.firing(5)) == 0
        assert rig.firing(6)
