"""Finds blocks by their terms. A row for each term would cost more than all else that we do to a record.

A run holds the terms of consecutive blocks, sorted, each followed by its block's place in the run in as few bits as
that needs. Of such a number, the low 32 bits are an entry, and the rest name the piece that holds it.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, takewhile
from sqlite3 import Connection
from typing import NamedTuple

import polars as pl
import pyarrow as pa

FULL_RUN, FULL_BITS = 1 << 19, 12
"""Until it has so many terms, or its places so many bits, a run merges into a later one of over half its size."""
LONG_RUN = 1 << 23
"""Once the last runs have so many terms together they become one, since a trace is looked for in every run."""
_PIECE = 1 << 32


class Run(NamedTuple):
    first: int
    """The number of its first block."""
    bits: int


def add(db: Connection, blocks: Mapping[int, Sequence[int]]) -> Iterator[list[tuple[int, memoryview]]]:
    """Takes the terms of new blocks, by number. Gives the rows to add to `pieces`, some at a time."""
    if not blocks:
        return
    numbers, terms = _pairs([(number, array("I", own).tobytes()) for number, own in blocks.items()])
    first, size, earlier = min(blocks), len(terms), {}
    for run, count in _to_merge(db, size):
        select = "SELECT key - ?1, entries FROM pieces WHERE key >= ?1 AND key < ?2"
        earlier[run] = db.execute(select, (run.first * _PIECE, first * _PIECE)).fetchall()
        first, size = run.first, size + count
    bits = (max(blocks) - first).bit_length()
    db.execute("DELETE FROM pieces WHERE key >= ?", (first * _PIECE,))
    db.execute("DELETE FROM runs WHERE first >= ?", (first,))
    bounds = 'min(start), max("end"), max(rank) FROM blocks WHERE number >= ?1'
    db.execute(f"INSERT INTO runs SELECT ?1, ?2, ?3, {bounds}", (first, bits, size))
    # A share of the terms at a time, which bounds the memory. No new piece lies in two shares.
    split, own = min(bits, (size // FULL_RUN // 2).bit_length()), terms * (1 << bits) + (numbers - first)
    for share in range(1 << split):
        parts = [own]
        for run, pieces in earlier.items():
            finer = run.bits - split
            names, entries = _pairs([piece for piece in pieces if finer < 0 or piece[0] >> finer == share])
            old, places = names * _PIECE + entries, 1 << run.bits
            parts.append(old // places * (1 << bits) + old % places + (run.first - first))
        whole = pl.concat(parts)
        whole = whole.filter(whole // (_PIECE << (bits - split)) == share).sort()
        data = memoryview(whole.cast(pl.UInt32, wrap_numerical=True).to_arrow().buffers()[1] or b"")
        sizes, names = (whole // _PIECE).rle().struct.unnest()
        spans = zip(names, sizes, accumulate(sizes), strict=True)
        yield [(first * _PIECE + name, data[4 * (end - count) : 4 * end]) for name, count, end in spans]


def _to_merge(db: Connection, size: int) -> Iterator[tuple[Run, int]]:
    """The last runs, with their sizes, that so many new terms take in."""
    runs = db.execute("SELECT first, bits, size FROM runs ORDER BY first DESC LIMIT 32").fetchall()
    runs = list(takewhile(lambda run: run[2] < LONG_RUN, runs))
    takes_all = size + sum(count for *_, count in runs) >= LONG_RUN
    for first, bits, count in runs:
        if not takes_all and (count >= min(2 * size, FULL_RUN) or bits >= FULL_BITS):
            return
        yield Run(first, bits), count
        size += count


def find(db: Connection, run: Run, terms: Sequence[int]) -> list[int]:
    """The numbers of the run's blocks that have all the terms."""
    places: set[int] | None = None
    for term in terms:
        piece, low = divmod(term << run.bits, _PIECE)
        row = db.execute("SELECT entries FROM pieces WHERE key = ?", (run.first * _PIECE + piece,)).fetchone()
        entries = memoryview(row[0] if row else b"").cast("I")
        start, end = bisect_left(entries, low), bisect_left(entries, low + (1 << run.bits))
        own = {entry - low for entry in entries[start:end]}
        if not (places := own if places is None else places & own):
            break
    return [run.first + place for place in places or ()]


def forget(db: Connection, first_kept: int) -> None:
    """Removes the runs that have no block from this number on."""
    [first] = db.execute("SELECT max(first) FROM runs WHERE first <= ?", (first_kept,)).fetchone()
    db.execute("DELETE FROM runs WHERE first < ?", (first or 0,))
    db.execute("DELETE FROM pieces WHERE key < ?", ((first or 0) * _PIECE,))


def _pairs(rows: Sequence[tuple[int, bytes]]) -> tuple[pl.Series, pl.Series]:
    """Each packed 32-bit value, beside its row's number."""
    numbers = b"".join(array("I", [number]).tobytes() * (len(data) // 4) for number, data in rows)
    return _column(numbers), _column(b"".join(data for _, data in rows))


def _column(data: bytes) -> pl.Series:
    return pl.Series(pa.Array.from_buffers(pa.uint32(), len(data) // 4, [None, pa.py_buffer(data)])).cast(pl.UInt64)
