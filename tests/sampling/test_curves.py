"""The curves against what the loop itself would log. Each script keeps that in `wanted`."""

from collections import defaultdict

import pytest

from tests.capture.scripts import quiet, watched


def curves_of(run):
    curves = defaultdict(list)
    for point in run.points():
        curves[point.optimizer].append(point.loss)
    return curves


def agrees(source):
    result = quiet(source, health=False)
    wanted = result.names["wanted"]
    assert curves_of(result.run) == {name: pytest.approx(losses, rel=1e-5) for name, losses in wanted.items()}
    return result


@pytest.mark.parametrize(
    "between", ["pass", "nn.utils.clip_grad_norm_(net.parameters(), 0.1)", "net(torch.ones(4)).detach()"]
)
def test_micro_batches_add_up(between):
    agrees(f"""
        net, wanted = mlp(), {{"optimizer": [0.0] * 8}}
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        for step in range(8):
            for offset in (100, 1, 2):
                loss = (net(torch.randn(6, 4)).square().mean() + offset) / 3
                loss.backward()
                wanted["optimizer"][step] += loss.item()
                {between}
            optimizer.step()
            optimizer.zero_grad()
    """)


def test_micro_batches_that_reach_different_layers_add_up():
    agrees("""
        experts, wanted = nn.ModuleList(mlp() for _ in range(80)), {"optimizer": [0.0] * 2}
        optimizer = torch.optim.SGD(experts.parameters(), 0.01)
        for step in range(2):
            for expert in experts:
                (loss := expert(torch.randn(6, 4)).square().mean()).backward()
                wanted["optimizer"][step] += loss.item()
            optimizer.step()
            optimizer.zero_grad()
    """)


@pytest.mark.parametrize("scaled", ["scaler.scale(loss / 2)", "(scaler.scale(loss) / 2)"])
def test_a_scaler_is_divided_out_and_its_skipped_updates_have_no_point(scaled):
    result = agrees(f"""
        net, wanted = mlp(), {{"optimizer": []}}
        optimizer, scaler = torch.optim.SGD(net.parameters(), 0.01), torch.amp.GradScaler(DEVICE, 2.0**19)
        for step in range(9):
            total, scale = 0, scaler.get_scale()
            for _ in range(2):
                with torch.autocast(DEVICE, torch.float16):
                    loss = net(torch.randn(6, 4)).float().square().mean()
                {scaled}.backward()
                total += loss.item() / 2
            scaler.step(optimizer); scaler.update(); optimizer.zero_grad()
            wanted["optimizer"] += [total] * (scaler.get_scale() == scale)
    """)
    assert 0 < len(result.run.points()) < 9


ZEROINGS = [
    "{opt}.zero_grad()",
    "{opt}.zero_grad(set_to_none=False)",
    "{net}.zero_grad()",
    "[setattr(item, 'grad', None) for item in {net}.parameters()]",
    "[item.grad.data.zero_() for item in {net}.parameters() if item.grad is not None]",
]


@pytest.mark.parametrize("zeroing", ZEROINGS)
@pytest.mark.parametrize("at_the_top", [False, True])
def test_a_gan_has_a_curve_for_each_optimizer(zeroing, at_the_top):
    zero_d, zero_g = zeroing.format(opt="opt_d", net="critic"), zeroing.format(opt="opt_g", net="generator")
    result = agrees(f"""
        generator, critic, wanted = nn.Linear(4, 4), mlp(), {{"opt_d": [], "opt_g": []}}
        opt_g = torch.optim.SGD(generator.parameters(), 0.01)
        opt_d = torch.optim.SGD(critic.parameters(), 0.02)
        for step in range(6):
            {zero_d}; {zero_g if at_the_top else "pass"}
            (real := critic(torch.randn(6, 4)).square().mean()).backward()
            made = generator(torch.randn(6, 4))
            (fake := critic(made.detach()).square().mean() + 3).backward()
            opt_d.step()
            {"pass" if at_the_top else zero_g}
            (fooled := critic(made).square().mean() + 50).backward()
            opt_g.step()
            wanted["opt_d"].append(real.item() + fake.item()); wanted["opt_g"].append(fooled.item())
    """)
    last = result.run.points()[-1]
    own = [item.grad.flatten() for item in result.names["generator"].parameters()]
    assert (last.step, last.update, last.lr) == (11, 5, 0.01)
    assert last.grad_norm == pytest.approx(result.names["torch"].cat(own).norm().item())


