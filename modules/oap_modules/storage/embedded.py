"""The embedded store: blocks and documents in one DuckDB file."""

import asyncio
import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import IO, Annotated

import duckdb
from pydantic import Field, NonNegativeInt, field_validator

from oap.errors import UnavailableError
from oap.hookspecs import hookimpl
from oap.model.time import now
from oap.modules import Provider
from oap.resources import MIB, spare_disk
from oap.services.storage import STORAGE, Block, Document, NewBlock, Order, Retention, Scan, Storage
from oap.settings import Settings, setting
from oap_modules.storage import embedded_tables as tables
from oap_modules.storage.embedded_file import Database
from oap_modules.storage.partitions import DATED, DAY_MS, Partition, by_partition, ended_before, expired

BLOCKS_PER_READ = 100
BLOCKS_PER_INSERT = 128
CHECKPOINT_BYTES = 12 << 20
log = logging.getLogger(__name__)


class EmbeddedSettings(Settings):
    data_dir: Path = setting(Path("data"), "dataDir", "SW_DATA_DIR", "The folder that holds the store.")
    memory_mb: Annotated[int, Field(ge=64)] = setting(
        64, "memoryMB", "SW_STORAGE_EMBEDDED_MEMORY_MB", "DuckDB's memory limit, in MiB."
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
        self._database = Database(settings.data_dir, settings.memory_mb)
        self._settings = settings
        self._tried: dict[str, int] = {}
        """The highest commit that each writer has tried to put."""
        self._unsaved = 0

    def open(self) -> None:
        self._database.open()
        self._max_bytes = self._settings.max_mb * MIB or shutil.disk_usage(self._settings.data_dir).total * 4 // 5

    def close(self) -> None:
        self._database.close()

    def get(self, key: str) -> Document | None:
        return self._database.state().documents.get(key)

    def swap(self, key: str, data: bytes, version: str | None) -> str | None:
        with self._database.writing() as (cursor, state):
            old = state.documents.get(key)
            if version != (old.version if old else None):
                return None
            new = Document(data, str(int(version or 0) + 1))
            change = "UPDATE documents SET data = $2, version = $3 WHERE key = $1"
            cursor.execute(change if old else "INSERT INTO documents VALUES ($1, $2, $3)", [key, *new])
            state.documents[key] = new
            return new.version

    def put(self, blocks: Sequence[NewBlock]) -> None:
        self._make_room()
        with self._database.writing() as (cursor, state):
            # Looking for earlier copies costs a scan, which a writer's next commit does not need.
            commits = sorted({(new.block.writer, new.block.commit) for new in blocks})
            repeated = any(commit <= self._tried.get(writer, commit) for writer, commit in commits)
            self._tried.update({writer: max(commit, self._tried.get(writer, 0)) for writer, commit in commits})
            partitions = dict(state.partitions)
            cursor.begin()
            for partition, group in by_partition(blocks, lambda new: new.block).items():
                if partition not in partitions:
                    partitions[partition] = tables.create(cursor, partition)
                elif repeated:
                    tables.delete(cursor, partition, [new.block for new in group])
                for at in range(0, len(group), BLOCKS_PER_INSERT):
                    some = group[at : at + BLOCKS_PER_INSERT]
                    partitions[partition] = tables.insert(cursor, partition, partitions[partition], some)
            cursor.commit()
            state.partitions = partitions
            # DuckDB goes by the size of its log, which large puts pass by.
            self._unsaved += sum(len(new.data) + 8 * len(new.terms) for new in blocks)
            if self._unsaved >= CHECKPOINT_BYTES:
                self._checkpoint(cursor)

    def read(self, blocks: Sequence[Block]) -> list[bytes | None]:
        found: dict[str, bytes] = {}
        for partition, group in by_partition(blocks, lambda block: block).items():
            for at in range(0, len(group), BLOCKS_PER_READ):
                found |= self._read(partition, group[at : at + BLOCKS_PER_READ])
        return [found.get(block.id) for block in blocks]

    def _read(self, partition: Partition, blocks: list[Block]) -> dict[str, bytes]:
        ids = dict(self._database.query(partial(tables.locate, blocks, partition)))
        chunks = self._database.query(partial(tables.read, ids, partition))
        return {ids[number]: b"".join(map(itemgetter(1), rows)) for number, rows in groupby(chunks, itemgetter(0))}

    def refresh(self, retention: Retention) -> None:
        """Scans already see every put."""

    def scan(self, scan: Scan) -> list[Block]:
        """A day at a time, since a statement holds memory for every table that it has read."""
        days = (each for each in self._database.state().partitions if each.concerns(scan))
        found: list[Block] = []
        for day in sorted(days, reverse=scan.order is Order.NEWEST):
            rows = self._database.query(partial(tables.scan, scan, day))
            found += (Block(row[0], scan.retention, *row[1:]) for row in rows)
            if scan.order is not Order.HIGHEST and scan.limit is not None and len(found) >= scan.limit:
                break
        return sorted(found, key=attrgetter(scan.order.field), reverse=scan.order.descends)[: scan.limit]

    def delete(self, blocks: Sequence[Block]) -> None:
        with self._database.writing() as (cursor, state):
            cursor.begin()
            for partition, group in by_partition(blocks, lambda block: block).items():
                if partition in state.partitions:
                    tables.delete(cursor, partition, group)
            cursor.commit()

    def drop(self, retention: Retention, before: int) -> None:
        if retention not in DATED:
            self.delete(self.scan(ended_before(retention, before)))
        with self._database.writing() as (cursor, state):
            old = expired(map(str, state.partitions), retention, before)
            _drop(cursor, state, old)
            if old:
                self._checkpoint(cursor)

    def size(self) -> int:
        """Leaves out the file's free space, which is used again but seldom given back."""
        free = "SELECT free_blocks * block_size FROM pragma_database_size() WHERE database_name = 'store'"
        [(unused,)] = self._database.query(lambda _: free)
        return max(0, self._database.size() - int(unused))

    def backup(self, out: IO[bytes]) -> None:
        self._database.backup(out)

    def _make_room(self) -> None:
        """Our own limit evicts. A disk that others have filled only pauses writing, since they may free it again."""
        most, is_stuck = self._max_bytes, False
        if self._database.size() > most and self.size() > most:
            log.warning("The store has reached its limit of %d MiB; its oldest data goes before its time", most // MIB)
            with self._database.writing() as (cursor, state):
                while not is_stuck and self._checkpoint(cursor) and self.size() > most - min(most // 8, 256 * MIB):
                    is_stuck = not _evict(cursor, state)
        if is_stuck and self.size() > most:
            raise UnavailableError(f"the metrics that must stay fill the store's {most // MIB} MiB: raise maxSizeMB")
        folder = self._settings.data_dir
        if spare_disk(folder, 1) < 0 and self._database.size() - self.size() < 2 * CHECKPOINT_BYTES:
            raise UnavailableError(f"the disk of {folder} is nearly full: make room, or lower maxSizeMB")

    def _checkpoint(self, cursor: duckdb.DuckDBPyConnection) -> bool:
        """Only a checkpoint frees space. If a reader is in its way, the next put tries again."""
        self._unsaved = CHECKPOINT_BYTES
        with suppress(duckdb.TransactionException):
            cursor.execute("CHECKPOINT store")
            self._unsaved = 0
        return not self._unsaved


def _drop(cursor: duckdb.DuckDBPyConnection, state: tables.State, old: Sequence[Partition]) -> None:
    state.partitions = {each: fill for each, fill in state.partitions.items() if each not in old}
    for partition in old:
        cursor.execute(f"DROP SCHEMA {partition} CASCADE")


def _evict(cursor: duckdb.DuckDBPyConnection, state: tables.State) -> bool:
    """The earliest records, or the oldest day of metrics if past days of those take more room. False if neither."""
    records = sorted(each for each in state.partitions if each.retention is Retention.RECORDS)
    metrics = sorted(expired(map(str, state.partitions), Retention.METRICS, now() - DAY_MS))
    if metrics and tables.chunk_count(cursor, metrics) >= tables.chunk_count(cursor, records):
        _drop(cursor, state, metrics[:1])
    elif records and not tables.delete_earliest(cursor, records[0]):
        _drop(cursor, state, records[:1])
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
