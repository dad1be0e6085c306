"""`check`: the code that a user would write, with the answers beside it.

    flat = x.flatten(1)
    # ^ [B, 1800]                      the expression above the caret
    q, k = x.chunk(2)  # q: [4, D]; k: [4, D] float32
    y = head(flat)  # error: size-mismatch

An answer is a shape, then optionally `= [sizes]` (from a script or a run), a dtype, a device, and `guess`.
`?` alone is a value of which nothing is known, and `return` names what the line returns.
Any report that is not marked fails the test.
"""

import re
from pathlib import Path
from textwrap import dedent

from tensorsight_server.ide.common import wording
from tensorsight_server.ide.hovers import tensor_facts
from tensorsight_server.interp import ModuleInfo, Role, Seeds, analyze
from tensorsight_server.project import Project
from tensorsight_server.values import Tensor, Unknown

ROOT = Path("/project").absolute()
MAIN = ROOT / "main.py"
PRELUDE = (
    "import math, torch, numpy as np, torch.nn.functional as F; from torch import nn, Tensor; "
    "from jaxtyping import Float, Int"
)

_CARET = re.compile(r"\s*#\s*(\^) (.*)")
_REPORT = re.compile(r"(error|warning): ([\w-]+)")
_ANSWER = re.compile(r"([\w.]+): (.*)")
_PARTS = re.compile(r"(.*?[\])?])((?: = \[.*\])?)((?: [\w:]+)*)")


def project_of(code, files=None):
    """The code as `main.py`. Each file's first line, which must be empty, gets the usual imports."""
    project = Project([ROOT])
    for name, text in {"main.py": code, **(files or {})}.items():
        text = dedent(text)
        project.set_text(ROOT / name, PRELUDE + text if text.startswith("\n") else text)
    return project


def check(code, files=None, callers=(), seeds=None):
    """`files` are other files by name, and `callers` those of them that are run. Returns the analysis."""
    project = project_of(code, files)
    analysis = analyze(project, MAIN, [ROOT / name for name in callers], seeds or Seeds(), strict=True)
    expected_reports, faults, code_line = [], [], 0
    for number, line in enumerate(analysis.source.lines, 1):
        if caret := _CARET.fullmatch(line):
            faults += _compare(analysis.at(code_line, caret.start(1)), caret[2], code_line)
            continue
        code_line = number
        for remark in line.partition("  # ")[2].split("; "):
            if report := _REPORT.fullmatch(remark):
                expected_reports.append((number, *report.groups()))
            elif answer := _ANSWER.fullmatch(remark):
                faults += _compare(_named(analysis, number, answer[1]), answer[2], number)
    assert not faults, "\n".join(faults)
    reports = sorted((report.location.span.line, report.severity, report.code) for report in analysis.reports)
    assert reports == expected_reports, [(r.location.span.line, r.code, r.message) for r in analysis.reports]
    return analysis


def _named(analysis, line, label):
    entries = analysis.entries(lines=range(line, line + 1))
    found = [entry for entry in entries if label == ("return" if entry.role is Role.RETURN else entry.label)]
    return min(found, key=lambda entry: entry.role not in (Role.TARGET, Role.PARAMETER), default=None)


def _compare(entry, expected, line):
    parts = _PARTS.fullmatch(expected)
    shape, sizes, words = parts.groups() if parts else (expected, "", "")
    actual = _shown(entry)
    if entry and sizes:
        actual += f" = {_sizes(entry)}"
    if entry and isinstance(entry.value, Tensor):
        facts = [str(entry.value.dtype), str(entry.value.device), "guess" if entry.guess else "certain"]
        actual += words if set(words.split()) <= set(facts) else f" {' '.join(facts)}"
    if actual == shape + sizes + words:
        return []
    reason = f" ({entry.value.reason})" if entry and isinstance(entry.value, Unknown) else ""
    return [f"line {line}: expected {expected}, got {actual}{reason}"]


def _shown(entry):
    if entry is None:
        return "?"
    if isinstance(entry.value, ModuleInfo):
        return wording.module_line(entry.value)
    return wording.summary(entry.value) or "?"


def _sizes(entry):
    values = [instance.value for instance in entry.instances if instance.from_script or instance.from_run]
    ranges = tensor_facts.size_ranges(values) if all(isinstance(value, Tensor) for value in values) else None
    return "?" if ranges is None else tensor_facts.show_ranges(ranges)
