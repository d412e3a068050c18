"""The embedded store's folder: a SQLite file for each partition, so that dropping a day removes a file."""

import fcntl
import os
import re
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import IO
from zipfile import ZipFile

from oap.errors import OapError, UnavailableError
from oap_modules.storage.embedded_tables import SCHEMA
from oap_modules.storage.partitions import Partition

FORMAT_VERSION = 2
FILE_NAME = re.compile(r"v(\d{1,9})\.[\w.-]+")
"""A name starts with the format, so that a newer one is refused without being opened."""
IDLE_CONNECTIONS = 32
SLACK_BYTES = 1 << 20
PAGE_BYTES = 4096


def check_format(names: Iterable[str], holder: Path) -> None:
    if any((match := FILE_NAME.fullmatch(name)) and int(match[1]) > FORMAT_VERSION for name in names):
        raise OapError(f"{holder} has a newer format than this oap reads ({FORMAT_VERSION}); upgrade oap")


class Files:
    """One writer at a time, and readers beside it."""

    def __init__(self, folder: Path, memory_mb: int) -> None:
        self.folder, self._cache_kib = folder.absolute() / "store", memory_mb * 1024 // IDLE_CONNECTIONS
        self.partitions: frozenset[Partition] = frozenset()
        """Readers take no lock, so it is replaced, never changed."""
        self.write_lock = threading.RLock()
        self._folder_lock: int | None = None
        self._idle: list[tuple[Partition, Connection]] = []
        self._busy = Counter[Partition]()
        self._closing: Partition | None = None
        self._changed = threading.Condition()

    def open(self) -> None:
        data = self.folder.parent
        try:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            self._folder_lock = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._folder_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OapError(f"data folder {data} is locked: another oap server is using it") from None
        except OSError as error:
            raise OapError(f"data folder {data} cannot be used: {error.strerror}") from None
        names = [path.name for path in self.folder.iterdir()]
        check_format(names, self.folder)
        own = (re.fullmatch(rf"v{FORMAT_VERSION}\.([a-z]+(_\d{{8}})?)\.sqlite", name) for name in names)
        self.partitions = frozenset(Partition.parse(match[1]) for match in own if match)

    def close(self) -> None:
        with self.write_lock:
            lock, self._folder_lock = self._folder_lock, None
            for partition in self.partitions:
                self._disconnect(partition)
            if lock is not None:
                os.close(lock)

    @contextmanager
    def connection(self, partition: Partition) -> Iterator[Connection | None]:
        """None if there is no such partition."""
        with self._changed:
            self._changed.wait_for(lambda: self._closing != partition)
            if self._folder_lock is None:
                raise UnavailableError("the embedded store is closed")
            idle = next((entry for entry in reversed(self._idle) if entry[0] == partition), None)
            if idle:
                self._idle.remove(idle)
            exists = partition in self.partitions
            self._busy[partition] += 1
        db = idle[1] if idle else None
        try:
            yield (db := db or self._connect(partition)) if exists else None
        except sqlite3.DatabaseError as error:
            raise self._unavailable(partition, error) from None
        finally:
            with self._changed:
                self._busy[partition] -= 1
                self._changed.notify_all()
                if db and db.in_transaction:
                    db.close()
                elif db:
                    self._idle.append((partition, db))
                if len(self._idle) > IDLE_CONNECTIONS:
                    self._idle.pop(0)[1].close()

    @contextmanager
    def writing(self, partition: Partition) -> Iterator[Connection]:
        """A transaction."""
        with self.write_lock:
            if partition not in self.partitions and self._folder_lock is not None:
                self._create(partition)
            with self.connection(partition) as db:
                assert db
                try:
                    with db:
                        yield db.execute("BEGIN IMMEDIATE").connection
                finally:
                    # Only this gives space back, that of a failed write too. If it fails, the next write tries again.
                    with suppress(sqlite3.OperationalError):
                        file, log = map(_size, self._paths(partition))
                        if max(log, file - db.execute("PRAGMA page_count").fetchone()[0] * PAGE_BYTES) > SLACK_BYTES:
                            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def remove(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            with self.write_lock:
                self.partitions -= {partition}
                self._disconnect(partition)
                for path in self._paths(partition):
                    path.unlink(missing_ok=True)

    def size(self, partitions: Iterable[Partition]) -> int:
        return sum(_size(path) for partition in partitions for path in self._paths(partition))

    def backup(self, out: IO[bytes]) -> None:
        """With no write under way, the files and their logs are what a crash would leave. Readers go on."""
        with self.write_lock, ZipFile(out, "w", strict_timestamps=False) as archive:
            for partition in self.partitions:
                try:
                    # Closing a file's last connection would move its log into it, in the middle of the copy.
                    with self.connection(partition):
                        for path in filter(Path.exists, reversed(self._paths(partition))):
                            archive.write(path, path.name)
                finally:
                    # Closing the copied file has dropped SQLite's lock on it, which only a first connection takes.
                    self._disconnect(partition)

    def _paths(self, partition: Partition) -> tuple[Path, Path]:
        name = f"v{FORMAT_VERSION}.{partition}.sqlite"
        return self.folder / name, self.folder / f"{name}-wal"

    def _create(self, partition: Partition) -> None:
        """Whole or not at all."""
        (path, log), draft = self._paths(partition), self.folder / "draft"
        try:
            for old in (draft, log):
                old.unlink(missing_ok=True)
            draft.touch(0o600)
            with closing(sqlite3.connect(draft)) as db:
                db.executescript(
                    f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL;"
                    f"BEGIN; {SCHEMA} COMMIT; PRAGMA journal_mode = WAL"
                )
            draft.rename(path)
        except (sqlite3.DatabaseError, OSError) as error:
            raise self._unavailable(partition, error) from None
        self.partitions |= {partition}

    def _connect(self, partition: Partition) -> Connection:
        # This keeps the log's index in memory, so that a file also opens on a full disk.
        address = f"{self._paths(partition)[0].as_uri()}?mode=rw&vfs=unix-excl"
        db = sqlite3.connect(address, timeout=30, isolation_level=None, check_same_thread=False, uri=True)
        db.executescript(
            f"PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA cache_size = -{self._cache_kib};"
            "PRAGMA wal_autocheckpoint = 0; PRAGMA temp_store = MEMORY"
        )
        return db

    def _disconnect(self, partition: Partition) -> None:
        """Waits for the readers that it has, and keeps new ones waiting."""
        with self._changed:
            self._closing = partition
            self._changed.wait_for(lambda: not self._busy[partition])
            for entry in [entry for entry in self._idle if entry[0] == partition]:
                self._idle.remove(entry)
                entry[1].close()
            self._closing = None
            self._changed.notify_all()

    def _unavailable(self, partition: Partition, error: Exception) -> UnavailableError:
        return UnavailableError(f"embedded store {self._paths(partition)[0]}: {error}")


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
