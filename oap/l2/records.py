"""Records are stored in blocks, and terms find the blocks."""

from array import array
from collections import defaultdict
from collections.abc import Sequence

import polars as pl
from isal.isal_zlib import crc32

from oap.l2 import codec
from oap.l2.writer import draft
from oap.model.time import Step
from oap.services.storage import Block, NewBlock, Retention

BLOCK_RECORDS = 256
BLOCK_BYTES = 1 << 20
HIGH_SHARE, HIGH_RECORDS = 64, 32
"""The highest 64th of each group in a batch goes into small blocks, since a search reads a block for each of them."""


def term(column: str, value: str | bool) -> int:
    """Finds the blocks in which an indexed column may have this value."""
    return crc32(f"{column}={str(value).lower() if isinstance(value, bool) else value}".encode(errors="replace"))


def tag_term(key: str, value: str) -> int:
    return term(f"tag:{key}", value)


def peak(block: Block, group: int) -> int:
    """No record of the group, given by its term, has a higher rank in this block."""
    return int(block.first.partition(_peak_key(group))[2].partition(" ")[0] or block.rank)


def _peak_key(group: int) -> str:
    """Short, so groups may share one."""
    return f" {group % 4096:03x}="


def _peaks(records: pl.DataFrame, column: str) -> dict[int, str]:
    """Of each block. Without them, one slow service would make its neighbours' searches read every block it is in."""
    highest: dict[int, dict[str, int]] = defaultdict(dict)
    for block, value, rank in records.group_by("block", column).agg(pl.col("rank").max()).sort("rank").iter_rows():
        highest[block][_peak_key(term(column, value))] = rank
    return {block: "".join(f"{key}{rank}" for key, rank in sorted(ranks.items())) for block, ranks in highest.items()}


def into_blocks(
    kind: str, records: pl.DataFrame, indexed: Sequence[str], tags: pl.DataFrame | None
) -> tuple[list[NewBlock], pl.DataFrame]:
    """Also gives each block's distinct tags, with its time."""
    rows = int(max(1, min(BLOCK_RECORDS, BLOCK_BYTES * records.height // records.estimated_size())))
    is_ranked, length = bool(indexed) and "rank" in records, pl.lit(rows)
    if is_ranked:
        is_high = (pl.col("rank").rank("ordinal", descending=True) <= pl.len() // HIGH_SHARE).over(indexed[0])
        length = pl.when(is_high).then(min(rows, HIGH_RECORDS)).otherwise(rows)
    day = pl.col("time") // Step.DAY
    # Like records together: they compress better, and a search reads fewer blocks.
    # Failures are few and often searched for: mixed in, they would be in nearly every block.
    apart = [day, pl.col("error"), "_length"] if "error" in indexed else [day, "_length"]
    ordered = records.with_row_index("row").with_columns(_length=length).sort(*apart, *indexed[:1], "time")
    ordered = ordered.with_columns(block=pl.struct(*apart, part=pl.int_range(pl.len()) // pl.col("_length")).rle_id())
    bounds = ordered.group_by("block", maintain_order=True).agg(
        pl.len(),
        start=pl.col("time").min(),
        end=pl.col("time").max(),
        rank=pl.col("rank").max() if "rank" in records else pl.lit(0),
    )
    if tags is None:
        tags = pl.DataFrame(schema={"row": pl.UInt32, "key": pl.String, "value": pl.String})
    block_of_row = ordered.select(pl.col("block").sort_by("row")).to_series()
    tags = tags.select("key", "value", block=block_of_row.gather(tags["row"])).unique()
    texts = pl.concat(
        [
            tags.select("block", text=pl.format("tag:{}={}", "key", "value")),
            *(ordered.select("block", c).unique().select("block", text=pl.format(c + "={}", c)) for c in indexed),
        ]
    ).drop_nulls()
    by_block = texts.group_by("block").agg(pl.col("text").cast(pl.Binary))
    # Packed, since as Python's numbers they would outweigh the blocks.
    terms = {n: array("I", map(crc32, own.to_list())) for n, own in zip(*by_block, strict=True)}
    peaks = _peaks(ordered.drop_nulls("rank"), indexed[0]) if is_ranked else {}

    encoded = codec.encode_slices(ordered.drop("row", "_length", "block"), bounds["len"])
    blocks = [
        draft(data, Retention.RECORDS, kind, terms.get(n, ()), start=start, end=end, rank=rank, first=peaks.get(n, ""))
        for data, (n, _, start, end, rank) in zip(encoded, bounds.iter_rows(), strict=True)
    ]
    return blocks, tags.select("key", "value", time=bounds["end"].gather(tags["block"]))
