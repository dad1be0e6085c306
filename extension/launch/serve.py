"""Starts the bundled language server.

The extension runs this under `python -I -S`, so only the standard library and the bundle can be imported:
nothing in the opened folder or its environment can shadow a module or run from a `.pth` file.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    bundled = Path(__file__).resolve().parent.parent / "bundled"
    sys.path[:0] = [str(bundled / "hooks"), str(bundled / "libs")]
    from tensorsight_server.cli.main import main

    sys.argv = ["tensorsight", "lsp"]
    sys.exit(main())
