"""The servers under test, each with its shipped settings."""

import datetime as dt
import os
import re
import secrets
import sys
import time
import urllib.request
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.api import Api, QueryError
from tests.services.fetch import jdk
from tests.services.servers import Kafka, SearchEngine
from tests.services.support import Process, free_port


class System(ABC):
    cycle_seconds: float
    """How often it makes metrics readable."""
    poll_seconds: float
    group: str | None = None
    """Its consumer group, if that would skip a backlog."""

    def __init__(self, name: str, folder: Path, kafka: Kafka, engine: SearchEngine | None) -> None:
        self.name, self.folder, self.kafka, self.engine = name, folder, kafka, engine
        self.namespace = f"bench{name}"
        self._indices = f"/*{self.namespace}*"
        grpc_port, http_port = free_port(), free_port()
        self.grpc, self.http = f"127.0.0.1:{grpc_port}", f"127.0.0.1:{http_port}"
        self.api = Api(self.http)
        self.env: dict[str, Any] = {
            "TZ": "UTC",
            "SW_NAMESPACE": self.namespace,
            "SW_CORE_GRPC_HOST": "127.0.0.1",
            "SW_CORE_GRPC_PORT": grpc_port,
            "SW_CORE_REST_HOST": "127.0.0.1",
            "SW_CORE_REST_PORT": http_port,
            "SW_KAFKA_FETCHER": "default",
            "SW_KAFKA_FETCHER_SERVERS": kafka.address,
            "SW_KAFKA_FETCHER_PARTITIONS_FACTOR": 1,
        }
        if engine:
            self.env |= {"SW_STORAGE": "elasticsearch", "SW_STORAGE_ES_CLUSTER_NODES": engine.address}
            self.env |= {"SW_STORAGE_ES_INDEX_REPLICAS_NUMBER": 0}

    def start(self, cores: int | None = None) -> float:
        """Gives the seconds until its first answer. Its search engine gets the same cores."""
        allowed, began = os.sched_getaffinity(0), time.monotonic()
        # A child inherits the cores of the thread that starts it.
        os.sched_setaffinity(0, sorted(allowed)[:cores])
        self.process = Process(self._command(), self.folder / "output.log", self.env, cwd=self.folder)
        os.sched_setaffinity(0, allowed)
        self.process.wait_until(self._answers, timeout=600)
        self._family: list[psutil.Process] = self.process.family()
        engine = self.engine and self.engine.process
        self._store_family: list[psutil.Process] = engine.family() if engine else []
        took = time.monotonic() - began
        for thread in (thread for process in self._store_family for thread in process.threads()):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, sorted(allowed)[:cores])
        return took

    def close(self) -> None:
        self.process.kill()
        if self.engine:
            self.engine.request("DELETE", self._indices)

    def cpu(self) -> tuple[float, float]:
        """Seconds used by the server, and by its search engine."""
        server, store = (sum(sum(p.cpu_times()[:4]) for p in family) for family in (self._family, self._store_family))
        return server, store

    def memory(self) -> float:
        """The server's resident MiB."""
        return sum(process.memory_info().rss for process in self._family) / (1 << 20)

    def disk(self) -> int:
        """Bytes stored. A search engine's indices are merged first."""
        if not self.engine:
            return sum(path.stat().st_size for path in (self.folder / "data").rglob("*") if "journal" not in path.name)
        self.engine.request("POST", f"{self._indices}/_refresh")
        while True:
            with suppress(TimeoutError):
                self.engine.request("POST", f"{self._indices}/_forcemerge?max_num_segments=1")
                break
        for step in ("_refresh", "_flush"):
            self.engine.request("POST", f"{self._indices}/{step}")
        stats = self.engine.request("GET", f"{self._indices}/_stats/store")["_all"]["primaries"]
        return int(stats["store"]["size_in_bytes"]) if stats else 0

    @abstractmethod
    def stored(self, kind: str) -> int | None:
        """How many records it has stored, if it can tell cheaply."""

    @abstractmethod
    def finish(self) -> None:
        """Does now the work that it would put off until after the data is readable."""

    @abstractmethod
    def _command(self) -> list[Any]: ...

    def _answers(self) -> bool:
        with suppress(QueryError):
            return bool(self.api.ask("{ version }"))
        return False


class Oap(System):
    cycle_seconds, poll_seconds = 2, 0.05

    def __init__(self, name: str, folder: Path, kafka: Kafka, engine: SearchEngine | None) -> None:
        super().__init__(name, folder, kafka, engine)
        self.env["SW_ADMIN_TOKEN"] = secrets.token_hex()

    def stored(self, kind: str) -> int:
        counts = re.findall(rf'^oap_records_stored_total{{kind="{kind}[^"]*"}} (.+)', self._request("/metrics"), re.M)
        return int(sum(map(float, counts)))

    def ready_at(self) -> float:
        """When it began to read its lanes, by its log."""
        [stamp] = re.findall(r"^(.+) INFO Ready", self.process.output(), re.M)
        return dt.datetime.fromisoformat(f"{stamp}Z").timestamp()

    def finish(self) -> None:
        self._request("/status/fold", b"")

    def _command(self) -> list[Any]:
        return [sys.executable, "-m", "oap", "serve"]

    def _request(self, path: str, body: bytes | None = None) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        headers = {"Authorization": f"Bearer {self.env['SW_ADMIN_TOKEN']}", "Content-Type": "application/json"}
        with opener.open(urllib.request.Request(f"http://{self.http}{path}", body, headers), timeout=300) as reply:
            return str(reply.read().decode())


class SkyWalking(System):
    cycle_seconds, poll_seconds, group = 25, 0.25, "skywalking-consumer"

    def __init__(self, home: Path, folder: Path, kafka: Kafka, engine: SearchEngine) -> None:
        super().__init__("skywalking", folder, kafka, engine)
        self._home = home.resolve()
        for listener in ("SW_PROMQL_REST", "SW_LOGQL_REST", "SW_RECEIVER_AWS_FIREHOSE_HTTP"):
            self.env |= {f"{listener}_HOST": "127.0.0.1", f"{listener}_PORT": free_port()}

    def stored(self, kind: str) -> int | None:
        if self.engine and kind in ("segment", "log"):
            return int(self.engine.request("GET", f"/{self.namespace}_{kind}-*/_count")["count"])
        return None

    def finish(self) -> None:
        """Its hour and day rows follow within 100 seconds, and are not waited for."""

    def _command(self) -> list[Any]:
        path = f"{self._home}/config:{self._home}/oap-libs/*"
        main = "org.apache.skywalking.oap.server.starter.OAPServerStartUp"
        return [jdk(17, 20) / "bin/java", "-Xms256M", "-Xmx4096M", "-cp", path, main]
