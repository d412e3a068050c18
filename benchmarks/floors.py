"""What the library calls alone cost on the paths that miss a target: `python -m benchmarks.floors --help`."""

import cProfile
import pstats
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import click
import polars as pl

from benchmarks.api import Api
from benchmarks.queries import KINDS
from benchmarks.report import STORES
from benchmarks.traffic import Traffic, now
from oap.ingest.l1 import L1
from oap.services.query import Graphql
from oap.threads import in_place
from tests.node import Node
from tests.services.servers import Elasticsearch8

BATCH, BACKLOG, QUESTIONS = 7000, 200_000, 30
LIBRARIES = {
    "Store": r"~.*(socket|sqlite3)",
    "Polars": r"~.*(polars|Py(DataFrame|Series|Lazy|Expr))",
    "ptars": r"~.*(ptars|MessageHandler)",
    "zstd": r"~.*Zstd",
}
"""Matches a function's file and name. "~" is compiled code."""


class LocalApi(Api):
    def __init__(self, graphql: Graphql) -> None:
        super().__init__("")
        self._graphql = graphql

    def ask(self, query: str, **variables: Any) -> Any:
        return next(iter(self._graphql.execute(query, variables)["data"].values()))


def row(name: str, scale: float, work: Callable[[], object], clock: Callable[[], float]) -> None:
    profile, spent = cProfile.Profile(clock), Counter[str]()
    in_place(partial(profile.runcall, work))
    for (file, _, function), (_, _, seconds, *_) in vars(pstats.Stats(profile))["stats"].items():
        for library, pattern in LIBRARIES.items():
            spent[library] += seconds * scale if re.match(pattern, f"{file} {function}") else 0
    click.echo(f"| {name} | {' | '.join(f'{one:.1f}' for one in (*map(spent.get, LIBRARIES), spent.total()))} |")


def ingest(node: Any, kind: str, records: list[bytes]) -> None:
    """In batches and commits of the sizes that a backlog has."""
    batch = pl.DataFrame({"data": records}).with_columns(key=pl.lit(None, pl.Binary), received=now())
    for tick in batch.iter_slices(BACKLOG // 2):
        l1 = L1(node.pipeline.new_output)
        for some in tick.iter_slices(BATCH):
            l1.handle(kind, some, node.pipeline.handlers[kind])
        node.commit(l1)
    node.fold()


@click.command()
@click.option("--store", type=click.Choice(STORES), default=STORES[0])
@click.option(
    "--stored", type=click.IntRange(2 * BACKLOG), default=800_000, help="Segments to have stored before the queries."
)
def main(store: str, stored: int) -> None:
    """Runs the server's code in this process, and adds up the time in each library's compiled functions."""
    with ExitStack() as stack:
        variables = {"SW_STORAGE": store}
        if store != "embedded":
            engine = stack.enter_context(Elasticsearch8({}, ("-Xms2g", "-Xmx2g")))
            variables["SW_STORAGE_ES_CLUSTER_NODES"] = engine.address
        node = stack.enter_context(Node(stack.enter_context(tempfile.TemporaryDirectory()), **variables))
        api, traffic, samples = LocalApi(node.service(Graphql)), Traffic(), {}
        for kind in ["segment"] * (stored // BACKLOG - 1) + ["log"]:
            samples[kind] = (load := traffic.make(kind, BACKLOG)).samples
            in_place(partial(ingest, node, kind, load.records))
        click.echo(f"| Path | {' | '.join(LIBRARIES)} | Together |\n{'| --- ' * (len(LIBRARIES) + 2)}|")
        backlog = partial(ingest, node, "segment", traffic.make("segment", BACKLOG).records)
        row("A segment, µs of CPU", 1e6 / BACKLOG, backlog, time.thread_time)
        for name, (kind, ask) in KINDS.items():
            for sample in samples[kind][QUESTIONS:]:
                ask(api, sample)
            questions = (ask(api, sample) for sample in samples[kind][:QUESTIONS])
            row(f"Query: {name}, ms", 1000 / QUESTIONS, partial(list, questions), time.perf_counter)


if __name__ == "__main__":
    main()
