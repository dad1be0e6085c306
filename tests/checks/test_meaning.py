"""A result follows from the syntax tree. Comments, layout, file names and wording have no say in it."""

import ast

import pytest

from tensorsight_server.ide.common.settings import settings_for
from tensorsight_server.ide.problems.diagnostics import diagnostics
from tensorsight_server.interp import analyze
from tensorsight_server.project import scripts
from tensorsight_server.rules.catalog import RULES
from tensorsight_server.rules.core.registry import Rule
from tests.ide.test_callers import callers_of
from tests.interp.checking import MAIN, check, project_of
from tests.local import ROOT


def found_in(code):
    project = project_of(code)
    return diagnostics(project, analyze(project, MAIN, only_reports=True), settings_for(MAIN))


@pytest.mark.parametrize(
    "move",
    [
        "if torch.cuda.is_available():\n    net.cuda()",
        "if torch.cuda.is_available():  # faster\n    net.cuda()",
        "if torch.cuda.is_available():\n    # faster\n\n    net.to( 'cuda' )",
        "if torch.cuda.is_available(): net.cuda()",
    ],
)
def test_a_move_to_the_gpu_is_seen_however_it_is_laid_out(move):
    found = found_in(f"\nnet = nn.Linear(2, 3)\n{move}\nnet(torch.ones(2))")
    assert [each.code for each in found] == ["device-mismatch"]


def test_only_code_makes_a_file_a_training_script():
    demo = "class Net:\n    def forward (self): ...\n"
    assert scripts.tries_out_its_model(ast.parse(demo + "# opt.step()\n'trainer.fit(net)'"))
    assert not scripts.tries_out_its_model(ast.parse(demo + "opt.step ()"))
    assert not scripts.has_model(ast.parse("# def forward(self):"))


@pytest.mark.parametrize(
    ("wrapper", "shape"),
    [
        ("lambda x: f(x).amax(1)", "[5, 4]"),
        ("lambda x: f(x)[0]", "[2, 4]"),
        ("lambda x: last(f(x))", "[5, 4]"),
        ("lambda x: f(x[:, 0])", "[5, 4]"),
        ("lambda x: f(x) @ torch.ones(4, 7)", "[5, 2, 7]"),
    ],
)
def test_a_packages_decorator_that_changes_a_tensor_is_followed(wrapper, shape):
    package = f"\ndef last(x):\n    return x[:, -1]\ndef pooled(f):\n    return {wrapper}"
    code = f"""
        from kit import pooled
        @pooled
        def embed(x):
            return nn.Linear(3, 4)(x)
        y = embed(torch.ones(5, 2, 3))  # y: {shape}
    """
    check(code, {"kit/__init__.py": package})


def test_a_rule_says_itself_whether_it_broadcasts():
    assert RULES["torch.add"].broadcasts
    assert not Rule(RULES["torch.add"].function).broadcasts


def test_no_check_reads_the_words_of_a_note_or_a_reason():
    for path in (ROOT / "server").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.Compare(left, _, [right]):
                    read = [left, right]
                case ast.Call(ast.Attribute(owner, "startswith" | "endswith" | "search" | "match"), args):
                    read = [owner, *args]
                case _:
                    continue
            assert {getattr(each, "attr", "") for each in read}.isdisjoint(["note", "reason", "message"]), (
                path
            )


def test_a_registered_definition_is_found_under_a_decorator_of_several_lines():
    files = {
        "zoo/__init__.py": "from .registry import create",
        "zoo/registry.py": "_models = {}\ndef create(name):\n    return _models[name]()",
        "zoo/a.py": "'''\n@register\ndef tiny(): ...\n'''",
        "zoo/b.py": "\n@register(\n  tag=1,\n)\n# the smallest\ndef tiny():\n  return nn.Linear(3, 4)",
    }
    check("\nimport zoo\ny = zoo.create('tiny')(torch.ones(2, 3))  # y: [2, 4]", files)


def test_a_star_import_needs_no_space():
    files = {"a.py": "from b import *", "b.py": "from c import*", "c.py": "WIDTH = 3"}
    check("\nfrom a import *\nx = torch.ones(WIDTH)  # x: [WIDTH] = [3]", files)


def test_only_an_import_statement_makes_a_caller(tmp_path):
    files = {"model.py": "", "notes.py": "'''\nimport model\n'''", "train.py": "import os; import model"}
    files["other.py"] = "import os  # not model"
    assert callers_of(tmp_path, "model.py", files) == ["train.py"]


def test_a_string_is_no_shape_comment():
    check("""
        def pool(x, sign="# (B, T)"):
            y = x.view(x.shape)  # y: [...]
    """)


def test_a_literal_in_an_annotation_is_no_type():
    check("""
        class Net(nn.Module):
            def __init__(self, kind: Literal["Tensor", "list"]):
                held = kind  # held: ?
    """)


def test_a_string_does_not_make_a_layer_one_of_images():
    check("""
        class Net(nn.Module):
            def forward(self, hidden_states):
                print("no Conv2d(...) here")
                y = hidden_states * 2  # y: [B, T, D] guess
    """)


def test_a_fix_brackets_an_argument_by_its_syntax():
    (found,) = found_in("\nxs = {')': torch.ones(2)}\ny = torch.ones(2).cuda()\ny + xs[')']")
    assert [edit.text for edit in found.fixes[-1].edits] == [".to(y.device)"]


def test_a_keyword_is_added_after_a_comma_only_if_the_call_ends_in_one():
    (found,) = found_in("\ny = torch.ones(2).cuda()\ny + torch.ones(len('#x'),)")
    assert [edit.text for edit in found.fixes[0].edits] == [" device=y.device"]


def test_settings_are_found_however_their_table_is_spelled(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[ tool . "tensorsight" ]\nignore = ["bad-axis"]')
    assert settings_for(tmp_path / "a.py").ignore == {"bad-axis"}
