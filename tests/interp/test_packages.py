"""Imports across files and into packages, and the corners that are cut there."""

import gc
from textwrap import dedent

from tensorsight_server.interp import analyze
from tensorsight_server.interp.core.objects import Module
from tensorsight_server.interp.core.path import Evidence
from tensorsight_server.interp.drivers import roots
from tests.interp.checking import MAIN, ROOT, check, project_of

LAYERS = """
    class Wide(nn.Linear):
        def __init__(self, width):
            super().__init__(width, 2 * width)
"""
BLOCK = """
    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.project = nn.Linear(width, 2 * width)

        def forward(self, x):
            y = self.project(x)  # y: {}
"""


def test_relative_and_star_imports():
    files = {"kit/__init__.py": "from .all import *", "kit/all.py": "from .layers import *"}
    files["kit/layers.py"] = LAYERS
    check("\nfrom kit import Wide\ny = Wide(3)(torch.ones(5, 3))  # y: [5, 6]", files)


def test_an_import_cycle_ends():
    files = {"a.py": "from b import size", "b.py": "from a import size"}
    check("\nfrom a import size\nx = torch.ones(2, size)  # x: [2, ?]", files)


def test_callers_that_differ_give_a_general_shape_and_its_instances():
    script = "\nfrom main import Block\nBlock(3)(torch.ones(5, 3))\nBlock(4)(torch.ones(7, 4))"
    check(BLOCK.format("[B, 2*width] = [5..7, 6..8]"), {"train.py": script}, callers=["train.py"])


def test_a_registry_that_decorators_fill():
    files = {
        "zoo/__init__.py": "from .registry import create",
        "zoo/registry.py": """
            _models = {}
            def register(function):
                _models[function.__name__] = function
                return function
            def create(name):
                if name not in _models:
                    raise KeyError(name)
                return _models[name]()
        """,
        "zoo/tiny.py": "\nfrom .registry import register\n@register\ndef tiny():\n  return nn.Linear(3, 4)",
    }
    check("\nimport zoo\ny = zoo.create('tiny')(torch.ones(2, 3))  # y: [2, 4]", files)


def test_a_packages_fallback_for_a_missing_library():
    package = """
        try:
            from fused_kernels import Dense
        except ImportError:
            Dense = nn.Linear
    """
    check("\nfrom kit import Dense\ny = Dense(3, 4)(torch.ones(3))  # y: [4]", {"kit/__init__.py": package})


def test_long_bookkeeping_is_skipped_and_leaves_the_layers():
    package = """
        class Base(nn.Module):
            def validate(self):
                for _ in range(200):
                    self.log()

            def log(self):
                return None
    """
    code = """
        from kit import Base
        class Net(Base):
            def __init__(self):
                self.layer = nn.Linear(3, 4)
                self.validate()
        net = Net()
        y = net.layer(torch.ones(3))  # y: [4]
        z = torch.ones(3, getattr(net, "set_by_validate", 2))  # z: [3, ?]
    """
    check(code, {"kit/__init__.py": package})


def test_a_decorator_that_is_not_followed_may_switch_gradients_off():
    check("""
        from elsewhere import evaluating

        @evaluating
        def predict(net, x):
            return net(x).numpy()

        predict(nn.Linear(2, 3), torch.ones(2))
    """)


def test_an_edit_to_an_imported_file_is_seen():
    project = project_of("\nfrom sizes import WIDTH\nx = torch.ones(WIDTH)", {"sizes.py": "WIDTH = 3"})
    assert analyze(project, MAIN).at(3, 0).value.shape[0].value == 3
    project.set_text(ROOT / "sizes.py", "WIDTH = 4")
    assert analyze(project, MAIN).at(3, 0).value.shape[0].value == 4


def test_a_focus_runs_only_what_its_function_needs():
    code = BLOCK.format("") + BLOCK.format("").replace("Block", "Other")
    analysis = analyze(project_of(code), MAIN, focus=8)
    assert analysis.covers(8) and analysis.at(8, 8)
    assert not analysis.covers(16) and not analysis.at(16, 8)


def test_edits_leave_nothing_behind():
    def modules():
        gc.collect()
        return sum(type(thing) is Module for thing in gc.get_objects())

    code = "\ndef halve(x):\n    B, T = x.shape\n    return x[:, : T // 2]\n"
    project, before = project_of(code), modules()
    for edit in range(10):
        project.set_text(MAIN, code + "\n" * edit)
        assert analyze(project, MAIN).at(4, 11)
    assert modules() <= before + 2


def test_a_pretrained_model_has_symbols_for_its_sizes():
    package = """
        class Encoder(nn.Embedding):
            def __init__(self, vocab, hidden_size=768):
                super().__init__(vocab, hidden_size)

            @classmethod
            def from_pretrained(cls, name):
                return cls(**download(name))
    """
    code = """
        from hub import Encoder
        y = Encoder.from_pretrained("large")(torch.zeros(2, dtype=torch.long))  # y: [2, hidden_size]
    """
    check(code, {"hub/__init__.py": package})


def test_a_packages_self_test_is_only_one_of_its_callers():
    code = BLOCK.format("[5, 2*width]") + "\n    Block(3)(x := torch.ones(5, 3))  # x: [5, 3] = [5, 3]"
    (instance, *_) = check(code, {"__init__.py": ""}).at(8, 8).instances
    assert instance.caller.span.line == 10 and not instance.from_script


