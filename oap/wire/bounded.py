"""Decodes what strangers send. Two bytes on the wire can be a whole span, and a hundred bytes in columns."""

from typing import Any

import polars as pl
from google.protobuf.message import DecodeError

from oap.errors import TooLargeError
from oap.wire.columns import decode

PIECE_BYTES = 512 << 10
"""Small enough to decode before its size is known."""
SPARE_BYTES = 16 << 20
GROWTH = 4
MAX_FIELDS = 3_000_000
"""In a record longer than a piece: those that it has, and those that its messages could have."""


def decode_bounded(data: pl.Series, message: Any) -> pl.DataFrame:
    """As `decode`. Raises `TooLargeError` once the columns are out of proportion to the bytes."""
    sizes = data.bin.size().cast(pl.Int64)
    for record in data.filter(sizes > PIECE_BYTES):
        check_fields(record, message.DESCRIPTOR)
    room = SPARE_BYTES + GROWTH * float(sizes.sum())

    def watch(size: int) -> None:
        nonlocal room
        if (room := room - size) < 0:
            raise TooLargeError(f"decoded, it takes over {SPARE_BYTES >> 20} MiB plus {GROWTH} times its length")

    # Each piece has a fixed cost, and a large batch comes with a large memory budget.
    piece = min(max(PIECE_BYTES, int(sizes.sum()) // 5), 4 * PIECE_BYTES)
    return decode(data, message, (sizes.cum_sum() // piece).rle().struct["len"].to_list(), watch)


def check_fields(data: bytes, descriptor: Any, most: int = 0) -> None:
    """Walks the wire format, and builds nothing. Raises ValueError where it cannot go on."""
    at, fields, within = 0, 0, [(len(data), descriptor)]
    most = most or MAX_FIELDS

    def number() -> int:
        nonlocal at
        value = 0
        for shift in range(0, 70, 7):
            value |= (data[at] & 127) << shift
            at += 1
            if data[at - 1] < 128:
                break
        return value

    while at < len(data):
        while at >= within[-1][0]:
            within.pop()
        try:
            field, form = divmod(number(), 8)
            length = number() if form in (0, 2) else {1: 8, 5: 4}.get(form, 0)
        except IndexError:
            raise ValueError("the record is cut short") from None
        known = within[-1][1].fields_by_number.get(field) if form == 2 and field < 2**29 else None
        if known and known.message_type:
            within.append((at + length, known.message_type))
            fields += len(known.message_type.fields)
        elif form:
            at += length
        if (fields := fields + 1) > most:
            raise TooLargeError(f"a message of {len(data)} bytes has over {most} fields")


def parses(data: bytes, message: Any) -> bool:
    try:
        message.FromString(data)
    except DecodeError:
        return False
    return True
