"""`%tensors`."""

import pytest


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
        ("torch.eye(4).to_sparse_csr()", "[4, 4]", "120 B"),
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
    assert row[3] == memory
    assert kernel.shift_tab("odd|").startswith(f"odd: {shape}\n")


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


def test_the_viewer_opens_by_the_tables_names_and_keeps_no_tensor_alive(kernel):
    kernel.run("import weakref\nnet = nn.Sequential(nn.Linear(2, 3))\nalive = weakref.ref(net[0].weight)")
    assert "net.0.weight: [3, 2] float32 cpu" in kernel.run("%tensors --view net.0.weight").text
    kernel.run("del net")
    assert kernel.value("alive() is None")


def test_the_viewer_says_what_is_wrong_with_its_arguments(kernel):
    kernel.run("x = torch.zeros(2, 3)")
    for line, cause in [
        ("", "usage"),
        ("x.t()", "not evaluated"),
        ("x --axes B,T,C", "has the shape [2, 3]"),
    ]:
        assert cause in kernel.run(f"%tensors --view {line}", status="error").text
