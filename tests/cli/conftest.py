from typing import NamedTuple

import pytest

from tensorsight_server.cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `tensorsight ARGUMENTS` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TENSORSIGHT_DIR", raising=False)
    return lambda *arguments: Result(main(list(map(str, arguments))), *capsys.readouterr())
