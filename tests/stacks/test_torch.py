"""torch's own ways to train, trace and export give the same results watched."""

import sys

import pytest
import torch

from tensorsight.trace import list_runs
from tests.capture.scripts import finds, quiet

NET = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = mlp(nn.ReLU())
        def forward(self, x, gate):
            return self.body(x) * gate.log()  # <-
    model, x, two = Net(), torch.randn(6, 4), torch.tensor(2.0)
    gate = lambda step: torch.tensor(-1.0 if step == 5 else 2.0)
"""
HAS_JIT = hasattr(torch.jit, "trace")
THEN_TRAIN = "\n    train(model, lambda x, step: model(x, gate(step)).mean())"


@pytest.mark.parametrize(
    "transform",
    [
        "traced = torch.jit.trace(model, (x, two)); print(traced.code, traced(x, two))",
        "scripted = torch.jit.script(model.body); print(scripted(x).tolist())",
        "graph = torch.fx.symbolic_trace(model); print(graph.code, graph(x, two))",
        "program = torch.export.export(model, (x, two)); print(program.graph, program.module()(x, two))",
        "print(torch.export.export(model, (x, two), strict=True).graph)",
        "print(torch.func.vmap(model, (0, None))(x, two), torch.func.jacrev(model)(x, two))",
        "print(torch.func.jvp(model.body, (x,), (x,)), torch.func.hessian(model)(x[0], two))",
        "print(torch.func.vmap(torch.func.grad(lambda weights, x: torch.func.functional_call(model, weights,"
        " (x, two)).sum()), (None, 0))(dict(model.named_parameters()), x))",
    ],
    ids=["trace", "script", "fx", "export", "strict export", "vmap", "jvp", "per-sample gradients"],
)
def test_transforms_between_training_steps(transform):
    if "torch.jit" in transform and not HAS_JIT:
        pytest.skip("this torch has no TorchScript")
    finds(
        NET + "    model(x, two).mean().backward(); print(model(x, two))\n    " + transform + THEN_TRAIN,
        "log",
        5,
    )


@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_export(dynamo, tmp_path):
    pytest.importorskip("onnxscript")
    source = f"""
    import onnx
    torch.onnx.export(model.eval(), (x, two), {str(tmp_path / "net.onnx")!r}, dynamo={dynamo}, verbose=False)
    graph = onnx.load({str(tmp_path / "net.onnx")!r}).graph
    print([(node.op_type, node.input, node.output) for node in graph.node], graph.initializer)
    del graph
    """
    finds(NET + source + THEN_TRAIN, "log", 5)


@pytest.mark.skipif(not HAS_JIT, reason="this torch has no TorchScript")
@pytest.mark.parametrize("make", ["torch.jit.trace(mlp(), x)", "torch.jit.script(mlp())"])
def test_training_a_traced_or_scripted_model(make):
    result = quiet(NET + f"    model = {make}\n    train(model, lambda x, step: model(x).square().mean())")
    assert all(point.grad_norm > 0 for point in result.run.points())


@pytest.mark.parametrize("dtype", ["torch.float16", "torch.bfloat16"])
@pytest.mark.parametrize("fused", [False, True])
def test_autocast_and_a_grad_scaler_that_skips(dtype, fused):
    source = f"""
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19)
    optimizer = torch.optim.AdamW(model.parameters(), fused={fused})
    done = 0
    while done < 6 and scaler.get_scale() > 1000:
        optimizer.zero_grad()
        with torch.autocast("cpu", {dtype}):
            loss = model(torch.randn(6, 4), gate(done)).mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scale = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        done += scaler.get_scale() == scale
        print(loss.item(), scale)
    """
    finds(NET + source, "log", 5)


def test_an_output_whose_memory_has_been_freed_as_fsdp_does_is_not_read():
    quiet("""
        class Positions(nn.Module):
            def forward(self):
                view = torch.zeros(1 << 20)[:-1]
                view.untyped_storage().resize_(0)
                return view
        print(Positions()().shape)
    """)


def test_data_parallel():
    found = finds(NET + "    model = nn.DataParallel(model)" + THEN_TRAIN, "log", 5)
    assert found.module == "Net"


@pytest.mark.skipif(sys.platform != "linux", reason="forks its workers")
def test_data_loader_workers_that_call_modules(trace_folder):
    source = """
    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 42
        def __getitem__(self, index):
            return nn.Softsign()(torch.randn(4))
    batches = iter(torch.utils.data.DataLoader(Data(), 6, num_workers=2, multiprocessing_context="fork"))
    train(model, lambda x, step: model(next(batches), gate(step)).mean())
    del batches
    """
    finds(NET + source, "log", 5)
    (run,) = list_runs(trace_folder)
    assert run.ranks == [0] and run.damaged_lines() == 0
    assert "Softsign" not in {layer.cls for layer in run.layers().values()}


def test_a_debugger_keeps_its_tracer_and_its_breakpoints():
    import bdb

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if "gate" in frame.f_locals and frame.f_code.co_name == "forward":
                stops.append(frame.f_lineno)
            self.set_step()

    stops, debugger, earlier = [], Debugger(skip=["torch.*", "tensorsight.*", "tests.*"]), sys.gettrace()
    debugger.reset()
    sys.settrace(tracer := debugger.trace_dispatch)
    try:
        found = finds(NET + THEN_TRAIN, "log", 5)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)
    assert stops == [found.line] * (7 + 7 + 1)  # unwatched, watched and the replay
