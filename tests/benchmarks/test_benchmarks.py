import json
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.load import Shape, Total
from benchmarks.report import Figure, Report
from benchmarks.traffic import Traffic
from oap.wire import message
from tests.server import ROOT
from tests.services.fetch import jdk
from tests.services.support import program


@pytest.mark.parametrize("shape", [Shape(), Shape(3, 3, 1), Shape(2000, 8000, 300)])
def test_totals_are_those_of_the_segments(shape):
    load, totals, spans = Traffic(shape).make("segment", 100), Counter(), Counter()
    for segment in map(message("SegmentObject").FromString, load.records):
        totals[Total("service_cpm", segment.service)] += 1
        spans[segment.traceId] += len(segment.spans)
        for span in segment.spans:
            assert segment.spans[-1].startTime <= span.startTime < span.endTime <= segment.spans[-1].endTime
            if span.operationName.startswith("Mysql"):
                totals[Total("database_access_cpm", span.peer, normal=False)] += 1
    assert load.totals == totals
    assert load.samples and all(spans[sample.trace] == sample.size for sample in load.samples)


def test_saved_figures_merge_and_misses_are_marked(tmp_path):
    path = tmp_path / "results.json"
    Report(path).add("shape", "cpu", "skywalking", [Figure("CPU", 99.9, "µs", (10, 6))])
    for store in ("embedded", "elasticsearch"):
        Report(path).add("shape", "cpu", store, [Figure("CPU", 10, "µs", (10, 6))])
    Report(path).add("shape", "disk", "embedded", [Figure("", None)])
    assert Report(path).markdown().splitlines()[-2:] == [
        "| CPU | 99.9 µs | 10.0 µs | 9.9x (target 10x), **miss** | 10.0 µs | 9.9x (target 6x) |",
        "| disk |  | **wrong** |  |  |  |",
    ]


@pytest.mark.server
def test_a_tiny_run_gives_right_answers(tmp_path):
    jdk(), program("mvn", "Maven")
    tiny = ["--store", "embedded", "--records", "600", "--services", "4", "--seconds", "1", "--questions", "2"]
    command = [sys.executable, "-m", "benchmarks", "headline", "http-segments", "steady-200", "cores", *tiny]
    run = subprocess.run([*command, "--results", tmp_path / "results.json"], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    (scenarios,) = json.loads((tmp_path / "results.json").read_text()).values()
    assert len(scenarios) == 12
    assert all(figure["value"] is not None for one in scenarios.values() for figure in one["embedded"])
    assert "| CPU per segment, Kafka |" in run.stdout
