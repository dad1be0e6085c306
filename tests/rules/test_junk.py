"""Half-typed code hands rules anything at all. They must give an answer, and one that is well formed."""

import contextlib
import os
import random
import traceback
from pathlib import Path

import pytest

from tensorsight_server import rules
from tensorsight_server.dims import Dim, symbol, unknown_size, varying
from tensorsight_server.rules.catalog import LAYERS, RULES
from tensorsight_server.values import (
    CONTIGUOUS,
    CPU,
    DTYPES,
    FLOAT,
    Layout,
    Repeated,
    Rest,
    Seq,
    Tensor,
    TorchLayer,
    Unknown,
    Value,
    lift,
    show_shape,
    size_of,
    unknown_int,
    unknown_tensor,
)

ROUNDS = int(os.environ.get("JUNK_ROUNDS", 20))
SITE = rules.OpSite()
HUGE = 10**12  # a rule that lists so many things runs out of memory at once
WORDS = [
    "",
    "same",
    "none",
    "cuda:x",
    "a b -> b a",
    "(a b) ... -> a (...)",
    "... a -> ... a ...",
    "b * d",
    "ab,bc",
    "...,...",
]


class Junk(random.Random):
    def size(self):
        numbers = map(Dim, (0, 1, 2, 2, 3, 4, HUGE))
        return self.choice([*numbers, symbol("n"), unknown_size(), varying("B", (1, 4))])

    def integer(self):
        return lift(self.choice([*range(-2, 5), *range(3), HUGE, -HUGE]))

    def shape(self):
        shape = [self.size() for _ in range(self.randint(0, 4))]
        if self.random() < 0.35:
            shape.insert(
                self.randint(0, len(shape)), Rest(free=True, label=self.choice([None, None, "batch"]))
            )
        return tuple(shape)

    def tensor(self):
        shape = self.shape()
        dtype = self.choice([None, *(DTYPES[name] for name in ("float32", "float32", "int64", "bool"))])
        order = () if Rest in map(type, shape) else tuple(self.sample(range(len(shape)), len(shape)))
        layout = self.choice([None, CONTIGUOUS, Layout(order)])
        return Tensor(
            shape, dtype, CPU, self.random() < 0.3, None, layout, kind=self.choice(["tensor"] * 9 + ["array"])
        )

    def value(self, depth=0):
        makers = [
            *[self.tensor] * 3,
            *[self.integer] * 4,
            lambda: lift(
                self.choice(
                    [None, None, True, False, ..., 0.5, 0.0, 1e-320, float("inf"), float("nan"), 10**30]
                )
            ),
            lambda: lift(self.choice(WORDS)),
            lambda: self.choice(
                [Unknown("junk"), unknown_tensor(), unknown_int(), FLOAT, DTYPES["int8"], Value()]
            ),
            lambda: size_of(self.shape()),
            lambda: lift([self.integer() for _ in range(self.randint(0, 3))]),
        ]
        if depth < 2:
            makers += [
                lambda: Seq(tuple(self.value(depth + 1) for _ in range(self.randint(0, 3)))),
                lambda: Seq(tuple(self.tensor() for _ in range(self.randint(0, 3))), "list"),
                lambda: Repeated(self.value(depth + 1), self.size()),
                lambda: lift(slice(*(self.choice([None, self.value(2)]) for _ in range(3)))),
            ]
        return self.choice(makers)()

    def arguments(self, rule):
        """Mostly of the declared kinds, so that they get past the first checks."""
        hints = rule.function.__annotations__
        count = self.randint(
            min(len(rule.required), len(rule.positional)), len(rule.positional) + 2 * bool(rule.rest)
        )
        fitting = {
            Tensor: self.tensor,
            int: self.integer,
            str: lambda: lift(self.choice(WORDS)),
        }
        fitting[bool] = lambda: lift(self.random() < 0.5)
        names = [*rule.positional, None, None][:count]
        return [
            (fitting.get(hints.get(name), self.value) if self.random() < 0.9 else self.value)()
            for name in names
        ]


