"""The fix that gives a layer the size of its input. Real torch must run what it writes."""

import pytest

from tests.checks.scripts import PRELUDE, applied, diagnose, failure

MODEL = """
from types import SimpleNamespace
def build(width, hidden, cfg):
    return nn.Sequential({})
build(6, 8, SimpleNamespace(depth=12))(torch.ones({}))
"""


@pytest.mark.parametrize(
    ("layers", "shape", "title"),
    [
        ("nn.Linear(5, 2)", "4, 3", "Set in_features to 3"),
        ("nn.Linear(3, hidden), nn.Linear(5, 2)", "4, 7, 3", "Set in_features to hidden"),
        ("nn.Linear(3, hidden), nn.Linear(width, 2)", "4, 3", "Set in_features to hidden"),
        ("nn.Linear(3, 2 * hidden), nn.LayerNorm(hidden)", "4, 3", "Set normalized_shape to 2 * hidden"),
        ("nn.Linear(3, cfg.depth), nn.RMSNorm(9)", "4, 3", "Set normalized_shape to cfg.depth"),
        (
            "nn.Conv2d(3, width, 3), nn.Flatten(), nn.Linear(9, 2)",
            "4, 3, 7, 7",
            "Set in_features to 25 * width",
        ),
        ("nn.Conv2d(3, width, 3)", "4, 1, 7, 7", "Set in_channels to 1"),
        (
            "nn.Conv1d(3, width, 1), nn.Conv1d(out_channels=2, in_channels=9, kernel_size=1)",
            "4, 3, 7",
            "Set in_channels to width",
        ),
        ("nn.Conv2d(3, 16, 1), nn.ConvTranspose2d(32, 2, 1)", "4, 3, 7, 7", "Set in_channels to 16"),
        ("nn.Conv2d(3, hidden, 1), nn.BatchNorm2d(width)", "4, 3, 7, 7", "Set num_features to hidden"),
        ("nn.Conv2d(3, hidden, 1), nn.GroupNorm(2, 4)", "5, 3, 7, 7", "Set num_channels to hidden"),
        ("nn.Conv2d(3, 8, 3)", "4, 7, 7, 3", None),  # the channels are last
        ("nn.Conv2d(1, 8, 3)", "4, 7, 7", None),  # they are missing
        ("nn.Linear(3, hidden), nn.BatchNorm1d(hidden)", "4, 7, 3", None),
        ("nn.Linear(21, 2)", "4, 7, 3", None),
        ("nn.Conv2d(4, 4, 1, groups=4)", "2, 6, 7, 7", None),
        ("nn.Conv2d(3, hidden, 1), nn.GroupNorm(3, 6)", "5, 3, 7, 7", None),
        ("nn.Linear(3, 5), nn.Linear(width, 2)", "4, 3", None),  # a number would replace a name
        ("*[nn.Linear(3, 5) for _ in range(2)]", "4, 3", None),  # the first needs its 3
        ("*[nn.Linear(width, hidden) for _ in range(2)]", "4, 6", None),
    ],
)
def test_a_layer_is_resized_in_the_authors_names_unless_the_input_is_as_likely_at_fault(layers, shape, title):
    text = PRELUDE + MODEL.format(layers, shape)
    (error,) = diagnose(text)
    assert [fix.title for fix in error.fixes] == ([title] if title else [])
    for fix in error.fixes:
        assert (failure(applied(text, fix)), diagnose(applied(text, fix))) == (None, [])


def test_a_block_that_is_built_twice_is_mended_if_the_new_name_suits_both():
    text = (
        PRELUDE
        + """
class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(inputs)
    def forward(self, x):
        return self.norm(self.conv(x))
nn.Sequential(Block(3, 3), Block(3, 8))(torch.ones(2, 3, 5, 5))
"""
    )
    ((fix,),) = [error.fixes for error in diagnose(text)]
    assert (fix.title, failure(applied(text, fix))) == ("Set num_features to outputs", None)
