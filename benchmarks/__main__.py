"""The command: `python -m benchmarks --help`."""

import logging
import os
import re
import resource
import signal
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import click
import grpc

from benchmarks.api import QueryError
from benchmarks.load import Shape
from benchmarks.recorded import SERVICES
from benchmarks.report import STORES, Figure, Report
from benchmarks.run import Plan, Run, WrongError
from benchmarks.scenarios import HEADLINE, LONG, SCENARIOS, start
from benchmarks.systems import Oap, SkyWalking, System
from tests.services.servers import Elasticsearch8, Kafka

SETS = {"headline": HEADLINE, "all": SCENARIOS.keys() - LONG, "start": ()}
_Count = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([*SETS, *SCENARIOS]))
@click.option("--skywalking", type=click.Path(exists=True, path_type=Path), help="A folder with config/ and oap-libs/.")
@click.option("--store", "stores", type=click.Choice([*STORES, "none"]), multiple=True, default=STORES, help="Ours.")
@click.option("--results", type=click.Path(path_type=Path), help="A JSON file to merge the figures into.")
@click.option("--records", type=_Count, default=200_000, help="Segments in a backlog; other loads are shares of it.")
@click.option("--services", type=click.IntRange(1, 9000), default=50)
@click.option("--agents", type=click.IntRange(1, 9000), help="[default: 4 for each service]")
@click.option("--spans", type=click.IntRange(1, 1000), default=5, help="In each segment.")
@click.option("--recorded", is_flag=True, help="Records three real agents' segments, and replays those.")
@click.option("--seconds", type=_Count, default=60, help="Of a steady stream, and of idling.")
@click.option(
    "--transport", type=click.Choice(["Kafka", "gRPC"], False), default="Kafka", help="Of streams and probes."
)
@click.option("--stored", default=0, help="Segments to have stored before the queries.")
@click.option("--days", type=click.IntRange(0, 7), default=0, help="Spreads those over so many past days.")
@click.option("--questions", type=click.IntRange(2), default=30, help="Queries of each kind.")
def main(
    names: tuple[str, ...],
    skywalking: Path | None,
    stores: tuple[str, ...],
    results: Path | None,
    records: int,
    services: int,
    agents: int | None,
    spans: int,
    recorded: bool,
    seconds: int,
    transport: str,
    stored: int,
    days: int,
    questions: int,
) -> None:
    """Runs the named scenarios (by default the headline set) and prints a table. Fails if our answers are wrong."""
    if days and stored <= records:
        raise click.UsageError("--days needs a --stored above --records")
    agents = agents or min(4 * services, 9000)
    shape = Shape(SERVICES, SERVICES, recorded=True) if recorded else Shape(min(services, agents), agents, spans)
    plan = Plan(shape, records, seconds, transport, stored, questions, days)
    wanted = {one for name in names or ["headline"] for one in SETS.get(name, [name])}
    report, is_right = Report(results), True
    # It logs each retry while a new broker sets up its groups.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    # So that the servers are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Each agent has a connection.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if chosen := [name for name in STORES if name in stores] + ["skywalking"] * bool(skywalking):
        with ExitStack() as stack:
            kafka, engine = stack.enter_context(Kafka(jvm=("-Xmx1g",))), None
            for name in chosen:
                if name != "embedded" and not engine:
                    settings = {"action.destructive_requires_name": "false"}
                    # It refuses writes if it finds fewer cores than it started with.
                    cores = f"-XX:ActiveProcessorCount={len(os.sched_getaffinity(0))}"
                    engine = stack.enter_context(Elasticsearch8(settings, ("-Xms2g", "-Xmx2g", cores)))
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="oap-benchmark-")))
                if skywalking and engine and name == "skywalking":
                    _measure(SkyWalking(skywalking, folder, kafka, engine), plan, wanted, report)
                else:
                    is_right &= _measure(Oap(name, folder, kafka, engine), plan, wanted, report)
    click.echo(report.markdown())
    sys.exit(0 if is_right else 1)


def _measure(system: System, plan: Plan, wanted: set[str], report: Report) -> bool:
    """Says whether every answer was right."""
    shape, is_right = plan.shape, True
    spans = "recorded" if shape.recorded else shape.spans
    title = f"{shape.services:,} services, {shape.agents:,} agents, {spans} spans, backlogs of {plan.records:,}"
    if plan.days:
        title += f", {plan.stored:,} stored over {plan.days} days"
        system.env["SW_CORE_RECORD_DATA_TTL"] = plan.days + 1
    with closing(Run(system, plan)) as run, closing(system):
        for name, scenario in {"start": start, **{n: s for n, s in SCENARIOS.items() if n in wanted}}.items():
            try:
                figures = list(scenario(run))
                run.say(f"{name}: {', '.join(f'{figure.value:.4g} {figure.unit}' for figure in figures)}")
            except (WrongError, QueryError, grpc.RpcError, OSError) as error:
                figures, is_right = [Figure("", None)], False
                run.say(f"{name} is wrong: {error}\n{_complaints(system)}")
            report.add(title, name, system.name, figures)
    return is_right


def _complaints(system: System) -> str:
    lines = [line[:300] for line in system.process.output().splitlines() if re.search("Error|ERROR|WARN", line)]
    return "\n".join(lines[-5:])


main()
