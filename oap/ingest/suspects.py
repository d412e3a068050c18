"""Finds a record that kills the process, and sets it aside.

A file names the records that a handler has in hand, so it is empty unless the process died there. After a restart
those records go first, in smaller pieces. Only one that was alone in hand at two deaths running is set aside, so a
kill from outside costs none.
"""

import logging
import os
from array import array
from contextlib import suppress
from pathlib import Path

import polars as pl

from oap.ingest.l1 import L1
from oap.ingest.output import Handler, Output

PIECES = (128, 1, 1)
"""Records in hand at once after one death, two and three."""
log = logging.getLogger(__name__)


class Suspects:
    """Does nothing until it is opened."""

    def __init__(self) -> None:
        self._file: int | None = None
        self._deaths = 0
        self._in_hand: list[int] = []
        self._suspects: set[int] = set()
        self._guilty: set[int] = set()

    def open(self, data: Path) -> None:
        self._aside = data / "set-aside"
        self._file = os.open(data / "in-hand", os.O_RDWR | os.O_CREAT, 0o600)
        content = (data / "in-hand").read_bytes()
        count, self._deaths, *hashes = array("Q", content[: len(content) // 8 * 8].ljust(16, b"\0"))
        self._suspects = set(hashes[:count])
        for path in self._aside.glob("*.*"):
            with suppress(ValueError):
                self._guilty.add(int(path.stem, 16))
        if count:
            log.warning("The last run ended while it analysed %d records; they are now taken in smaller pieces", count)

    def close(self) -> None:
        """The process is about to end on purpose."""
        self.let_go()
        if self._file is not None:
            file, self._file = self._file, None
            os.close(file)

    def watch(self, kind: str, batch: pl.DataFrame, handler: Handler, l1: L1) -> None:
        """Has L1 handle the batch. It stays in hand until the next one is through, or until `settle`."""
        hashes = batch["data"].hash()
        if self._suspects or self._guilty:
            listed = self._suspects, self._guilty
            suspect, guilty = (hashes.is_in(pl.Series(list(s), dtype=pl.UInt64).implode()) for s in listed)
            if self._deaths > len(PIECES):
                guilty |= suspect
            if guilty.any():
                l1.handle(kind, batch.filter(guilty), self._set_aside)
            for piece in batch.filter(suspect & ~guilty).iter_slices(PIECES[min(self._deaths, len(PIECES)) - 1]):
                self.settle(l1)
                self._note(cleared := piece["data"].hash().to_list(), self._deaths + 1)
                l1.handle(kind, piece, handler)
                self.let_go()
                self._suspects.difference_update(cleared)
            batch, hashes = batch.filter(~suspect & ~guilty), hashes.filter(~suspect & ~guilty)
        if not batch.is_empty():
            before, self._in_hand = self._in_hand, hashes.to_list()
            self._note(before + self._in_hand, 1)
            l1.handle(kind, batch, handler, overlap=True)

    def settle(self, l1: L1) -> None:
        l1.settle()
        self.let_go()

    def let_go(self) -> None:
        self._in_hand = []
        self._note([], 0)

    def _note(self, hashes: list[int], deaths: int) -> None:
        if self._file is not None:
            # No fsync: the page cache outlives a process.
            with suppress(OSError):
                os.pwrite(self._file, array("Q", [len(hashes), deaths, *hashes]), 0)

    def _set_aside(self, batch: pl.DataFrame, out: Output) -> None:
        details = []
        for data, digest in zip(batch["data"], batch["data"].hash(), strict=True):
            path = self._aside / f"{digest:016x}.{out.kind.replace('/', '_')}"
            details.append(f"it ended the process {len(PIECES) + 1} times running; see {path}")
            if digest not in self._guilty:
                self._guilty.add(digest)
                log.error("A %s record is set aside: %s", out.kind, details[-1])
                with suppress(OSError):
                    self._aside.mkdir(0o700, exist_ok=True)
                    path.write_bytes(data)
        out.refuse("crashes", details)
