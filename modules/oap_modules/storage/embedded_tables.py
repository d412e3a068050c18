"""The tables in each of the embedded store's files."""

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from sqlite3 import Connection
from typing import Any

import orjson

from oap.services.storage import Block, NewBlock, Scan
from oap_modules.storage import embedded_terms as terms

SCHEMA = """
    CREATE TABLE documents (key TEXT PRIMARY KEY, data BLOB, version TEXT);
    CREATE TABLE blocks (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT, "table" TEXT, writer TEXT, "commit" INTEGER,
        start INTEGER, "end" INTEGER, rank INTEGER, first TEXT, last TEXT, UNIQUE (start, id));
    CREATE INDEX by_end ON blocks ("table", "end", start, rank);
    CREATE INDEX by_length ON blocks ("end" - start);
    CREATE TABLE contents (number INTEGER PRIMARY KEY, data BLOB);
    CREATE TABLE runs (
        first INTEGER PRIMARY KEY, bits INTEGER, size INTEGER, start INTEGER, "end" INTEGER, rank INTEGER);
    CREATE TABLE pieces (key INTEGER PRIMARY KEY, entries BLOB);
"""
_COLUMNS = 'id, "table", writer, "commit", start, "end", rank, first, last'
_ROWS_AT_ONCE = 64
_THESE = "(VALUES {}) CROSS JOIN blocks ON start = column1 AND id = column2"


def insert(db: Connection, blocks: Sequence[NewBlock]) -> None:
    """Those that it does not have yet."""
    fresh = {(new.block.start, new.block.id): new for new in blocks}
    for known in _each(db, f"SELECT start, id FROM {_THESE}", list(fresh)):
        del fresh[known]
    [last] = db.execute("SELECT total(seq) FROM sqlite_sequence").fetchone()
    numbered = dict(enumerate(fresh.values(), int(last) + 1))
    _each(db, "INSERT INTO blocks VALUES {}", [(n, new.block.id, *new.block[2:]) for n, new in numbered.items()])
    _each(db, "INSERT INTO contents VALUES {}", [(n, new.data) for n, new in numbered.items()])
    for pieces in terms.add(db, {n: new.terms for n, new in numbered.items() if new.terms}):
        _each(db, "INSERT INTO pieces VALUES {}", pieces)


def read(db: Connection, blocks: Sequence[Block]) -> dict[str, bytes]:
    select = f"SELECT id, data FROM {_THESE} CROSS JOIN contents USING (number)"
    return dict(_each(db, select, [(block.start, block.id) for block in blocks]))


def delete(db: Connection, blocks: Sequence[Block]) -> None:
    """Their terms stay, and lead nowhere: a number is never used again."""
    for table in ("contents", "blocks"):
        statement = f"DELETE FROM {table} WHERE number IN (SELECT number FROM {_THESE})"
        _each(db, statement, [(block.start, block.id) for block in blocks])


def delete_earliest(db: Connection) -> bool:
    """Up to an eighth of the blocks, with their terms. False, and nothing is done, if too few would be left."""
    numbers = db.execute("SELECT number FROM blocks ORDER BY number LIMIT 4096").fetchall()
    if len(numbers) < 2:
        return False
    [first_kept] = numbers[len(numbers) // 8 or 1]
    for table in ("contents", "blocks"):
        db.execute(f"DELETE FROM {table} WHERE number < ?", (first_kept,))
    terms.forget(db, first_kept)
    return True


def scan(db: Connection, scan: Scan, found: list[Block]) -> None:
    """Adds to `found`, and keeps that in order and within the limit."""
    field, (order, beats) = scan.order.field, ("DESC", ">") if scan.order.descends else ("ASC", "<")
    value, sort = attrgetter(field), f'ORDER BY "{field}" {order}'

    def select(source: str, *conditions: tuple[Any, ...]) -> None:
        conditions += ((f'"{field}" {beats} ?', value(found[-1])),) if len(found) == scan.limit else ()
        where, values = _where([*conditions, *_conditions(scan)])
        rows = f"SELECT * FROM {source} WHERE {where} {sort} LIMIT {scan.limit or -1:d}"
        [text] = db.execute(f"SELECT json_group_array(json_array({_COLUMNS})) FROM ({rows})", values).fetchone()
        found.extend(Block(row[0], scan.retention, *row[1:]) for row in orjson.loads(text))
        found[:] = sorted(found, key=value, reverse=scan.order.descends)[: scan.limit]

    if not scan.terms:
        # Lets the index skip the blocks that come after the range.
        near = '"end" <= ? + (SELECT max("end" - start) FROM blocks)'
        select("blocks", *([(near, scan.during[1])] if scan.during else ()))
        return
    # Runs must not merge between two statements.
    db.execute("BEGIN")
    where, values = _where(list(_bounds(scan)))
    runs = f'SELECT json_group_array(json_array("{field}", first, bits)) FROM runs WHERE {where}'
    for best, *run in sorted(orjson.loads(db.execute(runs, values).fetchone()[0]), reverse=scan.order.descends):
        if len(found) == scan.limit and (best <= value(found[-1]) if scan.order.descends else best >= value(found[-1])):
            break
        if numbers := terms.find(db, terms.Run(*run), scan.terms):
            select("blocks NOT INDEXED", ("number IN (SELECT value FROM json_each(?))", str(numbers)))
    db.commit()


def _where(conditions: Sequence[tuple[Any, ...]]) -> tuple[str, list[Any]]:
    return " AND ".join(text for text, *_ in conditions) or "1", [one for _, *values in conditions for one in values]


def _bounds(scan: Scan) -> Iterator[tuple[Any, ...]]:
    """What a run must meet too."""
    if scan.during:
        yield '"end" >= ? AND start <= ?', *scan.during
    if scan.min_rank is not None:
        yield "rank >= ?", scan.min_rank


def _conditions(scan: Scan) -> Iterator[tuple[Any, ...]]:
    yield from _bounds(scan)
    if scan.table is not None:
        yield '"table" = ?', scan.table
    if scan.keys:
        yield "last >= ? AND first <= ?", *scan.keys
    if scan.after_commit:
        yield 'writer = ? AND "commit" > ?', *scan.after_commit


def _each(db: Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Many rows to a statement, since each statement must win Python's lock back from the busy threads."""
    found = []
    for at in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[at : at + _ROWS_AT_ONCE]
        marks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        found += db.execute(statement.format(marks), list(chain.from_iterable(some))).fetchall()
    return found
