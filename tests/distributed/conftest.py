import multiprocessing

import pytest
import torch.distributed

from tests.capture.conftest import trace_folder  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    """Ranks are forked from one process that has done the imports."""
    if not torch.distributed.is_available() or "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs torch.distributed and a fork server")
    modules = ["torch._dynamo", "torch.distributed.fsdp", "torch.distributed.tensor", "tensorsight.session"]
    multiprocessing.set_forkserver_preload(modules)
