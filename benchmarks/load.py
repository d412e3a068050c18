"""Records to send, and what a server must say once it has them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Shape:
    services: int = 50
    agents: int = 200
    """Dealt out to the services in turn."""
    spans: int = 5
    endpoints: int = 40
    recorded: bool = False
    """Segments are those of real agents."""


class Total(NamedTuple):
    """The sum of a metric's minute values."""

    expression: str
    service: str
    instance: str | None = None
    normal: bool = True
    callee: str | None = None


class Sample(NamedTuple):
    """A trace to look up, with its number of spans or of logs."""

    trace: str
    service: str
    size: int


@dataclass
class Load:
    kind: str
    records: list[bytes] = field(default_factory=list)
    agents: list[int] = field(default_factory=list)
    """Who sends each record."""
    totals: Counter[Total] = field(default_factory=Counter)
    """How much each must grow."""
    samples: list[Sample] = field(default_factory=list)
    count: int = 0

    def add(self, other: "Load") -> None:
        """Takes on what `other` expects, without its records."""
        self.count += other.count
        self.totals.update(other.totals)
        self.samples += other.samples[-1:]
