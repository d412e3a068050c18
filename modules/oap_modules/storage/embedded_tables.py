"""The embedded store's tables: a schema for each partition.

`blocks` numbers its rows. Their bytes are cut into `chunks`: DuckDB rewrites whole row groups, and groups of whole
blocks would run to hundreds of megabytes. Their terms gather in `fresh`, and move to `terms` in sorted runs, where a
look-up skips all but one row group of each run.
"""

from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection as Cursor

from oap.services.storage import Block, Document, NewBlock, Scan
from oap_modules.storage.partitions import Partition

ROW_GROUP = 32768
CHUNK = 256
RUN = 1 << 20
FULL_DAY = 16384
"""With more blocks, finding the first that a scan needs costs less than looking into every run."""
COLUMNS = 'id, "table", writer, "commit", start, "end", rank, first, last'
TEXT, LONG = pa.string(), pa.int64()
TYPES = (TEXT, TEXT, TEXT, LONG, LONG, LONG, LONG, TEXT, TEXT, pa.uint32())


class Fill(NamedTuple):
    next_number: int = 0
    fresh_terms: int = 0


@dataclass
class State:
    """What is kept in memory of the file. Readers take no lock, so `partitions` is replaced, never changed."""

    documents: dict[str, Document]
    partitions: dict[Partition, Fill]


def literal(text: str) -> str:
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def load(cursor: Cursor) -> State:
    cursor.execute("CREATE TABLE IF NOT EXISTS documents (key TEXT, data BLOB, version TEXT)")
    documents = {key: Document(*rest) for key, *rest in cursor.execute("FROM documents").fetchall()}
    partitions = {}
    for (name,) in cursor.execute("SELECT schema_name FROM duckdb_tables() WHERE table_name = 'blocks'").fetchall():
        highest = ", ".join(f"(SELECT max(number) + 1 FROM {name}.{table})" for table in ("blocks", "fresh", "terms"))
        [fill] = cursor.execute(f"SELECT greatest(0, {highest}), count(*) FROM {name}.fresh").fetchall()
        partitions[Partition.parse(name)] = Fill(*fill)
    return State(documents, partitions)


def create(cursor: Cursor, partition: Partition) -> Fill:
    cursor.execute(f"""
        CREATE SCHEMA {partition};
        CREATE TABLE {partition}.blocks (
            id TEXT, "table" TEXT, writer TEXT, "commit" BIGINT, start BIGINT, "end" BIGINT, rank BIGINT,
            first TEXT, last TEXT, number UINTEGER);
        CREATE TABLE {partition}.chunks (number UINTEGER, data BLOB USING COMPRESSION uncompressed);
        CREATE TABLE {partition}.fresh (term UINTEGER, number UINTEGER);
        CREATE TABLE {partition}.terms (term UINTEGER, number UINTEGER)""")
    return Fill()


def insert(cursor: Cursor, partition: Partition, fill: Fill, blocks: Sequence[NewBlock]) -> Fill:
    rows = []
    offsets, chunk_owners, terms, term_owners = array("q", [0]), array("I"), array("I"), array("I")
    for number, (block, data, its_terms) in enumerate(blocks, fill.next_number):
        rows.append((block.id, *block[2:], number))
        end = offsets[-1] + len(data)
        cuts = [*range(offsets[-1] + CHUNK, end, CHUNK), end]
        offsets.extend(cuts)
        chunk_owners += array("I", [number]) * len(cuts)
        terms.extend(its_terms)
        term_owners += array("I", [number]) * len(its_terms)
    _append(cursor, f"{partition}.blocks", *map(pa.array, zip(*rows, strict=True), TYPES))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(new.data for new in blocks))]
    chunks = pa.Array.from_buffers(pa.large_binary(), len(chunk_owners), buffers)
    _append(cursor, f"{partition}.chunks", _column(chunk_owners), chunks)
    if terms:
        _append(cursor, f"{partition}.fresh", _column(terms), _column(term_owners))
    fresh = fill.fresh_terms + len(terms)
    if fresh >= RUN:
        cursor.execute(f"INSERT INTO {partition}.terms FROM {partition}.fresh ORDER BY term")
        cursor.execute(f"CREATE OR REPLACE TABLE {partition}.fresh (term UINTEGER, number UINTEGER)")
        fresh = 0
    return Fill(fill.next_number + len(blocks), fresh)


def _column(values: "array[int]") -> pa.Array:
    return pa.Array.from_buffers(pa.uint32(), len(values), [None, pa.py_buffer(values)])


