"""A client of the real debugpy adapter, with the few verbs that tests need."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading

from tests.e2e.programs import PATIENCE_MS, process_group

# Shapes are recorded under debugpy from Python 3.12 on, which this lets a run on 3.11 check.
PYTHON = os.environ.get("TENSORSIGHT_TEST_DEBUGGED_PYTHON", sys.executable)


class Adapter:
    def __init__(self, process):
        self._process, self._arrived, self._unread, self._sent = process, queue.Queue(), [], 0
        self.output = ""
        self.thread = None
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        while header := self._process.stdout.readline():
            self._process.stdout.readline()
            message = json.loads(self._process.stdout.read(int(header.split()[1])))
            if message.get("event") == "output" and message["body"].get("category") != "telemetry":
                self.output += message["body"]["output"]
            self._arrived.put(message)

    def _take(self, wanted):
        while not (found := [message for message in self._unread if wanted(message)]):
            self._unread.append(self._arrived.get(timeout=PATIENCE_MS / 1000))
        self._unread.remove(found[0])
        return found[0]

    def send(self, command, **arguments):
        self._sent += 1
        body = json.dumps({"seq": self._sent, "type": "request", "command": command, "arguments": arguments})
        self._process.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self._process.stdin.flush()
        return self._sent

    def request(self, command, **arguments):
        number = self.send(command, **arguments)
        reply = self._take(lambda message: message.get("request_seq") == number)
        assert reply["success"], reply
        return reply.get("body")

    def event(self, *names):
        return self._take(lambda message: message.get("event") in names)

    def next_stop(self, by="continue"):
        """Goes on to the next stop, and returns its stack; or to the end, and returns None."""
        if self.thread is not None:
            self.request(by, threadId=self.thread)
        stop = self.event("stopped", "terminated")
        if stop["event"] == "terminated":
            return None
        self.thread, self.reason = stop["body"]["threadId"], stop["body"]["reason"]
        return self.request("stackTrace", threadId=self.thread)["stackFrames"]

    def evaluate(self, frame, expression):
        form = {"context": "clipboard", "format": {"rawString": True}}
        return self.request("evaluate", expression=expression, frameId=frame["id"], **form)["result"]


@contextlib.contextmanager
def debugged(script, lines=(), **launch):
    """Starts a script with breakpoints on those lines."""
    command = [sys.executable, "-m", "debugpy.adapter"]
    with process_group(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        adapter = Adapter(process)
        adapter.request("initialize", adapterID="debugpy", pathFormat="path", supportsVariableType=True)
        target = {} if "module" in launch else {"program": str(script)}
        adapter.send("launch", **{"python": PYTHON, "cwd": str(script.parent)} | target | launch)
        adapter.event("initialized")
        breakpoints = [{"line": line} for line in lines]
        adapter.request("setBreakpoints", source={"path": str(script)}, breakpoints=breakpoints)
        adapter.request("setExceptionBreakpoints", filters=["uncaught"])
        adapter.request("configurationDone")
        try:
            yield adapter
        finally:
            with contextlib.suppress(Exception):
                adapter.request("disconnect", terminateDebuggee=True)


async def ask(editor, adapter, frame, **request):
    """What the extension does: it carries expressions from the server to the adapter, and values back."""
    request |= {"uri": f"file://{frame['source']['path']}", "line": frame["line"] - 1}
    while True:
        reply = json.loads(await editor.request("tensorsight/paused", {"json": json.dumps(request)}))
        if "evaluate" not in reply:
            return reply["result"]
        request["answer"] = adapter.evaluate(frame, reply["evaluate"])
