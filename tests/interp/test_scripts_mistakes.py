"""Small programs, most with one mistake. An error must be reported just where real torch fails."""

from pathlib import Path

import pytest

from tensorsight_server.interp import analyze
from tests.checks.scripts import failure
from tests.interp.checking import MAIN, check, project_of

pytestmark = pytest.mark.filterwarnings("ignore")
PRELUDE = """import einops, torch, numpy as np, torch.nn.functional as F
from torch import nn, randn
from torch.utils.data import DataLoader, TensorDataset, random_split
ids = lambda *shape: torch.randint(0, 3, shape)
"""
PROGRAMS = (Path(__file__).parent / "mistakes.txt").read_text().strip().split("\n\n")


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.splitlines()[-1])
def test_errors_are_where_torch_fails(program):
    reports = analyze(project_of(PRELUDE + program), MAIN, strict=True).reports
    reported = [report.location.span.line for report in reports if report.severity == "error"]
    failed = failure(PRELUDE + program)
    assert reported == ([failed[0]] if failed else [])
    assert not (failed and isinstance(failed[1], NameError))


def test_a_message_names_the_items_of_a_list():
    (report,) = check("""
        left, right = torch.ones(2, 3), torch.ones(2, 4)
        torch.cat([left, right])  # error: size-mismatch
    """).reports
    assert report.message.endswith("`left` (shape [2, 3]) has 3 and `right` (shape [2, 4]) has 4")


def test_an_input_of_which_nothing_is_known_need_not_be_a_tensor():
    check("""
        class Net(nn.Module):
            def forward(self, image, states, table):
                last = torch.ones(3)
                return image.transpose(2, 0, 1), states + (last,), table[0.5], image - (1, 2, 3)
    """)
