"""A node's view of storage: documents, leases, cached blocks, and patience with outages."""

import logging
import random
import threading
import time
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, TypeVar

import orjson
import polars as pl
from cachetools import LRUCache

from oap.errors import UnavailableError
from oap.l2 import codec
from oap.l2.head import Head, Pending
from oap.model.time import now
from oap.resources import Budget
from oap.services.storage import Block, Scan, Storage

T = TypeVar("T")
LEASE_MS = 15_000
_HEAD = "head"
log = logging.getLogger(__name__)


class StaleError(Exception):
    """A fold has replaced what the head in hand names."""


def cached_size(frame: pl.DataFrame) -> int:
    return int(frame.estimated_size()) + 300 * frame.width


class Store:
    """Methods block, and raise `UnavailableError` unless run through `patiently`."""

    def __init__(self, storage: Storage, node: str, budget: Budget | None = None) -> None:
        self.storage, self.node, self.budget = storage, node, budget or Budget()
        self._failing: dict[object, str] = {}
        self.closing = threading.Event()
        self._cache: LRUCache[Any, tuple[Any, int]] = LRUCache(self.budget.cache, getsizeof=lambda entry: entry[1])
        self._cache_lock, self._head_lock = threading.Lock(), threading.Lock()
        self._head: tuple[str | None, Head] = (None, Head())
        self._written: str | None = None
        self._is_shared, self._read_at = False, -inf
        self._leases: dict[str, int] = {}

    @property
    def outage(self) -> str | None:
        """Why a patient call is waiting, if any is. Reads may work while writes do not."""
        return next(iter(self._failing.copy().values()), None)

    def patiently(self, call: Callable[[], T]) -> T:
        """Repeats the call through an outage, until the server stops."""
        pause, this = 0.1, object()
        try:
            while True:
                try:
                    return call()
                except UnavailableError as error:
                    if not self._failing and not self.closing.is_set():
                        log.warning("Storage is unavailable; retrying, and nothing is lost: %s", error)
                    self._failing[this], pause = str(error), min(pause * 2, 3)
                    if self.closing.wait(pause * random.uniform(0.5, 1)):
                        raise
        finally:
            # At the stop an outage stays one, so that nothing more is tried.
            if not self.closing.is_set() and self._failing.pop(this, None) is not None and not self._failing:
                log.info("Storage is available again")

    def head(self, trust_seconds: float = 0) -> Head:
        """The latest. It is shared: do not change it.

        While only this node writes it, what was read within `trust_seconds` is not read again.
        """
        version, head = self._head
        is_own = version is not None and version == self._written and not self._is_shared
        return head if is_own and time.monotonic() < self._read_at + trust_seconds else self._read_head()[1]

    def change_head(self, change: Callable[[Head], bool]) -> bool:
        """Offers `change` a copy of the latest head until that is stored, or until `change` says no."""
        with self._head_lock:
            # A lone writer knows the head already.
            fresh = self._is_shared
            version, head = self._read_head() if fresh else self._head
            attempt = 0
            while True:
                began = time.monotonic()
                draft = Head.model_construct(**{k: v.copy() if k != "fold" else v for k, v in head})
                if change(draft):
                    if stored := self.storage.swap(_HEAD, draft.model_dump_json().encode(), version):
                        self._head, self._is_shared, self._written = (stored, draft), version != self._written, stored
                        return True
                    if fresh:
                        # Writers that collided would collide again.
                        time.sleep(random.uniform(0, min(1, (time.monotonic() - began) * 2 ** min(attempt + 1, 5))))
                elif fresh:
                    return False
                (version, head), fresh, attempt = self._read_head(), True, attempt + 1

    def document(self, key: str) -> Any:
        """A small JSON document, or None."""
        found = self.storage.get(key)
        return orjson.loads(found.data) if found else None

    def update(self, key: str, change: Callable[[Any], T]) -> T:
        """Replaces a document with what `change` makes of it. `change` runs again if another node wrote first."""
        while True:
            found = self.storage.get(key)
            content = change(orjson.loads(found.data) if found else None)
            data = orjson.dumps(content)
            if (found and found.data == data) or self.storage.swap(key, data, found.version if found else None):
                return content

    def leads(self, task: str) -> bool:
        """Takes or renews the task's lease. A frozen node may still think it leads: guard writes by version too."""
        if self._leases.get(task, 0) - now() < LEASE_MS // 2:

            def take(lease: Any) -> Any:
                taken = lease and lease["node"] != self.node and lease["until"] > now()
                return lease if taken else {"node": self.node, "until": now() + LEASE_MS}

            lease = self.update(f"lease-{task}", take)
            self._leases[task] = lease["until"] if lease["node"] == self.node else 0
        return self._leases[task] > 0

    def release_leases(self) -> None:
        for task in [task for task, until in self._leases.items() if until > now()]:
            self.update(f"lease-{task}", lambda lease: lease | {"until": 0} if lease["node"] == self.node else lease)

    def read(self, blocks: Sequence[Block]) -> list[bytes]:
        found = self.storage.read(blocks) if blocks else []
        present = [data for data in found if data is not None]
        if len(present) < len(found):
            raise StaleError
        return present

    def frames(self, blocks: Sequence[Block], most: float = inf) -> list[pl.DataFrame]:
        """Decoded, through the cache, which keeps those that it lacked unless they take over `most` bytes."""
        return self._cached(blocks, codec.decode, cached_size, most)

    def bundles(self, pending: Sequence[Pending]) -> list[dict[str, bytes]]:
        return self._cached([p.block for p in pending], codec.unbundle, lambda parts: sum(map(len, parts.values())))

    def parts(self, pending: Sequence[Pending], name: str) -> list[pl.DataFrame]:
        """One table of each bundle that has it."""
        with self._cache_lock:
            entries = {p: self._cache.get((p.id, name)) for p in pending}
        missing = [p for p, entry in entries.items() if entry is None]
        for p, parts in zip(missing, self.bundles(missing), strict=True):
            frame = codec.decode(parts[name]) if name in parts else None
            entries[p] = self._keep((p.id, name), frame, 2000 + (0 if frame is None else int(frame.estimated_size())))
        return [entry[0] for entry in entries.values() if entry and entry[0] is not None]

    def listing(self, scan: Scan, fold: int, *, fresh: bool) -> list[Block]:
        """Pages, through the cache: only a fold changes them, and expiry, which shows within a minute."""
        key = scan, fold, now() // 60_000
        with self._cache_lock:
            entry = None if fresh else self._cache.get(key)
        if entry is None:
            found = self.storage.scan(scan)
            if any(page.rank > fold for page in found) and self.head().fold != fold:
                raise StaleError
            entry = self._keep(key, found, 1000 + 500 * len(found))
        return list(entry[0])

    def _cached(
        self, blocks: Sequence[Block], decode: Callable[[bytes], T], size: Callable[[T], int], most: float = inf
    ) -> list[T]:
        with self._cache_lock:
            entries = {block.id: entry for block in blocks if (entry := self._cache.get(block.id))}
        missing = [block for block in blocks if block.id not in entries]
        values = zip(missing, map(decode, self.read(missing)), strict=True)
        new = {block.id: (value, size(value)) for block, value in values}
        if sum(bytes_ for _, bytes_ in new.values()) <= most:
            for key, entry in new.items():
                self._keep(key, *entry)
        entries |= new
        return [entries[block.id][0] for block in blocks]

    def _keep(self, key: object, value: T, size: int) -> tuple[T, int]:
        if size < self._cache.maxsize // 4:
            with self._cache_lock:
                self._cache[key] = value, size
        return value, size

    def _read_head(self) -> tuple[str | None, Head]:
        asked, found, known = time.monotonic(), self.storage.get(_HEAD), self._head
        if found is None:
            return None, Head()
        if found.version != known[0]:
            self._head = known = found.version, Head.model_validate_json(found.data)
        self._read_at = asked
        return known
