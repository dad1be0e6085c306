"""A command line is shown without its credentials."""

import pytest

from tensorsight.trace.secrets import without_secrets


@pytest.mark.parametrize(
    "line",
    [
        "--token SECRET --lr 3",
        "--hf_token=SECRET data",
        "+wandb.api_key=SECRET",
        "--password SECRET",
        "--set=api-key=SECRET",
        "WANDB.API_KEY SECRET",
        '--config {"lr":3,"api_key":SECRET',
        "--db postgres://SECRET@host/runs",
        "--webhook-url SECRET",
        "--max_tokens 5 --pad_token <pad> --tokenizer.eos-token=</s> --tokenizer gpt2 --sort_key length",
        "--use_auth_token --lr 3 --use_auth_token True --dist-url tcp://127.0.0.1:23456 --author me",
    ],
)
def test_only_the_secret_is_masked(line):
    assert " ".join(without_secrets(line.split())) == line.replace("SECRET", "…")
