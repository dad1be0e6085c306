"""Shift-Tab and `%tensors`."""

import pytest

NET = """\
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(8, width)

    def forward(self, x):
        hidden = self.first(x)
        x = hidden.mean(0)
        return x"""

ON_HIDDEN = NET.replace("hidden = ", "hid|den = ")


def head(text):
    return text.split("\n\n")[0].split("\n")


def test_a_tensors_shape_goes_above_the_usual_help(kernel):
    kernel.run("x = torch.randn(4, 8, requires_grad=True).T")
    text = kernel.shift_tab("y = x| + 1")
    assert head(text) == ["x: [8, 4]", "float32 · cpu · requires grad · not contiguous · 128 B"]
    kernel.run("%unload_ext tensorsight")
    assert text.endswith(f"\n\n{kernel.shift_tab('y = x| + 1')}")


def test_modules_layers_weights_and_gradients(kernel):
    kernel.run(NET)
    kernel.run("model, x = Net(16), torch.ones(4, 8)\nmodel(x).sum().backward()")
    assert head(kernel.shift_tab("model(|)")) == ["model: Net", "144 parameters · float32 · cpu · 576 B"]
    assert head(kernel.shift_tab("model.fi|rst.weight"))[2] == "weight: [16, 8], bias: [16]"
    assert head(kernel.shift_tab("model.first.weight.grad|"))[0] == "model.first.weight.grad: [16, 8]"
    argument = kernel.shift_tab("model(x|)")
    assert argument.startswith("x: [4, 8]")
    assert "`model` in the kernel:\nSignature:" in argument


def test_other_things_get_only_the_usual_help(kernel):
    assert kernel.shift_tab("torch.cat|(").startswith("Docstring:")
    assert kernel.shift_tab("nothing|") is None
    assert kernel.shift_tab("def f(:\n    '|") is None


def test_a_local_gets_its_sizes_from_the_calls_in_later_cells(kernel):
    kernel.run(NET)
    made = kernel.run("model = Net(16)")
    kernel.run("model(torch.ones(4, 8));")
    lines = head(kernel.shift_tab(ON_HIDDEN))
    assert lines[0].endswith(", width]")
    assert lines[1].strip() == "= [4, 16]"
    assert f"line 1 of {made.label}" in "\n".join(lines)


def test_a_local_is_not_mistaken_for_the_global_of_its_name(kernel):
    kernel.run(NET)
    kernel.run("x = torch.ones(4, 8); Net(16)(x);")
    text = kernel.shift_tab(NET.replace("return x", "return x|"))
    assert head(text)[0] == "x: [width]"
    assert "\n\n`x` in the kernel:\nType:" in text


def test_an_edit_shows_before_the_cell_has_run_again(kernel):
    kernel.run(NET)
    kernel.run("Net(16)(torch.ones(4, 8));")
    assert head(kernel.shift_tab(ON_HIDDEN.replace("first(x)", "first(x).T")))[1].strip() == "= [16, 4]"


def test_a_local_gets_the_sizes_that_only_a_run_can_know(kernel):
    kernel.run(NET)
    kernel.run("import json\nmodel, batch = Net(16), torch.ones(json.loads('[5, 8]'))")
    kernel.run("%%watch\nmodel(batch).sum().backward()")
    assert head(kernel.shift_tab(ON_HIDDEN))[1].strip() == "= [5, 16]"


def test_a_name_that_does_not_exist_yet_is_inferred(kernel):
    kernel.run("x = torch.ones(4, 8)")
    assert head(kernel.shift_tab("gram| = x @ x.T"))[0] == "gram: [4, 4]"


def rows(kernel, patterns=""):
    """Each row's cells by its name, and the last line."""
    *table, total = kernel.run(f"%tensors {patterns}").text.split("\n")
    cells = [[cell.strip() for cell in line.split("  ") if cell.strip()] for line in table[1:]]
    return {row[0]: row[1:] for row in cells}, total


