"""Opens the DuckDB file, and opens it again after a failure such as a full disk."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import duckdb
from duckdb import DuckDBPyConnection as Cursor

from oap.errors import OapError, UnavailableError
from oap.services.storage import FORMAT_VERSION
from oap_modules.storage import embedded_tables as tables
from oap_modules.storage.partitions import Partition

READER_MB = 32
"""Statements share DuckDB's memory, and one that finds none fails. This leaves room for a write beside them."""
PASSING = (duckdb.OperationalError, duckdb.FatalException, duckdb.PermissionException)
"""A full disk or too little memory, as opposed to a mistake in a statement."""


class Connection:
    """An open file, and its idle cursors."""

    def __init__(self, path: Path, memory_mb: int) -> None:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{memory_mb}MiB",
            "threads": 1,
            "temp_directory": f"{path}.tmp",
            "checkpoint_threshold": "16MiB",
        }
        self._root = duckdb.connect(config=config)
        self._idle: list[Cursor] = []
        self._busy = 0
        self._closed = False
        self._changed = threading.Condition()
        try:
            self._root.execute(f"ATTACH {tables.literal(str(path))} AS store (ROW_GROUP_SIZE {tables.ROW_GROUP})")
            path.chmod(0o600)
            with self.cursor() as cursor:
                self.state = tables.load(cursor)
        except BaseException:
            self._root.close()
            raise

    @contextmanager
    def cursor(self) -> Iterator[Cursor]:
        with self._changed:
            if self._closed:
                raise duckdb.ConnectionException("closed")
            cursor = self._idle.pop() if self._idle else self._root.cursor().execute("USE store")
            self._busy += 1
        try:
            yield cursor
        finally:
            with self._changed:
                self._idle.append(cursor)
                self._busy -= 1
                self._changed.notify()

    def close(self) -> None:
        """Waits for the statements that are running, since DuckDB refuses to close under them."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._busy)
        self._root.close()


class Database:
    """One writer at a time, and readers beside it."""

    def __init__(self, folder: Path, memory_mb: int) -> None:
        # The name holds the format, so that a newer one is refused without being opened.
        self._path = folder.absolute() / "store" / f"v{FORMAT_VERSION}.duckdb"
        self._memory_mb = memory_mb
        self._connection: Connection | None = None
        self._folder_lock: int | None = None
        self._write_lock = threading.RLock()
        self._readers = threading.Semaphore(memory_mb // READER_MB)

    def open(self) -> None:
        folder = self._path.parent
        if "?" in str(folder):
            # DuckDB takes it for the start of a URL's query, and would put its log elsewhere.
            raise OapError(f"data folder {folder.parent} cannot be used: its path has a question mark")
        try:
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            with ExitStack() as undo:
                lock = os.open(folder, os.O_RDONLY)
                undo.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for path in folder.glob("v*.duckdb"):
                    if path.stem[1:].isdecimal() and int(path.stem[1:]) > FORMAT_VERSION:
                        raise OapError(f"{path} has a newer format than this oap reads ({FORMAT_VERSION}); upgrade oap")
                self._connection = Connection(self._path, self._memory_mb)
                self._folder_lock = lock
                undo.pop_all()
        except BlockingIOError:
            raise OapError(f"data folder {folder.parent} is locked: another oap server is using it") from None
        except OSError as error:
            raise OapError(f"data folder {folder.parent} cannot be used: {error.strerror}") from None
        except duckdb.Error as error:
            raise OapError(self._describe(error)) from None

    def close(self) -> None:
        with self._write_lock:
            self._disconnect()
            if self._folder_lock is not None:
                os.close(self._folder_lock)
                self._folder_lock = None

    def state(self) -> tables.State:
        return self._connect().state

    @contextmanager
    def writing(self) -> Iterator[tuple[Cursor, tables.State]]:
        with self._write_lock:
            connection = self._connect()
            try:
                with connection.cursor() as cursor:
                    yield cursor, connection.state
            except BaseException as error:
                # Only the file knows whether the write took effect.
                self._disconnect()
                if isinstance(error, PASSING):
                    raise UnavailableError(self._describe(error)) from None
                raise

    def query(self, statement: Callable[[Mapping[Partition, tables.Fill]], str]) -> list[Any]:
        """`statement` gets the partitions that exist."""
        while True:
            connection = self._connect()
            partitions = connection.state.partitions
            if not (sql := statement(partitions)):
                return []
            try:
                with self._readers, connection.cursor() as cursor:
                    return cursor.execute(sql).fetchall()
            except duckdb.Error as error:
                if connection is self._connection and isinstance(error, PASSING):
                    raise UnavailableError(self._describe(error)) from None
                # Unless a day was dropped or the file was closed meanwhile, the statement is wrong.
                if connection is self._connection and partitions is connection.state.partitions:
                    raise

    def size(self) -> int:
        total = 0
        for path in self._files():
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def backup(self, out: IO[bytes]) -> None:
        """With no write under way, the file and its log are what a crash would leave. Readers go on."""
        with self._write_lock, ZipFile(out, "w", strict_timestamps=False) as archive:
            self._connect()
            for path in filter(Path.exists, self._files()):
                archive.write(path, path.name)

    def _files(self) -> tuple[Path, Path]:
        return self._path, Path(f"{self._path}.wal")

    def _connect(self) -> Connection:
        if connection := self._connection:
            return connection
        with self._write_lock:
            if self._folder_lock is None:
                raise UnavailableError("the embedded store is closed")
            try:
                self._connection = self._connection or Connection(self._path, self._memory_mb)
            except duckdb.Error as error:
                raise UnavailableError(self._describe(error)) from None
            return self._connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _describe(self, error: Exception) -> str:
        return f"embedded store {self._path}: {str(error).splitlines()[0]}"
