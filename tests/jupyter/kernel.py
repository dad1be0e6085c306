"""Drives a real ipykernel as a notebook would, and keeps each cell's outputs as it would save them."""

import ast
import os
import re
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass, field

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from tensorsight.trace.run import Run

PATIENCE = 120
WIDGET = "application/vnd.jupyter.widget-view+json"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass
class Result:
    """`outputs` are MIME bundles, which change when the kernel updates them. `messages` is all it sent."""

    label: str = ""
    outputs: list = field(default_factory=list)
    messages: list = field(default_factory=list)
    is_clearing: bool = False

    @property
    def text(self):
        return _COLOUR.sub("", "\n".join(output["text/plain"] for output in self.outputs))

    @property
    def html(self):
        return "\n".join(output.get("text/html", "") for output in self.outputs)

    def sent(self, kind):
        return [message["content"] for message in self.messages if message["msg_type"] == kind]


class Kernel:
    def __init__(self, manager, client, folder):
        self.manager, self.client, self.folder = manager, client, folder
        self._displays = {}

    def run(self, code, cell_id=None, status="ok", on_message=None):
        """Indented code is dedented, and loses the line breaks around it."""
        code = textwrap.dedent(code).strip("\n") if code.endswith(" ") else code
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content, metadata={"cellId": cell_id})
        self.client.shell_channel.send(request)
        result, name = Result(), request["header"]["msg_id"]
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            result.messages.append(message)
            self._take(message, result)
            if on_message:
                on_message(message)
            if (
                message["content"].get("execution_state") == "idle"
                and message["parent_header"]["msg_id"] == name
            ):
                break
        while (answer := self.client.get_shell_msg(timeout=PATIENCE))["parent_header"]["msg_id"] != name:
            continue
        reply = answer["content"]
        result.label = f"In[{reply['execution_count']}]"
        assert reply["status"] == status, result.text
        return result

    def value(self, expression):
        return ast.literal_eval(self.run(f"print(repr({expression}))").text)

    def shift_tab(self, marked):
        """The help at the `|` in some code, or None."""
        code = textwrap.dedent(marked).strip("\n")
        reply = self.client.inspect(code.replace("|", ""), code.index("|"), reply=True, timeout=PATIENCE)
        content = reply["content"]
        return _COLOUR.sub("", content["data"]["text/plain"]) if content["found"] else None

    def runs(self):
        """The oldest first."""
        runs = map(Run, (self.folder / ".tensorsight" / "runs").glob("*"))
        return sorted(runs, key=lambda run: run.header().started)

    def _take(self, message, result):
        kind, content = message["msg_type"], message["content"]
        if kind == "clear_output":
            result.is_clearing = content["wait"]
            result.outputs[:] = result.outputs if content["wait"] else []
        elif result.is_clearing and kind in ("stream", "error", "display_data", "execute_result"):
            result.outputs[:], result.is_clearing = [], False
        if kind == "stream":
            result.outputs.append({"text/plain": content["text"], "stream": content["name"]})
        elif kind == "error":
            result.outputs.append({"text/plain": "\n".join(content["traceback"]), "error": content["ename"]})
        elif kind in ("display_data", "execute_result"):
            result.outputs.append(dict(content["data"]))
            self._displays[content.get("transient", {}).get("display_id")] = result.outputs[-1]
        elif kind == "update_display_data":
            output = self._displays[content["transient"]["display_id"]]
            output.clear()
            output.update(content["data"])


def environment(folder, **variables):
    """One in which Jupyter and IPython read and write nothing of the user's."""
    own = {
        name: str(folder / f".{name}") for name in ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    }
    inherited = {name: value for name, value in os.environ.items() if name != "TENSORSIGHT_DIR"}
    return inherited | own | {"TENSORSIGHT_DEBUG": "1"} | variables


def kernel_manager(kind=KernelManager):
    """For a kernel in this Python, whatever kernels the user has installed."""
    manager = kind()
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=ERROR"]
    manager._kernel_spec = KernelSpec(argv=command)
    return manager


@contextmanager
def started_kernel(folder, **variables):
    manager = kernel_manager()
    manager.start_kernel(cwd=str(folder), env=environment(folder, **variables))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        yield Kernel(manager, client, folder)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
