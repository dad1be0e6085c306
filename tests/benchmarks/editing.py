"""The language server while one edits: `python -m tests.benchmarks.editing FOLDER FILE[:LINE]...`.

FOLDER is the workspace. Each FILE is opened in one server, asked for its hints, and left open. Above a LINE,
which must assign a tensor, a statement is first added and changed 30 times, with a hover after each. Memory
is the server's peak, so this needs Linux or macOS.
"""

import asyncio
import resource
import statistics
import sys
import time
from pathlib import Path

from tests.lsp.editor import editor_in

EDITS = 30


async def edit(editor, path, line):
    lines = path.read_text().split("\n")
    indent = len(lines[line - 1]) - len(lines[line - 1].lstrip())
    start = time.perf_counter()
    uri = editor.open(path)
    assert await editor.hover(uri, line - 1, indent), f"{path.name} has no hover on line {line}"
    first, waits = time.perf_counter() - start, []
    for size in range(2, 2 + EDITS):
        added = f"{' ' * indent}edit = torch.zeros({size})"
        start = time.perf_counter()
        editor.change(uri, "\n".join([*lines[: line - 1], added, *lines[line - 1 :]]))
        assert f"[{size}]" in await editor.hover(uri, line - 1, indent)
        waits.append(1000 * (time.perf_counter() - start))
        await asyncio.sleep(0.2)
    print(
        f"{path.name}, {len(lines):,} lines: first hover {first:.1f} s; "
        f"edit to hover: median {statistics.median(waits):.0f} ms, worst {max(waits):.0f} ms"
    )
    return uri


async def main(root, places):
    async with editor_in(root) as editor:
        waits = []
        for file, _, line in places:
            uri = await edit(editor, root / file, int(line)) if line else editor.open(root / file)
            start = time.perf_counter()
            await editor.hints(uri)
            waits.append(time.perf_counter() - start)
            await asyncio.sleep(0.2)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"hints of a whole file: median {statistics.median(waits):.1f} s, worst {max(waits):.1f} s")
    print(f"peak memory with {len(places)} files open: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve(), [place.partition(":") for place in sys.argv[2:]]))
