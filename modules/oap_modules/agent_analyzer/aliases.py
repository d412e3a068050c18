"""Which instance answers at each network address."""

from time import monotonic

import polars as pl

from oap.ingest.output import Output
from oap.l2.reader import Reader
from oap.metrics.states import stamped, unstamped
from oap.model import ids, tables

REFRESH_SECONDS = 10


class Aliases:
    """A cache of `tables.ALIASES`, which also knows what this node has not committed yet."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._stored: dict[str, str] = {}
        self._recent: dict[str, str] = {}
        self._refresh_at = 0.0

    def learn(self, callees: pl.LazyFrame, out: Output) -> None:
        """From rows of address, instance_id and time. The latest wins."""
        by_address = callees.group_by(entity="address")
        latest = by_address.agg(pl.col("instance_id").max_by("time"), pl.col("time").max()).collect(engine="in-memory")
        state = stamped(pl.col("instance_id"), pl.col("time")).alias("instance:max")
        out.states(tables.ALIASES, latest.select("entity", "time", state))
        self._recent.update(latest.select("entity", "instance_id").iter_rows())

    def of(self, peers: pl.Series) -> pl.DataFrame:
        """A row for each distinct peer that has an alias."""
        if monotonic() >= self._refresh_at:
            stored = self._reader.look_up(tables.ALIASES)
            pairs = () if stored is None else stored.select("entity", unstamped(pl.col("instance:max"))).iter_rows()
            self._stored, self._recent = dict(pairs) | self._recent, {}
            self._refresh_at = monotonic() + REFRESH_SECONDS
        found = [(peer, self._recent.get(peer) or self._stored.get(peer)) for peer in peers.unique().to_list()]
        known = pl.DataFrame(found, {"peer": pl.String, "id": pl.String}, orient="row").drop_nulls()
        instance = pl.col("id")
        return known.select("peer", alias_service=ids.service_names(instance), alias_instance=ids.child_names(instance))
