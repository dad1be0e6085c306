from collections import defaultdict, namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from tensorsight.viewer.paths import resolve

X = torch.zeros(2)
Pair = namedtuple("Pair", "left right")


@dataclass(slots=True)
class Slotted:
    x: object


class Eager:
    """Any of its code that runs fails the test."""

    def __init__(self):
        self.stored = X

    def _fail(self, *_):
        pytest.fail("the user's code ran")

    computed = property(_fail)
    __getattr__ = __getitem__ = __call__ = __index__ = _fail


class EagerList(list):
    __getitem__ = Eager._fail


def variables():
    net = nn.Sequential(nn.ReLU(), nn.ModuleDict({"head": nn.Module()}))
    net[1]["head"].register_buffer("scale", X)
    leaf = torch.ones(2, requires_grad=True)
    leaf.grad = X
    return {
        **{"x": X, "i": 1, "key": "a", "net": net, "leaf": leaf, "inner": leaf * 2, "eager": Eager()},
        **{"items": [None, X], "batch": defaultdict(list, a=X), "own": EagerList([X])},
        **{"pair": Pair(X, 0), "slotted": Slotted(X), "top": torch.return_types.max((X, None))},
    }


@pytest.mark.parametrize(
    "path",
    [
        "x",
        "items[1]",
        "items[-1]",
        "items[i]",
        "batch['a']",
        "batch[key]",
        "net[1]['head'].scale",
        "leaf.grad",
        "eager.stored",
        "pair.left",
        "pair[0]",
        "slotted.x",
        "top.values",
    ],
)
def test_what_is_stored_is_found(path):
    assert resolve(path, variables()) is X


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "path",
    [
        "absent",
        "eager.computed",
        "eager.other",
        "eager[0]",
        "eager()",
        "items[eager]",
        "own[0]",
        "items[5]",
        "items['a']",
        "batch['b']",
        "inner.grad",
        "x.T",
        "x[0]",
        "x+1",
        "(y:=x)",
        "x[",
    ],
)
def test_what_only_code_could_give_is_not(path):
    names = variables()
    assert not isinstance(resolve(path, names), torch.Tensor)
    assert list(names["batch"]) == ["a"]
