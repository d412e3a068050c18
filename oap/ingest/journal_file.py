"""The journal as a SQLite file, and the lane that reads it."""

import asyncio
import logging
import secrets
import sqlite3
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from oap.errors import OapError, UnavailableError
from oap.ingest.journal import Records, Sink
from oap.ingest.lanes import Feed, Lag, Run
from oap.ingest.pipeline import Pipeline
from oap.l2.head import JOURNAL_LANE, Position
from oap.model.time import now
from oap.resources import spare_disk

T = TypeVar("T")
FORMAT_VERSION = 1
READ_BYTES = 2 << 20
CHECK_BYTES = 64 << 10
"""Written between two looks at the room that is left."""
READ_PAUSE_SECONDS = 0.05
"""Lets small writes gather, so that each does not cost a read."""
log = logging.getLogger(__name__)
_SETUP = f"""
    CREATE TABLE lane (id TEXT);
    CREATE TABLE groups (until INTEGER PRIMARY KEY, time INTEGER, data BLOB);
    INSERT INTO groups VALUES (0, 0, x'');
    PRAGMA user_version = {FORMAT_VERSION};
"""


class JournalFile(Sink, Feed):
    """A group's number counts the records up to its end. The last committed group stays, so none is used twice."""

    def __init__(self, path: Path, pipeline: Pipeline, max_bytes: int) -> None:
        self._path, self._pipeline, self._max_bytes = path, pipeline, max_bytes
        self._thread = ThreadPoolExecutor(1, "journal")
        self._written = asyncio.Event()
        self._lane = ""
        self._end = self._end_at_open = self._committed = self._waiting_since = 0
        self._unchecked = CHECK_BYTES

    async def open(self) -> None:
        try:
            await self._call(self._open)
        except (OSError, UnavailableError) as error:
            if "locked" in str(error):
                raise OapError(f"the data folder {self._path.parent} is in use by another oap server") from None
            raise OapError(f"cannot use the data folder {self._path.parent}: {error}") from None

    async def close(self) -> None:
        if self._lane:
            await self._call(self._db.close)

    async def write(self, groups: list[Any]) -> None:
        await self._call(self._insert, groups)
        groups.clear()
        self._written.set()

    async def run(self) -> None:
        position = await self._pipeline.position(self._lane)
        is_copy = position is not None and await self._call(self._part_from_original, position)
        if is_copy:
            log.warning("%s is a copy of a journal that has moved on; it goes on as a new lane", self._path)
            position = None
        if position:
            self.committed({self._lane: position})
        while True:
            self._written.clear()
            rows = await self._call(self._read, position.offset if position else self._committed)
            for until, data in rows:
                group = Records.FromString(data)
                values, after, position = list(group.values), position, Position(until, 0, group.time)
                times = [group.time] * len(values)
                await self._pipeline.offer(
                    Run(self._lane, after, position, group.kind, values, list(group.keys), times)
                )
            if (position.offset if position else self._committed) >= self._end:
                await self._written.wait()
                await asyncio.sleep(READ_PAUSE_SECONDS)

    def committed(self, positions: Mapping[str, Position]) -> None:
        if self._lane in positions:
            self._committed = positions[self._lane].offset
            self._thread.submit(self._trim, self._committed)

    def lag(self) -> Mapping[str, Lag]:
        records = self._end - self._committed
        return {self._lane: Lag(records, max(0, now() - self._waiting_since) / 1000 if records else 0)}

    async def find(self, lane: str, time: int) -> Position | None:
        return await self._call(self._find, time) if lane == self._lane else None

    async def _call(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
        except sqlite3.DatabaseError as error:
            raise UnavailableError(f"{self._path}: {error}") from None

    def _open(self) -> None:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path.touch(0o600)
        self._db = db = sqlite3.connect(self._path, timeout=0)
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if (version := self._one("PRAGMA user_version")) > FORMAT_VERSION:
            raise OapError(f"{self._path} has format {version}, and this release reads up to {FORMAT_VERSION}")
        db.executescript(
            "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 4194304;"
            "PRAGMA wal_autocheckpoint = 256; BEGIN EXCLUSIVE; COMMIT;"
        )
        if not version:
            db.executescript(f"BEGIN; {_SETUP} INSERT INTO lane VALUES ('{secrets.token_hex(8)}'); COMMIT;")
        self._committed, self._end = db.execute("SELECT min(until), max(until) FROM groups").fetchone()
        self._lane = JOURNAL_LANE + self._one("SELECT id FROM lane")
        self._end_at_open = self._end
        self._note_oldest(self._committed)

    def _part_from_original(self, stored: Position) -> bool:
        """A file from a backup or a disk image would use numbers again, and its new records would count as read."""
        row = self._db.execute("SELECT time FROM groups WHERE until = ?", (stored.offset,)).fetchone()
        if stored.offset < self._committed or row == (stored.time,):
            return False
        shared = "SELECT max(until) FROM groups WHERE until <= ? AND time <= ?"
        start = max(self._committed, self._db.execute(shared, (self._end_at_open, stored.time)).fetchone()[0] or 0)
        name = secrets.token_hex(8)
        with self._db:
            self._db.execute("UPDATE lane SET id = ?", (name,))
            self._db.execute("DELETE FROM groups WHERE until < ?", (start,))
        self._lane, self._committed = JOURNAL_LANE + name, start
        return True

    def _find(self, time: int) -> Position:
        query = "SELECT until, 0, time FROM groups WHERE time < ? ORDER BY until DESC LIMIT 1"
        return Position(*self._db.execute(query, (time,)).fetchone() or (0,))

    def _check_room(self) -> None:
        used = (self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")) * self._one("PRAGMA page_size")
        if used > self._max_bytes and self._end > self._committed:
            raise UnavailableError(f"it holds {used >> 20} MiB that are not stored yet, which is its limit")
        # It stops before an embedded store on the same disk does, which can then still take its records.
        if self._end > self._committed and not self._one("PRAGMA freelist_count") and spare_disk(self._path, 2) < 0:
            raise UnavailableError(f"the disk of {self._path} is nearly full")
        self._unchecked = 0

    def _insert(self, groups: list[Any]) -> None:
        if self._unchecked >= CHECK_BYTES:
            self._check_room()
        end = self._end
        with self._db:
            for group in groups:
                end += len(group.values)
                self._unchecked += len(data := group.SerializeToString())
                self._db.execute("INSERT INTO groups VALUES (?, ?, ?)", (end, group.time, data))
        if self._end == self._committed:
            self._waiting_since = groups[0].time
        self._end = end

    def _read(self, after: int) -> list[tuple[int, bytes]]:
        rows, size = [], 0
        for row in self._db.execute("SELECT until, data FROM groups WHERE until > ? ORDER BY until", (after,)):
            rows.append(row)
            if (size := size + len(row[1])) >= READ_BYTES:
                break
        return rows

    def _trim(self, committed: int) -> None:
        # On a full disk this waits for the next commit.
        with suppress(sqlite3.DatabaseError):
            with self._db:
                self._db.execute("DELETE FROM groups WHERE until < ?", (committed,))
            if committed == self._end and self._one("PRAGMA freelist_count") > 256:
                self._db.executescript("PRAGMA incremental_vacuum")
        self._note_oldest(committed)

    def _note_oldest(self, committed: int) -> None:
        row = self._db.execute(
            "SELECT time FROM groups WHERE until > ? ORDER BY until LIMIT 1", (committed,)
        ).fetchone()
        self._waiting_since = row[0] if row else 0

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]
