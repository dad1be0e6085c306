"""The options of `watch()`."""

import pytest
from torch import nn

import tensorsight
from tensorsight.trace import open_run
from tests.benchmarks import workloads


def test_sample_every_picks_the_steps():
    workload = workloads.mlp(1).on("cpu")
    with tensorsight.watch(sample_every=5) as watch:
        for _ in range(12):
            workload.step()
    assert [sample.step for sample in open_run(watch.run_folder).samples()] == [0, 5, 10]


def test_layers_are_chosen_by_name_or_class(capsys):
    with tensorsight.watch(layers=["*.0.self_attn", "Embedding", "typo"]) as watch:
        workloads.transformer(16, 2, 2, 32, 8, 2).on("cpu").step()
    run = open_run(watch.run_folder)
    names = [run.layers()[row.layer].name for row in next(run.samples()).layers]
    assert names == ["Sequential", "Sequential.0", "Sequential.1.layers.0.self_attn"]
    assert capsys.readouterr().err.splitlines()[:-2] == [
        "tensorsight: no layer's name or class matched 'typo'"
    ]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sample_every": 0}, ValueError, "at least 1"),
        ({"sample_every": 0.5}, TypeError, "whole number"),
        ({"layers": [nn.Linear]}, TypeError, "a pattern"),
        ({"grad_limits": 1e3}, TypeError, "two numbers"),
        ({"grad_limits": (1e3, 1e-7)}, ValueError, "low < high"),
        ({"grad_limits": (0, float("nan"))}, ValueError, "low < high"),
        ({"health": "no"}, TypeError, "True or False"),
        ({"on_nan": "stop"}, ValueError, "one of report, raise, skip, debug"),
        ({"on_nan": "debug", "replay": False}, ValueError, "replay must stay on"),
        ({"save_batch": "batch.pt"}, TypeError, "True or False"),
        ({"model": "gpt2"}, TypeError, "torch.nn.Module, not str"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(options, error, message, trace_folder):
    with pytest.raises(error, match=message):
        tensorsight.watch(**options)
    assert not list(trace_folder.iterdir())
