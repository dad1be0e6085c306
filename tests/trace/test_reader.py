import json
import math
import os
import random
import time
import types
from dataclasses import replace

import pytest

from tensorsight.trace import TraceError, lines, list_runs, open_run, outline, text
from tensorsight.trace.records import Cell, Finding, Location, NanSource, Point, Sample
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer
from tests.trace.making import NAN, sample, start, write_run


def files_of(run):
    return run.folder / "rank-0.jsonl", run.folder / "rank-0.latest"


def test_a_log_cut_at_any_byte_opens_and_completes_later(tmp_path):
    run = write_run(tmp_path, NAN, steps=2)
    log, snapshot = files_of(run)
    whole, expected = log.read_bytes(), list(run.samples())
    snapshot.unlink()
    follower = Run(run.folder)
    for size in range(len(whole) + 1):
        log.write_bytes(whole[:size])
        for reader in (Run(run.folder), follower):
            samples = list(reader.samples())
            assert samples == expected[: len(samples)]
            assert reader.nan_source in (None, NAN)
            assert reader.damaged_lines() == 0
    assert (list(follower.samples()), follower.nan_source, follower.status) == (expected, NAN, "finished")


def test_a_snapshot_cut_at_any_byte_hides_nothing_that_it_had_not_reached(tmp_path):
    run = write_run(tmp_path, NAN, steps=1)
    _, snapshot = files_of(run)
    whole = snapshot.read_bytes()
    for size in range(len(whole)):
        snapshot.write_bytes(whole[:size])
        reader = Run(run.folder)
        assert (reader.nan_source, reader.status) == (NAN, "finished"), size


@pytest.mark.parametrize(
    "damage",
    [
        b"\x00\xff\xfe",
        b"[1, 2]",
        b'{"type":"nan","step":"two","phase":"forward"}',
        b'{"type":"nan","step":0,"phase":"sideways"}',
        b'{"type":"sample","step":9,"time":0,"layers":[{"layer":[]}]}',
        b'{"type":"point"}',
        b"[" * 100_000,
    ],
    ids=range(7),
)
def test_a_damaged_line_is_skipped_and_counted(tmp_path, damage):
    run = write_run(tmp_path, NAN)
    log, snapshot = files_of(run)
    header, rest = log.read_bytes().split(b"\n", 1)
    log.write_bytes(b"\n".join([header, damage, rest]))
    snapshot.unlink()
    assert [each.step for each in run.samples()] == [0, 1, 2]
    assert (run.nan_source, run.damaged_lines()) == (NAN, 1)


def test_values_of_the_wrong_type_never_crash_the_view(tmp_path):
    located = Finding("code", 1, "words", "fc", Location("a.py", 1))
    run = write_run(tmp_path, NAN, located)
    log, snapshot = files_of(run)
    snapshot.unlink()
    good, chance = log.read_text().splitlines(), random.Random(0)

    def spoiled(data):
        if isinstance(data, dict) and data and chance.random() < 0.9:
            key = chance.choice(list(data))
            return data | {key: spoiled(data[key])}
        if isinstance(data, list) and data and chance.random() < 0.9:
            return [spoiled(data[0]), *data[1:]]
        return chance.choice([None, -1, 10**400, "nan", "\x00", [], {}, [[]], True, 1e308])

    for _ in range(400):
        index = chance.randrange(1, len(good))
        line = json.dumps(spoiled(json.loads(good[index])), separators=(",", ":"))
        log.write_text("\n".join([*good[:index], line, *good[index + 1 :], ""]))
        view = Summarizer(Run(run.folder)).view(frames=5)
        assert json.loads(json.dumps(view, allow_nan=False))["run"]["name"] == run.name


def test_a_line_past_the_limit_is_skipped(tmp_path, monkeypatch):
    run = write_run(tmp_path, Finding("long", 0, "x" * 5000), NAN)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2000)
    assert (run.findings, run.nan_source, run.damaged_lines()) == ([], NAN, 1)


def test_records_and_fields_from_a_later_release_are_passed_over(tmp_path):
    run = write_run(tmp_path)
    with files_of(run)[0].open("a") as log:
        log.write('{"type":"weather"}\n{"type":"nan","step":1,"phase":"input","mood":3}\n')
    assert (run.nan_source, run.damaged_lines()) == (NanSource(1, "input"), 0)


