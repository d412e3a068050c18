"""Segments that real agents wrote, recorded on the spot and replayed with new ids and times."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, cast

import grpc

from benchmarks.load import Load, Sample, Total
from benchmarks.segments import SAMPLES, service_name
from oap.wire import message
from tests.services.agents import java_app, node_app, python_app
from tests.services.support import eventually

SERVICES, TRACES = 3, 30


class _Recorder(grpc.GenericRpcHandler):
    """Answers every call with an empty message."""

    def __init__(self) -> None:
        self.traces: dict[str, list[Any]] = defaultdict(list)

    def service(self, details: Any) -> Any:
        def take(messages: Iterator[bytes], _: object) -> bytes:
            for data in messages:
                if details.method.endswith("TraceSegmentReportService/collect"):
                    segment = message("SegmentObject").FromString(data)
                    self.traces[segment.traceId].append(segment)
            return b""

        return grpc.stream_unary_rpc_method_handler(take)


@cache
def _traces() -> list[list[Any]]:
    """Of calls from a Node.js service through a Python one to a Java one."""
    server = grpc.server(ThreadPoolExecutor(32), [recorder := _Recorder()])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    with ExitStack() as stack:
        stack.callback(server.stop, 0)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        app = stack.enter_context(java_app(service_name(0), folder, address))
        app.ready()
        for number, start in enumerate((python_app, node_app), 1):
            app = cast(Any, start)(service_name(number), folder, app, SW_AGENT_COLLECTOR_BACKEND_SERVICES=address)
            stack.enter_context(app).ready()

        def whole() -> list[list[Any]]:
            app.call()
            found = [trace for trace in list(recorder.traces.values()) if len(trace) == SERVICES]
            return found if len(found) >= TRACES else []

        traces: list[list[Any]] = eventually(whole, 120)
        return traces


def replay(count: int, start: int, span_ms: int, dice: Random) -> Load:
    load = Load("segment", count=count)
    for number, first in enumerate(range(0, count, SERVICES)):
        trace = dice.choice(_traces())[: count - first]
        shift = start + first * span_ms // count - min(span.startTime for one in trace for span in one.spans)
        old = {name for one in trace for name in (one.traceId, one.traceSegmentId)}
        new = {name: _like(name, dice) for name in sorted(old)}
        for segment in trace:
            for span in segment.spans:
                span.startTime, span.endTime = span.startTime + shift, span.endTime + shift
            data = segment.SerializeToString()
            for before, after in new.items():
                data = data.replace(before.encode(), after.encode())
            load.records.append(data)
            load.agents.append(int(segment.service[-4:]))
            load.totals[Total("service_cpm", segment.service)] += 1
        if number % (count // SERVICES // SAMPLES + 1) == 0:
            load.samples.append(Sample(new[trace[0].traceId], trace[0].service, sum(len(one.spans) for one in trace)))
    return load


def _like(name: str, dice: Random) -> str:
    """Java's ids start with that of the process; the others are random throughout."""
    head, dot, tail = name.rpartition(".")
    return f"{head}{dot}{dice.getrandbits(4 * len(tail)):0{len(tail)}x}"
