"""What is recorded of each variable, at each kind of statement."""

from tensorsight.trace.records import Observed
from tests.capture.scripts import watched


def observed(result):
    return result.run.history().records(Observed)[-1]


def seen(source, **options):
    """Maps (the comment on a line, a variable's text there, its role) to its shapes, ranges as pairs."""
    result = watched(source, **options)
    lines, found = result.path.read_text().splitlines(), {}
    (file,) = [file for file in observed(result).files if file.file == str(result.path)]
    for variable in (variable for function in file.functions for variable in function.variables):
        line = lines[variable.line - 1]
        key = line.partition("# ")[2], line[variable.column : variable.end_column], variable.role
        found[key] = [
            [low if low == high else (low, high) for low, high in zip(each.low, each.high, strict=True)]
            for each in variable.shapes
        ]
    return {key: shapes for key, shapes in found.items() if key[0]}


def test_a_name_is_read_before_its_statement_and_a_target_after():
    assert seen("""
        def f(x):  # def
            x = (  # start
                x.flatten()  # middle
            )
            é, (a, *rest) = "😀", x.chunk(2)  # unpack
            with torch.no_grad():
                return a[:1]  # end
        f(torch.zeros(2, 3))
    """) == {
        ("def", "x", "parameter"): [[2, 3]],
        ("start", "x", "target"): [[6]],
        ("middle", "x", "use"): [[2, 3]],
        ("unpack", "a", "target"): [[3]],
        ("unpack", "x", "use"): [[6]],
        ("end", "a", "use"): [[3]],
        ("end", "return", "return"): [[1]],
    }


def test_loops_give_ranges_and_a_shape_for_each_rank():
    assert seen("""
        def f(rows):
            for x in rows:  # for
                rows = x = x[None] if len(x) < 3 else x  # body
        f([torch.zeros(2), torch.zeros(3), torch.zeros(5)])
    """) == {
        ("for", "x", "target"): [[(2, 5)]],
        ("body", "x", "use"): [[(2, 5)]],
        ("body", "x", "target"): [[(3, 5)], [1, 2]],
        ("body", "rows", "target"): [[(3, 5)], [1, 2]],
    }


def test_what_did_not_happen_is_not_recorded():
    assert seen("""
        def f(x):
            try:
                x = undefined  # raises
            except NameError:
                pass
            for x in []:  # empty
                pass
            if len("a") > 5: x = torch.zeros(9)  # one line
            sizes = [x.ndim for x in [torch.zeros(7)]]  # another x
            grow = lambda x: x[None]  # a third
            x: torch.Tensor  # declared
            y = (x := torch.zeros(4)) + x  # walrus
        f(torch.zeros(2))
    """) == {("walrus", "y", "target"): [[4]]}


def test_attributes_are_read_without_running_properties():
    found = seen("""
        asked = []
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(4, 3)
                self.gain = nn.Parameter(torch.ones(3))  # made
            @property
            def noisy(self):
                asked.append(1)
                return torch.rand(3)
            def forward(self, x):
                return x @ self.fc.weight.T * self.noisy  # used
        Net()(torch.zeros(5, 4))
    """)
    assert found["made", "self.gain", "target"] == [[3]]
    assert found["used", "self.fc.weight", "use"] == [[3, 4]]
    assert ("used", "self.noisy", "use") not in found


def test_generators_are_followed_across_yields():
    assert seen("""
        def batches(data):
            for size in (2, 3):
                part = data[:size]  # part
                got = yield part
        list(batches(torch.zeros(9, 4)))
    """) == {("part", "part", "target"): [[(2, 3), 4]], ("part", "data", "use"): [[9, 4]]}


def test_only_the_first_steps_are_recorded_also_after_a_long_evaluation():
    found = seen("""
        model = mlp()
        @torch.no_grad()
        def evaluate(size):
            evaluated = model(torch.zeros(size, 4))  # evaluated
        for size in range(1, 40):
            evaluate(size)
        def loss_of(x, step):
            out = model(x.repeat(step + 1, 1))  # trained
            return out.sum()
        train(model, loss_of, steps=20)
    """)
    assert found["evaluated", "evaluated", "target"] == [[(1, 3), 3]]
    assert found["trained", "out", "target"] == [[(6, 18), 3]]


def test_names_bound_while_nothing_was_followed_are_picked_up_if_that_is_sure():
    found = seen("""
        import json
        for _ in range(30_000):
            json.dumps(1)
        data = torch.zeros(9, 4)  # once
        other = torch.zeros(1)  # twice
        other = other[None]
        model = mlp()
    """)
    assert found == {("once", "data", "target"): [[9, 4]]}


def test_a_module_is_recorded_with_what_it_was_built_from_and_called_with():
    result = watched("""
        class Config:
            def __init__(self):
                self.width, self.sizes, self.hub_token = 4, (1, 2), "left out"
        class Net(nn.Module):
            def __init__(self, config, heads=2, act=nn.ReLU):
                super().__init__()
                self.heads = heads
            def forward(self, x, **extra):
                return x
        Net(Config())(torch.zeros(5, 4), flag=True)
    """)
    (call,) = observed(result).modules
    assert (call.cls, call.outermost, call.attributes["heads"]) == ("Net", True, 2)
    fields = {"width": 4, "sizes": {"tuple": [1, 2]}}
    config, act = {"object": "script.Config", "fields": fields}, {"name": "torch.nn.modules.activation.ReLU"}
    assert call.arguments == {"config": config, "heads": 2, "act": act}
    assert call.inputs == {"x": {"tensor": [5, 4], "dtype": "float32", "device": "cpu"}, "flag": True}


def test_a_function_whose_file_was_edited_after_its_import_is_left_out(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x):\n    y = x[:1]\n    return y\n")
    result = watched(
        f"""
        import pathlib, runpy
        f = runpy.run_path({str(path)!r})["f"]
        pathlib.Path({str(path)!r}).write_text("def f(x):\\n    y = x[:2]\\n    return y\\n")
        out = f(torch.zeros(5))
        """,
        same=False,
    )
    assert [file.file for file in observed(result).files if file.functions].count(str(path)) == 0
