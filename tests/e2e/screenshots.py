"""Takes the pictures in docs/images, of the demo's code and real runs of it: `make screenshots`."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.e2e.programs import chromium, process_group
from tests.e2e.vscode import Window, build_vsix, code_server
from tests.local import ROOT, TENSORSIGHT

IMAGES = ROOT / "docs" / "images"
PICTURED = Path(__file__).with_name("pictured")
SCALE = 1.5

SETTINGS = {
    "workbench.colorTheme": "Dark Modern",
    "workbench.activityBar.location": "hidden",
    "workbench.layoutControl.enabled": False,
    "window.menuBarVisibility": "hidden",
    "debug.openDebug": "neverOpen",
    "breadcrumbs.enabled": False,
    "editor.fontSize": 13,
    "editor.fontFamily": "JetBrains Mono, monospace",
    "editor.hover.above": False,
    "editor.occurrencesHighlight": "off",
    "editor.lightbulb.enabled": "off",
    "editor.cursorBlinking": "solid",
}

# Where the font is missing, the system's own stands in.
FONTS = """<fontconfig>
  <match><edit name="family" mode="append" binding="strong"><string>Inter</string></edit></match>
  <alias binding="same"><family>monospace</family><prefer><family>JetBrains Mono</family></prefer></alias>
  <include>/etc/fonts/fonts.conf</include>
</fontconfig>"""


def use_fonts(folder):
    (folder / "fonts.conf").write_text(FONTS)
    os.environ["FONTCONFIG_FILE"] = str(folder / "fonts.conf")


def save(page, name, **options):
    page.wait_for_timeout(700)  # hovers fade in
    page.screenshot(path=IMAGES / name, **options)
    print(IMAGES / name)


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text, f"the demo no longer has `{old}`"
    path.write_text(text.replace(old, new), encoding="utf-8")


def drag_panel_to(page, top):
    page.locator(".part.panel").wait_for()
    panel = page.locator(".part.panel").bounding_box()
    page.mouse.move(panel["width"] / 2, panel["y"])
    page.mouse.down()
    page.mouse.move(panel["width"] / 2, top, steps=3)
    page.mouse.up()


def scroll_to(window, line):
    """Puts a line at the top of the editor, and leaves the cursor where it is."""
    window.command("View: Focus Active Editor Group")
    numbers = window.page.locator(".editor-container .line-numbers")
    while (top := min(map(int, numbers.all_inner_texts()))) != line:
        window.page.keyboard.press("Control+ArrowDown" if top < line else "Control+ArrowUp")
        window.page.wait_for_timeout(60)


def live_and_first_nan(window):
    page = window.page
    window.command("tensorsight: Show Layers")
    drag_panel_to(page, 410)
    scroll_to(window, 14)
    edit(window.folder / "train.py", "SECONDS_PER_STEP = 0.08", "SECONDS_PER_STEP = 0.7")
    command = [sys.executable, "-m", "tensorsight", "train.py"]
    with process_group(command, cwd=window.folder, stdout=subprocess.DEVNULL) as training:
        step = window.layers.locator(".ts-step")
        window.wait_until(lambda: re.fullmatch(r"step (4[5-9]|5\d)", step.text_content()))
        window.hover("weights @ v", "v", "train.py, step")
        save(page, "vscode.png")
        training.wait()

    window.nan_status.click()
    scroll_to(window, 14)
    page.mouse.move(0, 0)
    save(page, "first-nan.png")


def paused_on_the_nan(window):
    edit(window.folder / "train.py", "SECONDS_PER_STEP = 0.7", "SECONDS_PER_STEP = 0")
    window.debug({"program": "train.py", "python": sys.executable, "tensorsight": True})
    window.line("operands[").wait_for()
    window.command("View: Toggle Panel Visibility")
    window.follow_link("scores.masked_fill", "scores", link="View tensor")
    window.page.mouse.move(0, 0)
    scroll_to(window, 5)
    window.viewer.locator("canvas").hover(position={"x": 50, "y": 400})
    window.hover("weights @ v", "v", "View tensor")
    save(window.page, "debugging.png")
    window.stop_debugging()
    window.command("View: Close Editors in Other Groups")


def underlined_bug(window):
    shutil.rmtree(window.folder / ".tensorsight")
    window.command("View: Toggle Primary Side Bar Visibility")
    window.open("digits.py")
    window.command("View: Toggle Primary Side Bar Visibility")
    window.page.locator(".squiggly-error").first.wait_for()
    scroll_to(window, 5)
    window.hover("self.head(flat)", "flat", "Quick Fix")
    editor = window.page.locator(".editor-container").bounding_box()
    save(window.page, "bug.png", clip=editor | {"width": 1140, "height": 430})


def report(browser, folder):
    subprocess.run([TENSORSIGHT, "run", "deep.py"], cwd=folder, check=True)
    subprocess.run([TENSORSIGHT, "report", "--output", folder.parent / "run.html"], cwd=folder, check=True)
    page = browser.new_page(viewport={"width": 1280, "height": 520}, device_scale_factor=SCALE)
    page.goto((folder.parent / "run.html").as_uri())
    page.locator(".ts-finding .ts-seek").last.click()
    page.mouse.move(0, 0)
    save(page, "report.png")
    page.close()


def main():
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        home, folder = Path(temporary), Path(temporary) / "gpt"
        demo = ROOT / "hooks" / "tensorsight" / "demo"
        shutil.copytree(demo, folder, ignore=shutil.ignore_patterns("__*"))
        shutil.copytree(PICTURED, folder, dirs_exist_ok=True)
        (folder / ".vscode").mkdir()
        use_fonts(home)
        with code_server(home, build_vsix(home), SETTINGS) as address, chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 820}, device_scale_factor=SCALE)
            window = Window(page, address, folder)
            window.trust()
            window.open("model.py")
            window.command("View: Toggle Primary Side Bar Visibility")
            live_and_first_nan(window)
            paused_on_the_nan(window)
            report(browser, folder)
            underlined_bug(window)


if __name__ == "__main__":
    main()
