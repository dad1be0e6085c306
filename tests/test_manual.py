"""The manual against itself and against the commands that it describes."""

import re

import pytest

from tensorsight import launcher
from tensorsight.trace.records import RECORD_TYPES
from tensorsight_server.cli.main import COMMANDS, main
from tests.local import ROOT

PAGES = {
    page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))
}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        ((page.parent / target).resolve() if target else page, anchor)
        for page, text in PAGES.items()
        for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text)
    ]
    assert (
        links
        and [(file, at) for file, at in links if not file.exists() or (at and at not in anchors(file))] == []
    )


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    assert [page for page in PAGES if page != readme and f"(docs/{page.name})" not in PAGES[readme]] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_listed_with_its_flags(command, capsys):
    with pytest.raises(SystemExit):  # `run` would replace this process
        launcher.main(["--help"]) if command == "run" else main([command, "--help"])
    flags = set(re.findall(r"\[(--[\w-]+)|^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    manual = "".join(PAGES.values())
    assert f"`tensorsight {command}" in PAGES[ROOT / "docs" / "api.md"]
    assert {flag for flag in map("".join, flags) if flag not in manual} <= {"--stdio"}


def test_each_type_of_record_is_described():
    assert [
        name for name in RECORD_TYPES if f"`{name}`" not in PAGES[ROOT / "docs" / "trace-format.md"]
    ] == []
