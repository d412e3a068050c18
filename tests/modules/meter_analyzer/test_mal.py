import polars as pl
import pytest

from oap.files import parse_yaml
from oap.ingest.naming import Naming
from oap.services.meters import AGENT_BUCKETS
from oap_modules.meter_analyzer import labels, results
from oap_modules.meter_analyzer.families import Run
from oap_modules.meter_analyzer.mal import read_rules
from oap_modules.meter_analyzer.windows import Windows
from tests.node import Node
from tests.scripts import compiled, mutants
from tests.server import ROOT

FILE = """\
metricPrefix: my
expSuffix: service(['service'], Layer.GENERAL)
metricsRules:
  - name: good
  - name: bad
    exp: |
      a.sum(['service'])
        {}
"""


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (".incraese('PT1M')", "unknown function incraese; did you mean increase?"),
        (".rate('1m')", "'1m' is not a range"),
        (".retagByK8sMeta('a', K8sRetagType.Pod2Service, 'b', 'c')", "retagByK8sMeta is not supported"),
        (".histogram_percentile([50])", "histogram() must come before"),
        (".downsampling(MEAN)", "downsampling takes one of AVG"),
        (".service(['service'], Layer.GENERL)", "unknown layer GENERL; did you mean GENERAL?"),
        (".tag({ tags -> System.exit(1) })", "unknown name System"),
        (".tagMatch('a', '(')", "bad regular expression"),
        (".irate", "unknown function irate, or () is missing"),
        ("* * 2", "unexpected '*'"),
    ],
)
def test_an_error_names_file_line_and_construct(tmp_path, text, problem):
    file = compiled(read_rules, tmp_path / "mine.yaml", FILE.format(text))
    assert len(file.problems) == 1 and file.problems[0].startswith(f"{file.path}:8: my_bad: {problem}")


def test_a_damaged_rule_is_an_error_or_runs(tmp_path, count=150):
    files = [parse_yaml(path.read_text(), path) for path in sorted(ROOT.glob("tests/rules/config/meter-*/*"))]
    suffix = ".service(['service'], Layer.GENERAL)"
    sources = [f"({rule['exp']})" + suffix * ("expSuffix" in file) for file in files for rule in file["metricsRules"]]
    rules = [{"name": f"n{number}", "exp": source} for number, source in enumerate(mutants(sources, count))]
    file = compiled(read_rules, tmp_path / "mine.yaml", {"metricsRules": rules})
    assert len(file.rules) > count // 20 and len(file.rules) + len(file.problems) == count
    pairs = [{"key": key, "value": "1"} for key in ("service", "instance", "le", "zone", "name")]
    samples = pl.DataFrame({"rule": "r", "report": 0, "slot": [0, 1], "labels": [pairs] * 2, "time": 0, "value": 1.0})
    run = Run("", labels.encode(samples.cast({"time": pl.Int64})), Windows(None, 0))
    with Node(tmp_path) as node:
        for _, rule in file.rules:
            out = node.pipeline.new_output("")
            results.store([(rule, rule.family(run))], AGENT_BUCKETS, node.service(Naming), out)
            out.finish()
