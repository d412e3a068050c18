"""Tables as bytes: Arrow IPC under zstd."""

from collections.abc import Iterable
from typing import Any

import polars as pl
import pyarrow as pa
import zstandard


def encode(frame: pl.DataFrame) -> bytes:
    # The oldest level has no string views, which carry along the bytes of rows that were sliced away.
    stream = frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
    return _compress([stream.getbuffer()])[0]


def encode_slices(frame: pl.DataFrame, lengths: Iterable[int]) -> list[bytes]:
    """As `encode` of each. Polars takes ten times as long over a slice that has lists."""
    table, offset, streams = frame.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest()), 0, []
    for length in lengths:
        with pa.ipc.new_stream(stream := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table.slice(offset, length))
        streams.append(stream.getvalue())
        offset += length
    return _compress(streams)


def _compress(parts: list[Any]) -> list[bytes]:
    """In one call, which leaves Python's lock to other threads."""
    compressed = zstandard.ZstdCompressor(1).multi_compress_to_buffer(parts)
    return [compressed[number].tobytes() for number in range(len(parts))]


def decode(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(zstandard.decompress(data))


def bundle(parts: dict[str, bytes]) -> bytes:
    """Several encoded tables in one block, each of which decodes alone."""
    return pl.DataFrame({"name": list(parts), "data": list(parts.values())}).write_ipc_stream(None).getvalue()


def unbundle(data: bytes) -> dict[str, bytes]:
    return dict(pl.read_ipc_stream(data).iter_rows())
