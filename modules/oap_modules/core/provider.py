"""Puts the kernel's parts together."""

import asyncio
import logging
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path

from oap.access import is_loopback
from oap.errors import OapError
from oap.hookspecs import hookimpl
from oap.ingest.journal import REFUSED, Journal
from oap.ingest.journal_file import JournalFile
from oap.ingest.lanes import GAP
from oap.ingest.naming import Limits, Naming
from oap.ingest.output import Output
from oap.ingest.pipeline import Pipeline
from oap.ingest.upkeep import Upkeep
from oap.l2.reader import Reader
from oap.l2.store import Store
from oap.metrics.catalog import Catalog
from oap.model.time import Calendar, Step, now
from oap.modules import Provider, cancel_all
from oap.services.core import CORE, Access, Folders, Grpc, Http
from oap.services.storage import Retention, Storage
from oap.services.telemetry import Telemetry
from oap.threads import Threads
from oap_modules.core import status
from oap_modules.core.backup import send_backup
from oap_modules.core.grpc_server import GrpcServer
from oap_modules.core.http_server import HttpServer
from oap_modules.core.settings import CoreSettings
from oap_modules.core.tokens import Tokens

THREADS = 24
DRAIN_SECONDS = 10
TOKEN_SECONDS = 1
"""How long the ports wait for storage to give the tokens."""
log = logging.getLogger(__name__)


class Core(Provider):
    module = CORE
    requires = ("storage", "telemetry")
    settings: CoreSettings

    def prepare(self) -> None:
        settings, telemetry = self.settings, self.find(Telemetry)
        keep_ms = {
            Retention.RECORDS: settings.record_days * Step.DAY,
            Retention.METRICS: settings.metric_days * Step.DAY,
        }
        # The same after a restart, so that the node need not wait for its own leases to end.
        node = f"{socket.gethostname()}:{settings.http_port}"
        self._store = Store(self.find(Storage), node, budget := settings.budget())
        if settings.rules_dir != Path("rules") and not settings.rules_dir.is_dir():
            log.warning("The rules folder %s does not exist; only the built-in rules apply", settings.rules_dir)
        self._catalog = catalog = Catalog(settings.rules_dir)
        self._reader = Reader(self._store, Calendar(settings.zone), keep_ms)
        lengths = (settings.service_length, settings.instance_length, settings.endpoint_length)
        limits = Limits(settings.max_services, settings.max_peers, settings.max_instances, settings.max_endpoints)
        naming = Naming(self._reader, settings.rules_dir, lengths, limits)
        self._pipeline = Pipeline(
            self._store,
            lambda kind: Output(kind, now(), catalog, keep_ms, naming.tag_keys),
            telemetry.registry,
            settings.tick_ms / 1000,
            min(settings.batch_mib << 20, budget.batch),
            settings.max_rate,
        )
        self._file = JournalFile(settings.data_dir / "journal.sqlite", self._pipeline, settings.journal_mib << 20)
        self._journal = Journal(self._file, budget)
        self._tokens = Tokens(settings)
        self._http, self._grpc = HttpServer(settings, self._tokens), GrpcServer(settings, self._tokens)
        self._pipeline.add_feed(self._file)
        self._pipeline.add_handler(REFUSED, status.count_refused)
        self._upkeep = Upkeep(self._pipeline, self._reader, settings.tick_ms / 1000)
        status.add_routes(self._http, self._reader, telemetry, self._upkeep)
        self._pipeline.add_handler(GAP, status.count_refused)
        status.add_lane_routes(self._http, self._pipeline)
        status.add_node_routes(self._http, settings, self.find(Storage), self._pipeline, self.graph)
        self._http.route("GET", "/status/backup", partial(send_backup, self.find(Storage)), Access.ADMIN)
        status.add_probes(self._http, self._store, self._journal)
        self.provide(Pipeline, self._pipeline)
        self.provide(Journal, self._journal)
        self.provide(Catalog, catalog)
        self.provide(Reader, self._reader)
        self.provide(Http, self._http)
        self.provide(Grpc, self._grpc)
        self.provide(Folders, Folders(settings.data_dir, settings.rules_dir))
        self.provide(Naming, naming)

    def link(self) -> None:
        self._catalog.load()

    async def start(self) -> None:
        await self._file.open()
        try:
            self._pipeline.suspects.open(self.settings.data_dir)
        except OSError as error:
            raise OapError(f"cannot use the data folder {self.settings.data_dir}: {error}") from None
        # Several threads may wait out an outage, and on few cores the default pool would have none left.
        asyncio.get_running_loop().set_default_executor(Threads(THREADS))

    async def notify_after_completed(self) -> None:
        settings = self.settings
        self._making = asyncio.create_task(self._make_tokens())
        await asyncio.wait([self._making], timeout=TOKEN_SECONDS)
        await self._http.open()
        await self._grpc.open()
        self.spawn(self._journal.run())
        self.spawn(self._pipeline.run())
        self.spawn(self._upkeep.run())
        self.spawn(self._upkeep.sweep_for_ever())
        if not (settings.needs_token(Access.INGEST) or all(map(is_loopback, (settings.grpc_host, settings.http_host)))):
            log.warning("Anyone who reaches this server can report to it; SW_AUTHENTICATION sets a token for agents")
        log.info(
            "Ready: agents report to %s:%d (gRPC); queries go to %s:%d (HTTP)",
            *(settings.grpc_host, settings.grpc_port, settings.http_host, settings.http_port),
        )

    async def stop(self) -> None:
        await asyncio.gather(self._grpc.close(), self._http.close())
        if self.tasks and not any(task.done() for task in self.tasks):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._journal.sync(), 2)
            await self._pipeline.drain(lambda: not self._unstored(), 0 if self._store.outage else DRAIN_SECONDS)
        self._store.closing.set()
        await cancel_all(self.tasks)
        self._pipeline.suspects.close()
        if self.tasks and not self._store.outage:
            with suppress(OapError, TimeoutError):
                await asyncio.wait_for(asyncio.to_thread(self._store.release_leases), 2)
        if left := self._unstored():
            log.warning("%d records stay in the journal; they are stored at the next start", left)
        for sink in {self._file, self._journal.sink}:
            await sink.close()

    async def _make_tokens(self) -> None:
        # Upkeep meets the same fault of storage, and stops the server with it.
        with suppress(OapError):
            await asyncio.to_thread(self._tokens.make, self._store)

    def _unstored(self) -> int:
        return sum(lag.records for lag in self._file.lag().values())


@hookimpl
def oap_provider() -> type[Provider]:
    return Core
