"""One system's run: sends loads, waits for right answers, and measures what that cost."""

import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event

from benchmarks.api import QueryError
from benchmarks.load import Load, Sample, Shape, Total
from benchmarks.segments import service_name
from benchmarks.senders import GrpcSender, HttpSender, JournalSender, KafkaSender, Sender
from benchmarks.systems import System
from benchmarks.traffic import Traffic, now

MAX_TOTALS, MAX_LOOKUPS, TICKS_A_SECOND = 60, 4, 10


@dataclass(frozen=True)
class Plan:
    shape: Shape
    records: int
    seconds: int
    transport: str
    """For the scenarios that name none."""
    stored: int
    questions: int
    days: int
    """Of history, over which the `stored` segments are spread."""


class WrongError(Exception):
    """The stored numbers are not those of the traffic."""


class Check:
    """What a load must add to a system. Made before the load is sent."""

    def __init__(self, system: System, load: Load, totals: Iterable[Total] | None = None) -> None:
        self._system, self.load = system, load
        chosen = sorted(load.totals if totals is None else totals)
        self._before = {total: self._read(total) for total in chosen[:: len(chosen) // MAX_TOTALS + 1]}
        self._stored = system.stored(load.kind)

    def count_from_zero(self) -> None:
        """For a server whose counters were restarted."""
        self._stored = 0

    def has_arrived(self) -> bool:
        """Costs the server little."""
        return self._stored is None or (self._system.stored(self.load.kind) or 0) >= self._stored + self.load.count

    def share_counted(self) -> float:
        counted = sum(self._read(total) - before for total, before in self._before.items())
        return counted / sum(self.load.totals[total] for total in self._before)

    def problems(self) -> Iterator[str]:
        api, load = self._system.api, self.load
        for total, before in self._before.items():
            if (grown := self._read(total) - before) != load.totals[total]:
                yield f"{total} grew by {grown:.0f}, not {load.totals[total]}"
        if self._stored is not None and (new := (self._system.stored(load.kind) or 0) - self._stored) != load.count:
            yield f"{new} of {load.count} {load.kind} records are stored"
        for trace, _, size in load.samples[:: -(len(load.samples) // MAX_LOOKUPS + 1)]:
            found = api.trace(trace) if load.kind != "log" else api.logs(relatedTrace={"traceId": trace})
            if len(found) != size:
                yield f"trace {trace} has {len(found)} items, not {size}"

    def _read(self, total: Total) -> float:
        try:
            return self._system.api.total(total)
        except QueryError:
            # SkyWalking may not know a meter before its first report.
            if total.expression.startswith("meter_"):
                return 0
            raise


class Run:
    def __init__(self, system: System, plan: Plan) -> None:
        self.system, self.plan, self.traffic = system, plan, Traffic(plan.shape)
        self._kafka = KafkaSender(system.kafka.address, system.namespace, system.group)
        self._grpc = GrpcSender(system.grpc)
        self.senders: dict[str, Sender] = {"Kafka": self._kafka, "gRPC": self._grpc, "HTTP": HttpSender(system.http)}
        self.senders["journal"] = JournalSender(system.folder)
        self.sent = Counter[str]()
        self.samples: dict[str, list[Sample]] = defaultdict(list)
        self.memory: list[float] = []
        """MiB, sampled during the last measurement."""
        self.folds = 0.0
        """Of the last measurement, the microseconds per record that came after the answers were right."""
        self.empty_disk = 0
        self._began, self._put_off = time.monotonic(), 0.0

    def close(self) -> None:
        self._kafka.close()
        self._grpc.close()

    def say(self, text: str) -> None:
        print(f"{self.system.name} {time.monotonic() - self._began:4.0f} s  {text}", file=sys.stderr, flush=True)

    def send(self, transport: str, load: Load) -> None:
        self.senders[transport].send(load)
        self.sent[load.kind] += load.count
        self.samples[load.kind] += load.samples[-1:] if load.count < 1000 else load.samples

    def fill(self, counts: dict[tuple[str, str], int]) -> None:
        """Stores so many records of each kind by each transport, unmeasured."""
        sums = {kind: Load(kind) for kind, _ in counts}
        loads = [(transport, self.traffic.make(kind, count)) for (kind, transport), count in counts.items() if count]
        for _, load in loads:
            sums[load.kind].add(load)
        checks = [Check(self.system, load) for load in sums.values()]
        for transport, load in loads:
            self.send(transport, load)
        try:
            for check in checks:
                self.wait(check)
        except WrongError as error:
            self.say(f"while filling: {error}")

    def all_calls(self) -> list[Total]:
        return [Total("service_cpm", service_name(number)) for number in range(self.plan.shape.services)]

    def warm_up(self, kind: str) -> None:
        """The other kinds are warmed together, since each wait costs a cycle, and apart from segments for `disk`."""
        if self.sent[kind]:
            return
        count, kinds = self.plan.records, [kind] if kind == "segment" else ["log", "jvm", "meter"]
        shares = {"segment": (0.8, 0.2), "log": (0.5, 0.02), "jvm": (0.25, 0.005), "meter": (0.05, 0)}
        ways = ((one, way, share) for one in kinds for way, share in zip(("Kafka", "gRPC"), shares[one], strict=True))
        self.fill({(one, way): int(count * share) for one, way, share in ways})

    def backlog(self, transport: str, load: Load) -> None:
        """On Kafka the server is frozen until all of the load waits for it."""
        if transport == "Kafka":
            self.system.process.signal(signal.SIGSTOP)
        try:
            self.send(transport, load)
        finally:
            self.system.process.signal(signal.SIGCONT)

    def ticks(self, rate: int, seconds: int) -> Iterator[Load]:
        start, step = now(), 1000 // TICKS_A_SECOND
        for tick in range(seconds * TICKS_A_SECOND):
            yield self.traffic.make("segment", rate // TICKS_A_SECOND, start + tick * step, step)

    def stream(self, transport: str, ticks: Iterable[Load], into: Load) -> None:
        """Sends the ticks in real time, and adds them up `into` one load."""
        began = time.monotonic()
        for number, load in enumerate(ticks, 1):
            time.sleep(max(0, began + number / TICKS_A_SECOND - time.monotonic()))
            self.send(transport, load)
            into.add(load)

    def measure(self, check: Check, send: Callable[[], None]) -> float:
        """Microseconds of CPU per record, from the first one sent until the answers are right."""
        self.rest()
        before, self._put_off = self.system.cpu(), 0.0
        with self._watching_memory():
            send()
            after = self.wait(check)
        server, store = ((b - a) * 1e6 / check.load.count for a, b in zip(before, after, strict=True))
        parts = f"{server:.1f} µs in the server, {store:.1f} in the search engine"
        self.folds = self._put_off * 1e6 / check.load.count
        self.say(f"{check.load.count} records: {parts}, of which {self.folds:.1f} for the last folds")
        return server + store

    def wait(self, check: Check) -> tuple[float, float]:
        """Gives the CPU used up to the round of queries that finds all right. Gives up once answers stand still."""
        system, work = self.system, check.load.count * self.plan.shape.spans
        patience, last_problem = 45 + 2 * system.cycle_seconds, None
        deadline = time.monotonic() + patience + work / 20_000
        while True:
            is_late = time.monotonic() > deadline
            if check.has_arrived() or is_late:
                readable = system.cpu()
                system.finish()
                used = system.cpu()
                self._put_off += sum(used) - sum(readable)
                if (problem := next(check.problems(), None)) is None:
                    return used
                if problem != last_problem:
                    last_problem, deadline = problem, max(deadline, time.monotonic() + patience)
                elif is_late:
                    raise WrongError(problem)
            time.sleep(4 * system.poll_seconds)

    def rest(self) -> None:
        """Lets earlier work, such as compiling or merging, die down for a few seconds at most."""
        for _ in range(20):
            before = sum(self.system.cpu())
            time.sleep(0.25)
            if sum(self.system.cpu()) - before < 0.04:
                return

    @contextmanager
    def _watching_memory(self) -> Iterator[None]:
        def watch() -> None:
            while not done.wait(0.1):
                self.memory.append(self.system.memory())

        done, self.memory = Event(), [self.system.memory()]
        with ThreadPoolExecutor(1) as pool:
            pool.submit(watch)
            try:
                yield
            finally:
                done.set()
