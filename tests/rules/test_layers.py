"""What `module_db` has no samples of: wrong inputs, unknown inputs, lazy layers and moves."""

import pytest
import torch
from torch import nn, zeros

from tensorsight_server import rules
from tensorsight_server.dims import symbol
from tensorsight_server.values import (
    DTYPES,
    Device,
    Int,
    Unknown,
    lift,
    show_shape,
    substitute,
    unknown_tensor,
)
from tests.rules.bridge import Concrete, faults_of, is_complete

SITE, VIEW = rules.OpSite(), Concrete()


def build(name, *arguments, **keywords):
    values = lift(arguments).items
    keywords = {key: lift(value) for key, value in keywords.items()}
    return rules.call_function(SITE, f"torch.nn.{name}", values, keywords).value


def forward(layer, *inputs):
    return rules.call_method(SITE, layer, "forward", inputs)


@pytest.mark.parametrize(
    ("name", "arguments", "inputs", "code"),
    [
        ("Linear", (8, 2), [zeros(4, 7)], "size-mismatch"),
        ("Linear", (8, 2), [zeros(4, 8).double()], "dtype-mismatch"),
        ("Linear", (8, 2), [(zeros(4, 8), zeros(4))], "not-a-tensor"),
        ("Linear", (8, 2), [zeros(4, 8).numpy()], "not-a-tensor"),
        ("Embedding", (8, 2), [zeros(4)], "dtype-mismatch"),
        ("Conv2d", (3, 8, 3), [zeros(2, 9, 9, 3)], "size-mismatch"),
        ("Conv2d", (3, 8, 3), [zeros(2, 3, 2, 9)], "size-mismatch"),
        ("Conv2d", (3, 8, 3), [zeros(9, 9)], "rank-mismatch"),
        ("Conv2d", (3, 8, 3), [zeros(2, 3, 9, 9, dtype=torch.uint8)], "dtype-mismatch"),
        ("MaxPool2d", (2,), [zeros(2, 3, 1, 1)], "size-mismatch"),
        ("BatchNorm1d", (8,), [zeros(2, 5, 8)], "size-mismatch"),
        ("BatchNorm1d", (8,), [zeros(8)], "rank-mismatch"),
        ("BatchNorm2d", (8,), [zeros(8, 4, 4)], "rank-mismatch"),
        ("LayerNorm", (8,), [zeros(2, 8, 5)], "size-mismatch"),
        ("GroupNorm", (2, 8), [zeros(2, 6, 5)], "size-mismatch"),
        ("PixelShuffle", (2,), [zeros(2, 6, 5, 5)], "not-divisible"),
        ("LSTM", (4, 6), [zeros(2, 5, 3)], "size-mismatch"),
        ("LSTM", (4, 6), [zeros(2, 5, 4), (zeros(1, 2, 6), zeros(1, 2, 6))], "size-mismatch"),
        ("GRU", (4, 6, 2), [zeros(2, 5, 4), zeros(5, 6)], "size-mismatch"),
        ("GRUCell", (4, 6), [zeros(2, 4), zeros(2, 4)], "size-mismatch"),
        ("MultiheadAttention", (8, 2), [zeros(5, 3, 8), zeros(5, 3, 8), zeros(6, 3, 8)], "size-mismatch"),
        ("MultiheadAttention", (8, 2), [*[zeros(5, 3, 8)] * 3, zeros(5, 3)], "size-mismatch"),
        ("MultiheadAttention", (8, 2), [*[zeros(5, 3, 8)] * 3, None, True, zeros(3, 5, 5)], "size-mismatch"),
        ("TransformerEncoderLayer", (8, 2, 4), [zeros(5, 3, 6)], "size-mismatch"),
        ("TransformerEncoderLayer", (8, 2, 4), [zeros(5, 3, 8), zeros(3, 3)], "size-mismatch"),
        ("CrossEntropyLoss", (), [zeros(4, 10, 6), zeros(4, 10).long()], "size-mismatch"),
        ("CrossEntropyLoss", (), [zeros(4, 6), zeros(4, 1).long()], "size-mismatch"),
        ("CrossEntropyLoss", (), [zeros(4, 6), zeros(4)], "dtype-mismatch"),
        ("BCELoss", (), [zeros(4, 1), zeros(4)], "size-mismatch"),
        ("BCEWithLogitsLoss", (), [zeros(4), zeros(4).long()], "dtype-mismatch"),
    ],
)
def test_a_wrong_input_is_refused_as_torch_refuses_it(name, arguments, inputs, code):
    with pytest.raises((RuntimeError, ValueError, TypeError, AssertionError)):
        getattr(nn, name)(*arguments)(*inputs)
    problems = forward(build(name, *arguments), *VIEW.value(inputs).items).problems
    assert [problem.code for problem in problems] == [code]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Conv2d", (3, 8, 1, 1, 0, 1, 2)), ("GroupNorm", (3, 8)), ("MultiheadAttention", (8, 3))],
)
def test_sizes_that_do_not_divide_are_refused_by_the_constructor(name, arguments):
    with pytest.raises((ValueError, AssertionError)):
        getattr(nn, name)(*arguments)
    problems = rules.call_function(SITE, f"torch.nn.{name}", lift(arguments).items).problems
    assert [problem.code for problem in problems] == ["not-divisible"]


