"""Real JupyterLab in a browser, driven as a user would."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from tests.e2e.pages import WORD_CENTRE
from tests.e2e.programs import PATIENCE_MS, process_group, wait_until_served
from tests.jupyter.kernel import environment
from tests.local import free_port

SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}


def write_notebook(path, cells):
    """`cells` maps ids to code."""
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    code = [nbformat.v4.new_code_cell(source, id=name) for name, source in cells.items()]
    nbformat.write(nbformat.v4.new_notebook(cells=code, metadata={"kernelspec": kernel}), path)


@contextmanager
def jupyter_lab(folder, config=None, settings=None):
    """Serves `folder`, and gives what makes the address of a path there."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    own = {
        name: str(folder / f".{name}") for name in ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    }
    variables = environment(folder, PATH=path, **own)
    files = {Path(variables["JUPYTER_CONFIG_DIR"], "jupyter_server_config.json"): config or {}}
    for name, values in (SETTINGS | (settings or {})).items():
        files[Path(variables["JUPYTERLAB_SETTINGS_DIR"], f"{name}.jupyterlab-settings")] = values
    for file, values in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    port, token = free_port(), secrets.token_hex(16)
    command = [
        *(
            sys.executable,
            "-m",
            "jupyterlab",
            "--no-browser",
            "--allow-root",
            "--ip=127.0.0.1",
            f"--port={port}",
        ),
        *(f"--IdentityProvider.token={token}", f"--ServerApp.root_dir={folder}", "--LabApp.news_url=None"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]

    def address(path):
        return f"http://127.0.0.1:{port}/{path}{'&' if '?' in path else '?'}token={token}"

    with (
        (folder / ".lab.log").open("w") as log,
        process_group(command, env=variables, stdout=log, stderr=subprocess.STDOUT) as server,
    ):
        try:
            wait_until_served(address("api"), server)
            yield address
        finally:
            server.terminate()  # kernels have process groups of their own, which only the server ends
            server.wait(30)


class Notebook:
    def __init__(self, page, address, name):
        self.page = page
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.goto(address(f"doc/tree/{name}?reset"))
        self.cells = page.locator(".jp-Notebook:visible .jp-CodeCell")
        expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle", timeout=PATIENCE_MS)

    def switch_to(self, name):
        """Opens another notebook in this window, which is much faster than a new window."""
        browser = self.page.locator("#filebrowser")
        if not browser.is_visible():
            self.page.locator('.lm-TabBar-tab[data-id="filebrowser"]').click()
        browser.locator('[data-command="filebrowser:refresh"]').click()
        browser.locator(".jp-DirListing-item", has_text=name).dblclick()
        expect(self.page).to_have_title(re.compile(re.escape(name.removesuffix(".ipynb"))))

    def cell(self, code):
        return self.cells.filter(has=self.page.locator(".jp-InputArea-editor", has_text=code)).first

    def run_all(self):
        self.page.get_by_role("menuitem", name="Run", exact=True).click()
        self.page.locator('.lm-Menu-item[data-command="runmenu:run-all"]').click()

    def wait_until_run(self, code):
        prompt = self.cell(code).locator(".jp-InputPrompt")
        expect(prompt).to_have_text(re.compile(r"\[\d+\]"), timeout=PATIENCE_MS)

    def save(self):
        with self.page.expect_response(
            lambda reply: reply.request.method == "PUT" and "contents" in reply.url
        ):
            self.page.keyboard.press("Control+s")

    def point_at(self, line, word):
        row = self.page.locator(".jp-Notebook:visible .cm-line", has_text=line).first
        row.scroll_into_view_if_needed()
        return row.evaluate(WORD_CENTRE, word)
