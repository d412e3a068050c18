"""The head: the one document that says what is published."""

from typing import NamedTuple

from pydantic import BaseModel

from oap.services.storage import Block, Retention

WORK_TABLE = "work"
JOURNAL_LANE = "journal:"
"""How the name of a local journal's lane starts."""


class Position(NamedTuple):
    """How far a lane is read."""

    offset: int
    check: int = 0
    """Tells this lane from another of the same name."""
    time: int = 0
    """When the last record entered the lane: its watermark."""
    origin: int = 0
    """As `check`, but of the lane's first record: it tells a new lane from one that has lost its tail."""


class WriterMark(NamedTuple):
    commit: int
    newest: int
    """The latest time in what it wrote: it is remembered for as long as that is kept."""
    fenced: bool = False
    """Its unpublished blocks are swept, so it may publish no more."""


class Pending(NamedTuple):
    """A published block of work that waits to be folded or resolved."""

    id: str
    time: int
    size: int

    @property
    def block(self) -> Block:
        return Block(self.id, Retention.WORK, WORK_TABLE, "", 0, self.time, self.time)


class StageMark(NamedTuple):
    inputs: tuple[Pending, ...] = ()
    memory: Pending | None = None
    due: int | None = None


class Head(BaseModel):
    lanes: dict[str, Position] = {}
    writers: dict[str, WriterMark] = {}
    deltas: list[Pending] = []
    """States by minute that are in no page yet."""
    carried: list[Pending] = []
    """States by hour that are in minute pages, but not yet in hour and day pages."""
    stages: dict[str, StageMark] = {}
    fold: int = 0

    def has_published(self, block: Block) -> bool:
        return block.writer in self.writers and block.commit <= self.writers[block.writer].commit

    def work(self) -> list[Pending]:
        staged = (p for stage in self.stages.values() for p in (*stage.inputs, stage.memory) if p)
        return [*self.deltas, *self.carried, *staged]
