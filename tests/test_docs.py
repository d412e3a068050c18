import re
import runpy
import shlex
import subprocess
import sys
import time
from types import ModuleType

import click
import pytest
from click.testing import CliRunner

from oap import manager
from oap.cli import oap
from oap_modules.jobs import plugins
from oap_modules.jobs.job import Result, Sample
from tests.modules.kafka_fetcher.support import Fetcher
from tests.server import ROOT, Server
from tests.services.servers import certificates
from tests.services.support import eventually
from tests.services.topics import Topics
from tests.spans import T0

PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
GENERATED = runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"]


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_a_reference_is_current(path):
    assert path.read_text(encoding="utf-8") == GENERATED[path](), "run `make docs`"


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []


def blocks(languages, pages=PAGES):
    pattern = rf"^ *```(?:{languages})\n(.*?)^ *```"
    return [block for page in pages for block in re.findall(pattern, PAGES[page], re.MULTILINE | re.DOTALL)]


def commands():
    """The arguments of each `oap` command that the docs show."""
    pattern = r"^ *(?:\$ )?(?:SW_\w+=\S+ )*(?:\.venv/bin/)?oap (.*)"
    return [shlex.split(line, comments=True) for line in re.findall(pattern, "".join(blocks("sh|console")), re.M)]


def run(*arguments, **variables):
    result = CliRunner().invoke(oap, arguments, env=variables, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_variable_exists():
    known = {name for provider in manager.installed() for name in manager.settings_of(provider).variables().values()}
    known |= set(re.findall(r"SW_\w+", (ROOT / "config.yml").read_text()))
    named = set(re.findall(r"\bSW_(?!AGENT_)\w*[A-Z]\b", "".join(PAGES.values())))
    assert named - known == set()


@pytest.mark.parametrize("arguments", commands(), ids=" ".join)
def test_a_command_has_the_options_shown(arguments):
    command, context = oap, click.Context(oap)
    while isinstance(command, click.Group):
        command, arguments = command.get_command(context, arguments[0]), arguments[1:]
    assert command.make_context("oap", list(arguments)).args == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks("yaml|oal", [page]) and page != "storage.md"])
def test_the_files_of_a_page_are_valid_and_pass_its_tests(page, tmp_path, operator):
    """A file's first line names it; a bare list is of jobs. Elasticsearch's role is in the storage tests."""
    variables = dict.fromkeys(("ZABBIX_TOKEN", "KAFKA_PASSWORD"), "x")
    variables |= {"SW_KAFKA_FETCHER": "default", "SW_AUDIT": "default"}
    if page == "kafka.md":
        _, certificate, key = certificates(tmp_path)
        (tmp_path / "client.pem").write_text(key.read_text() + certificate.read_text())
    for block in blocks("yaml|oal", [page]):
        if block.startswith("- "):
            block = f"# jobs.yml\nsecrets: {{shop-db: {{env: ZABBIX_TOKEN, hosts: ['*']}}}}\njobs:\n{block}"
        path = tmp_path / re.match(r"(?:#|//) (\S+)\n", block)[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block, encoding="utf-8")
        variables |= {"SW_JOBS_FILE": "jobs.yml"} if path.name == "jobs.yml" else {}
        if path.name.endswith("-test.yaml"):
            assert " passed, 0 failed" in run("test", path.name, **variables)
        else:
            assert "are valid" in run("check", **variables)


@pytest.mark.server
def test_the_questions_have_answers_on_the_demo(tmp_path, operator):
    server, command = Server(tmp_path), [sys.executable, "-m", "oap", "demo", "--serve"]
    with subprocess.Popen(command, cwd=tmp_path, env=server.env, stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert "Try:" in demo.stdout.readline()
            eventually(lambda: server.counter("oap_lag_records") == 0)
            trace = run("traces", "--errors", "-s", "payments", OAP_URL=server.http).split()[-1]
            for arguments in commands():
                # The plugin's metric is asked for in its own test.
                if arguments[0] in ("query", "traces", "logs") and "orders_revenue" not in arguments:
                    arguments = [trace if one == "ID" else one for one in arguments if one != "--follow"]
                    assert run(*arguments, OAP_URL=server.http), arguments
            last = {"start": time.strftime("%F %H", time.gmtime(time.time() - 3600)), "step": "HOUR"}
            last["end"] = time.strftime("%F %H", time.gmtime())
            for query in blocks("graphql"):
                answers = server.graphql(query, last=last).values()
                assert all(one and not (one.get("error") or one.get("errorReason")) for one in answers), query
        finally:
            demo.terminate()


def test_the_checker_of_the_jobs_page_marks_a_negative_value():
    (source,), plugin = blocks("python", ["jobs.md"]), ModuleType("example")
    exec(source, vars(plugin))
    check = plugins.load(plugin).checkers["negative"]
    results = (Result(None, None, samples=[Sample("{}", 0, number, None)]) for number in (-1, 0, None))
    assert list(map(check, results)) == ["below zero", None, None]


@pytest.mark.server
def test_the_producer_of_the_audit_page_is_counted(kafka, tmp_path):
    (source,) = blocks("python", ["audit.md"])
    program = f"class order: created = {T0}\n{source.replace('localhost:9092', kafka.address)}"
    Topics(kafka.address).create("chaperone-audit")
    with Fetcher(tmp_path, kafka.address, SW_NAMESPACE="", SW_AUDIT="default", SW_AUDIT_TIERS="producer") as server:
        subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
        report = f"/audit/report?topic=orders&from={T0}&to={T0 + 1}"
        eventually(lambda: [one["counts"] for one in server.get(report)["buckets"]] == [{"producer": 1}], 90)
