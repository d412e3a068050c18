"""What a store does: it keeps immutable blocks and a few versioned documents, and reads neither."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import StrEnum
from typing import IO, NamedTuple

from oap.errors import OapError
from oap.modules import Module


class Retention(StrEnum):
    """How long a block is kept."""

    RECORDS = "records"
    METRICS = "metrics"
    YEARS = "years"
    """Sparse data that outlives the rest. Not partitioned by day."""
    WORK = "work"
    """Kept until deleted. Not partitioned by day."""


class Block(NamedTuple):
    """Describes a stored run of bytes."""

    id: str
    """Unique in the store."""
    retention: Retention
    table: str
    writer: str
    commit: int
    start: int = 0
    """Epoch ms. `start` and `end` are inclusive and lie in one UTC day, the block's day."""
    end: int = 0
    rank: int = 0
    first: str = ""
    """`first` and `last` bound the block's keys, inclusive, in byte order. Records have their peaks in `first`."""
    last: str = ""


class NewBlock(NamedTuple):
    block: Block
    data: bytes
    terms: Sequence[int] = ()
    """Unsigned 32-bit hashes by which a scan finds the block. One may repeat."""


class Order(StrEnum):
    NEWEST = "newest"
    OLDEST = "oldest"
    HIGHEST = "highest"

    @property
    def field(self) -> str:
        """Of a block, by which it sorts."""
        return {Order.NEWEST: "end", Order.OLDEST: "start", Order.HIGHEST: "rank"}[self]

    @property
    def descends(self) -> bool:
        return self is not Order.OLDEST


class Scan(NamedTuple):
    """Selects the blocks that meet every condition given."""

    retention: Retention
    table: str | None = None
    during: tuple[int, int] | None = None
    """Overlaps `start` to `end`."""
    keys: tuple[str, str] | None = None
    """Overlaps `first` to `last`."""
    terms: Sequence[int] = ()
    """Has all of them."""
    min_rank: int | None = None
    after_commit: tuple[str, int] | None = None
    """Is by this writer, with a greater commit number."""
    order: Order = Order.NEWEST
    limit: int | None = None


class Document(NamedTuple):
    data: bytes
    version: str


class Storage(ABC):
    """Every method blocks, and may be called from any thread at any time.

    `UnavailableError` means that the call may or may not have had its effect, and is safe to repeat.
    Any other `OapError` (wrong credentials, a newer format) stops the server.
    """

    @abstractmethod
    def get(self, key: str) -> Document | None:
        """Sees every `swap` that has returned, on any node."""

    @abstractmethod
    def swap(self, key: str, data: bytes, version: str | None) -> str | None:
        """Durably writes the document if it still has `version` (None: is absent). Gives the new version, or None."""

    @abstractmethod
    def put(self, blocks: Sequence[NewBlock]) -> None:
        """Returns once all are durable. Repeating a call that failed stores no block twice."""

    @abstractmethod
    def read(self, blocks: Sequence[Block]) -> list[bytes | None]:
        """Sees every `put` that has returned; None for a block that is gone. Uses `id`, `retention` and `start`."""

    @abstractmethod
    def refresh(self, retention: Retention) -> None:
        """Makes `scan` see every `put` that has returned, on any node."""

    @abstractmethod
    def scan(self, scan: Scan) -> list[Block]:
        """Complete or an error, never partial. For METRICS and YEARS, each day is seen as of one moment."""

    @abstractmethod
    def delete(self, blocks: Sequence[Block]) -> None:
        """Blocks that are already gone are no error."""

    @abstractmethod
    def drop(self, retention: Retention, before: int) -> None:
        """Removes the blocks of every UTC day that ends at or before this time."""

    @abstractmethod
    def size(self) -> int:
        """Bytes in use on disk."""

    def backup(self, out: IO[bytes]) -> None:
        """Writes the whole store, as of one moment. `out` cannot seek."""
        raise OapError("only the embedded store has backups; use your cluster's snapshots")


STORAGE = Module("storage", Storage)
