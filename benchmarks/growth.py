"""How our server bears more of something: cores, data, entities and time."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from random import random

from benchmarks.api import Api
from benchmarks.load import Load, Shape
from benchmarks.queries import KINDS
from benchmarks.report import Figure
from benchmarks.run import Check, Run
from benchmarks.systems import Oap
from benchmarks.traffic import Traffic
from oap.resources import MIB, Budget
from tests.services.support import eventually

TIMES, MOST_GROWTH = 10, 1.5
RATE, PARTS, LOOK_SECONDS = 5000, 6, 10


def cores(run: Run) -> Iterator[Figure]:
    """In an order that evens out a drift in the machine's speed, and the growth of the store."""
    system, seconds, size = run.system, {1: 0.0, 2: 0.0}, 3 * run.plan.records
    if not isinstance(system, Oap):
        return
    for count in (1, 2, 2, 1):
        load = run.traffic.make("segment", size)
        check = Check(system, load)
        system.process.stop()
        run.send("journal", load)
        system.start(count)
        check.count_from_zero()
        eventually(check.has_arrived, 600, 0.2)
        seconds[count] += time.time() - system.ready_at()
        run.wait(check)
    for count, name in ((1, "one core"), (2, "two cores")):
        yield Figure(f"Segments a second from a full journal, {name}", 2 * size / seconds[count])
    yield Figure("Two cores against one", seconds[1] / seconds[2], "x", at_least=1.5)


def widened(shape: Shape) -> Traffic:
    return Traffic(replace(shape, services=TIMES * shape.services, agents=TIMES * shape.agents), seed=2)


def flat(run: Run) -> Iterator[Figure]:
    """A Kafka backlog as usual, and then with ten times as much of each thing."""
    if not isinstance(run.system, Oap) or run.plan.shape.recorded:
        return
    shape, count, usual = run.plan.shape, run.plan.records, None
    wide = widened(shape)
    run.warm_up("segment")
    for name, traffic, size in (
        ("as usual", run.traffic, count),
        ("ten times the backlog", run.traffic, TIMES * count),
        ("ten times the stored data", run.traffic, count),
        (None, wide, count),
        ("ten times the entities", wide, count),
    ):
        load = traffic.make("segment", size)
        cost = run.measure(Check(run.system, load), partial(run.backlog, "Kafka", load))
        usual = usual or (cost, cost - run.folds)
        if name:
            for when, now, before in zip(("", ", until readable"), (cost, cost - run.folds), usual, strict=True):
                yield Figure(f"CPU per segment, {name}{when}", now, "µs", at_most=round(MOST_GROWTH * before, 1))
            yield Figure(f"Memory, {name}", max(run.memory), "MiB", at_most=Budget().total // MIB)


def endurance(run: Run) -> Iterator[Figure]:
    """Memory and latency in each part of a long, steady stream."""
    if not isinstance(run.system, Oap):
        return
    run.warm_up("segment")
    load, seconds = Load("segment"), run.plan.seconds
    check = Check(run.system, load, run.all_calls())
    looks: list[tuple[float, dict[str, float]]] = []

    def send() -> None:
        with ThreadPoolExecutor(1) as pool:
            looking = pool.submit(_look_on, run, PARTS * max(1, seconds // PARTS // LOOK_SECONDS))
            run.stream("Kafka", run.ticks(RATE, seconds), load)
        looks.extend(looking.result())
        load.count += len(looks)

    cost = run.measure(check, send)
    yield Figure(f"CPU per segment, {RATE:,} a second for {seconds:,} s, with the queries", cost, "µs")
    yield from _by_part("Peak memory", "MiB", run.memory, max)
    yield from _by_part("Median memory", "MiB", run.memory)
    yield from _by_part("Report to readable metric", "s", [wait for wait, _ in looks])
    yield from _by_part("One query of each kind", "ms", [sum(ms.values()) for _, ms in looks])
    for kind in looks[0][1]:
        yield from _by_part(f"Query: {kind}", "ms", [ms[kind] for _, ms in looks])


def _by_part(
    name: str, unit: str, values: list[float], sum_up: Callable[[list[float]], float] = statistics.median
) -> Iterator[Figure]:
    for part in range(PARTS):
        own = values[part * len(values) // PARTS : (part + 1) * len(values) // PARTS]
        yield Figure(f"{name}, part {part + 1} of {PARTS}", sum_up(own), unit)


def _look_on(run: Run, count: int) -> list[tuple[float, dict[str, float]]]:
    """The seconds that a report takes to show, and the ms that the queries about the last minutes take."""
    start, found = time.monotonic(), []
    for number in range(1, count + 1):
        # At any moment of the server's tick.
        time.sleep(max(0, start + (number - random()) * run.plan.seconds / count - time.monotonic()))
        api, probe = Api(run.system.http), run.traffic.probe()
        [total] = probe.totals
        before, sent = api.total(total), time.monotonic()
        run.senders["gRPC"].send(probe)
        eventually(lambda api=api, total=total, before=before: api.total(total) > before, interval=0.05)
        wait, times = time.monotonic() - sent, {}
        for name, (kind, ask) in KINDS.items():
            if kind == "segment":
                asked = time.monotonic()
                ask(api, run.samples[kind][-50])
                times[name] = (time.monotonic() - asked) * 1000
        found.append((wait, times))
    return found