def assert_well_formed(value):
    assert isinstance(value, Value)
    if isinstance(value, Tensor):
        assert all(isinstance(axis, Dim | Rest) for axis in value.shape)
        assert sum(isinstance(axis, Rest) for axis in value.shape) <= 1
        assert value.kind != "number"
        assert value.strides is None or len(value.strides) == value.rank
        assert value.contiguous in (True, False, None)
    for item in value.items if isinstance(value, Seq) else ():
        assert_well_formed(item)


def calls(junk):
    for name, rule in RULES.items():
        owner, _, method = name.partition(".")
        arguments = junk.arguments(rule)
        if owner in ("Tensor", "ndarray"):
            receiver = junk.tensor()
            receiver.kind = "array" if owner == "ndarray" else "tensor"
            yield name, rules.call_method, (receiver, method + "_" * (junk.random() < 0.1), arguments[1:])
        else:
            yield name, rules.call_function, (name, arguments)
    for name, declared in LAYERS.items():
        count = junk.randint(0, 2) + list(declared.defaults.values()).count(None)
        arguments = [junk.integer() if junk.random() < 0.7 else junk.value() for _ in range(count)]
        layer = yield name, rules.call_function, (name, arguments)
        for method in ("forward", "forward", "to") if isinstance(layer, TorchLayer) else ():
            yield name, rules.call_method, (layer, method, junk.arguments(declared.forward))
    for _ in range(100):
        yield "get", rules.get_item, (junk.tensor(), junk.value())
        yield "set", rules.set_item, (junk.tensor(), junk.value(), junk.value())
        operator = junk.choice(["+", "-", "/", "**", "@", "&", "=="])
        yield (
            operator,
            rules.binary,
            (operator, *junk.sample([junk.tensor(), junk.value()], 2), junk.random() < 0.3),
        )
        yield "unary", rules.unary, (junk.choice(["-", "~", "abs", "len", "iter", "bool"]), junk.tensor())
        yield (
            "attribute",
            rules.get_attribute,
            (junk.tensor(), junk.choice(["T", "mT", "shape", "nbytes", "real"])),
        )


def test_no_rule_crashes():
    crashes = {}
    for seed in range(ROUNDS):
        pending, value = calls(Junk(seed)), None
        with contextlib.suppress(StopIteration):
            while True:
                name, function, arguments = pending.send(value)
                try:
                    outcome = function(SITE, *arguments)
                    value = outcome.value if outcome else Unknown("no such attribute")
                    assert_well_formed(value)
                except Exception as crash:
                    value, place = None, traceback.extract_tb(crash.__traceback__)[-1]
                    key = f"{Path(place.filename).name}:{place.lineno} {name * (place.filename == __file__)}"
                    crashes.setdefault(key, f"{name}, seed {seed}: {crash!r} in {place.line}")
    assert not crashes, "\n".join(f"{place} {text}" for place, text in crashes.items())


@pytest.mark.parametrize(
    "grow",
    [
        lambda x: rules.call_function(SITE, "torch.kron", (x, x)),
        lambda x: rules.call_function(SITE, "torch.cat", (Seq((x, x)), lift(-1))),
        lambda x: rules.call_function(SITE, "torch.stack", (Seq((x, x)),)),
        lambda x: rules.call_function(SITE, "torch.tensordot", (x, x, lift(0))),
        lambda x: rules.call_function(
            SITE, "torch.max_pool2d", [x, *map(lift, (3, symbol("s"), 1, 1, True))]
        ),
        lambda x: rules.call_method(SITE, x, "repeat", (size_of(d + symbol("n") for d in x.shape),)),
    ],
)
def test_a_result_that_is_fed_back_stays_small(grow):
    x = Tensor((Dim(3), symbol("H"), symbol("W")))
    for _ in range(400):
        x = grow(x).value
    assert_well_formed(x)
    assert len(show_shape(x.shape)) < 20_000
