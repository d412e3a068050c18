"""Damaged input to our parsers gets a result or a clear error. `OAP_FUZZ_ROUNDS=50` tries fifty times as much."""

import gzip
import os
import random
import re
from typing import get_type_hints

import polars as pl
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field

from oap import manager, wire
from oap.config import Config
from oap.errors import OapError
from oap.metrics.catalog import Catalog
from oap.metrics.source import TAGS, Source
from oap.model import tables
from oap.model.ids import Scope
from oap.model.time import Step
from oap.services.analyzers import SNAPSHOT
from oap_modules.log_analyzer.lal import reader
from oap_modules.meter_analyzer.mal import read_rules
from tests.modules.query.asking import Asked, during
from tests.scripts import compiled, mutants
from tests.spans import T0, segment, span

ROUNDS = int(os.environ.get("OAP_FUZZ_ROUNDS", "1"))
SIGNS = [*"()[]{}'\"\\,.:;*&!|<>=-?%#\n\t\0é\ufeff", "9" * 30, "9" * 5000, "(" * 300, "1e999", "-1", "0", "${", "\\u"]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Asked(tmp_path_factory.mktemp("fuzz")) as node:
        node.ingest("segment", [segment(span(at=minute * Step.MINUTE)) for minute in (0, 0, 2)])
        yield node


def damaged(sources, count, signs=SIGNS):
    """A number or a few characters give way to something that parsers find hard."""
    dice = random.Random(1)
    for _ in range(count * ROUNDS):
        text = dice.choice(sources)
        start = dice.randrange(len(text))
        places = [(start, start + dice.choice([0, 1, 1, 4]))] * 2 + [m.span() for m in re.finditer(r"\d+", text)][:2]
        start, end = dice.choice(places)
        yield text[:start] + dice.choice(signs) + text[end:]


def test_oal(tmp_path):
    source = Source("S", Scope.SERVICE, {"n": pl.Int64, "text": pl.String, "ok": pl.Boolean, "tags": TAGS})
    row = {"entity": "e", "time": 1, "n": 3, "text": "x", "ok": True, "tags": [{"key": "k", "value": "7"}]}
    rows = pl.DataFrame([row], source.empty.collect_schema())
    rules = [
        'm = from(S.n).filter(text like "%x").filter(n in [1, 3]).percentile2(10);',
        'm = from((str->long)S.tag["k"]).filter(n > 2).histogram(100, 20); // why',
        'm = from(S.*).filter(text != "y").rate(ok == true, n <= 3.5); disable(segment);',
        'm = from(S.*).labelAvg(tag["k"], n);',
    ]
    (tmp_path / "rules").mkdir()
    (tmp_path / "shipped.oal").touch()
    outcomes = set()
    for text in [*damaged(rules, 100), *mutants(rules, 50 * ROUNDS)]:
        (tmp_path / "rules/mine.oal").write_text(text)
        (catalog := Catalog(tmp_path / "rules")).add_rules(tmp_path / "shipped.oal", source)
        try:
            catalog.load()
        except OapError as error:
            outcomes.add("refused" if re.search(r"mine\.oal:\d+: ", str(error)) else str(error))
        else:
            made = catalog.states(source, rows, [pl.col("time").alias("bucket")])
            outcomes.update("ran" if states.collect().height <= 1 else text for _, states in made)
    assert outcomes == {"refused", "ran"}


def test_mal_and_lal(tmp_path):
    mal = "m.tagMatch('a', 'b{1,2}').tag({t -> t.x = \"${t.a.substring(1, 2)}\"}).sum(['service']).rate('PT1M')"
    mal = f"({mal} * 10.5).service(['service'], Layer.GENERAL)"
    lal = "filter {\n text { regexp $/(?<n>\\d{1,3})/$ }\n if (parsed.n as Integer > 5) { abort {} }\n sink {} }"
    for read, key, part, source in ((read_rules, "metricsRules", "exp", mal), (reader("UTC"), "rules", "dsl", lal)):
        rules = [{"name": f"n{number}", part: text} for number, text in enumerate([source, *damaged([source], 40)])]
        file = compiled(read, tmp_path / "mine.yaml", {key: rules})
        assert file.rules and file.problems and len(file.rules) + len(file.problems) == len(rules)


def test_mqe(node):
    expressions = [
        "round(avg(service_percentile{p='50,99'}) / 3, 2) >= bool 1",
        "top_n(service_cpm, 5, des, attr0='GENERAL')",
        "top_n_of(top_n(service_cpm, 2, des), top_n(service_sla, 3, des), 2, asc)",
        "sort_values(relabels(service_percentile, p='50,75', q='a,b'), 1, des, avg)",
        "increase(service_cpm, 2) % 7 + view_as_seq(rate(service_sla, 1), service_cpm) * 10",
        "sort_label_values(aggregate_labels(service_percentile, sum(p)) - 1, asc, p)",
    ]
    texts = [*damaged(expressions, 80), *mutants(expressions, 40 * ROUNDS)]
    results = [node.evaluate(text, during(0, 3)) for text in texts]
    assert {(one["type"] == "UNKNOWN", bool(one["error"])) for one in results} == {(True, True), (False, False)}


