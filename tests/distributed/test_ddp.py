import math

import pytest

from tensorsight.diff.compare import compare
from tensorsight.diff.sides import Side
from tests.distributed.ranks import launch


def test_a_healthy_run_is_one_quiet_run_with_the_names_of_the_model():
    result = launch("train(DDP(Net()))")
    assert result.stderr == ["", ""]
    assert (result.run.status, result.run.steps, result.run.nan_source) == ("finished", 7, None)
    assert [result.run.header(rank).world_size for rank in (0, 1)] == [2, 2]
    assert {"Net", "blocks.0.fc", "head"} <= {layer.name for layer in result.run.layers(1).values()}
    found = compare(Side(result.run, 0), Side(result.run, 1))
    assert (found.first.step, found.first.cause, found.inputs["the weights at step 2"]) == (0, "data", True)


@pytest.mark.parametrize(("world_size", "rank"), [(2, 1), (4, 2)])
@pytest.mark.parametrize(("phase", "op"), [("forward", "log"), ("backward", "sqrt")])
def test_the_rank_that_made_the_nan_is_named(world_size, rank, phase, op):
    result = launch(f"train(DDP(Net()), {phase}=({rank}, 4))", world_size)
    result.assert_source(rank, 4, op, phase)
    assert f"(rank {rank})" in result.stderr[rank]
    assert result.run.outline(0).nan.inherited
    assert result.stderr[0].count("\n") == 1 and "came from another rank" in result.stderr[0]


def test_bad_data_on_one_rank():
    result = launch("""
        model = DDP(Net(), gradient_as_bucket_view=True, find_unused_parameters=True)
        batches = [batch(step) for step in range(7)]
        if rank == 1:
            batches[5][0][2, 3] = float("nan")
        train(model, loss_of=lambda step: model(*batches[step]).mean())  # <-
    """)
    result.assert_source(1, 5, None, "input", "# <-")


def test_ddp_inside_another_module_is_replayed_without_its_reducer():
    result = launch("""
        class System(nn.Module):
            def __init__(self):
                super().__init__()
                self.net = DDP(Net())
            def forward(self, *inputs):
                return self.net(*inputs)
        train(System(), backward=(1, 1))
    """)
    result.assert_source(1, 1, "sqrt", "backward")


def test_a_compiled_model_with_a_static_graph_and_a_sharded_optimizer():
    result = launch("""
        from torch.distributed.optim import ZeroRedundancyOptimizer
        model = torch.compile(DDP(Net(), static_graph=True), backend="eager")
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW)
        for step in range(7):
            optimizer.zero_grad()
            loss = model(*batch(step, backward=(1, 5))).mean()
            loss.backward()
            optimizer.step()
            print(loss.item())
    """)
    result.assert_source(1, 5, "sqrt", "backward")
    assert not result.run.findings


THAWED = """
    net = Net()
    net.head.requires_grad_(False)
    model = DDP(net)
    def loss_of(step):
        net.head.requires_grad_(step >= %d)
        return model(*batch(step)).mean()
    train(model, 9, loss_of)
"""


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("model = DDP(Net())\ntrain(model.module)", ["No call in training synchronises"]),
        (THAWED % 4, ["head.weight was thawed after"]),
        (THAWED % 99, []),
    ],
)
def test_replicas_that_drift_apart(source, words):
    findings = launch(source).run.findings
    assert {item.code for item in findings} == {"ddp-not-synchronised" for _ in words}
    assert all(item.message.startswith(words[0]) for item in findings)


def test_gradients_that_are_averaged_by_hand():
    result = launch("""
        model = Net()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(7):
            optimizer.zero_grad()
            model(*batch(step, backward=(1, 5))).mean().backward()
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad)
            optimizer.step()
    """)
    result.assert_source(1, 5, "sqrt", "backward")


@pytest.mark.parametrize(
    "gather",
    [
        "parts = [torch.empty_like(own) for _ in range(2)]; dist.all_gather(parts, own.detach())",
        "parts = list(torch.distributed.nn.all_gather(own))",
    ],
)
def test_features_that_are_gathered_for_a_contrastive_loss(gather):
    result = launch(f"""
        import torch.distributed.nn
        model = DDP(Net())
        def loss_of(step):
            own = model(*batch(step, forward=(1, 4)))
            {gather}
            parts[rank] = own
            return F.cross_entropy(own @ torch.cat(parts).T, torch.arange(6))
        train(model, loss_of=loss_of)
    """)
    result.assert_source(1, 4, "log", "forward")


def test_skipping_keeps_the_ranks_alike_when_the_nan_comes_under_no_sync():
    source = """
        model = DDP(Net())
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        for step in range(7):
            optimizer.zero_grad()
            with model.no_sync():
                model(*batch(step, forward=(1, 4))).mean().backward()
            model(*batch(step)).mean().backward()
            optimizer.step()
        print(sum(parameter.sum().item() for parameter in model.parameters()))
    """
    result = launch(source, same=False, on_nan="skip")
    result.assert_source(1, 4, "log", "forward")
    assert result.stdout[0] == result.stdout[1] and math.isfinite(float(result.stdout[0]))


def test_raising_ends_every_rank_and_keeps_the_source():
    result = launch("train(DDP(Net()), backward=(1, 4))", same=False, fails=True, on_nan="raise")
    result.assert_source(1, 4, "sqrt", "backward")
    assert result.exit_codes == [1, 1]


def test_without_a_replay_the_rank_and_the_layer_are_named():
    found = launch("train(DDP(Net()), forward=(1, 4))", same=False, replay=False).run.nan_source
    assert (found.rank, found.step, found.module, found.reproduced) == (1, 4, "blocks.0", False)


def test_ranks_that_run_different_numbers_of_steps():
    result = launch("""
        model = DDP(Net())
        with model.join():
            train(model, steps=3 + 4 * rank, forward=(1, 5))
    """)
    result.assert_source(1, 5, "log", "forward")
    assert [result.run.outline(rank).steps for rank in (0, 1)] == [3, 7]


def test_a_rank_that_dies_leaves_a_readable_run():
    source = """
        model = DDP(Net())
        train(model, steps=3)
        if rank == 1:
            os._exit(9)
        train(model, forward=(0, 0))
    """
    result = launch(source, same=False, fails=True)
    assert result.exit_codes == [1, 9]
    assert result.run.outline(0).status == "died" and result.run.outline(1).end is None
