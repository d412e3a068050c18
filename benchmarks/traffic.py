"""Seeded traffic of each kind. `Traffic().make("segment", 100_000).records` is a list of serialized segments."""

import time
from collections.abc import Iterator
from random import Random
from typing import Any

from benchmarks.load import Load, Sample, Shape, Total
from benchmarks.recorded import replay
from benchmarks.segments import ID_WIDTH, SAMPLES, endpoint_name, instance_name, new_id, pairs, segments, service_name
from benchmarks.template import Template, text_hole, time_bytes, time_hole
from oap.wire import message

MINUTE = 60_000
_NAMES = {"service": service_name(text_hole(0)), "serviceInstance": instance_name(text_hole(1))}
_LINES = (
    ("INFO", "Loaded item {item} for user {user} from the database, and put it into the cache"),
    ("INFO", "Request completed: status=200 item={item} user={user} agent=Mozilla/5.0 (X11; Linux x86_64)"),
    ("DEBUG", "Cache miss for key user:{user}; falling back to the primary for item {item}"),
    ("WARN", "The price of item {item} is stale; serving the last known value to user {user}"),
)
_MEAN = 1_000_000


def now() -> int:
    return int(time.time() * 1000)


class Traffic:
    def __init__(self, shape: Shape | None = None, seed: int = 1) -> None:
        self.shape, self._dice = shape or Shape(), Random(seed)
        self._loads = 0

    def make(self, kind: str, count: int, start: int | None = None, span_ms: int = MINUTE - 1000) -> Load:
        """Spreads the records over the current minute, unless told otherwise."""
        self._loads += 1
        start = now() // MINUTE * MINUTE if start is None else start
        if kind == "segment" and self.shape.recorded:
            return replay(count, start, span_ms, self._dice)
        if kind == "segment":
            return segments(self.shape, count, start, span_ms, self._dice)
        load = Load(kind, agents=[number % self.shape.agents for number in range(count)], count=count)
        times = (start + number * span_ms // count for number in range(count))
        make = {"log": self._logs, "jvm": self._jvm, "meter": self._meters}[kind]
        load.records = list(make(load, zip(load.agents, times, strict=True)))
        return load

    def probe(self) -> Load:
        """One segment of a service of its own."""
        self._loads += 1
        return segments(Shape(1, 1, 1, 1), 1, now(), 1, self._dice, 9900 + self._loads % 90)

    def _values(self, agent: int, time: int) -> list[bytes]:
        return [b"%04d" % (agent % self.shape.services), b"%04d" % agent, time_bytes(time)]

    def _total(self, expression: str, agent: int) -> Total:
        return Total(expression, service_name(agent % self.shape.services), instance_name(agent))

    def _logs(self, load: Load, reports: Iterator[tuple[int, int]]) -> Iterator[bytes]:
        def template(level: str, text: str) -> Template:
            line = message("LogData")(timestamp=time_hole(2), endpoint=endpoint_name(text_hole(3)), **_NAMES)
            line.body.text.text = text.format(item=text_hole(4, 6), user=text_hole(5, 6))
            line.traceContext.traceId = line.traceContext.traceSegmentId = text_hole(6, ID_WIDTH)
            for tag in pairs({"level": level, "logger": "com.example.ItemService", "thread": "http-nio-8080-exec-1"}):
                line.tags.data.add(**tag)
            return Template(line)

        templates, random = [template(*line) for line in _LINES], self._dice.random
        for number, (agent, when) in enumerate(reports):
            trace = new_id(agent, when, self._dice)
            numbers = (
                b"%04d" % (random() * self.shape.endpoints),
                b"%06d" % (random() * 1e6),
                b"%06d" % (random() * 1e6),
            )
            yield self._dice.choice(templates).fill([*self._values(agent, when), *numbers, trace])
            if (load.count - 1 - number) % (load.count // SAMPLES + 1) == 0:
                load.samples.append(Sample(trace.decode(), service_name(agent % self.shape.services), 1))

    def _jvm(self, load: Load, reports: Iterator[tuple[int, int]]) -> Iterator[bytes]:
        def template(collections: int) -> Template:
            def used() -> dict[str, int]:
                return {"init": 1 << 26, "max": 1 << 31, "used": dice.getrandbits(29), "committed": 1 << 30}

            threads = {"liveCount": dice.randrange(40, 90), "daemonCount": 30, "peakCount": 90}
            sample = {
                "time": time_hole(2),
                "cpu": {"usagePercent": dice.randrange(4, 240) / 4},
                "memory": [{"isHeap": heap, **used()} for heap in (True, False)],
                "memoryPool": [{"type": pool, **used()} for pool in (0, 1, 2, 3, 5)],
                "gc": [{"phase": "NEW", "count": collections, "time": 9 * collections}, {"phase": "OLD"}],
                "thread": threads | {"runnableStateThreadCount": 12, "waitingStateThreadCount": 20},
                "clazz": {"loadedClassCount": 14_000, "totalLoadedClassCount": 14_000},
            }
            return Template(message("JVMMetricCollection")(metrics=[sample], **_NAMES))

        dice = self._dice
        templates = [(1 + number % 3, template(1 + number % 3)) for number in range(256)]
        totals = [self._total("instance_jvm_young_gc_count", agent) for agent in range(self.shape.agents)]
        for agent, when in reports:
            collections, chosen = dice.choice(templates)
            load.totals[totals[agent]] += collections
            yield chosen.fill(self._values(agent, when))

    def _meters(self, load: Load, reports: Iterator[tuple[int, int]]) -> Iterator[bytes]:
        """Shipped rules only average. One gauge is 0 but in an agent's last report, so its mean tells the count."""
        pool, agents = f"pool{self._loads}", self.shape.agents

        def template(turn: int, marker: int) -> Template:
            meters: list[tuple[str, dict[str, str], int]] = [
                ("thread_pool", {"pool_name": pool, "metric_type": "queue_size"}, marker),
                ("created_tracing_context_counter", {"created_by": "sampler"}, turn * 7),
                ("finished_tracing_context_counter", {}, turn * 7),
            ]
            for size in ("core_pool_size", "max_pool_size", "pool_size", "active_size"):
                meters.append(("thread_pool", {"pool_name": "tomcat", "metric_type": size}, self._dice.randrange(200)))
            for status in ("activeConnections", "idleConnections", "totalConnections"):
                meters.append(("datasource", {"name": "shop", "status": status}, self._dice.randrange(20)))
            batch: Any = message("MeterDataCollection")()
            for name, labels, value in meters:
                batch.meterData.add(singleValue={"name": name, "labels": pairs(labels, "name"), "value": value})
            batch.meterData[0].MergeFrom(message("MeterData")(timestamp=time_hole(2), **_NAMES))
            return Template(batch)

        for number, (agent, when) in enumerate(reports):
            turn = number // agents
            if number + agents >= load.count:
                load.totals[self._total(f"meter_thread_pool{{pool_name='{pool}'}}", agent)] = _MEAN
                current = template(turn, _MEAN * (turn + 1))
            elif agent == 0:
                current = template(turn, 0)
            yield current.fill(self._values(agent, when))
