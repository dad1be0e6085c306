"""Takes docs/images/jupyter.png, of a real run of the example notebook."""

import shutil
import tempfile
from pathlib import Path

from tests.e2e.programs import chromium
from tests.e2e.screenshots import SCALE, save, use_fonts
from tests.jupyter.lab import Notebook, jupyter_lab
from tests.local import ROOT


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copy(ROOT / "docs" / "example.ipynb", folder)
        use_fonts(folder)
        with jupyter_lab(folder) as address, chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 2000}, device_scale_factor=SCALE)
            notebook = Notebook(page, address, "example.ipynb")
            notebook.run_all()
            notebook.wait_until_run("%%watch")
            cell = notebook.cell("%%watch")
            cell.locator(".ts-rows .ts-row").first.wait_for()
            notebook.cell("%tensors").click()
            save(page, "jupyter.png", clip=cell.bounding_box())


if __name__ == "__main__":
    main()
