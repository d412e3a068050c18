from unittest.mock import patch

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from oap.l2 import codec
from oap.metrics import states
from oap.metrics.states import compact, merge, pack, stack, unpack

SCHEMA = {"entity": pl.String, "bucket": pl.Int64, "key": pl.Int64, "n:sum": pl.Int64, "n:min": pl.Int64}
rows = st.tuples(st.sampled_from("ab"), st.integers(0, 1), st.integers(0, 2), *[st.integers(-9, 9)] * 2)


@given(st.lists(st.tuples(st.lists(rows, min_size=1, max_size=6), st.booleans()), min_size=1, max_size=4))
def test_merging_stored_parts_equals_merging_all_even_if_their_rules_differ(parts):
    stored, expected = [], {}
    for part, has_sum in parts:
        frame = pl.DataFrame(part, SCHEMA, orient="row")
        stored.append(codec.decode(codec.encode(pack(merge(frame if has_sum else frame.drop("n:sum"))))))
        for *keys, added, least in part:
            total, lowest = expected.get(tuple(keys), (0, least))
            expected[tuple(keys)] = (total + added * has_sum, min(lowest, least))
    merged = merge(unpack(stored)).iter_rows(named=True)
    assert {(r["entity"], r["bucket"], r["key"]): (r.get("n:sum", 0), r["n:min"]) for r in merged} == expected


@given(st.lists(st.tuples(st.lists(rows, min_size=1, max_size=9), st.booleans()), min_size=1, max_size=6))
def test_merging_in_parts_or_along_the_way_gives_the_same(parts):
    def sorted_rows(frame):
        return sorted(frame.select(pl.col(sorted(frame.columns)).exclude("n:sum"), total(frame)).rows())

    def total(frame):
        return pl.col("n:sum").fill_null(0) if "n:sum" in frame else pl.lit(0)

    frames = [pl.DataFrame(part, SCHEMA, orient="row").drop([] if has_sum else "n:sum") for part, has_sum in parts]
    whole, held = sorted_rows(merge(stack(frames))), []
    with patch.multiple(states, PART_ROWS=2, MERGE_ROWS=2):
        for frame in frames:
            held.append(frame)
            compact(held)
        assert sorted_rows(merge(stack(frames))) == sorted_rows(merge(stack(held))) == whole
        assert merge(stack(frames).select("key", "n:min")).height == stack(frames)["key"].n_unique()
    assert sum(frame.height for frame in held[1:]) <= max(2, held[0].height)
