"""Small runs, written by the real writer."""

from dataclasses import replace

from tensorsight.trace.records import Layer, LayerSample, NanSource, Point, Sample, TensorInfo
from tensorsight.trace.run import Run
from tensorsight.trace.writer import TraceWriter, new_header

LAYERS = (Layer(0, "Net", "Net", parameters=10), Layer(1, "fc", "Linear", parent=0, parameters=10))
NAN = NanSource(step=2, phase="forward", file="train.py", line=7, op="log", reproduced=True)


def start(folder, warnings=None, **header):
    def warn(message):
        assert warnings is not None, message
        warnings.append(message)

    return TraceWriter(replace(new_header(), **header), warn, folder)


def sample(step, time=0.0, **fields):
    output = TensorInfo((4, 2), "float32", "cpu", min=-1.0, max=float(step))
    fields = {"outputs": (output,), "grad_norm": 0.5 + step} | fields
    return Sample(step, time, tuple(LayerSample(layer.id, **fields) for layer in LAYERS))


def write_run(folder, *records, steps=3, error=None, **header):
    writer = start(folder, **header)
    for layer in LAYERS:
        writer.write(layer)
    for step in range(steps):
        writer.point(Point(step, 0.0, loss=1 / (step + 1), grad_norm=0.5))
        writer.sample(sample(step), keep=True)
    for record in records:
        writer.write(record)
    writer.close(steps, error)
    return Run(writer.run_folder)
