"""The server's modules in this process, with no port and no background work: for tests that need no server."""

from pathlib import Path

from oap.config import Config
from oap.l2 import fold
from oap.model.time import Step
from oap.offline import node as offline
from tests.server import ROOT


class Node(offline.Node):
    """Keyword arguments are environment variables. Write files into `folder`/rules before making one."""

    def __init__(self, folder, **variables):
        folders = {"SW_DATA_DIR": str(Path(folder) / "data"), "SW_RULES_DIR": str(Path(folder) / "rules")}
        super().__init__(Config(ROOT / "config.yml", folders | variables))

    def fold(self):
        """Moves all that is pending into pages."""
        while (head := self.store.head()).deltas or head.carried:
            assert fold.fold(self.store, self._writer, self.reader.calendar, head, settle=True)

    def values(self, metric, entity, start, end=None, step=Step.MINUTE):
        """In order of bucket, then of labels."""
        period = self.reader.calendar.period(step, start, end or start)
        rows = self.reader.snapshot().values(self.catalog.get(metric), period, [entity])
        return rows.sort("bucket", "labels")["value"].to_list()
