"""L1: merges states in memory, across batches, until they are committed."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from traceback import format_exc
from typing import NamedTuple

import polars as pl

from oap.errors import TooLargeError, UnavailableError
from oap.ingest.output import Handler, Output
from oap.l2 import codec
from oap.l2.head import Head, Pending, StageMark
from oap.l2.writer import draft_work
from oap.metrics.states import Table, compact, merge, new_numbering, pack, stack
from oap.model import tables
from oap.services.storage import NewBlock
from oap.threads import Threads

ENTITY_BYTES = 200
_SECOND = Threads(1, "l1")
log = logging.getLogger(__name__)


class Flush(NamedTuple):
    """What one commit adds to the store."""

    blocks: list[NewBlock]
    deltas: list[Pending]
    inputs: dict[str, Pending]

    def list_in(self, head: Head) -> None:
        head.deltas += self.deltas
        for name, pending in self.inputs.items():
            stage = head.stages.get(name, StageMark())
            head.stages[name] = stage._replace(inputs=(*stage.inputs, pending))


class _Failure(NamedTuple):
    """Text, since the error itself would keep the failed attempt's tables."""

    reason: str
    detail: str
    traceback: str


class L1:
    def __init__(self, new_output: Callable[[str], Output]) -> None:
        self._make_output, self._entities = new_output, new_numbering()
        self._rows: dict[Table, list[pl.DataFrame]] = defaultdict(list)
        self._deferred: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._blocks: list[NewBlock] = []
        self._behind: tuple[Future[_Failure | None], Callable[[_Failure], None]] | None = None
        self.rows_in = self.rows_out = 0
        self.size = 0
        """Roughly, in bytes."""
        self.refused: Counter[tuple[str, str]] = Counter()
        self.oddities: Counter[tuple[str, str]] = Counter()

    def handle(self, kind: str, batch: pl.DataFrame, handler: Handler, *, overlap: bool = False) -> None:
        """A batch that fails is halved until the records at fault are refused alone.

        If it has the column `lane`, what becomes of each lane's records is counted. With `overlap`, a second thread
        applies the rules, makes the blocks and merges, until the next batch is analysed or `settle` is called.
        """
        output, narrow_down = self._new_output(kind), partial(self._narrow_down, kind, batch, handler)
        failure = _attempt(partial(handler, batch.drop("lane") if "lane" in batch else batch, output))
        self.settle()
        if not failure and "lane" in batch:
            if output.refused and batch["lane"].n_unique() > 1:
                # A refusal does not say whose record it was.
                del output
                for part in batch.partition_by("lane"):
                    self.handle(kind, part, handler)
                return
            stored = (pl.len().cast(pl.Int64) - output.refused.total()).clip(0)
            fates = {"time": pl.lit(output.now), "stored:sum": stored, "refused:sum": pl.len() - stored}
            output.states(tables.LANES, batch.group_by(entity="lane").agg(**fates))
        if not failure and overlap:
            self._behind = _SECOND.submit(self._add, output), narrow_down
        elif failure := failure or self._add(output):
            del output
            narrow_down(failure)

    def settle(self) -> None:
        """Waits for the second thread."""
        if self._behind:
            (adding, narrow_down), self._behind = self._behind, None
            if failure := adding.result():
                narrow_down(failure)

    def _narrow_down(self, kind: str, batch: pl.DataFrame, handler: Handler, failure: _Failure) -> None:
        if batch.height > 1:
            for half in batch.iter_slices((batch.height + 1) // 2):
                self.handle(kind, half, handler)
            return
        if failure.reason == "failed" and not self.refused[kind, failure.reason]:
            log.warning("A %s record could not be analysed\n%s", kind, failure.traceback)
        self.handle(kind, batch, lambda _, out: out.refuse(failure.reason, [failure.detail]))

    def _new_output(self, kind: str) -> Output:
        output = self._make_output(kind)
        output.entities = self._entities
        return output

    def _measure(self) -> int:
        frames = (frame for held in (self._rows, self._deferred) for frames in held.values() for frame in frames)
        rows = int(sum(frame.estimated_size() for frame in frames))
        # A new name gets the next number.
        entities: int = pl.Series([f"\0{self.rows_in}"], dtype=self._entities).to_physical()[0]
        return rows + ENTITY_BYTES * entities + sum(len(new.data) for new in self._blocks)

    def flush(self) -> Flush:
        self.settle()
        parts = {}
        while self._rows:
            table, frames = self._rows.popitem()
            merged = merge(stack(frames))
            self.rows_out += merged.height
            parts[table.spell()] = codec.encode(pack(merged))
        deltas = [draft_work(codec.bundle(parts))] if parts else []
        inputs = {name: draft_work(codec.encode(stack(frames))) for name, frames in self._deferred.items()}
        # Work comes first: the sweep finds a failed commit by it.
        blocks = [*(new for new, _ in (*deltas, *inputs.values())), *self._blocks]
        return Flush(blocks, [entry for _, entry in deltas], {name: entry for name, (_, entry) in inputs.items()})

    def _add(self, output: Output) -> _Failure | None:
        """All of it, or nothing if it fails."""
        # First, since it needs Python's lock least, and the next batch is being decoded under that.
        compact(*self._rows.values())
        if failure := _attempt(output.finish):
            return failure
        for table, frames in output.rows.items():
            self._rows[table] += frames
            self.rows_in += sum(frame.height for frame in frames)
        for name, frames in output.deferred.items():
            self._deferred[name] += frames
        self._blocks += output.blocks
        self.refused.update({(output.kind, reason): count for reason, count in output.refused.items()})
        self.oddities.update({(output.kind, oddity): count for oddity, count in output.oddities.items()})
        self.size = self._measure()
        return None


def _attempt(work: Callable[[], None]) -> _Failure | None:
    try:
        work()
    except (UnavailableError, OSError):
        # No record's fault.
        raise
    except TooLargeError as error:
        return _Failure("too_large", str(error), "")
    except (Exception, pl.exceptions.PanicException) as error:
        return _Failure("failed", f"{type(error).__name__}: {error}", format_exc().rstrip())
    return None
