import random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oap.errors import OapError
from oap.metrics.catalog import Catalog
from oap.metrics.functions import RANKS, Percentiles
from oap.metrics.source import TAGS, Source
from oap.model.ids import Name, Scope
from oap.model.time import Step
from tests.node import Node
from tests.spans import T0, segment, span

SHOP = Name("shop").id
CALLS = [
    span(name="/a", took=7, tags={"http.status_code": "200", "size": "10"}),
    span(name="/a/b", took=25, tags={"http.status_code": "404", "size": "x"}),
    span(name="/c", took=500, layer="MQ", isError=True, tags={"size": "5"}),
]
RULES = {
    "from(Service.latency).longAvg()": [177],
    "from(Service.latency).doubleAvg()": [532 / 3],
    "from(Service.latency).sum()": [532],
    "from(Service.latency).max()": [500],
    "from(Service.latency).minDouble()": [7],
    'from(Service.*).count().decorator("ServiceDecorator")': [3],
    "from(Service.*).percent(status == true)": [6666],
    "from(Service.*).rate(httpResponseStatusCode >= 400, type == RequestType.HTTP)": [5000],
    "from(Service.*).rate(status == true, latency > 9000L)": [0],
    "from(Service.latency).apdex(name, status)": [6666],
    "from(Service.latency).percentile2(10)": [20, 20, 500, 500, 500],
    "from(Service.latency).percentile(100)": [0, 0, 500, 500, 500],
    "from(Service.latency).filter(latency < 100).percentile2(10)": [0, 20, 20, 20, 20],
    "from(Service.latency).histogram(10, 3)": [1, 0, 1, 1],
    "from(Service.*).labelCount(type)": [2, 1],
    "from(Service.*).labelAvg(status, latency)": [500, 16],
    'from((str->long)Service.tag["size"]).sum()': [15],
    'from(Service.*).filter((str->int)tag["size"] > 5).count()': [1],
    'from(Service.*).filter(tag["http.status_code"] != null).count()': [2],
    'from(Service.*).filter(tag["http.status_code"] != "200").count()': [2],
    'from(Service.*).filter(endpointName like "/a%").count()': [2],
    'from(Service.*).filter(endpointName like "%b").filter(status != false).count()': [1],
    'from(Service.*).filter(endpointName in ["/a", "/c"]).count()': [2],
    "from(Service.*).filter(httpResponseStatusCode in [404, 500]).count()": [1],
    "from(Service.*).filter(type in [RequestType.MQ, RequestType.RPC]).count()": [1],
    'from(Service.*).filter(tags contain "size:5").count()': [1],
    'from(Service.*).filter(tags not contain "size:5").count()': [2],
    "from(Service.*).filter(layer == Layer.GENERAL).count()": [3],
    "from(Service.latency).filter(latency > 9000).sum()": [],
}


def write(folder, text, name="mine.oal"):
    (folder / "rules").mkdir(exist_ok=True)
    (folder / "rules" / name).write_text(text)


def test_every_function_and_filter(tmp_path):
    write(tmp_path, "".join(f"/* rule */ m{n} = {rule}; // {n}\n" for n, rule in enumerate(RULES)))
    with Node(tmp_path) as node:
        for call in CALLS:
            node.ingest("segment", [segment(call)])
        for step in (Step.MINUTE, Step.DAY):
            assert {rule: node.values(f"m{n}", SHOP, T0, step=step) for n, rule in enumerate(RULES)} == RULES
            node.fold()


def test_a_changed_rule_never_merges_with_the_old_one(tmp_path):
    seen = []
    for rule in ("latency).sum()", " latency ) . sum( )", "latency).filter(latency > 0).sum()"):
        write(tmp_path, f"service_cpm = from(Service.{rule};\ndisable(service_sla);")
        with Node(tmp_path) as node:
            node.ingest("segment", [segment(span(took=5))])
            node.fold()
            seen += node.values("service_cpm", SHOP, T0) + node.values("service_percentile", SHOP, T0)[:1]
            assert "service_sla" not in node.catalog.metrics()
    assert seen == [5, 5, 10, 5, 5, 5]


