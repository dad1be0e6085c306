"""Random programs of branches, loops, calls and shared state, judged by running them.

`unseen` comes from a module that has no source, so both sides of a test on it must be covered.
"""

import random
import sys
from collections import Counter
from textwrap import indent
from types import SimpleNamespace

import pytest

from tests.interp.judging import judge

HEAD = """
from outside import unseen
class Box:
    pass
box = Box()
box.held = x = torch.ones(2, 3)
y = torch.ones(4, 1)
n, sizes, table = 1, [2], {"key": 3}
"""
SIZES = [
    "n",
    "2",
    "len(sizes)",
    "sizes[-1]",
    "sizes[0]",
    "table['key']",
    "x.shape[0]",
    "y.size(-1)",
    "n % 3 + 1",
]
TENSORS = [
    "torch.ones({size}, {size})", "{tensor}.T", "torch.cat([{name}[:4]] * 2)", "{name}[:{size}]", "box.held",
    "{name}.sum(0, keepdim=True)", "({name} if {test} else {name})", "{name}.long()", "{name}.float()",
    "torch.stack([torch.ones(2) for _ in range({size})])", "torch.ones(sum(sizes), 2)",
]  # fmt: skip
TESTS = [
    "unseen()",
    "not unseen()",
    "{size} > 2",
    "{size} == {size}",
    "unseen() and n > 1",
    "'other' in table",
]
SIMPLE = [
    "{name} = {tensor}", "{name} = {tensor}", "box.held = {tensor}", "x, y = y, x", "n = {size}", "n += 1",
    "sizes.append({size})", "sizes[0] = {size}", "sizes = sizes[:1]", "table['key'] = {size}",
    "table['other'] = 1", "sizes = [size + 1 for size in sizes]",
]  # fmt: skip
BLOCKS = [
    "if {test}:\n{block}", "if {test}:\n{block}\nelse:\n{block}", "for i in range(2):\n{loop}",
    "for i in range(1 + unseen() + unseen()):\n{loop}", "for size in sizes[:3]:\n{loop}",
    "try:\n{block}\n    assert unseen()\n{block}\nexcept AssertionError:\n{block}",
    "def change():\n    global x, y, n, sizes\n{block}\n    if {test}:\n        return\n{block}\nchange()",
]  # fmt: skip


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.depth = 0

    def __getitem__(self, kind):
        if kind in ("block", "loop"):
            self.depth += 1
            lines = [self["statement"] for _ in range(self.random.randint(1, 2))]
            self.depth -= 1
            if kind == "loop" and self.random.random() < 0.3:
                lines.insert(1, f"if {self['test']}:\n    {self.random.choice(['break', 'continue'])}")
            return indent("\n".join(lines), "    ")
        nests = self.depth < 2 and self.random.random() < 0.4
        options = {"size": SIZES, "tensor": TENSORS, "test": TESTS, "name": ["x", "y"]}
        return self.random.choice(options.get(kind, BLOCKS if nests else SIMPLE)).format_map(self)


def program(seed):
    writer = Writer(seed)
    return HEAD + "".join(f"{writer['statement']}\na{step} = {writer['tensor']}\n" for step in range(5))


@pytest.mark.parametrize("batch", range(4))
def test_no_shape_is_wrong_and_no_error_is_false(batch, monkeypatch):
    counts = Counter()
    for seed in range(100 * batch, 100 * batch + 100):
        coin = random.Random(seed)
        monkeypatch.setitem(
            sys.modules, "outside", SimpleNamespace(unseen=lambda coin=coin: coin.random() < 0.5)
        )
        verdicts = judge(code := program(seed))
        assert set(verdicts.values()) <= {"exact", "open"}, f"seed {seed}: {verdicts}\n{code}"
        counts.update(verdicts.values())
    assert counts["exact"] > counts["open"]
