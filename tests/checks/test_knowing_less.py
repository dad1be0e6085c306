"""Knowing less may remove diagnostics, and never adds one."""

import ast
import random

import pytest

from tensorsight_server.interp import analyze
from tensorsight_server.syntax.source import Source
from tests.checks.scripts import MAIN, SCRIPTS, workspace_of

SAMPLES = 5  # of the ways to blind each script


def blinded(text):
    """The script with each of its values in turn passed through a function that cannot be found."""
    tree, source = ast.parse(text), Source(MAIN, text)
    parts = [
        part
        for node in ast.walk(tree)
        for part in (
            getattr(node, "func", None),
            *(ast.walk(node) if isinstance(node, ast.JoinedStr) else ()),
        )
    ]
    for node in ast.walk(tree):
        is_value = isinstance(
            node, ast.Constant | ast.Call | ast.BinOp | ast.Name | ast.Attribute | ast.Subscript
        )
        if is_value and node not in parts and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            lines, (line, column, end_line, end_column) = list(source.lines), source.span(node)
            lines[end_line - 1] = f"{lines[end_line - 1][:end_column]}){lines[end_line - 1][end_column:]}"
            lines[line - 1] = f"{lines[line - 1][:column]}unseen({lines[line - 1][column:]}"
            yield "from nowhere import unseen; " + "\n".join(lines)


def reported_lines(text):
    analysis = analyze(workspace_of(text).project, MAIN, strict=True, only_reports=True)
    return {report.location.span.line for report in analysis.reports}


@pytest.mark.parametrize("theme", sorted({script.name.partition(":")[0] for script in SCRIPTS}))
def test_making_a_value_unknown_never_adds_a_report(theme):
    for script in (script for script in SCRIPTS if script.name.startswith(theme)):
        known, variants = reported_lines(script.text), list(blinded(script.text))
        for text in random.Random(script.name).sample(variants, min(SAMPLES, len(variants))):
            assert reported_lines(text) <= known, text
