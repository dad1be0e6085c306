"""Sizes are judged by Python's own integers: a formula must evaluate to what the same arithmetic gives."""

import operator
import random

import pytest

from tensorsight_server.dims import (
    DIFFERENT,
    EQUAL,
    UNDECIDED,
    Dim,
    at_most,
    bounds,
    compare,
    maximum,
    minimum,
    possible_values,
    product,
    substitute_symbols,
    symbol,
    unknown_size,
    varying,
)

B, T, C, H = map(symbol, "BTCH")
OPERATIONS = [
    *[(function, function) for function in (operator.add, operator.sub, operator.mul, operator.floordiv) * 2],
    (operator.mod, operator.mod), (minimum, min), (maximum, max),
]  # fmt: skip


def random_size(rng, depth):
    """A size, and a function from the symbols' values to its value."""
    if depth == 0 or rng.random() < 0.15:
        if rng.random() < 0.4:
            number = rng.choice([-2, 1, 1, 2, 2, 3, 4, 6])
            return Dim(number), lambda values: number
        leaf = rng.choice([B, T, C])
        return leaf, lambda values: values[str(leaf)]
    abstract, real = rng.choice(OPERATIONS)
    (left, first), (right, second) = random_size(rng, depth - 1), random_size(rng, depth - 1)
    return abstract(left, right), lambda values: real(first(values), second(values))


def samples(count, depth):
    rng = random.Random(0)
    for _ in range(count):
        (left, first), (right, second) = random_size(rng, depth), random_size(rng, depth)
        for _ in range(4):
            values = {name: rng.choice([1, 1, 2, 3, 4, 7, 12]) for name in "BTC"}
            try:
                numbers = first(values), second(values)
            except ZeroDivisionError:
                continue
            yield left, right, values, numbers


def test_a_formula_prints_and_substitutes_to_the_real_number():
    for dim, _, values, (number, _) in samples(1500, 3):
        assert eval(str(dim), {}, values) == number, (dim, values)
        assert (
            substitute_symbols(dim, {leaf.symbol: Dim(values[str(leaf)]) for leaf in (B, T, C)}).value
            == number
        )


def test_every_verdict_is_true():
    for left, right, values, (first, second) in samples(3000, 2):
        assert compare(left, right) in (UNDECIDED, EQUAL if first == second else DIFFERENT), (
            left,
            right,
            values,
        )
        assert at_most(left, right) in (None, first <= second), (left, right, values)


@pytest.mark.parametrize(
    ("left", "right", "verdict"),
    [
        (T * B + B, B * (T + 1), EQUAL),
        ((H - 1) // 2 + 1, (H + 1) // 2, EQUAL),
        (H // 2 // 2, H // 4, EQUAL),
        (B * T * C // C, B * T, EQUAL),
        (C.divided_exactly(H) * H, C, EQUAL),
        (C // H * H, C, UNDECIDED),
        (B, T, UNDECIDED),
        (T + 1, T, DIFFERENT),
        (2 * C, C, DIFFERENT),
        (2 * C, Dim(7), DIFFERENT),
        (unknown_size(), unknown_size(), UNDECIDED),
    ],
    ids=str,
)
def test_comparison(left, right, verdict):
    assert compare(left, right) is verdict


def test_a_name_keeps_the_value():
    per_head = Dim(768).named("C") // Dim(12).named("n_head")
    assert (str(per_head), per_head.value) == ("C//n_head", 64)


def test_a_size_with_an_unnamed_part_prints_as_unknown():
    assert str(B * unknown_size()) == "?"


def test_a_guess_spreads_through_arithmetic():
    assert (B.as_guess() * T + 1).guessed
    assert not (B * T + 1).guessed


def test_a_varying_size_lists_its_values():
    batch = varying("B", [8, 8, 5])
    assert possible_values(3 * batch) == (15, 24)
    assert bounds(batch) == (5, 8)
    assert compare(batch, 6) is DIFFERENT
    assert compare(batch, 8) is UNDECIDED


def test_sizes_that_grow_without_end_become_unknown_and_stay_true():
    roots = [symbol(f"n{index}") for index in range(100)]
    wide = product(root + 1 for root in roots)
    tall, number = roots[0], Dim(3)
    for _ in range(100):
        tall, number = tall * tall, number * number
    assert [str(size) for size in (wide, tall, number)] == ["?"] * 3
    assert at_most(1, wide) and at_most(1, tall) and at_most(2**64, number)
    assert compare(product(roots[:30]), roots[0]) is UNDECIDED
