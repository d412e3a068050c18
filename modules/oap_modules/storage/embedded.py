"""The embedded store: blocks and documents in SQLite files."""

import asyncio
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from pydantic import NonNegativeInt, PositiveInt, field_validator

from oap.errors import UnavailableError
from oap.hookspecs import hookimpl
from oap.model.time import now
from oap.modules import Provider
from oap.resources import MIB, spare_disk
from oap.services.storage import STORAGE, Block, Document, NewBlock, Order, Retention, Scan, Storage
from oap.settings import Settings, setting
from oap_modules.storage import embedded_tables as tables
from oap_modules.storage.embedded_files import Files
from oap_modules.storage.embedded_v1 import migrate
from oap_modules.storage.partitions import DATED, DAY_MS, Partition, by_partition, ended_before, expired

_DOCUMENTS = Partition(Retention.WORK, None)
log = logging.getLogger(__name__)


class EmbeddedSettings(Settings):
    data_dir: Path = setting(Path("data"), "dataDir", "SW_DATA_DIR", "The folder that holds the store.")
    memory_mb: PositiveInt = setting(
        16, "memoryMB", "SW_STORAGE_EMBEDDED_MEMORY_MB", "MiB for the caches of its open files."
    )
    max_mb: NonNegativeInt = setting(
        0, "maxSizeMB", "SW_STORAGE_EMBEDDED_MAX_SIZE_MB", "MiB past which the oldest data goes. 0: 80% of the disk."
    )

    @field_validator("max_mb")
    @classmethod
    def _check_size(cls, mib: int) -> int:
        if 0 < mib < 64:
            raise ValueError("the store needs at least 64")
        return mib


class EmbeddedStorage(Storage):
    def __init__(self, settings: EmbeddedSettings) -> None:
        self._files, self._settings = Files(settings.data_dir, settings.memory_mb), settings

    def open(self) -> None:
        try:
            self._files.open()
            self._max_bytes = self._settings.max_mb * MIB or shutil.disk_usage(self._files.folder).total * 4 // 5
            # A damaged file stops the start.
            self.get("")
            migrate(self._files.folder, self)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._files.close()

    def get(self, key: str) -> Document | None:
        with self._files.connection(_DOCUMENTS) as db:
            row = db and db.execute("SELECT data, version FROM documents WHERE key = ?", (key,)).fetchone()
            return Document(*row) if row else None

    def swap(self, key: str, data: bytes, version: str | None) -> str | None:
        new = str(int(version or 0) + 1)
        with self._files.writing(_DOCUMENTS) as db:
            if version is None:
                done = db.execute("INSERT OR IGNORE INTO documents VALUES (?, ?, ?)", (key, data, new))
            else:
                change = "UPDATE documents SET data = ?, version = ? WHERE key = ? AND version = ?"
                done = db.execute(change, (data, new, key, version))
            return new if done.rowcount else None

    def put(self, blocks: Sequence[NewBlock]) -> None:
        self._make_room()
        for partition, group in by_partition(blocks, lambda new: new.block).items():
            with self._files.writing(partition) as db:
                tables.insert(db, group)

    def read(self, blocks: Sequence[Block]) -> list[bytes | None]:
        found: dict[str, bytes] = {}
        for partition, group in by_partition(blocks, lambda block: block).items():
            with self._files.connection(partition) as db:
                found |= tables.read(db, group) if db else {}
        return [found.get(block.id) for block in blocks]

    def refresh(self, retention: Retention) -> None:
        """Scans already see every put."""

    def scan(self, scan: Scan) -> list[Block]:
        found: list[Block] = []
        days = (each for each in self._files.partitions if each.concerns(scan))
        for day in sorted(days, reverse=scan.order.descends):
            if len(found) == scan.limit and not (found and scan.order is Order.HIGHEST):
                break
            with self._files.connection(day) as db:
                if db:
                    tables.scan(db, scan, found)
        return found

    def delete(self, blocks: Sequence[Block]) -> None:
        for partition, group in by_partition(blocks, lambda block: block).items():
            with self._files.write_lock:
                if partition in self._files.partitions:
                    with self._files.writing(partition) as db:
                        tables.delete(db, group)

    def drop(self, retention: Retention, before: int) -> None:
        if retention not in DATED:
            self.delete(self.scan(ended_before(retention, before)))
        self._files.remove(expired(map(str, self._files.partitions), retention, before))

    def size(self) -> int:
        return self._files.size(self._files.partitions)

    def backup(self, out: IO[bytes]) -> None:
        self._files.backup(out)

    def _make_room(self) -> None:
        """Our own limit evicts. A disk that others have filled only pauses writing, since they may free it again."""
        if self.size() > (most := self._max_bytes):
            log.warning("The store has reached its limit of %d MiB; its oldest data goes before its time", most // MIB)
            with self._files.write_lock:
                while self.size() > most - min(most // 8, 256 * MIB) and self._evict():
                    pass
                if self.size() > most:
                    raise UnavailableError(
                        f"the metrics that must stay fill the store's {most // MIB} MiB: raise maxSizeMB"
                    )
        if spare_disk(folder := self._settings.data_dir, 1) < 0:
            raise UnavailableError(f"the disk of {folder} is nearly full: make room, or lower maxSizeMB")

    def _evict(self) -> bool:
        """The earliest records, or the oldest day of metrics if past days of those take more room. False if neither."""
        files = self._files
        records = sorted(each for each in files.partitions if each.retention is Retention.RECORDS)
        metrics = sorted(expired(map(str, files.partitions), Retention.METRICS, now() - DAY_MS))
        if metrics and files.size(metrics) >= files.size(records):
            files.remove(metrics[:1])
        elif records:
            with files.writing(records[0]) as db:
                has_more = tables.delete_earliest(db)
            if not has_more:
                files.remove(records[:1])
        return bool(metrics or records)


class EmbeddedProvider(Provider):
    module = STORAGE
    settings: EmbeddedSettings

    def prepare(self) -> None:
        self._storage = EmbeddedStorage(self.settings)
        self.provide(Storage, self._storage)

    async def start(self) -> None:
        await asyncio.to_thread(self._storage.open)

    async def stop(self) -> None:
        await asyncio.to_thread(self._storage.close)


@hookimpl
def oap_provider() -> type[Provider]:
    return EmbeddedProvider
