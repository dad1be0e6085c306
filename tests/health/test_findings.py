"""Each script has one fault, which must be found once, on the line marked `# <-`."""

import re

import pytest

from tensorsight.trace.summary import Summarizer
from tests.capture.scripts import watched


def found(source, code, module, **options):
    result = watched(source, **options)
    assert [(item.code, item.module) for item in result.run.findings] == [(code, module)], result.stderr
    (finding,) = result.run.findings
    assert (finding.location.file, finding.location.line) == (str(result.path), result.line_of("# <-"))
    assert result.stderr.count("tensorsight: ") == 1 and f"[{code}]" in result.stderr
    return finding


DEEP = """
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(16))
        def forward(self, x):
            for layer in self.layers:
                x = layer(x).sigmoid()  # <-
            return x
    model = Deep()
"""


@pytest.mark.parametrize("steps", [3, 8])
def test_vanishing_through_a_stack_of_sigmoids(steps):
    source = DEEP + f"    train(model, lambda x, step: model(x).square().mean(), {steps})"
    assert "more layers" in found(source, "vanishing-gradient", "layers.0").message


def test_vanishing_that_sets_in_late():
    source = """
        model = mlp(nn.Hardtanh())
        def loss_of(x, step):
            if step == 50:
                model[0].bias.data.fill_(2)
                model[0].weight.data.mul_(0.01)
            return model(x).sub(torch.randn(6, 3)).square().mean()  # <-
        train(model, loss_of, 140)
    """
    finding = found(source, "vanishing-gradient", "Sequential.0")
    assert "is 0," in finding.message and re.match(
        r"the hardtanh after \w+\.0 \(Linear\)", finding.evidence["cause"]
    )


def test_the_limits_can_be_moved():
    source = DEEP + "    train(model, lambda x, step: model(x).square().mean())"
    assert watched(source, grad_limits=(0, 1e3)).stderr == ""
    found(source, "exploding-gradient", "layers.15", grad_limits=(0, 1e-3))


def test_the_view_marks_norms_by_the_limits_of_the_run():
    source = DEEP + "    train(model, lambda x, step: model(x).square().mean())"
    run = watched(source, grad_limits=(0, 50)).run
    assert Summarizer(run).view()["limits"] == {"low": 0, "high": 50}


@pytest.mark.parametrize("spike", [0, 7])
def test_exploding_on_a_single_step(spike):
    source = f"""
        model = nn.Linear(4, 1)
        optimizer = torch.optim.Adam(model.parameters())
        loss_of = lambda x, step: model(x * (1e3 if step == {spike} else 1)).square().mean()  # <-
        train(model, loss_of, 40, optimizer)
    """
    assert found(source, "exploding-gradient", "Linear").step == spike


def test_a_detached_layer_gets_no_gradient():
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder, self.head = nn.Linear(4, 4), nn.Linear(4, 1)
            def forward(self, x):
                hidden = self.encoder(x)  # <-
                return self.head(hidden.detach())
        model = Net()
        train(model, lambda x, step: model(x).mean())
    """
    finding = found(source, "no-gradient", "encoder")
    assert finding.message == "encoder.weight and 1 more parameter got no gradient in 5 steps"


def test_a_layer_that_is_never_called_gets_no_gradient():
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.used, self.forgotten = nn.Linear(4, 1), nn.Linear(4, 1)
            def forward(self, x):  # <-
                return self.used(x)
        model = Net()
        train(model, lambda x, step: model(x).mean())
    """
    assert "never called" in found(source, "no-gradient", "forgotten").fix


def test_an_optimizer_of_another_copy_of_the_model():
    source = """
        original = mlp()
        optimizer, model = torch.optim.SGD(original.parameters()), copy.deepcopy(original)
        for step in range(4):
            model(torch.randn(6, 4)).mean().backward()
            optimizer.step()  # <-
    """
    found(source, "parameters-not-in-optimizer", "Sequential.0")


