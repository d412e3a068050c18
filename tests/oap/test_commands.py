"""The server as a process: starting, refusing to start, and stopping."""

import json
import signal
import socket

import pytest

from oap.model.ids import Name
from tests.node import Node
from tests.server import Server
from tests.services.support import eventually, free_port
from tests.spans import T0, segment, span

SEGMENTS = "TraceSegmentReportService/collect"
pytestmark = pytest.mark.server


def only_error(result):
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


def test_a_server_counts_refuses_and_drains(tmp_path):
    server = Server(tmp_path, SW_CORE_L1_AGGREGATION_FLUSH_PERIOD=600_000, SW_NO_SUCH_THING=1)
    (server.rules / "mine.oal").write_text("slow_calls = from(Service.*).filter(latency > 100).count();")
    with server:
        server.send(SEGMENTS, [segment(span(took=500)), b"\xff\x1b[2J", segment()])
        assert server.get("/healthcheck") == "ok\n"
        assert server.counter("oap_lag_records") == 3
        assert server.stop() == 0
        assert "SW_NO_SUCH_THING" in server.log()
    with Node(tmp_path) as node:
        assert [node.values(name, Name("shop").id, T0) for name in ("service_cpm", "slow_calls")] == [[2], [1]]

    del server.env["SW_NO_SUCH_THING"]
    server.env["SW_CORE_L1_AGGREGATION_FLUSH_PERIOD"] = "100"
    with server:
        server.send(SEGMENTS, [segment(), segment(), segment(span(startTime=1_700_000_000))])
        eventually(lambda: server.counter("oap_records_stored_total", kind="segment") == 2)
        assert server.counter("oap_records_received_total") == 3
        assert server.counter("oap_records_refused_total", reason="past_retention") == 1
        assert server.counter("oap_l1_rows_in_total") > server.counter("oap_l1_rows_out_total") > 0
        assert server.counter("oap_lag_records") == 0
        refused = json.loads(server.run("rejects", "--json").stdout)
        assert {one["reason"]: one["count"] for one in refused} == {"malformed": 1, "past_retention": 1}
        assert "looks like seconds" in server.run("rejects").stdout

        server.env |= {"SW_CORE_GRPC_PORT": str(free_port()), "SW_CORE_REST_PORT": str(free_port())}
        assert "another oap server" in only_error(server.run("serve"))
        assert "no server answers" in only_error(server.run("rejects"))


def test_ctrl_c_lets_the_work_in_hand_finish(tmp_path):
    with Server(tmp_path) as server:
        server.send(SEGMENTS, [segment(*[span()] * 100).SerializeToString()] * 5000)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(40) == 0, server.log()
    with Node(tmp_path) as node:
        assert node.values("service_cpm", Name("shop").id, T0) == [500_000]


@pytest.mark.parametrize("variable", ["SW_CORE_GRPC_PORT", "SW_CORE_REST_PORT"])
def test_a_busy_port_is_one_line(tmp_path, variable):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"127.0.0.1:{port}" in only_error(Server(tmp_path, **{variable: port}).run("serve"))


def test_check_lists_every_error_and_writes_nothing(tmp_path):
    server = Server(tmp_path, SW_SLOW_DB_THRESHOLD="default:soon")
    (server.rules / "mine.oal").write_text("\nm = from(Service.* .cpm();")
    (server.rules / "endpoint-name-grouping.yml").write_text("grouping: 3")
    result = server.run("check")
    assert result.returncode == 1
    for expected in ("slowDBAccessThreshold.default", "mine.oal:2: ", "endpoint-name-grouping.yml: grouping: "):
        assert expected in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["rules"]


def test_modules_prints_the_graph(tmp_path):
    lines = [line.split() for line in Server(tmp_path).run("modules").stdout.splitlines()]
    assert lines.index(["storage", "embedded"]) < lines.index(["core", "default", "storage,", "telemetry"])
