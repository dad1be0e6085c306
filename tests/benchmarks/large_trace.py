"""Opening a 100 MB trace while hovering: `python -m tests.benchmarks.large_trace`.

A real server is asked for the view of a run that it has never read, and for hovers meanwhile.
"""

import asyncio
import dataclasses
import json
import statistics
import tempfile
import time
from pathlib import Path

from tensorsight.trace import layout
from tensorsight.trace.codec import encode
from tensorsight.trace.records import End, Layer, LayerSample, Point, Sample, TensorInfo
from tensorsight.trace.writer import new_header
from tests.lsp.editor import editor_in

SIZE, LAYERS = 100_000_000, 200
CODE = "import torch\nx = torch.zeros(2, 3)\n"


def write_log(log, size=SIZE):
    tensor = TensorInfo((8, 1024, 768), "bfloat16", "cuda:0", min=-3.25, max=4.5)
    row = LayerSample(0, (tensor,), (tensor,), output_grad=tensor, output_grad_norm=0.01)
    log.parent.mkdir(parents=True)
    with open(log, "wb") as file:
        file.write(encode(new_header()))
        file.writelines(encode(Layer(n, f"blocks.{n}", "Block", 0 if n else None)) for n in range(LAYERS))
        rows = tuple(dataclasses.replace(row, layer=n, grad_norm=1 / (n + 1)) for n in range(LAYERS))
        step, sample = 0, encode(Sample(0, 0.0, rows))
        while file.tell() < size:
            file.writelines(encode(Point(step + n, 0.0, 1 / (step + 1), 0.5)) for n in range(50))
            file.write(sample.replace(b'"step":0', b'"step":%d' % step))  # encoding each would take minutes
            step += 50
        file.write(encode(End(time.time(), step)))


async def measure(root):
    write_log(layout.log_path(root / "elsewhere" / "runs" / "large", 0))
    async with editor_in(root) as editor:
        uri = editor.open(root / "a.py", CODE)
        await editor.hover(uri, 1, 0)
        (root / "elsewhere").rename(root / layout.FOLDER_NAME)
        started, waits = time.perf_counter(), []
        view = asyncio.ensure_future(editor.request("tensorsight/view", {}))
        while not view.done():
            asked = time.perf_counter()
            assert "[2, 3]" in await editor.hover(uri, 1, 0)
            waits.append(time.perf_counter() - asked)
            await asyncio.wait([view], timeout=0.05)
        opened = time.perf_counter() - started
        assert len(json.loads(view.result())["sample"]["layers"]) == LAYERS
    print(f"opened {SIZE / 1e6:.0f} MB in {opened:.2f} s")
    median, slowest = statistics.median(waits) * 1e3, max(waits) * 1e3
    print(f"{len(waits)} hovers meanwhile: median {median:.0f} ms, slowest {slowest:.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder)))
