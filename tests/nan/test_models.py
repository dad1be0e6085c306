"""Each model that fails by itself has its own first NaN. One that an earlier NaN reaches has none."""

import pytest

from tests.capture.scripts import watched


def sources(source, **options):
    result = watched(source, **options)
    assert result.stderr.count("made by") == len(result.run.nan_sources)
    return [(item.op, item.step, item.reproduced) for item in result.run.nan_sources]


@pytest.mark.parametrize("keep", ["pass", "kept.append(net)"])
def test_a_sweep_over_a_shared_frozen_backbone(keep):
    found = sources(f"""
        backbone, kept = nn.Linear(4, 4).requires_grad_(False), []
        for function in (torch.log, torch.neg, torch.sqrt):
            net = mlp()
            train(net, lambda x, step: function(net(backbone(x)).abs() * (-1 if step == 5 else 1)).mean())
            {keep}
    """)
    assert found == [("log", 5, True), ("sqrt", 19, True)]


def test_a_cell_that_is_run_again_on_the_same_bad_data():
    run = watched("""
        for _ in range(2):
            net = mlp()
            train(net, lambda x, step: net(x.index_fill(0, torch.tensor(1), nan if step == 2 else 0)).mean())
    """).run
    assert [source.step for source in run.nan_sources] == [2, 9]


@pytest.mark.parametrize(
    "heir",
    [
        "other = mlp(); train(other, lambda x, step: F.mse_loss(other(x), net(x).detach()))",
        "other = mlp(); train(other, lambda x, step: F.mse_loss(other(x), torch.tensor(net(x).tolist())))",
        "other = copy.deepcopy(net); train(other, lambda x, step: other(x).mean())",
    ],
)
def test_a_model_that_inherits_the_nan_has_no_source(heir):
    found = sources(f"""
        net = mlp()
        train(net, lambda x, step: (net(x).abs() * (-1 if step == 5 else 1)).sqrt().mean())
        {heir}
    """)
    assert found == [("sqrt", 5, True)]


def test_each_model_raises_its_own_source():
    result = watched(
        """
        ops = []
        for function in (torch.log, torch.sqrt):
            net = mlp()
            try:
                train(net, lambda x, step: function(-net(x).abs()).mean())
            except FloatingPointError as error:
                ops.append(error.source.op)
        """,
        on_nan="raise", same=False,
    )  # fmt: skip
    assert result.names["ops"] == ["log", "sqrt"]
