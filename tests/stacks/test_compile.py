"""Watching adds no graph, no graph break and no recompilation, and the NaN is still found."""

import contextlib
import shutil

import pytest
import torch

import tensorsight
from tests.capture.scripts import finds, quiet, watched

# The harness compares `graphs` between the watched and the unwatched run, as it does all that is printed.
SETUP = """
    torch.compiler.reset()
    graphs = []
    def counting(graph, inputs):
        graphs.append(sum(node.op.startswith("call") for node in graph.graph.nodes))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    class Net(nn.Module):
        def __init__(self, breaks=False):
            super().__init__()
            self.body, self.breaks = mlp(nn.BatchNorm1d(8), nn.Dropout(0.1)), breaks
        def forward(self, x, gate):
            x = self.body(x)
            if self.breaks:
                torch._dynamo.graph_break()
            return x * gate.log()  # <-
    gate = lambda step: torch.tensor(-1.0 if step == 5 else 2.0)
"""

FORMS = {
    "module": "model = Net(); run = torch.compile(model, backend=counting, fullgraph=True)",
    "module with a break": "model = Net(breaks=True); run = torch.compile(model, backend=counting)",
    "in place": "model = run = Net(); model.compile(backend=counting, fullgraph=True)",
    "one layer": "model = run = Net(); model.body = torch.compile(model.body, backend=counting)",
    "forward": "model = run = Net(); model.forward = torch.compile(model.forward, backend=counting)",
    "function": """model = Net()
    run = torch.compile(lambda x, gate: model(x, gate).square(), backend=counting, fullgraph=True)""",
    "function with a break": """model = Net(breaks=True)
    run = torch.compile(lambda x, gate: model(x, gate).square(), backend=counting)""",
    "loss": """model, square = Net(), torch.compile(lambda x: x * x, backend=counting, fullgraph=True)
    run = lambda x, gate: square(model(x, gate))""",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_compile(form):
    finds(SETUP + f"    {FORMS[form]}\n    train(model, lambda x, step: run(x, gate(step)).mean())", "log", 5)


def test_a_whole_step_in_one_compiled_function():
    source = """
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    @torch.compile(backend=counting)
    def train_step(x, gate):
        optimizer.zero_grad()
        loss = model(x, gate).mean()
        loss.backward()
        optimizer.step()
        return loss
    for step in range(7):
        print(train_step(torch.randn(6, 4), gate(step)).item())
    """
    finds(SETUP + source, "log", 5)


def test_hooks_custom_functions_and_checkpoints_in_one_graph():
    source = """
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return 2 * x
        @staticmethod
        def backward(context, gradient):
            return 2 * gradient
    model = Net()
    model.body = mlp(nn.Tanh())
    model.body[1].register_forward_hook(lambda module, inputs, output: Twice.apply(output))
    forward = lambda x, gate: checkpoint(model, x, gate, use_reentrant=False)
    run = torch.compile(forward, backend=counting, fullgraph=True)
    train(model, lambda x, step: run(x, gate(step)).mean())
    """
    finds(SETUP + source, "log", 5)


def test_a_compiled_optimizer():
    source = """
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    update = torch.compile(lambda: optimizer.step(), backend=counting)
    for step in range(7):
        optimizer.zero_grad()
        model(torch.randn(6, 4), gate(step)).mean().backward()
        update()
    """
    finds(SETUP + source, "log", 5)


def test_many_models_do_not_share_the_limit_on_recompilations():
    source = """
    for index in range(torch._dynamo.config.cache_size_limit + 2):
        names = {"nn": nn}
        exec(f"class Own(nn.Module):\\n def forward(self, x): return x + {index}", names)
        torch.compile(names["Own"](), backend=counting, fullgraph=True)(torch.ones(1))
    """
    assert len(quiet(SETUP + source).names["graphs"]) == torch._dynamo.config.cache_size_limit + 2


def test_a_compiled_model_shows_as_one_layer_and_all_its_layers_at_the_nan():
    result = watched(
        SETUP + f"    {FORMS['module']}\n    train(model, lambda x, step: run(x, gate(step)).mean())"
    )
    layers = result.run.layers()
    names = {item.step: [layers[row.layer].name for row in item.layers] for item in result.run.samples()}
    assert names[0] == ["Net"]
    assert names[5][:3] == ["Net", "body", "body.0"]


@pytest.mark.parametrize("watches", [(False, True, False), (True, False, True)])
def test_code_is_not_compiled_again_when_a_watch_begins_or_ends(watches):
    graphs = []
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    torch.compiler.reset()
    loss_of = torch.compile(lambda x: model(x).sum(), backend=lambda graph, _: graphs.append(graph) or graph)
    for is_watched in watches:
        with tensorsight.watch() if is_watched else contextlib.nullcontext():
            loss_of(torch.ones(4)).backward()
    assert len(graphs) == 1


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductor():
    source = """
    model = Net()
    model.body = nn.Linear(4, 3)
    run = torch.compile(model, fullgraph=True)
    train(model, lambda x, step: run(x, gate(step)).mean())
    """
    finds(SETUP + source, "log", 5)