@pytest.mark.parametrize("between", ["pass", "nn.utils.clip_grad_norm_(model.parameters(), 0.1)"])
@pytest.mark.parametrize("micro_batches", [1, 3])
def test_gradients_that_are_never_zeroed(micro_batches, between):
    source = f"""
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters())
        optimizer.zero_grad()
        for step in range(4):
            for _ in range({micro_batches}):
                model(torch.randn(6, 4)).square().mean().backward()
            {between}
            optimizer.step()  # <-
    """
    assert found(source, "gradients-not-zeroed", "Sequential.1").step == 2


@pytest.mark.parametrize("layer", ["nn.Dropout(0.1)", "nn.BatchNorm1d(8)"])
@pytest.mark.parametrize(
    "score",
    [
        "F.cross_entropy(logits, labels)",
        "nn.CrossEntropyLoss()(logits, labels)",
        "logits.argmax(1) == labels",
    ],
)
@pytest.mark.parametrize("batches", [1, 3])
def test_validation_in_training_mode(layer, score, batches):
    source = f"""
        model, labels = mlp({layer}), torch.zeros(6, dtype=torch.long)
        for epoch in range(2):
            train(model, lambda x, step: F.cross_entropy(model(x), labels), 3)
            with torch.no_grad():
                for _ in range({batches}):
                    logits = model(torch.randn(6, 4))  # <-
                    print({score})
    """
    assert found(source, "training-mode-in-validation", "Sequential.1").step == 3


def test_validation_that_runs_the_model_once_for_the_loss_and_once_for_the_accuracy():
    source = """
        model, x, labels = mlp(nn.Dropout()), torch.randn(6, 4), torch.zeros(6, dtype=torch.long)
        with torch.no_grad():
            print(F.cross_entropy(model(x), labels), model(x).argmax(1) == labels)  # <-
    """
    found(source, "training-mode-in-validation", "Sequential.1")


def test_an_evaluation_script_that_forgets_eval():
    source = """
        @torch.inference_mode()
        def evaluate(model):
            return [model(torch.randn(6, 4)).cpu().numpy() for _ in range(3)]  # <-
        evaluate(mlp(nn.Dropout(), nn.BatchNorm1d(8)))
    """
    assert "and 1 more layer are" in found(source, "training-mode-in-validation", "Sequential.1").message


def test_values_that_grow_towards_the_end_of_float16():
    source = """
        class Gain(nn.Module):
            def forward(self, x):
                return x.tanh() * self.gain
        model = mlp(Gain(), nn.Tanh())
        def loss_of(x, step):
            model[1].gain = min(1000 * 1.3**step, 60000)
            with torch.autocast(DEVICE, torch.float16):
                return model(x).float().mean() * 1e-3  # <-
        train(model, loss_of, 16)
    """
    finding = found(source, "near-float16-limit", "Sequential.1", grad_limits=(0, 1e9))
    assert finding.step in (14, 15)


def test_a_batch_of_another_dtype():
    source = """
        class Scale(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.ones(4))
            def forward(self, x):
                return x * self.weight
        model = nn.Sequential(Scale(), nn.Tanh())
        train(model, lambda x, step: model(x.double() if step >= 9 else x).mean(), 12)  # <-
    """
    assert "from float32 to float64" in found(source, "dtype-changed", "Sequential.0").message


def test_a_layer_whose_output_moves_to_another_device():
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.side = nn.Linear(4, 1), nn.ReLU()
            def forward(self, x, device):
                self.side(x.to(device))  # <-
                return self.fc(x)
        model = Net()
        train(model, lambda x, step: model(x, "meta" if step > 2 else "cpu").mean())
    """
    assert "from cpu to meta" in found(source, "device-changed", "side").message


def test_health_can_be_switched_off():
    assert watched(DEEP + "    train(model, lambda x, step: model(x).mean())", health=False).stderr == ""


def test_a_layer_without_a_bias_is_not_blamed_for_another():
    source = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.stem, self.head = nn.Linear(4, 4, bias=False), nn.Linear(4, 3)
            def forward(self, x):
                return self.head(self.stem(x)).softmax(1)  # the first
        model = Net()
        train(model, lambda x, step: F.cross_entropy(model(x), x[:, :3].argmax(1)))  # <-
    """
    first = found(source, "softmax-before-cross-entropy", "head").evidence["first"]
    assert re.fullmatch(r"after head \(Linear\), at .*script.py:\d+", first)
