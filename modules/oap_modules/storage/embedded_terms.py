"""Finds blocks by their terms. A row for each term would cost more than all else that we do to a record.

A run holds the terms of consecutive blocks, sorted, each followed by its block's place in the run in as few bits as
that needs. Of such a number, the low 32 bits are an entry, and the rest name the piece that holds it.
"""

from array import array
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate
from sqlite3 import Connection
from typing import NamedTuple

import polars as pl
import pyarrow as pa

FULL_RUN, FULL_BITS = 1 << 19, 12
"""Until it has so many terms, or its places so many bits, a run merges into a later one of over half its size."""
_PIECE = 1 << 32


class Run(NamedTuple):
    first: int
    """The number of its first block."""
    bits: int


def add(db: Connection, blocks: Mapping[int, Sequence[int]]) -> list[tuple[int, memoryview]]:
    """Takes the terms of new blocks, by number. Gives the rows to add to `pieces`."""
    if not blocks:
        return []
    numbers, terms = _pairs([(number, array("I", own).tobytes()) for number, own in blocks.items()])
    first = min(blocks)
    for earlier, bits, size in db.execute("SELECT first, bits, size FROM runs ORDER BY first DESC LIMIT 32").fetchall():
        if size >= min(2 * len(terms), FULL_RUN) or bits >= FULL_BITS:
            break
        select = "SELECT key - ?1, entries FROM pieces WHERE key >= ?1 AND key < ?2"
        pieces, entries = _pairs(db.execute(select, (earlier * _PIECE, first * _PIECE)).fetchall())
        whole, first = pieces * _PIECE + entries, earlier
        terms.append(whole // (1 << bits))
        numbers.append(whole % (1 << bits) + first)
    bits = (max(blocks) - first).bit_length()
    db.execute("DELETE FROM pieces WHERE key >= ?", (first * _PIECE,))
    db.execute("DELETE FROM runs WHERE first >= ?", (first,))
    bounds = 'min(start), max("end"), max(rank) FROM blocks WHERE number >= ?1'
    db.execute(f"INSERT INTO runs SELECT ?1, ?2, ?3, {bounds}", (first, bits, len(terms)))
    whole = (terms * (1 << bits) + (numbers - first)).sort()
    data = memoryview(whole.cast(pl.UInt32, wrap_numerical=True).to_arrow().buffers()[1])
    sizes, names = (whole // _PIECE).rle().struct.unnest()
    places = zip(names, sizes, accumulate(sizes), strict=True)
    return [(first * _PIECE + name, data[4 * (end - size) : 4 * end]) for name, size, end in places]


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
