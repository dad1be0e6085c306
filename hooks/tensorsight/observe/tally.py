"""Sums up what one function's variables were, over all its calls."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from tensorsight.capture.measure import dtype_name
from tensorsight.observe.sites import Plan, VariableSite
from tensorsight.observe.values import Look
from tensorsight.trace.records import ObservedFunction, ObservedVariable, SizeRange

T = TypeVar("T")
Call = dict[VariableSite, tuple[int, ...] | None]  # each variable's shape in one call; None if it had several

MAX_CALLS = 8  # distinct ones; a call that reaches a new variable is kept besides
MAX_LOOKS = 4096


class Tally:
    def __init__(self, name: str, plan: Plan, order: int) -> None:
        self.name, self.plan, self._order = name, plan, order
        self.in_model = True  # until it runs outside a module's `__init__` or `forward`
        self._looks: dict[VariableSite, set[Look]] = {}
        self._calls: list[Call] = []

    @property
    def saw_tensors(self) -> bool:
        return bool(self._looks)

    def add(self, call: Call, site: VariableSite, look: Look) -> None:
        looks = self._looks.setdefault(site, set())
        if len(looks) < MAX_LOOKS:
            looks.add(look)
        if call.setdefault(site, look.shape) != look.shape:
            call[site] = None

    def keep(self, call: Call) -> None:
        if call and call not in self._calls:
            is_new = any(all(site not in kept for kept in self._calls) for site in call)
            if is_new or len(self._calls) < MAX_CALLS:
                self._calls.append(dict(call))

    def record(self) -> ObservedFunction:
        sites, body = sorted(self._looks), self.plan.body
        return ObservedFunction(
            self.name,
            body.start,
            body.stop - 1,
            self._order,
            self.in_model,
            tuple(_variable(site, self._looks[site]) for site in sites),
            tuple(tuple(call.get(site) for site in sites) for call in self._calls),
        )


def _variable(site: VariableSite, looks: set[Look]) -> ObservedVariable:
    by_rank: dict[int, list[tuple[int, ...]]] = {}
    for look in looks:
        by_rank.setdefault(len(look.shape), []).append(look.shape)
    axes = [list(zip(*by_rank[rank], strict=True)) for rank in sorted(by_rank)]
    return ObservedVariable(
        site.line,
        site.column,
        site.end_column,
        site.role,
        tuple(SizeRange(tuple(map(min, sizes)), tuple(map(max, sizes))) for sizes in axes),
        tuple(sorted({dtype_name(look.dtype) for look in looks})),
        tuple(sorted({str(look.device) for look in looks})),
        _agreed(look.requires_grad for look in looks),
        _agreed(look.contiguous for look in looks),
    )


def _agreed(values: Iterable[T]) -> T | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
