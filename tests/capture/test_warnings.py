"""A warning has the same line, count and fate as unwatched."""

import pytest

from tests.accelerator.device import DEVICE
from tests.capture.scripts import watched

pytestmark = pytest.mark.skipif(
    DEVICE != "cpu", reason="a default device's own mode is named, watched or not"
)

SCRIPT = """
import warnings
class Old(nn.Linear):
    def forward(self, x):
        warnings.warn("old", stacklevel=4)
        return super().forward(x)
model = Old(4, 1)
def loss_of(x, step):
    result = model(x)
    torch.tensor(result)
    first = F.mse_loss(result, result[:, 0].detach())
    return first + F.mse_loss(result, result[:, 0].detach())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
with warnings.catch_warnings(record=True) as shown:
    warnings.simplefilter("%s")
    %s
    train(model, loss_of, 3, optimizer)
places = [(item.filename, item.lineno, str(item.message)[:20]) for item in shown]
"""


@pytest.mark.parametrize(("action", "count"), [("default", 4), ("always", 12)])
def test_each_is_shown_at_the_users_line(action, count):
    result = watched(SCRIPT % (action, "pass"), health=False)
    assert [file for file, _, _ in result.names["places"]] == [str(result.path)] * count


def test_a_filter_for_the_users_module_holds():
    ignoring = "warnings.filterwarnings('ignore', 'Using a target', module='script')"
    assert len(watched(SCRIPT % ("default", ignoring), health=False).names["places"]) == 2
    raising = ignoring.replace("ignore", "error")
    assert isinstance(watched(SCRIPT % ("default", raising), health=False, raises=True).error, UserWarning)
