"""Writing an inferred shape into the code. Real torch runs what was written."""

import pytest

from tensorsight_server.ide.problems.actions import shape_actions
from tests.checks.scripts import MAIN, SCRIPTS, applied, diagnose, failure, workspace_of
from tests.texts import position_of

MODEL = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.fc = nn.Linear(6, self.width)

    def forward(self, x: torch.Tensor, scale=1):
        '''Projects.'''
        B, T, _ = x.shape
        h = self.fc(x)  # project
        top, at = h.max(1)
        return h.sum(1)  # (B, 1)

Net(5)(torch.ones(2, 3, 6))
"""


def actions(text, marker):
    """By the last word before the colon of their titles."""
    workspace = workspace_of(text)
    found = shape_actions(
        workspace.analysis(MAIN), workspace.project.parsed(MAIN), *position_of(text, marker)
    )
    return {action.title.partition(":")[0].split()[-1]: action for action in found}


@pytest.mark.parametrize(
    ("marker", "kind", "written"),
    [
        ("h = self", "comment", "h = self.fc(x)  # [B, T, width]  # project\n"),
        ("fc(x)", "assertion", "# project\n        assert h.shape == (B, T, self.width)\n"),
        ("h = self", "annotation", 'h: Float[torch.Tensor, "B T width"] = self.fc(x)'),
        ("h = self", "annotation", "from torch import nn\nfrom jaxtyping import Float\n"),
        ("at = h", "comment", "top, at = h.max(1)  # at: [B, width]\n"),
        ("return", "comment", "return h.sum(1)  # [B, width]\n"),
        ("x: torch", "annotation", 'x: Float[torch.Tensor, "B T 6"], scale=1'),
        ("x: torch", "assertion", "'''Projects.'''\n        assert x.ndim == 3 and x.shape[2] == 6\n"),
    ],
)
def test_a_shape_is_written_in_the_names_that_are_in_reach(marker, kind, written):
    assert written in applied(MODEL, actions(MODEL, marker)[kind])


def test_nothing_is_offered_for_a_guess_or_for_what_is_no_tensor():
    assert actions("import torch\ndef f(images):\n    y = torch.relu(images)\n", "y =") == {}
    assert actions(MODEL, "B, T, _") == actions(MODEL, "scale") == actions(MODEL, "import") == {}


def test_a_name_that_is_assigned_again_is_not_asserted():
    text = "import torch\nn = 3\nx = torch.ones(n, 2)\nn = 4\ny = x * 2\n"
    assert failure(applied(text, actions(text, "y =")["assertion"])) is None


@pytest.mark.parametrize(
    "script", [each for each in SCRIPTS if not each.marks][::6], ids=lambda each: each.name
)
def test_every_assertion_holds_and_nothing_that_is_written_brings_a_diagnostic(script):
    workspace = workspace_of(script.text)
    analysis, parsed = workspace.analysis(MAIN), workspace.project.parsed(MAIN)
    offered = [shape_actions(analysis, parsed, line, 0) for line in range(len(parsed.source.lines), 0, -1)]
    for kind in ("comment", "assertion", "annotation"):
        text = script.text
        for action in (action for found in offered for action in found if kind in action.title):
            text = applied(text, type(action)(action.title, action.edits[-1:]))
        compile(text, "edited", "exec")
        assert diagnose(text) == [], text
        assert kind != "assertion" or failure(text) is None, text
