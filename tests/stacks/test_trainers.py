"""Hugging Face's Trainer and Lightning: the same losses and weights, no finding, and the NaN's line."""

import pytest

from tests.capture.scripts import finds, quiet

TRAINER = """
    import transformers
    LOGGED = "step", "loss", "grad_norm", "learning_rate", "eval_loss"
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)

    class Faulty(nn.Module):
        def forward(self, x):
            return (x.abs() + (-9 if state().global_step == FAULTY_STEP else 1)).log()  # <-
    model.transformer.h[1].mlp.act = Faulty()

    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (16, 8))]
    history = []
    def run():
        global state
        arguments = transformers.TrainingArguments(
            FOLDER, max_steps=6, per_device_train_batch_size=2, gradient_accumulation_steps=2,
            eval_strategy="steps", eval_steps=2, save_steps=3, report_to=[], disable_tqdm=True, use_cpu=True,
            logging_steps=1, **SETTINGS,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:4])
        trainer.remove_callback(transformers.PrinterCallback)
        state = lambda: trainer.state
        trainer.train()
        history.extend(state().log_history)
        print([(log.get("loss"), log.get("grad_norm"), log.get("eval_loss")) for log in state().log_history])
    run()
    history = [{key: value for key, value in log.items() if key in LOGGED} for log in history]
"""


def given(source, **values):
    return "\n" + "".join(f"    {name} = {value!r}\n" for name, value in values.items()) + source


@pytest.mark.parametrize("settings", [{}, {"bf16": True, "gradient_checkpointing": True}])
def test_hugging_face_trainer(settings, tmp_path):
    pytest.importorskip("transformers")
    found = finds(given(TRAINER, FOLDER=str(tmp_path), FAULTY_STEP=3, SETTINGS=settings), "log", 3)
    assert found.module == "transformer.h.1.mlp.act"


def test_a_healthy_trainer_is_quiet(tmp_path):
    pytest.importorskip("transformers")
    assert quiet(given(TRAINER, FOLDER=str(tmp_path), FAULTY_STEP=None, SETTINGS={})).run.steps == 6


def test_the_curves_are_the_trainers_own_logs(tmp_path):
    pytest.importorskip("transformers")
    source = TRAINER.replace("data[:4]", "data[:11]")  # the last batch is short
    result = quiet(given(source, FOLDER=str(tmp_path), FAULTY_STEP=None, SETTINGS={"bf16": True}))
    logs = [log for log in result.names["history"] if "loss" in log]
    found = [(point.loss, point.grad_norm, point.lr) for point in result.run.points()]
    assert found == [
        pytest.approx((log["loss"], log["grad_norm"], log["learning_rate"]), rel=1e-4) for log in logs
    ]
    assert [point.update for point in result.run.points()] == list(range(6))
    rounds = [(log["step"], log["eval_loss"]) for log in result.names["history"] if "eval_loss" in log]
    assert [(item.step, item.loss) for item in result.run.validation()] == [
        pytest.approx(pair) for pair in rounds
    ]


LIGHTNING = """
    import logging
    import lightning
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = mlp(nn.BatchNorm1d(8), nn.Dropout(0.1))
        def training_step(self, batch, index):
            scores = self.net(batch).square() + (-9 if self.global_step == FAULTY_STEP else 1)
            loss = scores.log().mean()  # <-
            self.log("loss", loss, on_epoch=True)
            print(loss.item())
            return loss
        def validation_step(self, batch, index):
            self.log("validation", F.mse_loss(self.net(batch), batch[:, :3]))
        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters())
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]

    net = (lambda model: (
        lightning.Trainer(
            accelerator="cpu", max_epochs=3, logger=False, enable_progress_bar=False,
            enable_model_summary=False, default_root_dir=FOLDER, **SETTINGS,
        ).fit(model, *[torch.utils.data.DataLoader(torch.randn(24, 4), 6) for _ in range(2)]),
        model.net,
    )[1])(Model())
"""


@pytest.mark.parametrize(
    "settings", [{}, {"precision": "bf16-mixed", "accumulate_grad_batches": 2, "gradient_clip_val": 1.0}]
)
def test_lightning(settings, tmp_path):
    pytest.importorskip("lightning")
    finds(given(LIGHTNING, FOLDER=str(tmp_path), FAULTY_STEP=5, SETTINGS=settings), "log", 5)


def test_healthy_lightning_is_quiet(tmp_path):
    pytest.importorskip("lightning")
    result = quiet(given(LIGHTNING, FOLDER=str(tmp_path), FAULTY_STEP=None, SETTINGS={}))
    assert result.run.steps == 12
    assert "net.0" in {layer.name for layer in result.run.layers().values()}


def test_the_curves_are_lightnings_own_logs_under_accumulation_and_scaling(tmp_path):
    pytest.importorskip("lightning")
    result = quiet(f"""
        import logging
        import lightning
        from lightning.pytorch.plugins import MixedPrecision
        logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
        logged = {{"loss": [], "validation": []}}

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = mlp()
            def loss_of(self, batch):
                return (self.net(batch).float() - batch[:, :3]).square().mean()
            def training_step(self, batch, index):
                self.log("loss", loss := self.loss_of(batch))
                return loss
            def validation_step(self, batch, index):
                self.log("validation", self.loss_of(batch))
            def on_train_batch_end(self, *_):
                logged["loss"].append(self.trainer.callback_metrics["loss"].item())
            def on_validation_end(self):
                logged["validation"].append(self.trainer.callback_metrics["validation"].item())
            def configure_optimizers(self):
                return torch.optim.AdamW(self.parameters())

        lightning.Trainer(
            accelerator="cpu", max_epochs=3, logger=False, enable_progress_bar=False, num_sanity_val_steps=0,
            enable_model_summary=False, default_root_dir={str(tmp_path)!r}, accumulate_grad_batches=3,
            plugins=[MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256.0))],
        ).fit(Model(), *[torch.utils.data.DataLoader(torch.randn(size, 4), 6) for size in (36, 14)])
    """)
    losses, points = result.names["logged"]["loss"], result.run.points()
    assert [point.loss for point in points] == pytest.approx(
        [sum(losses[at : at + 3]) / 3 for at in range(0, 18, 3)]
    )
    assert {(point.optimizer, point.lr) for point in points} == {("AdamW", 1e-3)}
    assert [item.loss for item in result.run.validation()] == pytest.approx(
        result.names["logged"]["validation"]
    )
