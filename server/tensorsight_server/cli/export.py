"""Write a run as TensorBoard events: the loss curves, and each layer's metrics, range and histogram."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorsight.trace.curves import curves_of
from tensorsight.trace.labels import has_many_models, labels, root_of
from tensorsight.trace.metrics import METRICS
from tensorsight.trace.records import Histogram, Point
from tensorsight.trace.run import Run
from tensorsight_server.cli.errors import CommandError
from tensorsight_server.cli.opening import add_run_argument, open_here

Values = tuple[int, float, Mapping[str, float | Histogram | None]]  # a step, its time, and values by tag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--logdir", type=Path, default=Path("runs"), metavar="DIR", help="default: runs")


def main(options: argparse.Namespace) -> int:
    run = open_here(options.run).run
    folder = options.logdir / run.name
    try:
        for rank in run.ranks:
            _write(folder / f"rank-{rank}" if len(run.ranks) > 1 else folder, _values(run, rank))
    except OSError as error:
        raise CommandError(f"cannot write to {folder}: {error.strerror}") from None
    print(folder)
    return 0


def _values(run: Run, rank: int) -> Iterator[Values]:
    curves = curves_of([*run.points(rank), *run.validation(rank)])
    has_many = sum(not curve.is_validation for curve in curves) > 1
    for curve in curves:
        own = f"/{curve.label}" if has_many else ""
        for point in curve.points:
            if isinstance(point, Point):
                numbers = {"loss": point.loss, "grad_norm": point.grad_norm, "lr": point.lr}
                yield point.step, point.time, {tag + own: value for tag, value in numbers.items()}
            else:
                yield point.step, point.time, {f"loss/{curve.label}": point.loss}
    layers = run.layers(rank)
    names = labels(layers) if has_many_models(layers) else {at: layer.name for at, layer in layers.items()}
    index = run.history(rank).index
    training = [index.models[key] for key in index.keys if key.is_training]
    trained = {model for models in training for model in models.present if model not in models.untrained}
    for sample in run.samples(rank):
        values: dict[str, float | Histogram | None] = {}
        for row in sample.layers:
            root = root_of(layers[row.layer], layers).id if row.layer in layers else None
            if root in trained and root in sample.untrained:  # its gradients are those of another's loss
                continue
            name = names.get(row.layer, row.layer)
            values |= {f"{metric.tag or metric.name}/{name}": row.value(metric.name) for metric in METRICS}
            values[f"output/{name}"] = row.histogram
            for output in row.outputs[:1]:
                values |= {f"output_min/{name}": output.min, f"output_max/{name}": output.max}
        prefix = "inference_" if sample.inference and training else ""
        yield sample.step, sample.time, {prefix + tag: value for tag, value in values.items()}


def _content(value: float | Histogram) -> dict[str, Any]:
    if not isinstance(value, Histogram):
        return {"simple_value": value}
    low, counts = value.low, value.counts if value.low < value.high else (sum(value.counts),)
    width = (value.high - low) / max(len(counts), 1)
    middles = [(low + (at + 0.5) * width, count) for at, count in enumerate(counts)]
    histogram = {
        "min": low,
        "max": value.high,
        "num": sum(counts),
        "sum": sum(middle * count for middle, count in middles),
        "sum_squares": sum(middle * middle * count for middle, count in middles),
        "bucket_limit": [low + (at + 1) * width for at in range(len(counts))],
        "bucket": counts,
    }
    return {"histo": histogram}


def _write(folder: Path, steps: Iterator[Values]) -> None:
    try:
        from tensorboard.compat.proto import event_pb2, summary_pb2
        from tensorboard.summary.writer.event_file_writer import EventFileWriter
    except ImportError:
        raise CommandError("this needs TensorBoard: pip install tensorboard") from None
    folder.mkdir(parents=True, exist_ok=True)
    writer = EventFileWriter(str(folder))
    for step, time, values in steps:
        known = [
            summary_pb2.Summary.Value(tag=tag, **_content(v)) for tag, v in values.items() if v is not None
        ]
        writer.add_event(event_pb2.Event(step=step, wall_time=time, summary=summary_pb2.Summary(value=known)))
    writer.close()
