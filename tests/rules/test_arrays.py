"""NumPy expressions, with NumPy as the judge."""

from functools import reduce

import numpy as np
import pytest

from tensorsight_server import rules
from tests.rules.bridge import Concrete, faults_of, is_complete

A, V = np.ones((2, 3, 4), np.float32), np.arange(4)
FUNCTIONS = [
    ("delete", A, 0, 1), ("indices", (3, 4)), ("cov", np.eye(3, 5)), ("percentile", A, [5, 95], 0),
    ("take_along_axis", A, A.argsort(1), 1), ("fft.rfft", A), ("linalg.inv", np.eye(2, dtype=int)),
    ("linalg.svd", A, False), ("linalg.pinv", A), ("nanmean", A, 0), ("digitize", A, [0, 1]),
    ("lib.stride_tricks.sliding_window_view", V, 2), ("random.multivariate_normal", [0, 0], np.eye(2), 5),
    ("zeros", (2, 3)), ("ones", 4, np.float32), ("full", (2,), 1), ("zeros_like", A), ("full_like", V, 2),
    ("array", [[1, 2], [3, 4]]), ("array", [1.0, 2]), ("array", [A, A]), ("asarray", A, "float64"),
    ("arange", 5), ("arange", 0, 1, 0.25), ("linspace", 0, 1, 7), ("eye", 3), ("stack", [A, A], 1),
    ("concatenate", [A, A], -1), ("vstack", [V, V]), ("hstack", [V, V]), ("column_stack", [V, V]),
    ("expand_dims", A, 1), ("squeeze", A[:1]), ("transpose", A), ("transpose", A, (1, 2, 0)),
    ("reshape", A, (6, -1)), ("swapaxes", A, 0, 2), ("moveaxis", A, 0, -1), ("tile", V, (2, 2)),
    ("repeat", A, 2, 1), ("split", A, 2, 2), ("pad", A, 1), ("pad", A, ((0, 0), (1, 2), (0, 3))), ("sin", V),
    ("exp", A), ("clip", A, 0, 1), ("where", A > 0, A, 0.5), ("maximum", A, V), ("dot", A, V),
    ("matmul", A, np.ones((4, 5))), ("outer", V, V), ("einsum", "abc,c->ab", A, A[0, 0]), ("sum", V),
    ("mean", V), ("mean", A, 0), ("argmax", A, 1), ("cumsum", A), ("sort", A), ("linalg.norm", A, None, 1),
    ("meshgrid", V, V[:3]), ("triu", A), ("random.rand", 2, 3), ("random.randn", 5),
    ("random.randint", 0, 5, (2, 3)), ("random.normal", 0, 1, (2, 3)), ("random.permutation", 6),
    ("random.choice", 5, 3),
]  # fmt: skip
METHODS = [
    ("astype", np.int32), ("reshape", 6, 4), ("transpose", 2, 0, 1), ("flatten",), ("copy",), ("max", 1),
    ("std",), ("any", 0), ("tolist",),
]  # fmt: skip
INDICES = [
    0, (slice(None), None), (..., slice(None, None, -1)), (0, slice(None), [1, 2]),
    (slice(None), [0, 1], [1, 2]), (0, 1, 2), [1, 0, 1],
]  # fmt: skip


def assert_agrees(outcome, real):
    assert not faults_of(outcome, real, Concrete())
    assert is_complete(outcome.value)


@pytest.mark.parametrize("call", FUNCTIONS, ids=lambda call: call[0])
def test_function(call):
    name, *arguments = call
    outcome = rules.call_function(rules.OpSite(), f"numpy.{name}", Concrete().value(arguments).items)
    assert_agrees(outcome, reduce(getattr, name.split("."), np)(*arguments))


@pytest.mark.parametrize("call", METHODS, ids=lambda call: call[0])
def test_method(call):
    name, *arguments = call
    owner, *values = Concrete().value([A, *arguments]).items
    assert_agrees(rules.call_method(rules.OpSite(), owner, name, values), getattr(A, name)(*arguments))


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_index(index):
    assert_agrees(rules.get_item(rules.OpSite(), *Concrete().value([A, index]).items), A[index])


@pytest.mark.parametrize("left", [A, V, V.astype(np.uint8), V > 0], ids=lambda array: str(array.dtype))
@pytest.mark.parametrize("right", [2, 0.5, A, V, [1, 2, 3, 4]], ids=range(5))
def test_promotion(left, right):
    operands = Concrete().value([left, right]).items
    assert_agrees(rules.binary(rules.OpSite(), "*", *operands), left * right)
    with np.errstate(all="ignore"):
        assert_agrees(rules.binary(rules.OpSite(), "/", *operands), left / right)


def test_a_generator_has_the_functions_of_the_random_module():
    generator = rules.call_function(rules.OpSite(), "numpy.random.default_rng", []).value
    outcome = rules.call_method(rules.OpSite(), generator, "normal", [], {"size": Concrete().value((2, 3))})
    assert_agrees(outcome, np.random.default_rng().normal(size=(2, 3)))
