"""Keeps names within their limits of length, and of number."""

import re
import threading
from collections.abc import Callable, Container, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from oap.ingest import grouping
from oap.ingest.known import OVERFLOW, Known
from oap.l2.reader import Reader
from oap.metrics.states import Table
from oap.model import ids, tables
from oap.model.time import Step, now

MAX_TAG_KEYS = 2000
_NONE: frozenset[str] = frozenset()
# A path step with a digit in it, unless it is a version such as v2.
_ID = re.compile(r"(?<=/)(?!v\d{1,2}(?:/|$))[^/\d]*\d[^/]*")


def _cut(name: str, units: int) -> str:
    """Counts UTF-16 units, as Java does."""
    if len(name) * 2 <= units:
        return name
    return name.encode("utf-16-le")[: units * 2].decode("utf-16-le", "surrogatepass").encode(errors="replace").decode()


def cut(names: pl.Series, units: int) -> pl.Series:
    long = names.filter(names.str.len_bytes() > units)
    return names.replace({name: _cut(name, units) for name in long.unique()}) if len(long) else names


class Limits(NamedTuple):
    """Instances and endpoints are counted for each service."""

    services: int
    peers: int
    instances: int
    endpoints: int


class Naming:
    """Its methods cut names and bound their number, so they may wait for storage. Null and empty names stay."""

    def __init__(self, reader: Reader, folder: Path, lengths: tuple[int, int, int], limits: Limits) -> None:
        self._reader = reader
        self.service_length, self.instance_length, self._endpoint_length = lengths
        self._grouping = grouping.follow(folder)
        self._lock = threading.Lock()
        nobody, entity = pl.lit(""), pl.col("entity")
        service, child = ids.service_names(entity), ids.child_names(entity)
        services = partial(self._stored, tables.SERVICES, nobody, pl.when(entity.str.ends_with(".1")).then(service))
        instances = partial(self._stored, tables.INSTANCES, service, child)
        endpoints = partial(self._stored, tables.ENDPOINTS, service, child, recent=False)
        tag_keys = partial(self._stored, tables.TAGS, nobody, entity)

        def peers() -> Iterator[tuple[str, str]]:
            yield from self._stored(tables.ALIASES, nobody, entity)
            for end in (0, 1):
                yield from self._stored(
                    tables.SERVICE_CALLS, nobody, ids.service_names(entity.str.split("-").list[end])
                )

        advice = f"Ids in paths become {{id}} first. Group them in {grouping.LIST}."
        self._services = Known("services", limits.services, "See maxServices.", services)
        self._peers = Known("peer addresses", limits.peers, "See maxPeers.", peers)
        self._instances = Known("instances", limits.instances, "See maxInstancesPerService.", instances)
        self._endpoints = Known("endpoint names", limits.endpoints, advice, endpoints)
        self._tag_keys = Known("tag keys to suggest", MAX_TAG_KEYS, "Any tag can still be searched for.", tag_keys)

    def services(self, names: pl.Series) -> pl.Series:
        return self._bound(self._services, names, self.service_length)

    def peers(self, addresses: pl.Series) -> pl.Series:
        """They name services too, but are counted apart, so that they cannot crowd out those that have an agent."""
        return self._bound(self._peers, addresses, self.service_length)

    def peer_instances(self, addresses: pl.Series, peers: pl.Series) -> pl.Series:
        """A peer is its own instance."""
        return cut(addresses, self.instance_length).zip_with(peers.ne_missing(OVERFLOW), peers)

    def tag_keys(self, entities: pl.Series) -> pl.Series:
        return self._bound(self._tag_keys, entities, 1000)

    def instances(self, services: pl.Series, names: pl.Series) -> pl.Series:
        """Here and in `endpoints`, `services` are names that have been through `services` or `peers`."""
        known, length = self._instances, self.instance_length
        return self._bound_each(known, services, names, lambda service, name: known.admit(service, _cut(name, length)))

    def endpoints(self, services: pl.Series, names: pl.Series) -> pl.Series:
        """Grouped too."""
        groups = self._grouping.get()
        return self._bound_each(self._endpoints, services, names, partial(self._endpoint, groups), groups)

    def senders(self, rows: pl.DataFrame) -> pl.DataFrame:
        """From a report's `service` and `serviceInstance`: service, instance, service_id and instance_id."""
        services = self.services(rows["service"])
        rows = rows.with_columns(services, instance=self.instances(services, rows["serviceInstance"]))
        rows = rows.with_columns(service_id=ids.services(pl.col("service")))
        return rows.with_columns(instance_id=ids.children(pl.col("service_id"), pl.col("instance")))

    def _bound(self, known: Known, names: pl.Series, length: int) -> pl.Series:
        with self._lock:
            new = (name for name in names.unique(maintain_order=True).to_list() if name not in known.names.get("", ()))
            changes = {name: final for name in new if name and (final := known.admit("", _cut(name, length))) != name}
        return names.replace(changes) if changes else names

    def _bound_each(
        self,
        known: Known,
        services: pl.Series,
        names: pl.Series,
        rename: Callable[[str, str], str],
        always: Container[str] = (),
    ) -> pl.Series:
        pairs = pl.DataFrame({"service": services, "name": names})
        distinct = pairs.drop_nulls().unique(maintain_order=True).group_by("service", maintain_order=True).all()
        with self._lock:
            changes = [
                (service, name, final)
                for service, own in distinct.iter_rows()
                if service in always or not known.names.get(service, _NONE).issuperset(own)
                for name in own
                if (service in always or name not in known.names.get(service, ()))
                and (final := rename(service, name)) != name
            ]
        if not changes:
            return names
        changed = pl.DataFrame(changes, ["service", "name", "final"], orient="row")
        joined = pairs.join(changed, on=["service", "name"], how="left", maintain_order="left")
        return joined["final"].fill_null(names).alias(names.name)

    def _endpoint(self, groups: dict[str, grouping.Patterns], service: str, name: str) -> str:
        name = _cut(name, self._endpoint_length)
        grouped = name and service in groups and groups[service].find(name)
        return grouped or self._endpoints.admit(service, name, self._template)

    def _template(self, name: str) -> str:
        return _cut(_ID.sub("{id}", name.partition("?")[0]), self._endpoint_length)

    def _stored(self, table: Table, owner: pl.Expr, name: pl.Expr, *, recent: bool = True) -> list[tuple[str, str]]:
        """`recent` means today and yesterday: instances and addresses come and go."""
        period = self._reader.calendar.period(Step.DAY, now() - Step.DAY, now() + Step.DAY) if recent else None
        if (rows := self._reader.look_up(table, period)) is None:
            return []
        return rows.select("entity").unique().select(owner=owner, name=name).drop_nulls().rows()
