"""Times each kind of query, alone and during ingest."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random
from typing import Any

from benchmarks.api import Api
from benchmarks.load import Load, Sample
from benchmarks.report import Figure
from benchmarks.run import Check, Run, WrongError
from benchmarks.segments import service_name
from benchmarks.systems import Oap
from oap.model.ids import Name
from oap.model.time import Step, now

BUSY_RATE, BUSY_SECONDS = 5000, 15
_GET = [{"key": "http.method", "value": "GET"}]
KINDS: dict[str, tuple[str, Callable[[Api, Sample], Any]]] = {
    "series": ("segment", lambda api, s: api.expression("service_resp_time", serviceName=s.service)),
    "percentiles": ("segment", lambda api, s: api.expression("service_percentile{p='50,99'}", serviceName=s.service)),
    "top endpoints": ("segment", lambda api, s: api.expression("top_n(endpoint_cpm, 10, des)", serviceName=s.service)),
    "topology": ("segment", lambda api, _: api.topology()),
    "instances": ("segment", lambda api, s: api.instances(Name(s.service).id)),
    "trace by id": ("segment", lambda api, s: api.trace(s.trace)),
    "trace search": ("segment", lambda api, s: api.traces(serviceId=Name(s.service).id, queryOrder="BY_DURATION")),
    "trace search by tag": (
        "segment",
        lambda api, s: api.traces(serviceId=Name(s.service).id, tags=_GET, queryOrder="BY_START_TIME"),
    ),
    "log search": ("log", lambda api, s: api.logs(serviceId=Name(s.service).id)),
    "logs of a trace": ("log", lambda api, s: api.logs(relatedTrace={"traceId": s.trace})),
}
EMPTY = {"the version": ("segment", lambda api, _: api.ask("{ version }"))}
"""What HTTP, GraphQL and the client cost by themselves. It has no target."""
OURS_ONLY: dict[str, tuple[str, Callable[[Api, Sample], Any]]] = {
    "traces grouped by tag": (
        "segment",
        lambda api, s: api.summary("groupTraces", Name(s.service).id, "groups { p99 }", 'by: "http.status_code"'),
    ),
    "heat map": ("segment", lambda api, s: api.summary("traceHeatMap", Name(s.service).id, "cells { count }")),
    "errors grouped": ("segment", lambda api, s: api.summary("groupErrors", Name(s.service).id, "groups { count }")),
}


def alone(run: Run) -> Iterator[Figure]:
    _top_up(run)
    yield Figure("Segments stored before the queries", run.sent["segment"])
    yield from _time(run, "Query", lambda turn: turn < run.plan.questions)
    if days := run.plan.days:
        api = run.system.api
        api.days = days
        try:
            yield Figure("Hours in a series", len(api.expression("service_cpm", serviceName=service_name(0))))
            yield from _time(run, f"Query over {days} days", lambda turn: turn < run.plan.questions)
        finally:
            api.days = 0


def during_ingest(run: Run) -> Iterator[Figure]:
    _top_up(run)
    # Made beforehand, so that making them does not delay this process's queries.
    ticks, load = list(run.ticks(BUSY_RATE, min(BUSY_SECONDS, run.plan.seconds))), Load("segment")
    check = Check(run.system, load, {total for tick in ticks for total in tick.totals})
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(run.stream, run.plan.transport, ticks, load)
        figures = _time(run, "Query during ingest", lambda turn: turn < 2 or not stream.done(), pause=0.02)
        stream.result()
    run.wait(check)
    yield from figures


def _add_history(run: Run, count: int) -> None:
    """Oldest first, in loads of at most six hours. It starts two hours late, so that none expires during the run."""
    loads, length = max(4 * run.plan.days, -(-count // run.plan.records)), run.plan.days * Step.DAY - 2 * Step.HOUR
    start = now() - length
    for number in range(loads):
        size = (count + number) // loads
        load = run.traffic.make("segment", size, start + number * length // loads, length // loads)
        check = Check(run.system, load, totals=())
        run.send("Kafka", load)
        run.wait(check)
        run.say(f"history: {number + 1} of {loads} loads")


def _top_up(run: Run) -> None:
    if run.plan.days and (past := run.plan.stored - max(run.plan.records, run.sent["segment"])) > 0:
        _add_history(run, past)
    while (missing := max(run.plan.stored, run.plan.records) - run.sent["segment"]) > 0:
        run.fill({("segment", "Kafka"): min(missing, run.plan.records)})
    run.rest()


def _time(run: Run, title: str, goes_on: Callable[[int], bool], pause: float = 0) -> list[Figure]:
    kinds = KINDS | (OURS_ONLY if run.plan.days and isinstance(run.system, Oap) else {}) | EMPTY
    api, dice, times = run.system.api, Random(title), defaultdict(list)
    samples = {kind: dice.sample(found, len(found)) for kind, found in run.samples.items() if found}
    for turn in count():
        if not goes_on(turn):
            break
        for number, (name, (kind, ask)) in enumerate(kinds.items()):
            if kind in samples:
                api.margin, sample = 1 + turn % 60, samples[kind][(turn + 7 * number) % len(samples[kind])]
                began = time.perf_counter()
                answer = ask(api, sample)
                times[name].append((time.perf_counter() - began) * 1000)
                api.margin = 1
                if not answer:
                    raise WrongError(f"{name} found nothing for {sample}")
                time.sleep(pause)
    return [
        Figure(f"{title}: {name}, {label}", statistics.quantiles(ms, n=20, method="inclusive")[cut], "ms", targets)
        for name, ms in times.items()
        for targets in [None if name in EMPTY else (2, 1)]
        for label, cut in (("median", 9), ("p95", 18))
    ]