def test_all_errors_are_listed_with_file_and_line(tmp_path):
    errors = {
        "from(Servce.*).cpm()": "unknown source Servce; did you mean Service?",
        "from(Service.latncy).sum()": "Service has no attribute latncy; did you mean latency?",
        "from(Service.*).cmp()": "unknown function cmp; did you mean cpm?",
        "from(Service.*).longAvg()": "longAvg needs an attribute",
        "from(Service.name).sum()": "name is not a number",
        "from(Service.latency).percentile2(0)": "percentile2 takes a whole number above 0",
        "from(Service.*).filter(type == RequestType.HTPP).cpm()": "type is never HTPP; did you mean HTTP?",
        "from(Service.*).filter(name > 3).cpm()": "the types do not fit",
        "from(Service.*).cpm().cpm()": "only filter can come before the function",
    }
    write(tmp_path, "".join(f"m{n} = {rule};\n" for n, rule in enumerate(errors, 1)) + "m1 = from(Service.*).cpm();")
    write(tmp_path, "\nm = from(Service.* .cpm();", "syntax.oal")
    with pytest.raises(OapError) as raised:
        Node(tmp_path)
    expected = [f"mine.oal:{n}: m{n}: {message}" for n, message in enumerate(errors.values(), 1)]
    expected += ["mine.oal:10: m1: already defined at", "syntax.oal:2: unexpected '.' in column 20"]
    assert [(a, b) for a, b in zip(expected, raised.value.args, strict=True) if a not in b] == []


def test_a_rule_that_loads_also_runs(tmp_path):
    fields = {"n": pl.Int64, "text": pl.String, "ok": pl.Boolean, "kind": ("A", "B"), "tags": TAGS}
    source = Source("S", Scope.SERVICE, fields)
    row = {"entity": "e", "time": 1, "n": 3, "text": "x", "ok": True, "kind": 1, "tags": [{"key": "k", "value": "v"}]}
    rows = pl.DataFrame([row], source.empty.collect_schema())
    dice, outcomes = random.Random(1), []
    (tmp_path / "shipped.oal").touch()

    def operand():
        return dice.choice(["", "", "", "(str->long)"]) + dice.choice([*fields, 'tag["k"]'])

    def condition():
        sign = dice.choice(["==", "!=", ">", "like", "in", "contain"])
        return f"{operand()} {sign} " + dice.choice(["1", "1.5", '"x"', "true", "null", "K.A", '[1, "x"]'])

    for _ in range(300):
        function = dice.choice(["sum()", "cpm()", f"percent({condition()})", f"labelAvg({operand()}, {operand()})"])
        function = dice.choice([function, function, f"apdex({operand()}, {operand()})", "histogram(9, 2)"])
        write(tmp_path, f"m = from(S.{dice.choice([*fields, 'n', 'n', 'n'])}).filter({condition()}).{function};")
        catalog = Catalog(tmp_path / "rules")
        catalog.add_rules(tmp_path / "shipped.oal", source)
        try:
            catalog.load()
        except OapError as error:
            outcomes.append("mine.oal:1: m: " in str(error) and "refused")
        else:
            outcomes += [
                states.collect().height <= 1 and "ran"
                for _, states in catalog.states(source, rows, [pl.col("time").alias("bucket")])
            ]
    assert set(outcomes) == {"refused", "ran"}


@given(st.lists(st.integers(0, 300) | st.integers(0, 2**31), min_size=1, max_size=60))
def test_percentiles_are_within_1_ms_or_2_percent(latencies):
    function = Percentiles()
    rows = pl.LazyFrame({"value": latencies}).with_columns(entity=pl.lit("e"), bucket=0, labels=pl.lit("{}"))
    states = rows.with_columns(key=function.key(pl.col("value")), **function.state(pl.col("value")))
    found = function.finish(states).sort("labels").collect()["value"]
    for rank, value in zip(RANKS, found, strict=True):
        true = sorted(latencies)[max(1, (len(latencies) * rank + 50) // 100) - 1]
        assert abs(value - true) <= max(1, true * 0.02)
