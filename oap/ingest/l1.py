"""L1: merges states in memory, across batches, until they are committed."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import polars as pl

from oap.errors import TooLargeError, UnavailableError
from oap.ingest.output import Handler, Output
from oap.l2 import codec
from oap.l2.head import Head, Pending, StageMark
from oap.l2.writer import draft_work
from oap.metrics.states import Table, gather, merge, new_numbering, pack, stack
from oap.model import tables
from oap.services.storage import NewBlock
from oap.threads import Threads

ENTITY_BYTES = 200
_FAILURES = (Exception, pl.exceptions.PanicException)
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


class L1:
    def __init__(self, new_output: Callable[[str], Output]) -> None:
        self._make_output, self._entities = new_output, new_numbering()
        self._rows: dict[Table, list[pl.DataFrame]] = defaultdict(list)
        self._deferred: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._blocks: list[NewBlock] = []
        self._behind: tuple[Future[bool], Callable[[], None]] | None = None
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
        postponed: list[Callable[[], None]] | None = [] if overlap else None
        output = self._attempt(kind, batch.drop("lane") if "lane" in batch else batch, handler, postponed)
        self.settle()
        if output is None:
            parts = list(batch.iter_slices((batch.height + 1) // 2))
        elif "lane" in batch and output.refused and batch["lane"].n_unique() > 1:
            # A refusal does not say whose record it was.
            parts = batch.partition_by("lane")
        else:
            if "lane" in batch:
                stored = (pl.len().cast(pl.Int64) - output.refused.total()).clip(0)
                fates = {"time": pl.lit(output.now), "stored:sum": stored, "refused:sum": pl.len() - stored}
                output.states(tables.LANES, batch.group_by(entity="lane").agg(**fates))
            if postponed is None:
                self._add(output)
            else:
                again = partial(self.handle, kind, batch, handler)
                self._behind = _SECOND.submit(self._finish, output, postponed), again
            return
        del output, postponed
        for part in parts:
            self.handle(kind, part, handler)

    def settle(self) -> None:
        """Waits for the second thread. A batch that failed there is handled again, to find the record at fault."""
        if self._behind:
            (finishing, again), self._behind = self._behind, None
            if not finishing.result():
                again()

    def _finish(self, output: Output, postponed: list[Callable[[], None]]) -> bool:
        try:
            while postponed:
                postponed.pop(0)()
        except _FAILURES:
            return False
        self._add(output)
        return True

    def _attempt(
        self, kind: str, batch: pl.DataFrame, handler: Handler, postponed: list[Callable[[], None]] | None
    ) -> Output | None:
        """None if it fails for several records. The failed attempt's memory is then free."""
        output = self._new_output(kind)
        if postponed is not None:
            output.postpone = postponed.append
        try:
            handler(batch, output)
        except (UnavailableError, OSError):
            # No record's fault.
            raise
        except _FAILURES as error:
            if batch.height > 1:
                return None
            reason = "too_large" if isinstance(error, TooLargeError) else "failed"
            if reason == "failed" and not self.refused[kind, reason]:
                log.warning("A %s record could not be analysed", kind, exc_info=True)
            if postponed:
                postponed.clear()
            output = self._new_output(kind)
            output.refuse(reason, [f"{type(error).__name__}: {error}" if reason == "failed" else str(error)])
        return output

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

    def _add(self, output: Output) -> None:
        for table, frames in output.rows.items():
            gather(held := self._rows[table], frames)
            self.rows_in += sum(frame.height for frame in frames)
            # Text is a view into its batch, and would keep all of that in memory.
            if pl.String in held[-1].dtypes:
                held[-1] = held[-1].with_columns(pl.col(pl.String) + "")
        for name, frames in output.deferred.items():
            self._deferred[name] += frames
        self._blocks += output.blocks
        self.refused.update({(output.kind, reason): count for reason, count in output.refused.items()})
        self.oddities.update({(output.kind, oddity): count for oddity, count in output.oddities.items()})
        self.size = self._measure()
