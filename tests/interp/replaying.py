"""Runs a script with real torch, and judges everything that the analysis says of its variables."""

import ast
import contextlib
import io
import runpy
import sys
from collections import defaultdict
from typing import NamedTuple

import torch

from tensorsight_server.ide.hovers.tensor_facts import size_ranges
from tensorsight_server.interp import ModuleInfo, Role, analyze
from tensorsight_server.project import Project
from tensorsight_server.values import Tensor


class Seen(NamedTuple):
    shape: tuple
    dtype: str
    requires_grad: bool
    strides: tuple | None
    contiguous: bool | None


class Verdict(NamedTuple):
    """`vague` names the tensors for which no line of sizes is shown."""

    faults: list[str]
    vague: list[str]
    tensors: int


def _facts(value):
    if isinstance(value, torch.nn.Module):
        with contextlib.suppress(ValueError):  # a lazy layer has no sizes yet
            return sum(parameter.numel() for parameter in value.parameters())
    if isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
        dense = value.layout is torch.strided and value.numel()
        layout = (value.stride(), value.is_contiguous()) if dense else (None, None)
        return Seen(tuple(value.shape), str(value.dtype).removeprefix("torch."), value.requires_grad, *layout)
    return None


def record(path):
    """By the position of each assigned name: what it was after its statement."""
    statements, seen = {}, defaultdict(set)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Assign | ast.AugAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [name for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)]
            stored = [name for name in names if isinstance(name.ctx, ast.Store) and name.id != "_"]
            lines = range(node.lineno, node.end_lineno + 1)
            statements.update(dict.fromkeys(lines, (lines, stored)))

    def enter(frame, event, argument):
        pending = None

        def follow(frame, event, argument):
            nonlocal pending
            if pending and event != "exception" and (event == "return" or frame.f_lineno not in pending[0]):
                for name in pending[1]:
                    if (facts := _facts(frame.f_locals.get(name.id))) is not None:
                        seen[name.lineno, name.col_offset, name.id].add(facts)
            pending = statements.get(frame.f_lineno) if event == "line" else None
            return follow

        code = frame.f_code
        is_ours = code.co_filename == str(path) and (code.co_name == "<module>" or code.co_name[0] != "<")
        return follow if is_ours else None

    torch.manual_seed(0)
    before = sys.gettrace(), sys.argv
    sys.argv = [str(path)]
    sys.settrace(enter)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            runpy.run_path(str(path), run_name="__main__")
    finally:
        sys.settrace(before[0])
        sys.argv = before[1]
    return seen


def _contradictions(claims, real):
    """Some claim must cover what was seen."""
    if not isinstance(real, Seen):
        counts = [
            claim.parameters and claim.parameters.value for claim in claims if isinstance(claim, ModuleInfo)
        ]
        return [] if not real or not counts or None in counts or real in counts else [f"{counts} parameters"]
    found = [_differences(claim, real) if isinstance(claim, Tensor) else [] for claim in claims]
    return min(found, key=len, default=[])


def _differences(claim, real):
    found = []
    if (ranges := size_ranges([claim])) is not None:
        pairs = list(zip(ranges, real.shape, strict=False))
        if len(ranges) != len(real.shape) or any(not low <= size <= high for (low, high), size in pairs):
            return [f"sizes {ranges}"] * 2
    if claim.rank not in (None, len(real.shape)):
        return [f"shape {claim.shape}"] * 2
    if claim.dtype and claim.dtype.name != real.dtype:
        found.append(f"dtype {claim.dtype}")
    if claim.device and claim.device.kind != "cpu" and not claim.device.or_cpu:
        found.append(f"device {claim.device}")
    if claim.requires_grad not in (None, real.requires_grad):
        found.append(f"requires_grad {claim.requires_grad}")
    if real.strides is not None and claim.strides and ranges and all(low == high for low, high in ranges):
        strides = zip(real.shape, claim.strides, real.strides, strict=True)
        if any(size > 1 and claimed.value not in (None, stride) for size, claimed, stride in strides):
            found.append(f"strides {claim.strides}")
        if claim.contiguous not in (None, real.contiguous):
            found.append(f"contiguous {claim.contiguous}")
    return found


def judge(path):
    analysis = analyze(Project([path.parent]), path, strict=True)
    entries = {entry.span[:2]: entry for entry in analysis.entries([Role.TARGET])}
    errors = [report for report in analysis.reports if report.severity == "error"]
    faults = [f"line {report.location.span.line}: {report.message}" for report in errors]
    vague, tensors = [], 0
    for (line, column, name), seen in sorted(record(path).items()):
        entry = entries.get((line, column))
        claims = [instance.value for instance in entry.instances if instance.from_script] if entry else []
        wrong = ((text, real) for real in seen for text in _contradictions(claims, real))
        faults += [f"line {line}: `{name}` has {text}, but is {real}" for text, real in wrong][:1]
        if all(isinstance(real, Seen) for real in seen):
            tensors += 1
            if size_ranges([claim for claim in claims if isinstance(claim, Tensor)]) is None:
                vague.append(f"{line}:{name}")
    return Verdict(faults, vague, tensors)
