"""How a run ends: its closing lines, its error, and whether it counts as the latest run."""

import sys

import pytest
import torch

import tensorsight
from tensorsight.trace import list_runs, open_run
from tests.capture.scripts import quiet, watched

SCRIPT = """
net = mlp()
def loss_of(x, step):
    if step == 3:
        %s  # <-
    return net(x).square().mean()
train(net, loss_of)
"""


def test_a_healthy_run_says_where_its_trace_is_and_that_nothing_was_found():
    result = quiet(SCRIPT % "pass")
    assert result.summary == [
        f"tensorsight: the trace is in {result.run.folder}",
        "tensorsight: finished after 7 steps; no NaN",
    ]


def test_a_nan_and_findings_are_summed_up():
    result = watched(SCRIPT % "return net(x).mul(0).sub(1).log().mean()", grad_limits=(0, 1e-6))
    place = f"{result.path}:{result.line_of('# <-')}"
    assert (
        f"finished after 7 steps; first NaN at step 3 ({place}); 1 finding (exploding-gradient)"
        in result.summary[1]
    )


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("{}['absent']", "KeyError", "'absent'"),
        ("import json; json.loads('')", "JSONDecodeError", "Expecting value: line 1 column 1 (char 0)"),
        ("raise SystemExit('no data')", "exit 1", "no data"),
    ],
)
def test_a_run_that_died_of_any_error_has_the_error_and_the_users_line(line, error, message):
    result = watched(SCRIPT % line, raises=True)
    failure, line = result.run.failure, result.line_of("# <-")
    assert (failure.error, failure.message, failure.location.line) == (error, message, line)
    assert f"died after 3 steps, at {result.path}:{line}, of {error}: {message}; no NaN" in result.summary[1]


def test_an_errors_text_cannot_drive_the_terminal_or_add_a_line():
    result = watched(SCRIPT % r"raise OSError('\x1b[2J\nmore')", raises=True)
    assert len(result.summary) == 2 and r"OSError: \x1b[2J;" in result.summary[1]


@pytest.mark.parametrize("is_caught", [False, True])
def test_an_interrupted_run_says_so_even_if_a_trainer_then_exits(is_caught, capsys):
    with pytest.raises((KeyboardInterrupt, SystemExit)), tensorsight.watch() as watch:
        torch.nn.Linear(2, 1)(torch.ones(2)).backward()
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            if is_caught:
                sys.exit(1)
            raise
    run = open_run(watch.run_folder)
    assert (run.status, run.shown_status, run.failure) == ("died", "interrupted", None)
    assert "tensorsight: interrupted after 1 step, at " in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["pass", "raise OSError"])
def test_a_script_that_ran_no_model_is_not_the_latest_run(ending):
    trained = quiet(SCRIPT % "pass").run
    other = watched(f"table = torch.ones(3).cumsum(0); {ending}", raises=ending != "pass")
    assert "no model ran" in other.summary[1]
    assert (open_run().name, list_runs()[-1].name) == (trained.name, other.run.name)


def test_an_ending_in_generated_code_is_placed_at_its_caller():
    source = """
        import collections
        Pair = collections.namedtuple("Pair", "a b")
        Pair.__new__.__globals__["_tuple_new"] = None
        mlp()(torch.ones(4))
        Pair(1, 2)  # <-
    """
    result = watched(source, raises=True, same=False)
    assert f"at {result.path}:{result.line_of('# <-')}, of TypeError" in result.summary[1]
