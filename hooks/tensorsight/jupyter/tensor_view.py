"""`%tensors --view x`: the tensor viewer as a widget. It holds the name, so it keeps no tensor alive."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError

from tensorsight.jupyter import markup
from tensorsight.trace import text
from tensorsight.viewer import questions
from tensorsight.viewer.paths import resolve

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

# Not split as a shell would, which would take the quotes out of `batch["x"]`.
_LINE = re.compile(r"--view\s+(?P<name>[^-\s].*?)(?:\s+--axes\s+(?P<axes>.+?))?\s*(?:\s#.*)?")


def view_tensor(shell: InteractiveShell, line: str) -> None:
    if (parts := _LINE.fullmatch(line.strip())) is None:
        raise UsageError("usage: %tensors --view NAME [--axes B,C,H,W]")
    name, axes = parts["name"], re.findall(r"[^\s,\"']+", parts["axes"] or "")
    path = re.sub(r"\.(\d+)\b", r"[\1]", name)  # the table calls a Sequential's layer `model.0`

    def answer(question: dict[str, Any]) -> dict[str, Any]:
        found = questions.answer(name, resolve(path, shell.user_ns), question)
        is_named = question["ask"] == "facts" and len(found.get("shape", ())) == len(axes)
        return found | {"axes": axes} if is_named else found

    if "error" in (facts := answer({"ask": "facts"})):
        raise UsageError(facts["error"])
    if axes and "axes" not in facts:
        raise UsageError(
            f"--axes has {len(axes)} names, but {name} has the shape {text.shape(facts['shape'])}"
        )
    try:
        from tensorsight.jupyter.widget import TensorView
    except ImportError:
        raise UsageError("the viewer needs anywidget: pip install anywidget") from None
    widget = TensorView(name=name)
    widget.on_msg(
        lambda _, message, __: widget.send({"id": message["id"], "answer": answer(message["question"])})
    )
    words = f"{name}: {text.shape(facts['shape'])} {facts['dtype']} {facts['device']} · {facts['values']}"
    bundle = shell.display_formatter.format(widget)[0]  # type: ignore[union-attr]
    shell.display_pub.publish(bundle | markup.note(words).bundle())
