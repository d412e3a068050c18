"""Moves a store of format 1, a DuckDB file, into today's."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oap.errors import OapError
from oap.services.storage import Block, NewBlock, Storage
from oap_modules.storage.partitions import Partition

BLOCKS_AT_ONCE = 128
log = logging.getLogger(__name__)


def migrate(folder: Path, storage: Storage) -> None:
    """The old file goes last, so a start that is broken off does it again."""
    if not (path := folder / "v1.duckdb").exists():
        return
    import duckdb

    log.info("Moving %s to today's format; that takes as much disk again until it is done", path)
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "memory_limit": "128MiB", "threads": 1}
    try:
        with duckdb.connect(path, config=config) as old:
            for key, data in old.execute("SELECT key, data FROM documents").fetchall():
                if not storage.swap(key, data, None) and (storage.get(key) or [None])[0] != data:
                    raise OapError(f"{folder} holds two different stores: move away either v1.* or v2.*")
            for (name,) in old.execute(
                "SELECT schema_name FROM duckdb_tables() WHERE table_name = 'blocks'"
            ).fetchall():
                [(first, last)] = old.execute(f"SELECT min(number), max(number) FROM {name}.blocks").fetchall()
                for at in range(first or 0, (last or 0) + 1, BLOCKS_AT_ONCE):
                    storage.put(list(_blocks(old, name, f"number BETWEEN {at} AND {at + BLOCKS_AT_ONCE - 1}")))
    except duckdb.Error as error:
        raise OapError(f"embedded store {path}: {str(error).splitlines()[0]}") from None
    # Release 0.1.0 knows a newer format only by such a name.
    (folder / "v2.duckdb").touch()
    path.unlink()


def _blocks(old: Any, schema: str, where: str) -> Iterator[NewBlock]:
    def lists(column: str, rows: str) -> dict[int, list[Any]]:
        return dict(old.execute(f"SELECT number, list({column}) FROM {rows} WHERE {where} GROUP BY 1").fetchall())

    chunks = lists("data ORDER BY rowid", f"{schema}.chunks")
    terms = lists("term", f"(FROM {schema}.fresh UNION ALL FROM {schema}.terms)")
    for key, *fields, number in old.execute(f"FROM {schema}.blocks WHERE {where} ORDER BY number").fetchall():
        block = Block(key, Partition.parse(schema).retention, *fields)
        yield NewBlock(block, b"".join(chunks[number]), terms.get(number, ()))
