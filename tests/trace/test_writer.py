import errno
import json
import math
import os
import shutil
import subprocess
import sys
import threading

import pytest

from tensorsight.trace import files, list_runs, thinning, writer
from tensorsight.trace.records import Finding, Layer, Point, Sample
from tensorsight.trace.run import Run
from tests.trace.making import LAYERS, NAN, sample, start, write_run


def test_a_run_reads_back_as_written(tmp_path):
    run = write_run(tmp_path, NAN)
    assert (run.status, run.steps, run.nan_source) == ("finished", 3, NAN)
    assert tuple(run.layers().values()) == LAYERS
    assert list(run.samples()) == [sample(step) for step in range(3)]
    assert [point.loss for point in run.points()] == [1, 1 / 2, 1 / 3]


def test_the_log_is_strict_json_with_the_version_first_and_the_end_last(tmp_path):
    trace = start(tmp_path)
    trace.point(Point(0, 0.0, math.nan, -math.inf))
    trace.write(Layer(0, "a", "A", settings={"limit": math.inf}))
    trace.close(1)
    log = (trace.run_folder / "rank-0.jsonl").read_text().splitlines()
    lines = [json.loads(line, parse_constant=pytest.fail) for line in log]
    assert (lines[0]["type"], lines[0]["version"], lines[-1]["type"]) == ("header", 1, "end")
    (point,) = Run(trace.run_folder).points()
    assert math.isnan(point.loss) and point.grad_norm == -math.inf


def test_the_trace_folder_ignores_itself_but_not_a_folder_that_the_user_named(tmp_path):
    write_run(tmp_path / ".tensorsight")
    write_run(tmp_path / "logs")
    (tmp_path / "logs" / "mine.txt").write_text("")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    status = subprocess.run(
        ["git", "status", "--short", "-uall"], cwd=tmp_path, capture_output=True, text=True
    )
    assert status.stdout.split() == ["??", "logs/mine.txt"]


def test_runs_never_share_a_log(tmp_path):
    at_once = [start(tmp_path), start(tmp_path), start(tmp_path, run="job"), start(tmp_path, run="job")]
    for steps, trace in enumerate(at_once):
        trace.close(steps)
    assert sorted(run.steps for run in list_runs(tmp_path)) == [0, 1, 2, 3]


def test_the_snapshot_has_the_latest_sample_although_the_history_is_thinned(tmp_path):
    trace = start(tmp_path, started=0.0)
    for step in range(12):
        trace.sample(sample(step, time=1e5))
    trace.flush()
    run = Run(trace.run_folder)
    assert ([each.step for each in run.samples()], run.status) == ([0, 11], "live")
    trace.write(NAN)
    assert [each.step for each in run.samples()] == [0, *range(4, 12)], "the lead-up to a NaN is kept"
    trace.close(12)


@pytest.mark.parametrize("sample_bytes", [2_000, 200_000, 1_000_000])
def test_a_day_of_history_stays_under_100_mb(sample_bytes):
    samples = thinning.Thinner(thinning.SAMPLES, lambda _, line=b"x" * sample_bytes: line)
    points = thinning.Thinner(thinning.POINTS, lambda _: b"x" * 150)
    written = 0
    for step in range(86_400):
        written += len(samples.admit(Sample(step, 0.0), step))
        written += len(points.admit(Point(step, 0.0, math.sin(step)), step))
    assert 40e6 < written < 90e6


def test_an_unwritable_folder_costs_one_warning(tmp_path):
    (tmp_path / "file").write_text("")
    warnings = []
    trace = start(tmp_path / "file" / "traces", warnings)
    for step in range(3):
        trace.sample(sample(step))
        trace.write(NAN)
    trace.close(3)
    assert len(warnings) == 1 and "cannot write the trace" in warnings[0]


def test_a_disk_that_fills_mid_line_costs_one_warning_and_no_finding(tmp_path):
    class Full:
        def __init__(self, log):
            self.log, self.room = log, 20

        def __getattr__(self, name):
            return getattr(self.log, name)

        def write(self, data):
            if not self.room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            written = self.log.write(data[: self.room])
            self.room -= written
            return written

    warnings = []
    trace = start(tmp_path, warnings)
    trace._files._log = disk = Full(trace._files._log)
    trace.write(NAN)
    trace.write(Finding("exploding-gradient", 1, "too large"))
    disk.room = 10**6
    trace.close(3)
    run = Run(trace.run_folder)
    assert len(warnings) == 1 and "No space left" in warnings[0]
    assert (run.nan_source, len(run.findings), run.status, run.damaged_lines()) == (NAN, 1, "finished", 1)


@pytest.mark.skipif(os.name != "posix", reason="Windows refuses to delete an open log")
def test_a_deleted_trace_folder_is_begun_again(tmp_path):
    trace = start(tmp_path / "traces", [])
    trace.write(LAYERS[0])
    trace.flush()
    shutil.rmtree(tmp_path / "traces")
    trace.write(NAN)
    trace.close(3)
    (run,) = list_runs(tmp_path / "traces")
    assert (run.nan_source, list(run.layers().values())) == (NAN, [LAYERS[0]])


def test_a_stuck_disk_drops_and_counts_samples_and_never_blocks(tmp_path, monkeypatch):
    trace, stuck, free = start(tmp_path), threading.Event(), threading.Event()
    append = files.RankFiles.append
    monkeypatch.setattr(files.RankFiles, "append", lambda *args: (stuck.set(), free.wait(), append(*args)))
    with monkeypatch.context() as impatient:
        impatient.setattr(writer, "FLUSH_SECONDS", 0.01)
        trace.flush()
        stuck.wait()
        for step in range(100):
            trace.sample(sample(step))
        trace.write(NAN)
    free.set()
    trace.close(100)
    run = Run(trace.run_folder)
    assert (run.outline().end.dropped, run.nan_source) == (100 - writer.MAX_WAITING_SAMPLES, NAN)


def test_a_record_that_cannot_be_encoded_costs_only_itself(tmp_path):
    warnings = []
    trace = start(tmp_path, warnings)
    trace.write(Layer(0, "a", "A", settings={"odd": object()}))
    trace.write(NAN)
    trace.close(0)
    assert (Run(trace.run_folder).nan_source, len(warnings)) == (NAN, 1)


def test_a_finding_that_was_reported_survives_a_kill(tmp_path):
    script = """if True:
        import time
        from tensorsight.trace.records import NanSource
        from tensorsight.trace.writer import TraceWriter, new_header
        TraceWriter(new_header(), print).write(NanSource(4, "forward", op="log"))
        print("reported", flush=True)
        time.sleep(60)
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"reported"
        process.kill()
    (run,) = list_runs(tmp_path / ".tensorsight")
    for file in run.folder.iterdir():
        os.utime(file, (0, 0))
    assert (run.nan_source.op, run.status) == ("log", "died")
