"""The server's modules in this process, with no port and no background work."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self, TypeVar, cast

import polars as pl

from oap.config import Config
from oap.errors import OapError
from oap.ingest.l1 import L1
from oap.ingest.pipeline import Pipeline
from oap.ingest.upkeep import Upkeep
from oap.l2.head import Head
from oap.l2.reader import Reader
from oap.l2.writer import Writer
from oap.manager import Manager
from oap.metrics.catalog import Catalog
from oap.model.time import now

S = TypeVar("S")


class Node:
    """Entering it opens the storage, and nothing else."""

    def __init__(self, config: Config) -> None:
        self.manager = Manager(config)
        self.pipeline, self.reader, self.catalog = self.service(Pipeline), self.service(Reader), self.service(Catalog)
        self.store = self.reader.store
        self._writer = Writer(self.store)
        self._upkeep = Upkeep(self.pipeline, self.reader, 0)

    def __enter__(self) -> Self:
        asyncio.run(self.manager.providers["storage"].start())
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run(self.manager.providers["storage"].stop())

    def service(self, interface: type[S]) -> S:
        for provider in self.manager.providers.values():
            if interface in provider.services:
                return cast(S, provider.services[interface])
        raise OapError(f"no module that is on provides {interface.__name__}")

    def ingest(
        self, kind: str, messages: Sequence[Any], key: bytes | None = None, received: int | None = None, size: int = 0
    ) -> L1:
        """Handles messages or bytes, as one batch or in batches of `size`; commits, runs the stages, gives the L1."""
        if kind not in self.pipeline.handlers:
            raise OapError(f"no module that is on handles {kind} records")
        data = pl.Series([m if isinstance(m, bytes) else m.SerializeToString() for m in messages], dtype=pl.Binary)
        batch = data.to_frame("data").with_columns(key=pl.lit(key, pl.Binary), received=received or now())
        l1 = L1(self.pipeline.new_output)
        for some in batch.iter_slices(size) if size else [batch]:
            l1.handle(kind, some, self.pipeline.handlers[kind])
        self.commit(l1)
        return l1

    def commit(self, l1: L1) -> None:
        flush = l1.flush()

        def publish(head: Head) -> bool:
            flush.list_in(head)
            return True

        if not self._writer.commit(flush.blocks, publish):
            raise OapError("the commit was refused")
        while any(stage.inputs for stage in self.store.head().stages.values()):
            self._upkeep.step(hurried=True)