def test_the_settings_file(tmp_path):
    sources = ["core:\n  selector: ${SW_CORE:default}\n  default: {restPort: &p 1, timeZone: 'UTC', gRPCPort: *p}\n"]
    signs = [*SIGNS, "!!set ", "!!binary ", "!!int ", "!!bool ", "!!timestamp ", "&a [*a]", "<<: ", "? [a]"]
    model, outcomes = get_type_hints(manager.load("core.default"))["settings"], set()
    for text in damaged(sources, 150, signs):
        (tmp_path / "c.yml").write_text(text)
        try:
            config = Config(tmp_path / "c.yml", {}, alone=True)
            outcomes.update(type(config.settings(name, config.selector(name), model)) for name in config.modules())
        except OapError as error:
            outcomes.add("c.yml" in str(error) or str(error))
    assert outcomes == {True, model}


def test_every_variable(tmp_path):
    dice, outcomes = random.Random(1), set()
    values = ["", " ", "-1", "0", "9" * 30, "nan", "inf", "é", "\udcff", "a,b", "a:b", "{", "[1]", "../..", "x" * 300]
    (tmp_path / "c.yml").touch()
    for name in manager.installed():
        model = get_type_hints(manager.load(name))["settings"]
        for key, variable in model.variables().items():
            for value in dice.sample(values, min(len(values), 3 * ROUNDS)):
                config = Config(tmp_path / "c.yml", {variable: value}, alone=True)
                try:
                    outcomes.add(type(config.settings(*name.split("."), model)) is model)
                except OapError as error:
                    outcomes.add("refused" if re.search(f"{name}|{variable}", str(error)) else (key, value, str(error)))
    assert outcomes == {True, "refused"}


TEXTS = [
    "",
    "shop",
    "shop",
    "GENERAL",
    "é\0😀",
    "x" * 300,
    "-1",
    "NaN",
    "{",
    '{"logic-span":true}',
    "/a/1?b",
    "a.-_",
]
TEXTS += ["db.type", "db.statement", "http.status_code", "x-le", "transmission.latency", "datasource", "service.name"]
TEXTS += ["le", "name", "status", "cache.type", "mq.topic", "http.route", "server.address", "server.port", "db.system"]
WIDTHS = {Field.CPPTYPE_INT32: 31, Field.CPPTYPE_ENUM: 31, Field.CPPTYPE_UINT32: 32, Field.CPPTYPE_INT64: 63}


def any_fields(descriptor, dice, depth=0):
    """A message that parses, with extreme values among likely ones."""

    def value(field):
        name = field.name.lower()
        if field.message_type:
            return any_fields(field.message_type, dice, depth + 1)
        if field.type == Field.TYPE_BYTES:
            return dice.randbytes(dice.choice([{"trace_id": 16}.get(name, 8)] * 9 + [0, 3]))
        if field.type == Field.TYPE_STRING:
            return dice.choice(TEXTS)
        if field.type == Field.TYPE_BOOL:
            return dice.random() < 0.5
        if field.cpp_type in (Field.CPPTYPE_DOUBLE, Field.CPPTYPE_FLOAT):
            return dice.choice([0, 1, 2.5, -1, 1e308, 5e-324, float("inf"), float("-inf"), float("nan")])
        bits = WIDTHS.get(field.cpp_type, 64)
        if bits > 32 and ("time" in name) and dice.random() < 0.9:
            return (T0 + dice.randrange(1000)) * (10**6 if "nano" in name else 1)
        return dice.choice([0, 0, 1, 1, 2, 2, 3, 5, 2**bits - 1, *([-1, -(2**bits)] if bits % 2 else [])])

    def values(field):
        if field.message_type and field.message_type.GetOptions().map_entry:
            return {dice.choice(TEXTS): dice.choice(TEXTS)}
        return [value(field) for _ in range(dice.randint(1, 2))] if field.is_repeated else value(field)

    fields = dice.sample(list(descriptor.fields), len(descriptor.fields))
    return {field.name: values(field) for field in fields if depth < 8 and dice.random() < 0.9}


MESSAGES = {
    "segment": "SegmentObject",
    "jvm": "JVMMetricCollection",
    "clr": "CLRMetricCollection",
    "management": "InstanceProperties",
    "meter": "MeterDataCollection",
    "log": "LogData",
    "event": "Event",
    SNAPSHOT: "ThreadSnapshot",
    "profile-progress": "ProfileTaskFinishReport",
    "go-profile": "pprof.Profile",
    "otlp-traces-kafka": "otlp.TraceRequest",
    "otlp-metrics-kafka": "otlp.MetricsRequest",
    "otlp-logs-kafka": "otlp.LogsRequest",
}


def test_records_with_any_values_are_committed_and_folded(node):
    dice = random.Random(1)
    for kind in [*MESSAGES] * ROUNDS:
        message = wire.message(MESSAGES[kind])
        records = [message(**any_fields(message.DESCRIPTOR, dice)).SerializeToString() for _ in range(15)]
        if kind == "go-profile":
            records = [wire.message("GoProfileData")(taskId="t", payload=gzip.compress(one)) for one in records]
        l1 = node.ingest(kind, records, b"register-")
        assert l1.rows_in and not l1.refused[kind, "failed"], kind
    node.fold()
    assert not [row for row in node.reader.snapshot().states(tables.REJECTS, whole=True)["entity"] if "failed" in row]
