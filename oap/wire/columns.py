"""Protobuf to columns, and back."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import polars as pl
import ptars
import pyarrow as pa


@cache
def _handler(message: Any) -> Any:
    config = ptars.PtarsConfig(use_large_string=True, use_large_binary=True, use_large_list=True)
    return ptars.HandlerPool([message.DESCRIPTOR.file], config).get_for_message(message.DESCRIPTOR)


def decode(
    data: pl.Series, message: Any, counts: Sequence[int] = (), watch: Callable[[int], None] = lambda _: None
) -> pl.DataFrame:
    """One row for each serialized message. Enums are numbers, and an absent message field is null.

    It takes so many `counts` at a time, and tells `watch` their decoded size. Raises ValueError if any does not parse.
    """
    records, pieces, start = data.rechunk().to_arrow().cast("binary"), [], 0
    for count in counts or [len(records)]:
        pieces.append(_decode(records.slice(start, count), message))
        watch(pieces[-1].get_total_buffer_size())
        start += count
    return pl.DataFrame(pa.Table.from_batches(pieces)).rechunk()


def _decode(records: pa.Array, message: Any) -> pa.RecordBatch:
    try:
        return _handler(message).array_to_record_batch(records)
    except BaseException as error:
        # A panic in Rust is no Exception.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(str(error)) from error


def encode(rows: pl.DataFrame, message: Any) -> pl.Series:
    """The reverse of `decode`, for one row or more. A field may have no column."""
    (batch,) = rows.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest()).to_batches()
    return pl.Series("data", _handler(message).record_batch_to_array(batch))