def test_one_loss_feeds_two_optimizers_at_their_own_pace():
    agrees("""
        class Agent:
            def __init__(self):
                self.body, self.head = nn.Linear(4, 4), mlp()
                self.slow, self.fast = (torch.optim.SGD(net.parameters()) for net in (self.body, self.head))
            def learn(self, step):
                (loss := self.head(self.body(torch.randn(6, 4))).square().mean()).backward()
                for optimizer in (self.fast, self.slow)[: 1 + step % 2]:
                    optimizer.step(); optimizer.zero_grad()
                return loss.item()
        losses = list(map(Agent().learn, range(10)))
        wanted = {"self.fast": losses, "self.slow": [sum(losses[at : at + 2]) for at in range(0, 10, 2)]}
    """)


def test_a_backward_for_an_adversarial_example_feeds_no_update():
    agrees("""
        net, wanted = mlp(), {"optimizer": []}
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        for step in range(6):
            x = torch.randn(6, 4, requires_grad=True)
            (net(x).sum() + 100).backward()
            optimizer.zero_grad()
            (loss := net(x.detach() + x.grad.sign()).square().mean()).backward()
            optimizer.step()
            wanted["optimizer"].append(loss.item())
    """)


def test_a_closure_that_runs_many_times_gives_the_loss_that_step_returns():
    agrees("""
        net, x = mlp(nn.Tanh()), torch.randn(30, 4)
        optimizer = torch.optim.LBFGS(net.parameters(), 0.1, max_iter=4)
        def closure():
            optimizer.zero_grad()
            (loss := (net(x) - 1).square().mean()).backward()
            return loss
        wanted = {"optimizer": [optimizer.step(closure).item() for _ in range(5)]}
    """)


def test_micro_batches_whose_gradients_are_kept_out_of_sight_add_up():
    agrees("""
        net, wanted, kept = nn.Linear(4, 3, bias=False), {"optimizer": [0.0] * 4}, []
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        def gather(weight):
            kept.append(weight.grad)
            weight.grad = sum(kept) if len(kept) == 3 else None
        net.weight.register_post_accumulate_grad_hook(gather)
        for step in range(4):
            for _ in range(3):
                (loss := net(torch.randn(6, 4)).square().mean()).backward()
                wanted["optimizer"][step] += loss.item()
            optimizer.step(); optimizer.zero_grad(); kept.clear()
    """)


def test_an_optimizer_of_master_weights():
    agrees("""
        net, wanted = mlp(), {"optimizer": []}
        masters = [item.detach().clone() for item in net.parameters()]
        optimizer, idle = torch.optim.SGD(masters, 0.01), torch.optim.SGD(net.parameters())
        for step in range(5):
            losses = [net(torch.randn(6, 4)).square().mean() for _ in range(2)]
            for loss in losses:
                loss.backward()
            for master, item in zip(masters, net.parameters()):
                master.grad = item.grad.clone()
            net.zero_grad()
            optimizer.step()
            wanted["optimizer"].append(sum(losses).item())
    """)


def test_each_model_of_a_sweep_has_its_own_curve_and_rate():
    run = quiet("""
        for rate in (0.1, 0.01):
            net = mlp()
            optimizer = torch.optim.SGD(net.parameters(), rate)
            schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
            for step in range(2):
                optimizer.zero_grad(); net(torch.randn(6, 4)).mean().backward()
                optimizer.step(); schedule.step()
    """).run
    found = [(point.step, point.optimizer, point.instance, point.update, point.lr) for point in run.points()]
    rates = enumerate([0.1, 0.05, 0.01, 0.005])
    assert found == [(step, "optimizer", step // 2, step % 2, rate) for step, rate in rates]


def test_models_that_are_trained_by_hand_have_their_own_curves():
    run = quiet("""
        for _ in range(2):
            net = mlp()
            for step in range(3):
                net(torch.randn(6, 4)).mean().backward()
    """).run
    assert [(point.step, point.instance) for point in run.points()] == [
        (step, step // 3) for step in range(6)
    ]


@pytest.mark.parametrize("on_nan", ["report", "raise"])
def test_a_nan_loss_is_on_the_curve_though_its_update_never_came(on_nan):
    source = """
        net = mlp()
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        for step in range(6):
            optimizer.zero_grad()
            (loss := net(torch.randn(6, 4)).mean() * (nan if step == 5 else 1)).backward()
            if loss.isfinite():
                optimizer.step()
    """
    last = watched(source, on_nan=on_nan, raises=on_nan == "raise", same=False).run.points()[-1]
    assert (last.step, last.optimizer, str(last.loss)) == (5, "optimizer", "nan")
