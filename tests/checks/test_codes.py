"""Every code is listed, documented, and has an example that shows it."""

import re
from pathlib import Path

import pytest

import tensorsight_server
from tensorsight_server.ide.common import codes
from tests.checks.scripts import PRELUDE, diagnose, failure
from tests.local import ROOT

MANUAL = (ROOT / "docs" / "diagnostics.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^### ([\w-]+)\n(.*?)(?=^##)", MANUAL.partition("\n## Errors")[2], re.M | re.S))


def test_the_manual_the_list_and_the_source_have_the_same_codes():
    package = Path(tensorsight_server.__file__).parent
    sources = [
        file.read_text(encoding="utf-8")
        for part in ("rules", "interp", "ide/problems")
        for file in (package / part).rglob("*.py")
    ]
    reported = {code for text in sources for code in re.findall(r'"([a-z]+(?:-[a-z]+)+)",', text)}
    assert reported == set(codes.CODES)
    assert list(SECTIONS) == [*codes.CODES, "not-analysed"]


@pytest.mark.parametrize("code", codes.CODES)
def test_an_example_gives_its_code_and_fails_in_torch_if_it_is_an_error(code):
    text = PRELUDE + SECTIONS[code].split("```")[1].removeprefix("python\n")
    (found,) = diagnose(text)
    severity = "error" if code in codes.ERRORS else "warning" if code in codes.WARNINGS else "hint"
    assert (found.code, found.severity) == (code, severity)
    if code != "annotation-mismatch":
        failed = failure(text)
        assert (failed and failed[0]) == (found.location.span.line if severity == "error" else None)
