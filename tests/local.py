"""What tests of several kinds need to find on this machine."""

import socket
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TENSORSIGHT = Path(sysconfig.get_path("scripts")) / "tensorsight"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