def test_a_focus_explores_only_the_branch_that_holds_it():
    project = project_of("""
        def pool(x: Float[Tensor, "B T"], flat=False):
            if flat:
                x = x.flatten()
            y = x.sum(0)
    """)
    assert not analyze(project, MAIN, focus=5).covers(4)
    assert str(analyze(project, MAIN, focus=4).at(4, 8).value.shape[0]) == "B*T"


def test_a_focus_finds_a_helpers_callers():
    project = project_of("""
        def first(x):
            y = x[:, 0]
        alias = first
        def caller(x: Float[Tensor, "B T D"]):
            alias(x)
    """)
    assert [str(size) for size in analyze(project, MAIN, focus=3).at(3, 4).value.shape] == ["B", "D"]


def test_only_the_training_script_of_a_package_gives_sizes():
    call = "\nfrom .main import Block\nBlock(3)(torch.ones(5, 3))\n"
    for ending, is_script in (("", False), ("optimizer.step()", True)):
        analysis = check(
            BLOCK.format("[5, 2*width]"), {"__init__.py": "", "run.py": call + ending}, ["run.py"]
        )
        assert any(instance.from_script for instance in analysis.at(8, 8).instances) == is_script


def test_a_packages_file_gives_the_same_shapes_with_and_without_a_focus():
    for ending in ("", "Block(3)(torch.ones(5, 3))"):
        code = "\n    OUT = 2" + BLOCK.format("").replace("2 * width", "OUT") + f"    {ending}"
        project = project_of(code, {"__init__.py": ""})
        whole, focused = (analyze(project, MAIN, focus=line).at(9, 8).value.shape for line in (None, 9))
        assert str(whole) == str(focused) and str(focused[0]) == ("5" if ending else "...")


def test_a_call_that_told_nothing_is_made_again_if_it_changed_a_tensor():
    package = """
        def widen(x):
            for _ in range(9):
                log()
            x.unsqueeze_(0)
            return log()
    """
    code = """
        from kit import widen
        x = torch.ones(3)
        first, second = widen(x), widen(x)
        y = x  # y: [1, 1, 3]
    """
    check(code, {"kit/__init__.py": package})


def test_instances_that_a_package_makes_without_arguments_share_nothing():
    package = """
        class Plain:
            def __init__(self):
                self.width = 3
        class Listed:
            def __init__(self):
                self.sizes = [2]
    """
    code = """
        from kit import Listed, Plain
        def make():
            Plain().width = 5
            Listed().sizes.append(7)
            y = torch.ones(*Listed().sizes, len("abcdef"[: Plain().width]))  # y: [2, 3]
    """
    check(code, {"kit/__init__.py": package})


def test_a_packages_hook_that_renames_an_attribute_follows_each_instance():
    package = """
        class Renaming:
            def __getattribute__(self, name):
                return super().__getattribute__("n_embd" if name == "width" else name)
    """
    code = """
        from kit import Renaming
        def make(rows: int):
            first, second = Renaming(), Renaming()
            first.n_embd, second.n_embd = rows, 2 * rows
            y = torch.ones(int(first.width == rows), int(second.width == 2 * rows))  # y: [1, 1]
    """
    check(code, {"kit/__init__.py": package})


def errors(code, files=None):
    project = project_of(code)
    project.search_paths = [ROOT.parent / "site-packages"]
    for name, text in (files or {}).items():
        project.set_text(project.search_paths[0] / name, dedent(text))
    return [
        report.location.span.line for report in analyze(project, MAIN, strict=True, only_reports=True).reports
    ]


def test_what_a_library_call_assumes_or_costs_silences_only_its_own_result(monkeypatch):
    monkeypatch.setitem(roots._STEPS, Evidence.SCRIPT, 4_000)
    library = """
        import torch

        def doubtful():
            assert False == True, "a check that is not understood"
            return torch.nn.Linear(3, 1)

        def endless(x):
            return [[[x + 1 for _ in range(60)] and torch.nn.ReLU() for _ in range(60)] for _ in range(60)]
    """
    code = """
        import library
        net = library.doubtful()
        net(torch.ones(4))
        library.endless(torch.ones(1))
        nn.Linear(5, 1)(torch.ones(6))
    """
    assert errors(code, {"library/__init__.py": library}) == [6]


def test_a_change_to_one_object_in_a_list_of_unknown_length_does_not_reach_the_others():
    code = """
        from missing import count
        class Slot:
            def __init__(self):
                self.keys = torch.ones(0)
        slots = [Slot() for _ in range(count)]
        for index in (0, 1):
            slots[index].keys = torch.cat([slots[index].keys, torch.ones(3)])
            slots[index].keys @ torch.ones(3)
    """
    assert errors(code) == []


def test_timms_default_settings_come_from_the_file_that_builds_the_model():
    library = """
        from torch import nn

        class PretrainedCfg:
            def __init__(self, url="", num_classes=1000):
                self.num_classes = num_classes

        def get_pretrained_cfg(name): ...

        default_cfgs = generate({
            "net.untrained": {"num_classes": 5},
            "net.in21k": {"url": "a", "num_classes": 21},
            "net.in1k": {"url": "b"},
        })

        def create(name):
            return nn.Linear(3, get_pretrained_cfg(name).num_classes)
    """
    code = """
        import timm
        timm.create("net")(torch.ones(3)) @ torch.ones(21)
        timm.create("net.in1k")(torch.ones(3)) @ torch.ones(21)
    """
    assert errors(code, {"timm/__init__.py": library}) == [4]
