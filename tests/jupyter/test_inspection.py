"""Shift-Tab."""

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
    assert "model in the kernel:\nSignature:" in argument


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
    assert "`" not in "".join(lines)


def test_a_local_is_not_mistaken_for_the_global_of_its_name(kernel):
    kernel.run(NET)
    kernel.run("x = torch.ones(4, 8); Net(16)(x);")
    text = kernel.shift_tab(NET.replace("return x", "return x|"))
    assert head(text)[0] == "x: [width]"
    assert "\n\nx in the kernel:\nType:" in text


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
