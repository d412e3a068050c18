"""What the library calls alone cost on the paths that miss a target: `python -m benchmarks.floors --help`."""

import cProfile
import pstats
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from benchmarks.api import Api
from benchmarks.growth import widened
from benchmarks.load import Load
from benchmarks.queries import KINDS
from benchmarks.report import STORES
from benchmarks.scenarios import GRPC_SHARES, NOUNS
from benchmarks.senders import GrpcSender
from benchmarks.traffic import Traffic
from oap.ingest.pipeline import RECORD_OVERHEAD
from oap.services.query import Graphql
from oap.threads import in_place
from tests.node import Node
from tests.services.servers import Elasticsearch8
from tests.services.support import Process, free_port

BACKLOG, QUESTIONS = 200_000, 30
LIBRARIES = {
    "Store": r"~.*(socket|sqlite3)",
    "Polars": r"~.*(polars|collect_all|concat_df|Py(DataFrame|Series|Lazy|Expr))",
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


def ingest(node: Node, load: Load) -> None:
    """In batches and commits of the sizes that a backlog has."""
    size = node.pipeline.batch_bytes // (len(load.records[0]) + RECORD_OVERHEAD)
    for half in (load.records[: load.count // 2], load.records[load.count // 2 :]):
        node.ingest(load.kind, half, size=size)
    node.fold()


def grpc_alone(traffic: Traffic, log: Path) -> None:
    """Loads of the benchmark's sizes, after one that opens the connections."""
    port = free_port()
    server = Process([sys.executable, "-m", "benchmarks.bare", port], log, {})
    click.echo("\n| gRPC and fsync alone | µs of CPU |\n| --- | --- |")
    with closing(GrpcSender(f"127.0.0.1:{port}")) as sender, ExitStack() as stack:
        stack.callback(server.kill)
        sender.send(traffic.make("jvm", 1000))
        for kind, share in GRPC_SHARES.items():
            load, [process] = traffic.make(kind, int(BACKLOG * share)), server.family()
            before = sum(process.cpu_times()[:2])
            sender.send(load)
            click.echo(f"| A {NOUNS[kind]} | {(sum(process.cpu_times()[:2]) - before) * 1e6 / load.count:.1f} |")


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
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        node = stack.enter_context(Node(folder, **variables))
        api, traffic, samples = LocalApi(node.service(Graphql)), Traffic(), {}
        for kind in ["segment"] * (stored // BACKLOG - 1) + ["log"]:
            samples[kind] = (load := traffic.make(kind, BACKLOG)).samples
            in_place(partial(ingest, node, load))
        click.echo(f"| Path | {' | '.join(LIBRARIES)} | Together |\n{'| --- ' * (len(LIBRARIES) + 2)}|")

        def backlog(name: str, load: Load) -> None:
            row(f"{name}, µs of CPU", 1e6 / load.count, partial(ingest, node, load), time.thread_time)

        backlog("A segment", traffic.make("segment", BACKLOG))
        for name, (kind, ask) in KINDS.items():
            for sample in samples[kind][QUESTIONS:]:
                ask(api, sample)
            questions = (ask(api, sample) for sample in samples[kind][:QUESTIONS])
            row(f"Query: {name}, ms", 1000 / QUESTIONS, partial(list, questions), time.perf_counter)
        backlog("A JVM report", traffic.make("jvm", BACKLOG // 2))
        backlog("A meter report", traffic.make("meter", BACKLOG // 10))
        backlog("A segment of 300 spans", Traffic(replace(traffic.shape, spans=300)).make("segment", BACKLOG // 50))
        wide = widened(traffic.shape)
        in_place(partial(ingest, node, wide.make("segment", BACKLOG)))
        backlog("A segment, ten times the entities", wide.make("segment", BACKLOG))
        grpc_alone(traffic, folder / "grpc.log")


if __name__ == "__main__":
    main()
