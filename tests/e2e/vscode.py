"""Real VS Code (code-server) with the packaged extension, driven as a user would."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from tests.e2e.pages import WORD_CENTRE
from tests.e2e.programs import PATIENCE_MS, find_program, process_group, wait_until_served
from tests.local import ROOT, free_port

SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.tips.enabled": False,
    "chat.disableAIFeatures": True,
    "extensions.autoCheckUpdates": False,
    "extensions.ignoreRecommendations": True,
    "telemetry.telemetryLevel": "off",
    "files.autoSave": "off",
    "files.hotExit": "off",
    "git.enabled": False,
    "remote.autoForwardPorts": False,
    "editor.minimap.enabled": False,
    "editor.stickyScroll.enabled": False,
    "security.workspace.trust.startupPrompt": "never",
    "terminal.integrated.gpuAcceleration": "off",  # keeps the terminal's text in the page
}


LINE_AT_CURSOR = """() => {
    const editor = document.querySelector(".monaco-editor.focused");
    const cursor = editor?.querySelector(".cursor")?.getBoundingClientRect();
    const lines = cursor ? [...editor.querySelectorAll(".view-line")] : [];
    return lines.find((line) => Math.abs(line.getBoundingClientRect().y - cursor.y) < 5)?.textContent ?? "";
}"""


def build_vsix(folder):
    find_program("node")
    vsix = folder / "tensorsight.vsix"
    subprocess.run(
        [sys.executable, ROOT / "extension" / "build.py", vsix], check=True, stdout=subprocess.DEVNULL
    )
    return vsix


def install_python_stand_ins(extensions):
    for name in ("python", "vscode-python-envs"):
        folder = extensions / f"ms-python.{name}-1.0.0"
        folder.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("python_extension.js"), folder / "main.js")
        manifest = {"publisher": "ms-python", "name": name, "version": "1.0.0", "main": "main.js"}
        manifest |= {"engines": {"vscode": "^1.91.0"}, "activationEvents": []}
        manifest["capabilities"] = {"untrustedWorkspaces": {"supported": True}}
        (folder / "package.json").write_text(json.dumps(manifest))


def register_debugpy(extensions):
    """In place of the Python Debugger extension, which code-server cannot install. The adapter is real."""
    folder = extensions / "ms-python.debugpy-1.0.0"
    folder.mkdir()
    adapter = {
        "runtime": sys.executable,
        "program": str(Path(find_spec("debugpy").origin).with_name("adapter")),
    }
    contributes = {
        "debuggers": [{"type": "debugpy", "label": "Python Debugger", "languages": ["python"], **adapter}],
        "breakpoints": [{"language": "python"}],
    }
    manifest = {"publisher": "ms-python", "name": "debugpy", "version": "1.0.0", "contributes": contributes}
    manifest |= {"engines": {"vscode": "^1.91.0"}, "extensionKind": ["workspace"]}
    (folder / "package.json").write_text(json.dumps(manifest))


@contextmanager
def code_server(home, vsix, settings):
    """Serves VS Code with the extension installed and workspace trust on. Yields its address."""
    program = find_program("code-server")
    (home / "data" / "User").mkdir(parents=True)
    (home / "data" / "User" / "settings.json").write_text(json.dumps(SETTINGS | settings))
    install_python_stand_ins(home / "extensions")
    register_debugpy(home / "extensions")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "EXTENSIONS_GALLERY": "{}",
        "XDG_DATA_HOME": str(home),
        "PATH": os.pathsep.join([str(Path(program).parent), os.environ["PATH"]]),
    }
    command = [program, "--config", home / "config.yaml", "--user-data-dir", home / "data"]
    command += ["--extensions-dir", home / "extensions"]
    subprocess.run([*command, "--install-extension", vsix], env=environment, check=True)
    address = f"127.0.0.1:{free_port()}"
    command += ["--bind-addr", address, "--auth", "none"]
    command += ["--disable-telemetry", "--disable-update-check", "--disable-proxy"]
    with process_group(command, env=environment, stdout=subprocess.DEVNULL) as process:
        wait_until_served(f"http://{address}/healthz", process)
        yield f"http://{address}"


class Window:
    """One VS Code window on a folder, which starts untrusted."""

    def __init__(self, page, address, folder):
        self.page = page
        self.folder = folder
        self.requests = []
        page.context.on("request", lambda request: self.requests.append(request.url))
        page.set_default_timeout(PATIENCE_MS)
        page.goto(f"{address}/?folder={quote(str(folder))}")
        page.get_by_role("treeitem").first.wait_for()
        self.layers = self.webview("webviewView")
        self.viewer = page.frame_locator('iframe.webview.ready:not([src*="purpose="])').frame_locator(
            "#active-frame"
        )
        self.cursor = page.locator(r"#status\.editor\.selection")
        self.nan_status = page.locator(r"#tensorsight\.tensorsight\.nan")

    def webview(self, purpose):
        outer = self.page.frame_locator(f'iframe.webview.ready[src*="purpose={purpose}"]')
        return outer.frame_locator("#active-frame")

    def trust(self):
        self.command("Workspaces: Manage Workspace Trust")
        self.page.get_by_role("button", name=re.compile(r"^Trust\b")).first.click()
        expect(self.page.locator(r"#status\.workspaceTrust")).to_be_hidden()
        for close in self.page.locator(".monaco-modal-editor-block .codicon-close").all():
            close.click()

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting for {condition}"
            self.page.wait_for_timeout(100)

    def choice(self, label):
        rows = self.page.locator(".quick-input-list .monaco-list-row")
        return rows.filter(has=self.page.get_by_text(label, exact=True)).first

    def command(self, title, prefix=">"):
        def is_offered():
            # An open palette does not learn of commands that arrive after it, so it is opened again.
            with suppress(PlaywrightTimeout):
                self.page.keyboard.press("Escape")
                self.page.locator(".command-center-center").click(timeout=3000)
                self.page.locator(".quick-input-box input").fill(prefix + title, timeout=3000)
                self.choice(title).wait_for(timeout=3000)
                return True

        self.wait_until(is_offered)
        self.choice(title).click()

    def answer(self, prompt, text):
        """Types into the input box that a command has opened. Returns what it held."""
        self.page.locator(".quick-input-widget", has_text=prompt).wait_for()
        box = self.page.locator(".quick-input-box input")
        before = box.input_value()
        box.fill(text)
        box.press("Enter")
        return before

    def open(self, name):
        def is_open():
            # The rows move when a file comes or goes, and the click may then land on another.
            self.page.get_by_role("treeitem", name=name, exact=True).dblclick()
            with suppress(AssertionError):
                expect(self.active_tab).to_contain_text(name, timeout=10_000)
                return True

        self.wait_until(is_open)

    @property
    def active_tab(self):
        return self.page.locator(".editor-group-container.active .tab.active")

    def line(self, text):
        """The visible line of code that holds `text`, with its inlay hints."""
        return self.page.locator(".view-line:visible").filter(has_text=text).first

    def line_at_cursor(self):
        """Also in a notebook, whose status bar names only the cell."""
        return self.page.evaluate(LINE_AT_CURSOR).replace("\xa0", " ")

    def problem(self, text):
        """An entry of the Problems view, or one of its related locations."""
        return self.page.locator(".markers-panel .monaco-list-row", has_text=text).first

    def hover(self, line, word, *expected, kind=".monaco-hover"):
        """Points at a word until its hover has those texts: VS Code drops a hover when hints are redrawn."""
        hover = self.page.locator(f"{kind}:visible")
        for text in expected:
            hover = hover.filter(has_text=text)

        def is_shown():
            self.page.mouse.move(0, 0)
            x, y = self.line(line).evaluate(WORD_CENTRE, word)
            self.page.mouse.move(x + 24, y)  # the debugger's hover ignores a return to the same place
            self.page.mouse.move(x, y, steps=3)
            with suppress(PlaywrightTimeout):
                hover.first.wait_for(timeout=4000)
                return True

        self.wait_until(is_shown)
        return hover

    def follow_link(self, line, word, *expected, link):
        def is_followed():
            with suppress(PlaywrightTimeout):
                self.hover(line, word, *expected).get_by_role("link", name=link).click(timeout=4000)
                return True

        self.wait_until(is_followed)

    def choose_from_menu(self, title):
        """By keyboard: a menu that has just opened ignores clicks."""
        item = self.page.get_by_role("menuitem", name=title)
        item.hover()
        expect(item).to_be_focused()
        self.page.keyboard.press("Enter")

    def toggle_breakpoint(self, line):
        marks = self.page.locator(".glyph-margin-widgets .codicon-debug-breakpoint")
        before = marks.count()
        self.line(line).click(position={"x": 2, "y": 5})
        self.page.keyboard.press("F9")
        expect(marks).not_to_have_count(before)

    def debug(self, configuration):
        """Writes a launch.json, and starts it once VS Code has read it."""
        name = f"debug {time.monotonic_ns()}"
        launch = {"configurations": [{"type": "debugpy", "request": "launch", "name": name} | configuration]}
        (self.folder / ".vscode" / "launch.json").write_text(json.dumps(launch))
        self.command(name, prefix="debug ")

    def stop_debugging(self):
        self.page.locator(".debug-toolbar .codicon-debug-stop").click()
        expect(self.page.locator(".debug-toolbar")).to_be_hidden()
