"""What notebooks cost, with a transformer of 12 blocks: `python -m tests.benchmarks.notebook_cost`.

Times are a real kernel's CPU time. The view's share is that of its thread, over a minute of training.
"""

import json
import tempfile
from pathlib import Path

from tests.jupyter.kernel import started_kernel

MODEL = """\
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed = nn.Embedding(100, width)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(width, 4, 64) for _ in range(12))

    def forward(self, ids):
        hidden = self.embed(ids)
        for block in self.blocks:
            hidden = block(hidden)
        return hidden @ self.embed.weight.T"""

TRAIN = """\
%%watch
began = time.monotonic()
while time.monotonic() < began + 60:
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(ids).flatten(0, 1), ids.flatten()).backward()
    optimizer.step()
(thread,) = [each for each in threading.enumerate() if each.name == "tensorsight-view"]
share = time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) / 60"""


def main():
    with tempfile.TemporaryDirectory() as folder, started_kernel(Path(folder)) as kernel:

        def milliseconds(action):
            before = kernel.value("time.process_time()")
            action()
            return round(1000 * (kernel.value("time.process_time()") - before))

        kernel.run("%load_ext tensorsight\nimport threading, time, torch\nfrom torch import nn")
        kernel.run(MODEL)
        kernel.run("model, ids = Net(32), torch.randint(100, (4, 16))")
        kernel.run("optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)")
        result = kernel.run(TRAIN)
        print(f"layers: {len(kernel.runs()[-1].layers())}, updates: {len(result.sent('comm_msg'))}")
        print(f"the view's thread: {kernel.value('share'):.1%} of a core")
        print(f"the saved view: {len(json.dumps(result.outputs[0])) // 1000} KB")
        for name, action in {
            "%%shapes": lambda: kernel.run("%%shapes\nlogits = model(ids)"),
            "Shift-Tab on a local": lambda: kernel.shift_tab(MODEL.replace("hidden @", "hidden| @")),
            "%tensors": lambda: kernel.run("%tensors"),
        }.items():
            print(f"{name}: {milliseconds(action)} ms at first, then {milliseconds(action)} ms")


if __name__ == "__main__":
    main()
