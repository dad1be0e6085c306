"""Made-up traces with known contents, in the real format, for testing the view without training."""

import math
import time

from tensorsight.trace import layout
from tensorsight.trace.codec import encode
from tensorsight.trace.records import (
    FORMAT_VERSION,
    Header,
    Layer,
    LayerSample,
    Location,
    Point,
    Sample,
    TensorInfo,
)

MARKUP = '<img src=x onerror="window.injected=1"></script><!--'


def model(blocks):
    """An embedding, `blocks` equal blocks of four layers in a list, and a head. Ids are not in call order."""
    file = "/project/model.py"
    layers = [Layer(0, "Net", "Net", None, 64 * blocks + 200, Location(file, 1, code="net(x)"))]

    def add(name, cls, parent, parameters, line):
        called = Location(file, line, code=f"x = self.{name.rpartition('.')[2]}(x)") if line else None
        layers.append(Layer(len(layers), name, cls, parent, parameters, called))
        return len(layers) - 1

    add("head", "Linear", 0, 100, 9)
    add("embed", "Embedding", 0, 100, 2)
    container = add("blocks", "ModuleList", 0, 64 * blocks, None)
    for index in range(blocks):
        block = add(f"blocks.{index}", "Block", container, 64, 3)
        add(f"blocks.{index}.norm", "LayerNorm", block, 8, 4)
        add(f"blocks.{index}.fc", "Linear", block, 56, 5)
        add(f"blocks.{index}.act", "GELU", block, 0, 6)
    return layers


def step_records(layers, step, norms=None):
    """A step in which every output runs from -1 to `step`. `norms` sets gradient norms by layer name."""
    tensor = TensorInfo((8, 16, 32), "float32", "cpu", min=-1.0, max=float(step))
    rows = []
    for layer in [layers[0], *layers[2:], layers[1]]:
        if layer.cls != "ModuleList":
            usual = math.exp(math.sin(layer.id) + math.sin(step / 5 + layer.id) / 2)
            norm = (norms or {}).get(layer.name, usual)
            state = "nan" if math.isnan(norm) else "ok"
            rows.append(LayerSample(layer.id, (tensor,), (tensor,), 1, state, state, grad_norm=norm))
    return [Point(step, time.time(), loss=4 / (1 + step)), Sample(step, time.time(), tuple(rows))]


def start_log(folder, name, rank=0):
    """The log of a new run in a trace folder."""
    log = layout.log_path(folder / "runs" / name, rank)
    log.parent.mkdir(parents=True, exist_ok=True)
    append(log, [Header(FORMAT_VERSION, name, time.time(), rank, argv=(f"{name}.py", "--lr", "3"))])
    return log


def append(log, records):
    with log.open("ab") as file:
        file.write(b"".join(map(encode, records)))
