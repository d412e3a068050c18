"""The ways in."""

import asyncio
import http.client
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path
from typing import Any, Protocol, cast

import grpc
import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from google.protobuf.json_format import MessageToDict

from benchmarks import otlp
from benchmarks.load import Load
from oap.ingest.journal import Records
from oap.ingest.journal_file import JournalFile
from oap.model.time import now
from oap.wire import message

TOPICS = {"segment": "segments", "log": "logs", "jvm": "metrics", "meter": "meters"}
METHODS = {
    "segment": "TraceSegmentReportService/collect",
    "log": "LogReportService/collect",
    "jvm": "JVMMetricReportService/collect",
    "meter": "MeterReportService/collect",
}
PARTITIONS, STREAM_LENGTH, CALLS_AT_ONCE = 3, 300, 8


class Sender(Protocol):
    def send(self, load: Load) -> None:
        """Returns once all of it is acknowledged."""


class KafkaSender:
    """Creates its topics, and sets `group` at their start: SkyWalking would skip what comes before it has joined."""

    def __init__(self, address: str, namespace: str, group: str | None) -> None:
        self._address = address
        self._topics = {kind: f"{namespace}-skywalking-{topic}" for kind, topic in TOPICS.items()}
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._open(group))

    def send(self, load: Load) -> None:
        self._loop.run_until_complete(self._send(load))

    def close(self) -> None:
        self._loop.run_until_complete(self._producer.stop())
        self._loop.close()

    async def _open(self, group: str | None) -> None:
        admin = AIOKafkaAdminClient(bootstrap_servers=self._address)
        await admin.start()
        await admin.create_topics([NewTopic(topic, PARTITIONS, 1) for topic in self._topics.values()])
        await admin.close()
        if group:
            starts = {TopicPartition(topic, n): 0 for topic in self._topics.values() for n in range(PARTITIONS)}
            consumer = AIOKafkaConsumer(bootstrap_servers=self._address, group_id=group, enable_auto_commit=False)
            async with consumer:
                consumer.assign(list(starts))
                await consumer.commit(starts)
        self._producer = AIOKafkaProducer(bootstrap_servers=self._address, max_batch_size=256 << 10, acks="all")
        await self._producer.start()

    async def _send(self, load: Load) -> None:
        producer, topic = self._producer, self._topics[load.kind]
        batches: dict[int, Any] = defaultdict(producer.create_batch)
        sent = []
        for agent, record in zip(load.agents, load.records, strict=True):
            partition = agent % PARTITIONS
            while batches[partition].append(key=None, value=record, timestamp=None) is None:
                sent.append(await producer.send_batch(batches.pop(partition), topic, partition=partition))
        sent += [await producer.send_batch(batch, topic, partition=number) for number, batch in batches.items()]
        await asyncio.gather(*sent)


class GrpcSender:
    """Each agent has a connection of its own."""

    def __init__(self, address: str) -> None:
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channels: dict[int, grpc.Channel] = defaultdict(lambda: grpc.insecure_channel(address, options))

    def send(self, load: Load) -> None:
        by_agent = defaultdict(list)
        for agent, record in zip(load.agents, load.records, strict=True):
            by_agent[agent].append(record)
        size = STREAM_LENGTH if load.kind in ("segment", "log") else 1
        calls = (
            [(self._channels[agent], records[first : first + size]) for first in range(0, len(records), size)]
            for agent, records in by_agent.items()
        )
        in_turn = (call for turn in zip_longest(*calls) for call in turn if call)
        with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
            list(pool.map(lambda call: self._call(load.kind, *call), in_turn))

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    @staticmethod
    def _call(kind: str, channel: Any, records: list[bytes]) -> None:
        path = otlp.METHOD if kind == otlp.KIND else f"/skywalking.v3.{METHODS[kind]}"
        if kind == "meter":
            records = [
                one.SerializeToString() for one in message("MeterDataCollection").FromString(records[0]).meterData
            ]
        if kind in ("jvm", otlp.KIND):
            channel.unary_unary(path)(records[0], timeout=120, wait_for_ready=True)
        else:
            channel.stream_unary(path)(iter(records), timeout=120, wait_for_ready=True)


class JournalSender:
    """Writes to the journal of a server of ours that is stopped."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "data" / "journal.sqlite"

    def send(self, load: Load) -> None:
        asyncio.run(self._send(load))

    async def _send(self, load: Load) -> None:
        file = JournalFile(self._path, cast(Any, None), sys.maxsize)
        await file.open()
        for first in range(0, load.count, STREAM_LENGTH):
            values = load.records[first : first + STREAM_LENGTH]
            await file.write([Records(kind=load.kind, time=now(), values=values, keys=[b""] * len(values))])
        await file.close()


class HttpSender:
    """One segment a request, as the Python agent sends them."""

    def __init__(self, address: str) -> None:
        self._address = address

    def send(self, load: Load) -> None:
        parse = message("SegmentObject").FromString
        bodies = [orjson.dumps(MessageToDict(parse(record))) for record in load.records]
        with ThreadPoolExecutor(CALLS_AT_ONCE) as pool:
            list(pool.map(self._post, (bodies[first::CALLS_AT_ONCE] for first in range(CALLS_AT_ONCE))))

    def _post(self, bodies: list[bytes]) -> None:
        connection = http.client.HTTPConnection(self._address, timeout=120)
        for body in bodies:
            connection.request("POST", "/v3/segment", body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            text = reply.read()
            if reply.status != 200:
                raise RuntimeError(f"/v3/segment answered {reply.status}: {text!r}")
        connection.close()
