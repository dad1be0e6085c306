import pytest
import torch

from tensorsight.nan.replay import shards
from tests.distributed.ranks import launch

pytestmark = pytest.mark.skipif(
    not hasattr(torch.cpu.Stream, "record_event"), reason="this torch has no FSDP2 on the CPU"
)


def test_a_healthy_run_is_quiet_and_has_statistics():
    result = launch("""
        model = shard(Net())
        def loss_of(step):
            with torch.no_grad():
                model(*batch(step))
            return model(*batch(step)).mean()
        shard_of = lambda: torch.cat([item.to_local().flatten() for item in model.blocks[1].parameters()])
        train(model, 6, loss_of)
        before = shard_of()
        train(model, 1, loss_of)
        print(before.norm().item(), ((shard_of() - before).norm() / before.norm()).item())
    """)
    assert result.stderr == ["", ""]
    layers, last = result.run.layers(1), list(result.run.samples(1))[-1]
    row = next(row for row in last.layers if layers[row.layer].name == "blocks.1.fc")
    wanted = list(map(float, result.stdout[1].split()[-2:]))
    assert row.grad_norm > 0
    assert [row.value("weight_norm"), row.value("update_ratio")] == pytest.approx(wanted, rel=1e-3)
    assert [layer.cls for layer in layers.values() if layer.parent is None] == ["Net"]


@pytest.mark.parametrize(("world_size", "rank"), [(2, 1), (4, 2)])
@pytest.mark.parametrize(("phase", "op"), [("forward", "log"), ("backward", "sqrt")])
def test_the_rank_and_the_op_are_named(world_size, rank, phase, op):
    result = launch(f"train(shard(Net()), {phase}=({rank}, 4))", world_size)
    result.assert_source(rank, 4, op, phase)
    assert result.run.outline(0).nan.inherited
    assert not (result.run.folder / "shards").exists()


ONE_ROW = """
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.rows = nn.Embedding(4 * world_size, 8)
        def forward(self, index, weight):
            return (self.rows(index).square() * weight).sqrt()  # <-
    model = shard(Table())
    weight = lambda step: torch.tensor(0.0 if (rank, step) == (1, 4) else 1.0)
    train(model, loss_of=lambda step: model(torch.tensor([0]), weight(step)).mean())
"""


def test_a_nan_that_lands_only_in_the_shard_of_another_rank():
    result = launch(ONE_ROW, 4)
    result.assert_source(1, 4, "sqrt", "backward", "# <-")
    assert result.run.outline(0).nan.inherited


def test_mixed_precision_on_a_mesh_that_also_replicates():
    source = """
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
        train(shard(Net(), mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16)), backward=(3, 2))
    """
    result = launch(source, 4)
    result.assert_source(3, 2, "sqrt", "backward")
    assert result.run.nan_source.result.dtype == "bfloat16"


def test_checkpointing_accumulation_and_clipping():
    result = launch("""
        from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
        model = Net()
        model.blocks[1] = checkpoint_wrapper(model.blocks[1])
        optimizer = torch.optim.AdamW(shard(model).parameters())
        for step in range(6):
            for is_last in (False, True):
                model.set_requires_gradient_sync(is_last)
                model(*batch(step, forward=(1, 4) if is_last else None)).mean().backward()
            print(nn.utils.clip_grad_norm_(model.parameters(), 1.0).full_tensor())
            optimizer.step()
            optimizer.zero_grad()
    """)
    result.assert_source(1, 4, "log", "forward")


def test_a_nan_in_validation_on_one_rank():
    result = launch("""
        model = shard(Net())
        train(model, steps=2)
        model.eval()
        with torch.no_grad():
            for step in range(6):
                print(F.mse_loss(model(*batch(step, forward=(1, 1))), torch.zeros(6, 4)).item())
    """)
    result.assert_source(1, 2, "log", "forward")


@pytest.mark.parametrize(
    ("obstacle", "note"),
    [("shards.MAX_BYTES = 10", "is not gathered"), ("shards.MAX_BYTES *= rank", "rank 0 did not hand over")],
)
def test_the_rank_is_named_when_the_weights_cannot_be_gathered(obstacle, note):
    setup = f"\n    from tensorsight.nan.replay import shards; shards.WAIT_SECONDS = 0.5; {obstacle}"
    found = launch(setup + ONE_ROW).run.nan_source
    assert (found.rank, found.step, found.phase, found.reproduced) == (1, 4, "backward", False)
    assert note in found.note


def test_skipping_leaves_every_shard_finite():
    source = """
        model = shard(Net())
        train(model, forward=(1, 4))
        print("finite:", all(item.to_local().isfinite().all() for item in model.parameters()))
    """
    result = launch(source, same=False, on_nan="skip")
    result.assert_source(1, 4, "log", "forward")
    assert all("finite: True" in text for text in result.stdout)


def test_more_ranks_poll_less_often_but_answer_in_time():
    assert [shards.poll_seconds(ranks) for ranks in (2, 8, 64, 4096)] == pytest.approx([0.2, 0.2, 1.6, 2.5])
    assert shards.poll_seconds(4096) < shards.WAIT_SECONDS / 2