def _append(cursor: Cursor, table: str, *columns: pa.Array) -> None:
    # DuckDB finds the variable by name. Given a table rather than a stream, it would import pyarrow's query engine.
    _rows = pa.table(list(columns), names=[str(n) for n in range(len(columns))]).__arrow_c_stream__()
    cursor.execute(f"INSERT INTO {table} FROM _rows")


def _these(blocks: Sequence[Block]) -> str:
    starts = [block.start for block in blocks]
    ids = ", ".join(literal(block.id) for block in blocks)
    return f"start BETWEEN {min(starts):d} AND {max(starts):d} AND id IN ({ids})"


def delete(cursor: Cursor, partition: Partition, blocks: Sequence[Block]) -> None:
    """Their terms stay, and lead nowhere: a number is never used again."""
    gone = cursor.execute(f"DELETE FROM {partition}.blocks WHERE {_these(blocks)} RETURNING number").fetchall()
    if numbers := [number for (number,) in gone]:
        within = f"number BETWEEN {min(numbers)} AND {max(numbers)}"
        cursor.execute(f"DELETE FROM {partition}.chunks WHERE {within} AND number IN (SELECT unnest({numbers}))")


def chunk_count(cursor: Cursor, partitions: Iterable[Partition]) -> int:
    return sum(cursor.execute(f"SELECT count(*) FROM {partition}.chunks").fetchall()[0][0] for partition in partitions)


def delete_earliest(cursor: Cursor, partition: Partition) -> bool:
    """About an eighth of the blocks, with their terms. False, and nothing is done, if too few would be left."""
    [(count,)] = cursor.execute(f"SELECT count(*) FROM {partition}.blocks").fetchall()
    first_kept = f"SELECT number FROM {partition}.blocks ORDER BY number LIMIT 1 OFFSET {min(count // 8 + 1, 4096)}"
    for (number,) in cursor.execute(first_kept).fetchall():
        deletes = (
            f"DELETE FROM {partition}.{t} WHERE number < {number};" for t in ("blocks", "chunks", "fresh", "terms")
        )
        cursor.execute(f"BEGIN; {' '.join(deletes)} COMMIT")
        return True
    return False


def locate(blocks: Sequence[Block], partition: Partition, partitions: Collection[Partition]) -> str:
    return f"SELECT number, id FROM {partition}.blocks WHERE {_these(blocks)}" if partition in partitions else ""


def read(numbers: Iterable[int], partition: Partition, partitions: Collection[Partition]) -> str:
    """A range at a time, since `IN` would load every chunk of the row groups that it touches."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0])]
    selects = (f"FROM {partition}.chunks WHERE number BETWEEN {run[0]} AND {run[-1]}" for run in runs)
    return " UNION ALL ".join(selects) if partition in partitions else ""


def scan(scan: Scan, partition: Partition, partitions: Mapping[Partition, Fill]) -> str:
    where = " AND ".join(_conditions(scan, partition, partitions.get(partition, Fill()))) or "true"
    limit = "" if scan.limit is None else f" LIMIT {scan.limit:d}"
    order = f'"{scan.order.field}" {"DESC" if scan.order.descends else "ASC"}'
    select = f"SELECT {COLUMNS} FROM {partition}.blocks WHERE {where} ORDER BY {order}{limit}"
    return select if partition in partitions else ""


def _conditions(scan: Scan, partition: Partition, fill: Fill) -> Iterable[str]:
    if scan.table is not None:
        yield f'"table" = {literal(scan.table)}'
    if scan.during:
        yield f'"end" >= {scan.during[0]:d} AND start <= {scan.during[1]:d}'
    if scan.keys:
        yield f"last >= {literal(scan.keys[0])} AND first <= {literal(scan.keys[1])}"
    if scan.min_rank is not None:
        yield f"rank >= {scan.min_rank:d}"
    if scan.after_commit:
        yield f'writer = {literal(scan.after_commit[0])} AND "commit" > {scan.after_commit[1]:d}'
    if terms := set(scan.terms):
        # One join for all terms, since each join takes megabytes.
        wanted = " OR ".join(f"term = {term:d}" for term in terms)
        if scan.during and fill.next_number > FULL_DAY:
            # Skips the runs of the day's earlier blocks.
            first = f'SELECT min(number) FROM {partition}.blocks WHERE "end" >= {scan.during[0]:d}'
            wanted = f"({wanted}) AND number >= ({first})"
        hits = " UNION ALL ".join(f"SELECT number FROM {partition}.{t} WHERE {wanted}" for t in ("fresh", "terms"))
        with_all = f"SELECT number FROM ({hits}) GROUP BY number HAVING count(*) = {len(terms)}"
        yield f"number IN ({with_all if len(terms) > 1 else hits})"
