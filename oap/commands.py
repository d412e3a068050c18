"""The commands that run or inspect the server itself."""

import asyncio
import datetime as dt
import gc
import json
import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
import uvloop

from oap.access import Access
from oap.client import Client, client_option, json_option, local_settings, local_url
from oap.config import Config, locate, packaged
from oap.errors import OapError
from oap.files import noting_reads
from oap.manager import Manager, settings_of
from oap.offline import skywalking
from oap.process import JsonFormatter, ProcessSettings, set_up
from oap.terminal import print_table, printable

COLLECT_SECONDS = 30
STOP_SECONDS = 22
log = logging.getLogger("oap")
config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    callback=lambda _context, _parameter, path: locate(path),
    help="The settings.  [default: ./config.yml, if there is one]",
)


def prepare(path: Path) -> Manager:
    """Checks settings and rules, and starts nothing."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    for package in ("oap", "oap_modules"):
        logging.getLogger(package).setLevel(logging.INFO)
    config = Config(path, os.environ)
    if config.is_skywalkings:
        raise OapError(
            f"{path} is SkyWalking's, and oap does not run on it; `oap check` lists what to put in a config.yml"
        )
    # The manager reports a wrong value, along with all others.
    with suppress(OapError):
        set_up(config.settings("core", "default", ProcessSettings, partly=True))
    with noting_reads() as read:
        try:
            manager = Manager(config)
        except OapError as error:
            raise OapError(*error.args, *_survey(config, read, error.args)) from None
    _survey(config, read, ())
    if ignored := config.ignored():
        log.warning("Ignoring variables that no module in use reads: %s", ", ".join(ignored))
    return manager


def _rules_folder(config: Config) -> Path:
    settings: Any = config.settings("core", "default", settings_of("core.default"))
    return Path(settings.rules_dir)


def _survey(config: Config, read: set[Path], problems: Sequence[str]) -> list[str]:
    """Warns of what nothing has read in the rules folder. Gives a summary if several of its files have problems."""
    with suppress(OapError, OSError):
        folder = _rules_folder(config)
        # After a wrong setting, a module may not have come to read its files.
        if not all(problem.startswith(str(folder)) for problem in problems):
            return []
        if unread := [f"{path.relative_to(folder)}{'/' * path.is_dir()}" for path in _unread(folder, read)]:
            log.warning("Nothing reads these in %s: %s", folder, ", ".join(unread))
        own = sorted(path.relative_to(folder.absolute()) for path in read if path.is_relative_to(folder.absolute()))
        broken = [str(name) for name in own if any(problem.startswith(f"{folder / name}:") for problem in problems)]
        if len(broken) > 1:
            return [f"mend or remove {len(broken)} of the {len(own)} files read from {folder}: {', '.join(broken)}"]
    return []


def _unread(folder: Path, read: set[Path]) -> Iterator[Path]:
    for path in sorted(folder.glob("[!.]*")):
        if not any(one.is_relative_to(path.absolute()) for one in read):
            yield from [path] if path.is_file() or any(path.glob("[!.]*")) else ()
        elif path.is_dir():
            yield from _unread(path, read)


@click.command()
@config_option
def serve(config: Path) -> None:
    """Run the server.

    Agents report to port 11800, and the console is at http://localhost:12800. Variables such as SW_CORE_REST_PORT,
    or a config.yml, change the settings. Your rules go in the folder `rules`, and data in `data`.
    """

    async def run() -> None:
        stopping = asyncio.Event()

        def stop() -> None:
            stopping.set()
            _end_in_time()

        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop)
        manager = prepare(config)
        # Not before Polars is imported, whose own handler would abort the work in hand.
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, stop)
        # Records are short-lived and form no cycles: frequent collections would double the cost of reading Kafka.
        gc.freeze()
        gc.set_threshold(100_000)
        _collect_cycles()
        await manager.run(stopping)

    os.umask(0o077)
    try:
        uvloop.run(run())
    except OapError as error:
        if not any(isinstance(handler.formatter, JsonFormatter) for handler in logging.getLogger().handlers):
            raise
        log.error("%s", error)
        raise SystemExit(1) from None


def _collect_cycles() -> None:
    """By the clock too, since the collector counts objects, and one table can hold many megabytes."""
    gc.collect()
    asyncio.get_running_loop().call_later(COLLECT_SECONDS, _collect_cycles)


def _end_in_time() -> None:
    """A thread that waits for a hung server cannot be interrupted, and ending is safe at any moment."""

    def end() -> None:
        log.warning("Ending after %d s without waiting for the rest; what was answered OK is kept", STOP_SECONDS)
        os._exit(0)

    timer = threading.Timer(STOP_SECONDS, end)
    timer.daemon = True
    timer.start()


@click.command()
@config_option
def check(config: Path) -> None:
    """Check settings and rules, offline. Exits with 1 if something is wrong.

    \b
    To see what carries over from SkyWalking's config folder:
      SW_RULES_DIR=/opt/skywalking/config oap check
    """
    given = Config(config, os.environ)
    with suppress(OapError):
        given = given if given.is_skywalkings else Config(_rules_folder(given) / "application.yml", os.environ)
    if given.is_skywalkings:
        theirs = Config(given.path, os.environ, alone=True)
        click.echo(f"{theirs.path} holds SkyWalking's settings, which oap does not read.")
        for line in skywalking.describe(theirs, Config(packaged(), {})):
            click.echo(printable(line))
    providers = prepare(config).providers.values()
    if problems := [problem for provider in providers for problem in provider.problems()]:
        raise OapError(*problems)
    click.echo(f"{config}: the settings and rules of {len(providers)} modules are valid")


@click.command()
@config_option
def modules(config: Path) -> None:
    """Print the modules that are on, in boot order."""
    rows = ((row["module"], row["provider"], ", ".join(row["requires"])) for row in prepare(config).graph())
    print_table(("module", "provider", "requires"), rows)


@click.command()
@client_option
@json_option
def rejects(client: Client, as_json: bool) -> None:
    """Show what was refused, and why."""
    found = client.request("/status/rejects")
    if as_json:
        click.echo(json.dumps(found, indent=2))
    elif not found:
        click.echo("Nothing was refused.")
    else:
        rows = []
        for one in found:
            first = (one["kind"], one["reason"], one["count"], f"{dt.datetime.fromtimestamp(one['last'] / 1000):%F %T}")
            rows += [(*(first if n == 0 else ("",) * 4), example) for n, example in enumerate(one["examples"][:3])]
        print_table(("kind", "reason", "count", "last", "examples"), rows)


@click.command()
@config_option
@click.option("--read", is_flag=True, help="With the token that only reads, in place of the admin token.")
@click.option("--url", envvar="OAP_URL", metavar="URL", help="The address at which browsers reach the server.")
def login(config: Path, read: bool, url: str | None) -> None:
    """Print a link that opens the console with a token. Run it beside the server, with its settings."""
    settings, access = local_settings(config), Access.READ if read else Access.ADMIN
    link = f"{Client(url or local_url(settings)).url}/"
    if settings.needs_token(access):
        if not (tokens := settings.tokens(access)):
            raise OapError(f"{settings.made_file(access)} is missing: a server writes it once it reaches its storage")
        link += f"#token={quote(tokens[0], safe='')}"
    click.echo(link)
