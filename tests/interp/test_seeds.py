"""Inference that starts from a run's observed modules, or from a kernel's live objects."""

import pytest

from tensorsight_server.dims import Dim
from tensorsight_server.interp import LiveModule, LiveName, ObservedModule, Seeds
from tensorsight_server.values import CPU, DTYPES, Tensor, Unknown, lift
from tests.interp.checking import MAIN, ROOT, check

BLOCK = """
    class Block(nn.Module):
        def __init__(self, width, heads=2):
            super().__init__()
            self.size, self.heads = width, heads
            self.project = nn.Linear(width, 3 * width)

        def forward(self, x):
            B, T, _ = x.shape
            y = self.project(x).view(B, T, self.heads, -1)  # y: [B, T, heads, 3*width//heads] = [8, 5, 4, 12]
"""


def tensor(*sizes, dtype="float32", kind="tensor"):
    return Tensor(tuple(map(Dim, sizes)), DTYPES[dtype], CPU, kind=kind)


def values(**plain):
    return {name: lift(value) for name, value in plain.items()}


def observed(name, arguments, attributes, path=MAIN, **inputs):
    return Seeds((ObservedModule(path, name, arguments, attributes, inputs),))


def linear(inputs, outputs):
    tensors = {"weight": tensor(outputs, inputs, kind="parameter"), "bias": lift(None)}
    return LiveModule("torch.nn.Linear", values(in_features=inputs, out_features=outputs), {}, tensors)


@pytest.mark.parametrize(
    ("arguments", "attributes"), [(values(width=16, heads=4), {}), ({}, values(size=16, heads=4))]
)
def test_a_run_adds_sizes_and_keeps_the_names(arguments, attributes):
    check(BLOCK, seeds=observed("Block", arguments, attributes, x=tensor(8, 5, 16)))


def test_an_outer_model_in_another_file_reaches_the_block():
    model = """
        from main import Block

        class Model(nn.Module):
            def __init__(self, config):
                super().__init__()
                self.block = Block(config.width, 4)

            def forward(self, x):
                return self.block(x)
    """
    config = LiveModule("elsewhere.Config", values(width=16), {}, {})
    seeds = observed("Model", {"config": config}, {}, ROOT / "model.py", x=tensor(8, 5, 16))
    check(BLOCK, {"model.py": model}, seeds=seeds)


def test_a_run_settles_a_rank_that_was_guessed_wrongly():
    code = """
        class Net(nn.Module):
            def forward(self, images):
                doubled = images * 2  # doubled: [4, 784]
    """
    check(code, seeds=observed("Net", {}, {}, images=tensor(4, 784)))


def test_a_run_neither_makes_nor_hides_a_report():
    code = """
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.first, self.second = nn.Linear(width, 8), nn.Linear(9, 2)

            def forward(self, x):
                hidden = self.first(x)
                return self.second(hidden)  # error: size-mismatch
    """
    check(code, seeds=observed("Net", values(width=3), {}, x=tensor(2, 7)))


@pytest.mark.parametrize(
    ("layer", "answer"), [(LiveName("torch.nn.Linear"), "certain"), (Unknown("not recorded"), "guess")]
)
def test_layer_classes_among_the_arguments(layer, answer):
    code = f"""
        class Net(nn.Module):
            def __init__(self, layer=nn.Linear):
                super().__init__()
                self.layer = layer(3, 6)

            def forward(self, x, added_later):
                y = self.layer(x)  # y: [2, 6] {answer}
    """
    check(code, seeds=observed("Net", {"layer": layer}, {}, x=tensor(2, 3), removed_later=tensor(1)))


def test_a_class_that_is_gone_is_passed_over():
    check("\nx = torch.ones(2)  # x: [2]", seeds=observed("Gone", {}, {}, x=tensor(2, 3)))


def test_live_modules_are_used_without_their_constructor():
    code = """
        class Net(nn.Module):
            def __init__(self):
                raise NotImplementedError

            def forward(self, x):
                return self.heads["a"](self.body(x) + self.shift)

        y = model(batch)  # y: [5, 2] float32
        z = model.unrecorded  # z: ?
        w = model.body[0].weight  # w: [8, 3]
        model(torch.ones(5, steps))
    """
    body = LiveModule(
        "torch.nn.Sequential", {}, {"0": linear(3, 8), "1": LiveModule("torch.nn.ReLU", {}, {}, {})}, {}
    )
    heads = LiveModule("torch.nn.ModuleDict", {}, {"a": linear(8, 2)}, {})
    model = LiveModule("__main__.Net", {}, {"body": body, "heads": heads}, {"shift": tensor(8)})
    check(code, seeds=Seeds(variables={"model": model, "batch": tensor(5, 3), "steps": lift(3)}, line=9))


def test_live_values_give_real_reports():
    seeds = Seeds(variables={"layer": linear(3, 8), "x": tensor(5, 4)})
    check("\nlayer(x)  # error: size-mismatch", seeds=seeds)


def test_a_transformer_layer_is_rebuilt_from_its_children():
    attention = LiveModule(
        "torch.nn.MultiheadAttention", values(embed_dim=16, num_heads=2, batch_first=True), {}, {}
    )
    layer = LiveModule(
        "torch.nn.TransformerEncoderLayer", {}, {"self_attn": attention, "linear1": linear(16, 32)}, {}
    )
    code = """
        y = layer(x)  # y: [2, 7, 16]
        layer(x[..., :8])  # error: size-mismatch
    """
    check(code, seeds=Seeds(variables={"layer": layer, "x": tensor(2, 7, 16)}))
