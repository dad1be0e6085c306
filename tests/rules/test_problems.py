"""What a problem says, where it points, and which repair it offers."""

import ast
from pathlib import Path

import pytest
import torch

from tensorsight_server import rules
from tensorsight_server.dims import Dim, SizeOrigin, symbol, varying
from tensorsight_server.syntax.spans import FileSpan, Span
from tensorsight_server.values import CONTIGUOUS, CPU, DTYPES, Device, Int, Tensor, lift
from tests.rules.bridge import Following, Judge


def line(number):
    return FileSpan(Path("model.py"), Span(number, 0, number, 20))


class Written(rules.OpSite):
    """A call whose callee and arguments have this source text."""

    def __init__(self, callee, *arguments, number=9):
        super().__init__(line(number))
        self.texts = {rules.CALLEE: callee, **dict(enumerate(arguments))}

    def text(self, key):
        return self.texts.get(key)

    def locate(self, key):
        return self.location if key in self.texts else None

    def is_primary(self, key):
        return not isinstance(ast.parse(self.texts[key], mode="eval").body, ast.BinOp)


def tensor(*sizes, dtype="float32", device=CPU):
    shape = tuple(Dim(size) if isinstance(size, int) else size for size in sizes)
    return Tensor(shape, DTYPES[dtype], device, False, True, CONTIGUOUS)


def linear(inputs, outputs):
    site = Written("nn.Linear", str(inputs), str(outputs), number=3)
    return rules.call_function(site, "torch.nn.Linear", [lift(inputs), lift(outputs)]).value


def test_a_layer_mismatch_names_both_sizes_and_their_origins_and_inference_goes_on():
    flat = rules.call_method(
        Written("x.flatten", number=5), tensor(symbol("B"), 8, 15, 15), "flatten", [lift(1)]
    )
    outcome = rules.call_method(Written("self.head", "flat"), linear(2048, 10), "forward", [flat.value])
    (problem,) = outcome.problems
    assert problem.message == "`self.head` expects 2048 features, but `flat` has 1800 (shape [B, 1800])"
    assert problem.notes == (
        SizeOrigin(line(3), "2048 is set here, as `in_features`"),
        SizeOrigin(line(5), "1800 = 8 * 15 * 15, from flattening"),
    )
    assert problem.argument == 0
    assert list(map(str, outcome.value.shape)) == ["B", "10"]


def test_a_broadcast_is_shown_aligned_from_the_right():
    steps = Dim(21).named("T")
    (problem,) = rules.binary(Written("", "x", "bias"), "+", tensor(3, steps, 8), tensor(3, 8)).problems
    assert problem.code == "broadcast-mismatch"
    assert problem.message.endswith("do not broadcast: T = 21 meets 3 on axis -2")
    assert problem.notes[-1].note == "aligned from the right:\n[3  T=21  8]\n[      3  8]"


def test_a_guessed_size_is_never_blamed():
    assert not rules.call_method(
        rules.OpSite(), linear(8, 2), "forward", [tensor(4, Dim(7).as_guess())]
    ).problems


def test_a_failure_for_the_short_last_batch_says_so():
    batch = varying("B", [8, 5])
    (problem,) = rules.call_method(
        rules.OpSite(), tensor(batch, 9, 9), "reshape", [lift(8), lift(81)]
    ).problems
    assert problem.message.endswith("when B is 5")
    assert problem.only_for is batch.symbol


def test_a_cast_is_offered_in_brackets_where_it_needs_them():
    table = rules.call_function(rules.OpSite(), "torch.nn.Embedding", [lift(9), lift(4)]).value
    for text, template in (("ids[:, 1:]", "{}.long()"), ("ids / 2", "({}).long()")):
        (problem,) = rules.call_method(Written("self.embed", text), table, "forward", [tensor(2, 3)]).problems
        assert problem.fix.template == template


def test_devices_must_agree_on_either_branch_except_for_cpu_scalars():
    moved = tensor(3, device=Device("cuda", or_cpu=True))
    (problem,) = rules.binary(Written("", "x", "offset"), "+", moved, tensor(3)).problems
    assert problem.message == "`offset` is on cpu, but `x` is on cuda when CUDA is available"
    assert problem.fix.template == "{}.to(x.device)"
    assert not rules.binary(rules.OpSite(), "+", moved, tensor()).problems
    assert not rules.get_item(rules.OpSite(), moved, tensor(2, dtype="int64")).problems
    assert not rules.call_method(rules.OpSite(), moved, "copy_", [tensor(3)]).problems


def test_a_split_into_heads_is_spelled_in_the_users_names():
    batch, steps, width, heads = map(symbol, ("B", "T", "C", "n_head"))
    sizes = [Int(size) for size in (batch, steps, heads, width // heads)]
    split = rules.call_method(rules.OpSite(), tensor(batch, steps, width), "view", sizes).value
    merged = rules.call_method(rules.OpSite(), split, "flatten", [lift(2)]).value
    assert [str(split.shape[-1]), str(merged.shape[-1])] == ["C//n_head", "C"]


leaf = torch.ones(3, requires_grad=True)


@pytest.mark.parametrize(
    ("code", "program"),
    [
        ("view-not-contiguous", lambda: torch.ones(2, 3, 4).transpose(0, 1).view(6, 4)),
        ("bad-reshape", lambda: torch.ones(2, 3, 5).view(-1, 4)),
        ("bad-axis", lambda: torch.ones(2, 3).sum(2)),
        ("bad-index", lambda: torch.ones(2, 3)[:, :, 0]),
        ("bad-index", lambda: torch.ones(2, 3)[2]),
        (
            "bad-index",
            lambda: torch.nn.functional.embedding(torch.arange(9)[None].expand(2, 9), torch.ones(8, 4)),
        ),
        ("rank-mismatch", lambda: torch.ones(2, 3).permute(0, 2, 1)),
        ("size-mismatch", lambda: torch.ones(6).split([2, 3])),
        ("not-a-scalar", lambda: torch.ones(2).item()),
        ("not-a-scalar", lambda: bool(torch.ones(2))),
        ("not-a-scalar", lambda: torch.tensor([torch.ones(2), torch.ones(2)])),
        ("bad-pattern", lambda: torch.einsum("ab->abc", torch.ones(2, 3))),
        ("inplace-on-leaf", lambda: leaf.sub_(1)),
        ("numpy-needs-detach", lambda: (leaf * 2).numpy()),
        ("not-a-scalar", lambda: (leaf * 2).backward()),
        ("backward-without-grad", lambda: leaf.detach().sum().backward()),
    ],
)
def test_each_code_is_raised_where_torch_raises(code, program):
    view = Following()
    with pytest.raises((RuntimeError, IndexError, ValueError)), Judge(lambda: [view]) as judge:
        program()
    assert [problem.code for problem in judge.caught] == [code]
    assert not judge.faults


def test_positions_that_are_cut_or_changed_are_not_taken_to_pass_the_end_of_a_table():
    view = Following()
    with Judge(lambda: [view]) as judge:
        for positions in (torch.arange(9)[:8], torch.arange(9).clamp_(max=7), torch.arange(9) % 8):
            torch.nn.functional.embedding(positions, torch.ones(8, 4))
    assert not judge.faults


def test_a_float_is_not_a_size():
    (problem,) = rules.call_method(
        rules.OpSite(), tensor(4, 6), "view", [lift(4), lift(2), lift(6 / 2)]
    ).problems
    assert (problem.code, problem.argument) == ("bad-argument", 3)
