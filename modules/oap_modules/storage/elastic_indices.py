"""The names and shapes of our indices."""

from base64 import b64encode
from collections.abc import Sequence
from struct import pack, unpack
from typing import Any

import orjson

from oap.errors import OapError
from oap.services.storage import NewBlock, Retention, Scan
from oap_modules.storage.elastic_client import Client, ElasticSettings
from oap_modules.storage.partitions import DATED, DAY_MS, Partition

FORMAT_VERSION = 1
DOCUMENTS = "documents"
MISSING = "index_not_found_exception"
LAST_DAY = 2_932_896
"""The end of the year 9999."""
BLOCK_FIELDS = {
    **{name: {"type": "keyword", "doc_values": False} for name in ("table", "writer", "first", "last")},
    **{name: {"type": "long"} for name in ("commit", "start", "end", "rank")},
    "terms": {"type": "integer", "doc_values": False},
    # What a scan gives back, so that it never loads the stored data.
    "block": {"type": "keyword", "index": False},
}


class Indices:
    """Writes go through an alias, with `require_alias`, so that the cluster never makes an index up."""

    def __init__(self, client: Client, settings: ElasticSettings) -> None:
        self._client, self._settings = client, settings
        # The only dot ends the namespace, so that no prefix is the start of another.
        self.prefix = f"oap-{settings.namespace.lower().replace('.', '~')}."

    def name(self, part: Partition | str) -> str:
        return f"{self.prefix}{part}"

    def alias(self, part: Partition | str) -> str:
        return f"{self.prefix}write.{part}"

    def pattern(self, scan: Scan) -> str:
        """A wildcard, for which a missing index is no error."""
        if scan.during is None or scan.retention not in DATED:
            return f"{self.prefix}{scan.retention}*"
        days = (min(max(time // DAY_MS, 0), LAST_DAY) for time in scan.during)
        first, last = (self.name(Partition(scan.retention, day)) for day in days)
        while not last.startswith(first):
            first = first[:-1]
        return f"{first}*"

    def existing(self) -> list[str]:
        """Their names after the prefix. Refuses a newer format."""
        found = self._client.request("GET", f"/{self.prefix}*/_mapping?filter_path=*.mappings._meta.format")
        for name, index in found.items():
            if index["mappings"]["_meta"]["format"] > FORMAT_VERSION:
                raise OapError(f"index {name} has a newer format than this oap reads ({FORMAT_VERSION}); upgrade oap")
        return [name.removeprefix(self.prefix) for name in found if name.startswith(self.prefix)]

    def create(self, part: Partition | str) -> None:
        is_records = isinstance(part, Partition) and part.retention == Retention.RECORDS
        settings = {
            # With one shard, a search sees the index as of one moment.
            "number_of_shards": self._settings.shards if is_records else 1,
            "auto_expand_replicas": f"0-{self._settings.replicas}",
            "refresh_interval": "60s",
            "translog.durability": "request",
        }
        if isinstance(part, Partition) and part.retention != Retention.WORK:
            # Wins back what base64 adds. Leaving fields out of `_source` would take more disk, not less:
            # the engine then keeps a second, whole copy for recovery until it merges the segment.
            settings["codec"] = "best_compression"
        mappings: dict[str, Any] = {
            "_meta": {"format": FORMAT_VERSION},
            "dynamic": "strict",
            "properties": {"data": {"type": "binary"}} | ({} if part == DOCUMENTS else BLOCK_FIELDS),
        }
        body = {"settings": settings, "mappings": mappings, "aliases": {self.alias(part): {}}}
        self._client.request("PUT", f"/{self.name(part)}", body, unless="resource_already_exists_exception")


def _signed(terms: Sequence[int]) -> tuple[int, ...]:
    return unpack(f"{len(terms)}i", pack(f"{len(terms)}I", *terms))


def source(new: NewBlock) -> bytes:
    fields = {name: value for name, value in new.block._asdict().items() if name in BLOCK_FIELDS}
    block = orjson.dumps(tuple(new.block)).decode()
    return orjson.dumps(fields | {"block": block, "terms": _signed(new.terms), "data": b64encode(new.data).decode()})


def search(scan: Scan) -> dict[str, Any]:
    equal: list[tuple[str, Any]] = [("terms", term) for term in _signed(scan.terms)]
    ranges: list[tuple[str, str, Any]] = []
    if scan.table is not None:
        equal.append(("table", scan.table))
    if scan.during:
        ranges += [("end", "gte", scan.during[0]), ("start", "lte", scan.during[1])]
    if scan.keys:
        ranges += [("last", "gte", scan.keys[0]), ("first", "lte", scan.keys[1])]
    if scan.min_rank is not None:
        ranges.append(("rank", "gte", scan.min_rank))
    if scan.after_commit:
        equal.append(("writer", scan.after_commit[0]))
        ranges.append(("commit", "gt", scan.after_commit[1]))
    filters = [{"term": {field: value}} for field, value in equal]
    filters += [{"range": {field: {bound: value}}} for field, bound, value in ranges]
    return {
        "query": {"bool": {"filter": filters}},
        "sort": [{scan.order.field: "desc" if scan.order.descends else "asc"}],
        "stored_fields": "_none_",
        "docvalue_fields": ["block"],
    }
