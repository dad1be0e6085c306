import shutil

import pytest

from tests.jupyter.kernel import started_kernel

IMPORTS = "import torch\nfrom torch import nn\nimport torch.nn.functional as F"

FORGET = """
import tensorsight.watching
while tensorsight.watching._open:
    tensorsight.watching._open[-1].close()
get_ipython().reset(new_session=True)
"""


@pytest.fixture(scope="session")
def shared_kernel(tmp_path_factory):
    """Importing torch takes most of a test's time, so the tests take turns in one kernel."""
    with started_kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        # Each reset collects garbage, which is slow unless torch's own objects are set aside.
        kernel.run("import gc, torch\ntorch.optim.SGD(torch.nn.Linear(1, 1).parameters())\ngc.freeze()")
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    """With the extension loaded, the usual imports, and no history."""
    shared_kernel.run(FORGET)
    shutil.rmtree(shared_kernel.folder / ".tensorsight", ignore_errors=True)
    shared_kernel.run("%load_ext tensorsight")
    shared_kernel.run(IMPORTS)
    return shared_kernel