def test_tensors_are_listed_by_size_and_shared_memory_counts_once(kernel):
    kernel.run("""
        small = torch.ones(3, dtype=torch.int8)
        big = torch.ones(256, 4)
        row = big[0]
        batch = {"ids": [torch.ones(2, 8).long()]}
        losses = [torch.ones(1, requires_grad=True).sum() for _ in range(20)]
    """)
    found, total = rows(kernel)
    assert list(found.items()) == [
        ("big", ["[256, 4]", "float32", "cpu", "4 KiB"]),
        ("row", ["[4]", "float32", "cpu", "4 KiB", "shares memory with big"]),
        ("batch['ids'][0]", ["[2, 8]", "int64", "cpu", "128 B"]),
        ("losses", ["20 × []", "float32", "cpu", "80 B", "has a graph"]),
        ("small", ["[3]", "int8", "cpu", "3 B"]),
    ]
    assert total == "4.21 KiB on cpu in all"


def test_models_optimizers_and_outputs_are_listed(kernel):
    kernel.run("""
        model = nn.Sequential(nn.Linear(15, 16))
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        model(torch.ones(15)).sum().backward(); optimizer.step()
    """)
    shown = kernel.run("torch.ones(2)").label.replace("In", "Out")
    assert rows(kernel)[0] == {
        "model": ["256 parameters", "float32", "cpu", "2 KiB", "Sequential, with gradients"],
        "optimizer": ["2 tensors", "float32", "cpu", "1 KiB", "state of SGD"],
        shown: ["[2]", "float32", "cpu", "8 B"],
    }
    assert list(rows(kernel, "model.*.weight")[0]) == ["model.0.weight"]
    assert kernel.run("%tensors nothing").text == "No variable of that name holds a tensor."


@pytest.mark.parametrize(
    ("value", "shape", "memory"),
    [
        ("torch.eye(4).to_sparse()", "[4, 4]", "80 B"),
        ("torch.eye(4).to_sparse_csr()", "[4, 4]", None),
        ("torch.ones(9, device='meta')", "[9]", "0 B"),
        ("torch.ones(1).expand(1000)", "[1000]", "4 B"),
        ("torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged)", "[2, ?]", "44 B"),
        ("nn.LazyLinear(3).weight", "[...]", "0 B"),
        ("torch.ones(4).to(torch.float8_e4m3fn)", "[4]", "4 B"),
    ],
)
def test_unusual_tensors(kernel, value, shape, memory):
    kernel.run(f"odd = {value}")
    row = rows(kernel)[0]["odd"]
    assert row[0] == shape
    assert memory in (row[3], None)
    assert (
        head(kernel.run("print(get_ipython().kernel.do_inspect('odd', 3)['data']['text/plain'])").text)[0]
        == f"odd: {shape}"
    )


def test_looking_runs_none_of_the_users_code(kernel):
    kernel.run("""
        touched = []
        class Proxy(dict):
            def __getattribute__(self, name):
                touched.append(name)
                return super().__getattribute__(name)
        class Traced(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                touched.append(function)
                return super().__torch_function__(function, types, args, kwargs)
        proxy, traced, loop = Proxy(x=torch.ones(2)), torch.ones(3).as_subclass(Traced), []
        loop.append(loop)
        touched.clear()
    """)
    assert list(rows(kernel)[0]) == ["traced", "proxy['x']"]
    assert "y: [3]" in kernel.run("%%shapes\ny = traced\nproxy, loop").text
    assert kernel.value("list(map(str, touched))") == []


def test_cells_that_failed_do_not_hide_the_calls_after_them(kernel):
    kernel.run(NET)
    for broken in (
        "raise ValueError",
        "def f(:",
        "nothing + 1",
        "%nothing",
        "Net(16)(torch.ones(4, 8), 1, 2)",
    ):
        kernel.run(broken, status="error")
    kernel.run("Net(16)(torch.ones(4, 8));")
    assert head(kernel.shift_tab(ON_HIDDEN))[1].strip() == "= [4, 16]"
