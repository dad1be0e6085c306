"""Hugging Face's Trainer and Lightning: the same losses and weights, no finding, and the NaN's line."""

import pytest

from tests.capture.scripts import finds, quiet

TRAINER = """
    import transformers
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)

    class Faulty(nn.Module):
        def forward(self, x):
            return (x.abs() + (-9 if state().global_step == FAULTY_STEP else 1)).log()  # <-
    model.transformer.h[1].mlp.act = Faulty()

    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (16, 8))]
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
        print([(log.get("loss"), log.get("grad_norm"), log.get("eval_loss")) for log in state().log_history])
    run()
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
