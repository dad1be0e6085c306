"""Compare, crash reports and the memory curve, in a real browser and from real runs."""

import json
from pathlib import Path

from playwright.sync_api import expect

from tensorsight.view import bundle
from tensorsight_server.cli.main import main
from tensorsight_server.project import Project
from tensorsight_server.runs.library import RunLibrary
from tests.capture.conftest import trace_folder  # noqa: F401
from tests.capture.scripts import watched
from tests.crash.test_memory import SCRIPT as GREEDY
from tests.diff.test_diff import run
from tests.e2e.pages import overlaps

OPACITY_AT = "(map, share) => map.getContext('2d').getImageData(map.width * share, 1, 1, 1).data[3]"


def test_compare_is_chosen_from_a_menu_and_overlays_the_curves(browser, tmp_path):
    earlier, _ = run(steps=30), run(steps=20, eps=0.5)
    library = RunLibrary(Project([tmp_path]))

    def request(query):
        against = query.get("against") and (Path(query["against"]["run"]), None)
        return json.dumps(library.view(None, None, query.get("step"), against=against))

    page = browser.new_page(viewport={"width": 1400, "height": 500})
    page.expose_function("ask", request)
    page.add_style_tag(content=bundle.style() + "html, body { height: 100%; margin: 0 }")
    host = "mount(document.body, { request: async (query) => JSON.parse(await ask(query)) }).refresh();"
    page.add_script_tag(content=bundle.script() + host)
    card, menu = page.get_by_label("Comparison"), page.get_by_label("Compare", exact=True)
    menu.select_option(json.dumps({"run": str(earlier)}, separators=(",", ":")))
    expect(card).to_contain_text("The runs part at step 0 in net.1.norm, in the forward pass")
    expect(page.locator("[data-curve]")).to_have_count(2)
    heat = page.get_by_role("img", name="layers by step")
    assert [heat.evaluate(OPACITY_AT, share) for share in (0.5, 0.9)] == [255, 0]  # the shorter run has ended
    card.locator("summary").click()
    expect(card.get_by_text("eps of net.1.norm: 0.5 → 1e-05")).to_be_visible()
    assert overlaps(page) == []
    menu.select_option("")
    expect(card).to_be_hidden()
    expect(page.locator("[data-curve]")).to_have_count(1)


def test_a_page_of_a_run_that_ran_out_of_memory_beside_one_that_did_not(browser, tmp_path):
    lines = "h.repeat(10**7, 10**7)", "pass"
    a, b = (watched(GREEDY % line, raises=line != "pass", same=False).run.folder for line in lines)
    assert main(["diff", str(a), str(b), "--html", str(tmp_path / "both.html")]) == 0
    page = browser.new_page(viewport={"width": 1400, "height": 600})
    page.goto((tmp_path / "both.html").as_uri())
    expect(page.get_by_label("Comparison")).to_contain_text("The runs agree")
    expect(page.get_by_label("Findings")).to_contain_text("Out of memory at step 4 in net.1")
    page.get_by_label("Findings").locator("summary").click()
    expect(page.get_by_text("optimizer state (net.0")).to_be_visible()
    expect(page.locator(".ts-memory")).to_contain_text("peak")
    assert overlaps(page) == []
