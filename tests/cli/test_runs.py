import json
import math

import pytest
from rich.console import Console
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tensorsight.trace import list_runs
from tensorsight.trace.records import Layer, LayerSample, NanSource, Point, Sample
from tensorsight.trace.summary import describe_run
from tensorsight_server.cli.layer_table import draw
from tensorsight_server.cli.opening import open_here
from tests.trace.making import sample, start, write_run


@pytest.fixture
def traces(tmp_path):
    return tmp_path / ".tensorsight"


@pytest.fixture
def nan(tmp_path):
    return NanSource(
        2, "forward", str(tmp_path / "train.py"), 7, "log", "fc", reproduced=True, code="y = x.log()"
    )


@pytest.mark.parametrize("command", ["nan", "top", "report", "export"])
def test_without_a_run_each_command_says_how_to_make_one(cli, command):
    status, out, err = cli(command)
    assert (status, out) == (2, "") and "tensorsight run train.py" in err


def test_nan_reports_the_latest_run(cli, traces, nan):
    write_run(traces, nan, run="bad", started=1.0)
    status, out, _ = cli("nan")
    assert status == 1
    assert (
        out == "First NaN at step 2, in the forward pass: made by log in fc\n  train.py:7\n    y = x.log()\n"
    )
    source = json.loads(cli("nan", "--json").out)["source"]
    wanted = {
        "file": nan.file,
        "line": 7,
        "op": "log",
        "phase": "forward",
        "step": 2,
        "module": "fc",
        "rank": 0,
    }
    assert source.items() >= (wanted | {"reproduced": True}).items()

    write_run(traces, run="good", started=2.0)
    assert cli("nan") == (0, "No NaN in good (3 steps, finished).\n", "")
    assert json.loads(cli("nan", "--json").out) == {"source": None}
    assert cli("nan", "bad").status == 1


def test_runs_are_told_apart_by_their_arguments_and_last_loss(cli, traces):
    write_run(traces, steps=4, run="a", started=1.0, argv=("train.py", "--name", "my run"))
    long = ("train.py", *["--flag"] * 20, "--lr", "3")
    diverged = start(traces, run="b", started=2.0, argv=long)
    diverged.write(Layer(0, "fc", "Linear"))
    diverged.point(Point(0, 0.0, math.inf))
    diverged.close(1)
    heading, first, second = cli("runs").out.splitlines()
    assert first[heading.index("LOSS") :].startswith("0.25") and first.endswith("--name 'my run'")
    assert second[heading.index("LOSS") :].startswith("inf") and second.endswith("--lr 3") and "…" in second
    described = describe_run(list_runs(traces)[1])
    assert (described["loss"], described["arguments"]) == ("inf", " ".join(long[1:]))


def test_runs_lists_and_prunes_but_keeps_what_is_live_or_unreadable(cli, traces, nan):
    live = start(traces, run="live", started=1.0)
    write_run(traces, run="future", started=2.0, version=7)
    write_run(traces, run="failed", started=3.0, error="KeyError")
    write_run(traces, nan, run="last", started=4.0)
    rows = cli("runs").out.splitlines()[1:]
    assert [(row.split()[0], row.split()[3]) for row in rows] == [
        ("live", "live"),
        ("future", "unreadable"),
        ("failed", "died"),
        ("last", "finished"),
    ]
    assert rows[2].endswith("KeyError") and rows[3].endswith("NaN at step 2")
    assert cli("runs", "--prune", "-1").status == 2
    assert "Nothing to delete" in cli("runs", "--prune", "4").out
    assert "deleted failed" in cli("runs", "--prune", "1").out
    assert [run.name for run in list_runs(traces)] == ["live", "future", "last"]
    live.close(0)


def test_top_shows_layers_and_keeps_their_names_as_text(cli, traces, nan):
    odd = Layer(1, "[bold]fc\x1b[2J", "Linear", parent=0)
    write_run(traces, odd, sample(3, forward="nan"), Point(3, 0.0, math.nan), nan)
    out = cli("top").out
    assert "loss █▃▁✖ nan" in out and "made by log" in out and "\x1b" not in out
    assert out.splitlines()[-2].split() == [
        r"[bold]fc\x1b[2J",
        "[4,",
        "2]",
        "float32",
        "cpu",
        "-1",
        "3",
        "3.5",
        "NaN",
    ]
    assert "Net " not in cli("top", "--filter", "linear").out
    assert "No layer has 'conv'" in cli("top", "--filter", "conv").out
    assert "has no rank 3; it has only rank 0" in cli("top", "--rank", "3").err


def test_a_small_terminal_keeps_the_outer_layers_and_the_first_bad_one(cli, traces):
    names = ["Net", *(f"{block}{leaf}" for block in "abcdefgh" for leaf in ("", ".fc", ".act"))]
    rows = tuple(
        LayerSample(index, forward="nan" if name == "g.act" else "ok") for index, name in enumerate(names)
    )
    write_run(traces, *(Layer(index, name, "X") for index, name in enumerate(names)), Sample(9, 0.0, rows))
    console = Console(width=80, record=True)
    console.print(draw(open_here(None), height=15))
    lines = console.export_text().splitlines()
    assert [line.split()[0] for line in lines[3:-1]] == ["Net", *"abcdefg", "g.act", "h"]
    assert "no room for 15 more" in lines[-1]


def test_report_writes_one_file(cli, traces, tmp_path):
    write_run(traces, run="job")
    assert cli("report") == (0, "job.html\n", "")
    assert '"name":"fc"' in (tmp_path / "job.html").read_text(encoding="utf-8")
    assert "cannot write" in cli("report", "-o", "no/such/folder.html").err


def test_tensorboard_reads_an_export(cli, traces):
    write_run(traces, run="job")
    events = EventAccumulator(cli("export").out.strip()).Reload()
    assert [(event.step, event.value) for event in events.Scalars("layer_grad_norm/fc")] == [
        (0, 0.5),
        (1, 1.5),
        (2, 2.5),
    ]
    assert events.Scalars("loss")[1].value == 0.5


def test_no_nan_is_not_claimed_in_silence_for_a_damaged_log(cli, traces, nan):
    run = write_run(traces, nan)
    log = run.folder / "rank-0.jsonl"
    log.with_suffix(".latest").unlink()
    log.write_bytes(log.read_bytes().replace(b'"line":7', b'"line":"7"'))
    status, _, err = cli("nan")
    assert status == 0 and "skipped 1 damaged line" in err
    log.write_bytes(log.read_bytes().replace(b"\n", b"\r"))
    status, out, err = cli("nan", run.folder)
    assert (status, out) == (2, "") and "no readable trace" in err