def test_a_newer_format_is_named(tmp_path):
    run = write_run(tmp_path, version=99)
    for read in (lambda: run.nan_source, run.layers):
        with pytest.raises(TraceError, match=r"trace format 99, but this tensorsight reads formats up to 1"):
            read()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes here")
def test_a_pipe_in_place_of_a_log_does_not_block(tmp_path):
    (tmp_path / "runs" / "odd").mkdir(parents=True)
    os.mkfifo(tmp_path / "runs" / "odd" / "rank-0.jsonl")
    assert list_runs(tmp_path) == []


def test_the_rank_where_the_nan_was_born_wins(tmp_path):
    born = replace(NAN, rank=2, phase="backward", time=9.0)
    for rank, source in enumerate([replace(NAN, inherited=True), replace(NAN, rank=1, step=3), born]):
        run = write_run(tmp_path, source, run="job", rank=rank, world_size=3)
    assert (run.ranks, run.nan_source) == ([0, 1, 2], born)
    assert Summarizer(run).view()["run"]["rank"] == 2


def test_runs_are_opened_by_age_name_or_path(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORSIGHT_DIR", str(tmp_path))
    with pytest.raises(TraceError, match="no runs in"):
        open_run()
    newer, older = (
        write_run(tmp_path, run="a-train", started=2.0),
        write_run(tmp_path, run="b-train", started=1.0),
    )
    assert open_run().name == open_run(tmp_path).name == newer.name
    assert (
        open_run("b-").name == open_run(older.folder).name == open_run(files_of(older)[0]).name == older.name
    )
    with pytest.raises(TraceError, match="matches 2 runs"):
        open_run("train")
    with pytest.raises(TraceError, match="no run matches 'eval'"):
        open_run("eval")


def test_the_view_keeps_a_spike_and_marks_the_nan(tmp_path):
    trace = start(tmp_path)
    for step in range(2000):
        trace.write(Point(step, 0.0, 50.0 if step == 777 else 1.0))
    trace.close(2000)
    (curve,) = Summarizer(Run(trace.run_folder)).view()["curves"]
    assert len(curve["steps"]) <= 601 and curve["steps"][curve["loss"].index(50.0)] == 777

    run = write_run(tmp_path, sample(3, forward="nan", grad_norm=math.nan), Sample(4, 0.0))
    columns = Summarizer(run).view()["history"]
    norms = [dict(zip(column["layers"], column["norms"], strict=True)).get(1) for column in columns]
    assert norms == [0.5, 1.5, 2.5, "nan", None]


def test_a_place_in_a_notebook_is_the_cell_and_its_line(tmp_path):
    cell = Cell("/tmp/kernel/1.py", "", cell_id="abc", notebook="/project/a.ipynb", label="In[3]", offset=1)
    run = write_run(tmp_path, cell, replace(NAN, file=cell.file))
    place = Summarizer(run).view()["nan"]["place"]
    assert place == {"file": "/project/a.ipynb", "line": 8, "label": "In[3], line 8", "cell": "abc"}


def test_a_report_cannot_drive_the_terminal():
    report = text.nan_report(replace(NAN, module="\x1b[2Jfc\nfake line", code="\x9b31m"))
    assert "\\x1b[2Jfc\\nfake line" in report and "\x1b" not in report and "\x9b" not in report


def test_an_op_that_was_not_reproduced_is_not_named_as_the_source():
    headline = text.nan_headline(replace(NAN, reproduced=False, module="fc"))
    assert headline == "First NaN at step 2, in the forward pass: near fc, exact op not reproduced"


@pytest.mark.parametrize(("lead", "silence", "status"), [(-60, 1, "live"), (60, 1, "live"), (60, 30, "died")])
def test_a_file_servers_clock_does_not_decide_whether_a_run_is_live(
    tmp_path, monkeypatch, lead, silence, status
):
    writer = start(tmp_path)
    writer.flush()
    now = time.time
    with monkeypatch.context() as patch:
        patch.setattr(outline, "time", types.SimpleNamespace(time=lambda: now() - lead))
        assert outline.clock_lead(writer.run_folder.parent) == pytest.approx(lead, abs=1)
        patch.setattr(outline, "time", types.SimpleNamespace(time=lambda: now() - lead + silence))
        assert Run(writer.run_folder).status == status
    writer.close(0)
