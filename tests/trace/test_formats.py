"""A trace of each released format opens, whole. The samples never change."""

import json
from pathlib import Path

import pytest

from tensorsight.trace import open_run
from tensorsight.trace.codec import decode, encode
from tensorsight.trace.observed_log import ObservedLog
from tensorsight.trace.records import FORMAT_VERSION
from tensorsight.trace.summary import Summarizer

FORMATS = Path(__file__).with_name("formats")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_no_field_of_any_line_is_lost(version):
    lines = [line for path in (FORMATS / str(version)).iterdir() for line in path.read_bytes().splitlines()]
    assert lines and [json.loads(encode(decode(line))) for line in lines] == list(map(json.loads, lines))


def test_format_1_means_what_it_meant():
    run = open_run(FORMATS / "1")
    assert (run.status, run.steps, run.ranks, run.header().argv) == ("died", 5, [0], ("train.py",))
    assert [(layer.name, layer.parameters) for layer in run.layers().values()] == [("Net", 10), ("fc", 10)]
    assert [point.step for point in run.points()] == [0, 1, 2, 3, 4]
    assert next(run.samples()).layers[1].outputs[0].shape == (3, 2)
    source = run.nan_source
    assert (source.op, source.line, source.step, source.phase, source.reproduced) == (
        "log",
        19,
        3,
        "forward",
        True,
    )
    assert (run.crash.error, run.crash.location.line) == ("RuntimeError", 11)
    assert run.findings and Summarizer(run).view(frames=10)["nan"]["place"]["label"] == "train.py:19"
    assert run.damaged_lines() == 0
    log = ObservedLog(FORMATS / "1" / "rank-0.jsonl")
    log.refresh()
    assert log.observed.modules[0].arguments == {"width": 4}
