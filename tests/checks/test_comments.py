"""Ignore comments and shape comments."""

import pytest

from tensorsight_server.ide.problems.ignores import ignoring
from tests.checks.scripts import MAIN, PRELUDE, applied, diagnose, workspace_of

START = PRELUDE + "B, T = 4, 3\nx = torch.ones(B, T, 8)\n"


def codes(code, **files):
    return [each.code for each in diagnose(START + code, **files)]


@pytest.mark.parametrize(
    "code",
    [
        "x.sum(7)  # tensorsight: ignore[bad-axis]",
        "x.sum(7)  # why not  #tensorsight:ignore[size-mismatch, bad-axis] it is a test",
        "x.sum(7)  # tensorsight: ignore",
        "# tensorsight: ignore[bad-axis]\nx.sum(7)",
        "print(\n    x.sum(7),\n)  # tensorsight: ignore[bad-axis]",
        "if x.sum(7):  # tensorsight: ignore[bad-axis]\n    pass",
        "def f(x):\n    return x.sum(7)\nf(x)  # tensorsight: ignore[bad-axis]",
    ],
)
def test_an_ignore_comment_silences_its_statement(code):
    assert codes(code) == []


@pytest.mark.parametrize(
    "code",
    [
        "x.sum(7)  # tensorsight: ignore[size-mismatch]",
        "x.sum(7), '# tensorsight: ignore'",
        "y = 1  # tensorsight: ignore\nx.sum(7)",
        "if B:  # tensorsight: ignore\n    x.sum(7)",
        "x.sum(7)  # tensorsight: ignored",
    ],
)
def test_an_ignore_comment_silences_nothing_else(code):
    assert codes(code) == ["bad-axis"]


def test_an_ignore_comment_in_the_file_that_fails_silences_its_callers():
    helper = "def f(x):\n    return x.sum(7)"
    assert codes("from helper import f\nf(x)", helper=helper) == ["bad-axis"]
    assert codes("from helper import f\nf(x)", helper=helper + "  # tensorsight: ignore[bad-axis]") == []


def test_a_misspelt_code_is_pointed_out():
    error, hint = diagnose(START + "x.sum(7)  # tensorsight: ignore[bad-axes]")
    assert (error.code, hint.code, hint.location.span) == ("bad-axis", "unknown-code", (4, 32, 4, 40))
    assert "did you mean `bad-axis`?" in hint.message


@pytest.mark.parametrize(
    "code",
    [
        "x.sum(7)",
        "x.sum(7)  # tensorsight: ignore[size-mismatch]",
        "print(x.sum(7), '''\n''')",
        "if x.sum(7) and \\\n  B:\n    pass",
    ],
)
def test_the_ignore_action_writes_a_comment_that_works(code):
    workspace = workspace_of(START + code)
    (found,) = workspace.diagnostics(MAIN)
    edited = applied(START + code, ignoring(workspace.project.parsed(MAIN), found))
    compile(edited, "edited", "exec")
    assert diagnose(edited) == []


@pytest.mark.parametrize(
    ("code", "corrected"),
    [
        ("y = x.mean(1)  # (B, 1, 8)", "(B, 8)"),
        ("y = x * 2  # [B, T, 16]", "[B, T, 8]"),
        ("y = x.flatten(1)  # shape: [4, 32]", "[B, 8*T]"),
        ("y = x.sum(-1)  # [B, T, 8] -> [B, T, 1]  # noqa", "[B, T]"),
        ("def f(x):\n    return x.sum(-1)  # (N, 5)\nf(x)", "(B, T)"),
    ],
)
def test_a_comment_that_contradicts_a_certain_shape_gets_a_hint_and_a_fix(code, corrected):
    (hint,) = diagnose(START + code)
    assert (hint.code, hint.severity) == ("wrong-shape-comment", "hint")
    assert hint.fixes[0].edits[0].text == corrected
    assert diagnose(applied(START + code, hint.fixes[0])) == []


@pytest.mark.parametrize(
    "code",
    [
        "y = x * 2  # (batch, time, width)",
        "y = x * 2  # (3, 8)",
        "y = x.flatten(1)  # (B, T, 8)",
        "y = x.sigmoid()  # [0, 1]",
        "y = x.tanh()  # [-1, 1]",
        "y = x[0, 0, :2] * 2  # [2, 4]",
        "y = x[..., :4]  # (x1, y1, x2, y2)",
        "y = x * 2  # pad by (2, 2, 2)",
        "y = x * 2  # (B, ..., 8)",
        "y = x * 2  # (B, *rest)",
        "y = unseen(x)  # (B, 5)",
        "def f(x):\n    y = x * 2  # (B, 5)\nf(x), f(torch.ones(4, 5))",
        "def f(images):\n    y = torch.relu(images)  # (B, 5)",
    ],
)
def test_a_comment_that_may_mean_something_true_is_left_alone(code):
    assert codes(code) == []