@pytest.mark.parametrize(
    ("name", "arguments", "input_shape", "output_shape"),
    [
        ("Linear", (8, 2), "[..., 8]", "[..., 2]"),
        ("Embedding", (8, 2), "[...]", "[..., 2]"),
        ("Conv2d", (3, 8, 3, 2, 1), "[B, 3, H, W]", "[B, 8, (H + 1)//2, (W + 1)//2]"),
        ("ConvTranspose1d", (3, 8, 4, 2, 1), "[B, 3, L]", "[B, 8, 2*L]"),
        ("BatchNorm2d", (8,), "[B, 8, H, W]", "[B, 8, H, W]"),
        ("LayerNorm", (8,), "[..., 8]", "[..., 8]"),
        ("TransformerEncoderLayer", (8, 2), "[T, B, 8]", "[T, B, 8]"),
    ],
)
def test_a_layer_tells_what_an_unknown_input_must_be(name, arguments, input_shape, output_shape):
    given = unknown_tensor(free=True)
    outcome = forward(build(name, *arguments), given)
    shapes = [substitute(tensor, outcome.facts).shape for tensor in (given, outcome.value)]
    assert list(map(show_shape, shapes)) == [input_shape, output_shape]


def test_patches_keep_the_name_of_their_size():
    patch = Int(symbol("patch"))
    outcome = forward(build("Conv2d", 3, Int(symbol("dim")), patch, patch), unknown_tensor(free=True))
    assert show_shape(outcome.value.shape) == "[B, dim, H//patch, W//patch]"


@pytest.mark.parametrize(
    ("name", "arguments", "given"),
    [
        ("LazyLinear", (2,), zeros(4, 7)),
        ("LazyConv2d", (8, 3), zeros(2, 3, 9, 9)),
        ("LazyBatchNorm1d", (), zeros(4, 7)),
    ],
)
def test_a_lazy_layer_takes_its_size_from_the_first_input(name, arguments, given):
    real, layer = getattr(nn, name)(*arguments), build(name, *arguments)
    assert isinstance(rules.parameters(layer)["weight"], Unknown)
    outcome = forward(layer, VIEW.value(given))
    assert is_complete(outcome.value)
    assert not faults_of(outcome, real(given), VIEW)
    assert rules.parameters(outcome.updated)["weight"].numel.value == real.weight.numel()


def test_moving_a_layer_moves_its_parts_and_keeps_integer_buffers():
    moved = rules.call_method(SITE, build("TransformerEncoderLayer", 8, 2), "to", [lift("cuda")]).updated
    part = rules.get_attribute(SITE, moved, "linear1").value
    assert rules.get_attribute(SITE, part, "weight").value.device == Device("cuda")
    assert [problem.code for problem in forward(part, VIEW.value(zeros(8))).problems] == ["device-mismatch"]
    halved = rules.call_method(SITE, build("BatchNorm1d", 8), "half").updated
    assert halved.tensors["running_mean"].dtype is DTYPES["float16"]
    assert halved.tensors["num_batches_tracked"].dtype is DTYPES["int64"]


def test_a_packed_sequence_keeps_its_batch_through_an_rnn():
    rnn = "torch.nn.utils.rnn."
    packed = rules.call_function(
        SITE, rnn + "pack_padded_sequence", VIEW.value([zeros(3, 5, 4), [5, 4, 2], True]).items
    )
    output, states = forward(build("LSTM", 4, 6, bidirectional=True), packed.value).value.items
    hidden, _ = states.items
    padded, _ = rules.call_function(SITE, rnn + "pad_packed_sequence", [output, lift(True)]).value.items
    assert (show_shape(padded.shape), show_shape(hidden.shape)) == ("[3, ?, 12]", "[2, 3, 6]")
