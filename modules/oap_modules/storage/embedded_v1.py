"""Moves a store of format 1, a DuckDB file, into today's."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from oap.errors import OapError
from oap.resources import MIB, spare_disk
from oap.services.storage import Block, NewBlock, Storage
from oap_modules.storage.partitions import Partition

BLOCKS_AT_ONCE = 64
log = logging.getLogger(__name__)


def migrate(folder: Path, storage: Storage) -> None:
    """The old file goes last, so a start that is broken off does it again."""
    if (path := folder / "v1.duckdb").exists():
        import duckdb

        config: dict[str, Any] = {"autoinstall_known_extensions": False, "memory_limit": "128MiB", "threads": 1}
        try:
            with duckdb.connect(path, config=config) as old:
                _copy(old, folder, storage)
        except duckdb.Error as error:
            raise OapError(f"embedded store {path}: {str(error).splitlines()[0]}") from None
        path.unlink()
    # Release 0.1.0 knows a newer format only by such a name.
    with suppress(OSError):
        (folder / "v2.duckdb").touch()


def _copy(old: Any, folder: Path, storage: Storage) -> None:
    [(used,)] = old.execute("SELECT used_blocks * block_size FROM pragma_database_size()").fetchall()
    if (lacking := used - storage.size() - spare_disk(folder, 2)) > 0:
        raise OapError(f"moving {folder} to today's format needs {lacking // MIB + 1} MiB more of free disk")
    log.info("Moving the %d MiB in %s to today's format", used // MIB, folder)
    for key, data in old.execute("SELECT key, data FROM documents").fetchall():
        if not storage.swap(key, data, None) and (storage.get(key) or [None])[0] != data:
            raise OapError(f"{folder} holds two different stores: move away either v1.* or v2.*")
    for (name,) in old.execute("SELECT schema_name FROM duckdb_tables() WHERE table_name = 'blocks'").fetchall():
        [(first, last)] = old.execute(f"SELECT min(number), max(number) FROM {name}.blocks").fetchall()
        for at in range(first or 0, (last or 0) + 1, BLOCKS_AT_ONCE):
            storage.put(list(_blocks(old, name, f"number BETWEEN {at} AND {at + BLOCKS_AT_ONCE - 1}")))


def _blocks(old: Any, schema: str, where: str) -> Iterator[NewBlock]:
    contents: dict[int, bytearray] = defaultdict(bytearray)
    old.execute(f"SELECT number, data FROM {schema}.chunks WHERE {where}")
    while chunks := old.fetchmany(4096):
        for number, chunk in chunks:
            contents[number] += chunk
    both = f"FROM {schema}.fresh UNION ALL FROM {schema}.terms"
    terms = dict(old.execute(f"SELECT number, list(term) FROM ({both}) WHERE {where} GROUP BY 1").fetchall())
    for key, *fields, number in old.execute(f"FROM {schema}.blocks WHERE {where} ORDER BY number").fetchall():
        block = Block(key, Partition.parse(schema).retention, *fields)
        yield NewBlock(block, bytes(contents.pop(number)), terms.get(number, ()))
