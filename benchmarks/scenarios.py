"""What is measured, and each figure's targets."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import growth, queries
from benchmarks.load import Load, Total
from benchmarks.otlp import as_otlp
from benchmarks.report import Figure
from benchmarks.run import Check, Run, WrongError
from benchmarks.systems import Oap

NOUNS = {"segment": "segment", "log": "log", "jvm": "JVM report", "meter": "meter report"}
OTHER_PATH = (2, 2)
GRPC_SHARES = {"segment": 0.5, "log": 0.5, "jvm": 0.1, "meter": 0.025}
"""Of the records of a Kafka backlog."""
PROBES, KILL_RATE, KILL_SECONDS = 8, 3000, 20


def start(run: Run) -> Iterator[Figure]:
    yield Figure("Start to first answer", run.system.start(), "s", (10, 10))
    run.rest()
    yield Figure("Memory, idle", run.system.memory(), "MiB", (4, 4))
    run.empty_disk = run.system.disk()


def backlog(kind: str, transport: str, share: float, targets: tuple[float, float], run: Run) -> Iterator[Figure]:
    run.warm_up(kind)
    load = run.traffic.make(kind, max(1, int(run.plan.records * share)))
    cost = run.measure(Check(run.system, load), lambda: run.backlog(transport, load))
    yield Figure(f"CPU per {NOUNS[kind]}, {transport}", cost, "µs", targets)
    if kind == "segment" and transport != "HTTP":
        yield Figure(f"CPU per segment, {transport}, until it is readable", cost - run.folds, "µs", targets)
    if (kind, transport) == ("segment", "Kafka"):
        yield Figure("Memory, under a backlog", max(run.memory), "MiB", (6, 6))


def otlp(run: Run) -> Iterator[Figure]:
    """SkyWalking makes no service metrics of OTLP spans, so the measure is our own path for segments."""
    if not isinstance(run.system, Oap):
        return
    run.warm_up("segment")
    count, costs = max(1, run.plan.records // 2), []
    for form, size in ((as_otlp, count // 10 + 1), (None, count), (as_otlp, count)):
        load = run.traffic.make("segment", size)
        load = form(load) if form else load
        cost = run.measure(Check(run.system, load), partial(run.send, "gRPC", load))
        costs.append(cost * load.count / size / run.plan.shape.spans)
    _, native, mapped = costs
    yield Figure("CPU per span, SkyWalking's gRPC", native, "µs")
    yield Figure("CPU per span, OTLP over gRPC", mapped, "µs")
    yield Figure("Spans for the same CPU, OTLP against SkyWalking's gRPC", native / mapped, "x", at_least=0.5)


def steady(rate: int, run: Run) -> Iterator[Figure]:
    run.warm_up("segment")
    load, transport = Load("segment"), run.plan.transport
    check = Check(run.system, load, run.all_calls())
    cost = run.measure(check, lambda: run.stream(transport, run.ticks(rate, run.plan.seconds), load))
    title = f"steady {rate:,} a second, {transport}"
    yield Figure(f"CPU per segment, {title}", cost, "µs", OTHER_PATH)
    yield Figure(f"Memory, {title}", max(run.memory), "MiB")


def idle(run: Run) -> Iterator[Figure]:
    run.rest()
    before = sum(run.system.cpu())
    time.sleep(run.plan.seconds)
    yield Figure("CPU, idle", (sum(run.system.cpu()) - before) * 1000 / run.plan.seconds, "ms/s", OTHER_PATH)


def disk(run: Run) -> Iterator[Figure]:
    run.warm_up("segment")
    yield Figure("Disk per segment", (run.system.disk() - run.empty_disk) / run.sent["segment"], "B", (4, 3))


def latency(run: Run) -> Iterator[Figure]:
    """Probes are spread over one of the server's cycles, so that none is favoured by its moment."""
    system, waits = run.system, list[float]()
    unsent = [run.traffic.probe() for _ in range(PROBES)]
    waiting: dict[Total, float] = {}
    began = time.monotonic()
    while unsent or waiting:
        elapsed = time.monotonic() - began
        if unsent and elapsed >= (PROBES - len(unsent)) * system.cycle_seconds / PROBES:
            probe = unsent.pop()
            waiting[next(iter(probe.totals))] = time.monotonic()
            run.senders[run.plan.transport].send(probe)
        for total in [total for total in waiting if system.api.total(total) == 1]:
            waits.append(time.monotonic() - waiting.pop(total))
        if elapsed > 60 + 2 * system.cycle_seconds:
            raise WrongError(f"{len(waiting)} probes never showed")
        time.sleep(system.poll_seconds)
    yield Figure("Report to readable metric, median", statistics.median(waits), "s", (10, 6))
    yield Figure("Report to readable metric, slowest", max(waits), "s", (10, 6))


def kill(run: Run) -> Iterator[Figure]:
    load, system = Load("segment"), run.system
    check = Check(system, load, run.all_calls())
    run.stream("Kafka", run.ticks(KILL_RATE, min(KILL_SECONDS, run.plan.seconds)), load)
    system.process.kill()
    system.start()
    # A Kafka group waits up to 45 seconds for a dead member.
    deadline = time.monotonic() + 60 + system.cycle_seconds
    while (share := check.share_counted()) < 1 and time.monotonic() < deadline:
        time.sleep(1)
    if isinstance(system, Oap) and share != 1:
        raise WrongError(f"{share:.4%} of the calls are counted")
    yield Figure("Calls counted after SIGKILL", share * 100, "%", at_least=100)


SCENARIOS: dict[str, Callable[[Run], Iterator[Figure]]] = {
    "kafka-segments": partial(backlog, "segment", "Kafka", 1, (10, 6)),
    "grpc-segments": partial(backlog, "segment", "gRPC", GRPC_SHARES["segment"], (5, 4)),
    "http-segments": partial(backlog, "segment", "HTTP", 0.1, OTHER_PATH),
    "steady-200": partial(steady, 200),
    "steady-5000": partial(steady, 5000),
    "disk": disk,
    "kafka-logs": partial(backlog, "log", "Kafka", 1, (10, 4)),
    "kafka-jvm": partial(backlog, "jvm", "Kafka", 0.5, (10, 6)),
    "kafka-meters": partial(backlog, "meter", "Kafka", 0.1, OTHER_PATH),
    "grpc-logs": partial(backlog, "log", "gRPC", GRPC_SHARES["log"], OTHER_PATH),
    "grpc-jvm": partial(backlog, "jvm", "gRPC", GRPC_SHARES["jvm"], OTHER_PATH),
    "grpc-meters": partial(backlog, "meter", "gRPC", GRPC_SHARES["meter"], OTHER_PATH),
    "otlp": otlp,
    "queries": queries.alone,
    "busy-queries": queries.during_ingest,
    "latency": latency,
    "idle": idle,
    "kill": kill,
    "cores": growth.cores,
    "flat": growth.flat,
    "endurance": growth.endurance,
}
"""In the order in which they run: `disk` comes before all records but segments."""
LONG = ("flat", "endurance")
HEADLINE = ("kafka-segments", "grpc-segments", "disk", "kafka-logs", "kafka-jvm", "kafka-meters", "queries", "latency")
