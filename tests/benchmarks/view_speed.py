"""How fast the Layers panel is in real VS Code: `python -m tests.benchmarks.view_speed`.

Latency runs from handing a sample to the real trace writer until the frame after the one that shows its step.
Fluidity is the time between frames while the unfolded table scrolls and samples keep arriving.
"""

import dataclasses
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect

from tensorsight.trace.writer import TraceWriter, new_header
from tests.e2e import traces
from tests.e2e.programs import PATIENCE_MS, chromium
from tests.e2e.vscode import Window, build_vsix, code_server

STEPS = 30

NOTE_STEPS = """(label) => {
    window.shown = {};
    window.observer?.disconnect();
    window.observer = new MutationObserver(() => {
        const text = label.textContent;
        requestAnimationFrame(() => (shown[text] ??= Date.now() / 1000));
    });
    observer.observe(label, { childList: true });
}"""

SCROLL = """(table) => {
    window.gaps = [];
    let last = performance.now();
    const frame = (now) => {
        gaps.push(now - last);
        last = now;
        table.scrollTop = (table.scrollTop + 66) % (table.scrollHeight - table.clientHeight);
        window.scrolling = requestAnimationFrame(frame);
    };
    requestAnimationFrame(frame);
}"""


def spread(milliseconds):
    slow = statistics.quantiles(milliseconds, n=20, method="inclusive")[-1]
    return f"median {statistics.median(milliseconds):.0f} ms, 95th percentile {slow:.0f} ms"


def measure(window, blocks):
    layers = traces.model(blocks)
    writer = TraceWriter(new_header(), print, window.folder / ".tensorsight")
    for layer in layers:
        writer.write(layer)
    sent = {}

    def train(steps, pause):
        for step in steps:
            point, sample = traces.step_records(layers, step)
            sent[step] = time.time()
            writer.point(point)
            writer.sample(dataclasses.replace(sample, time=sent[step]), keep=True)
            window.page.wait_for_timeout(pause * random.uniform(1, 1.3))  # out of step with any polling

    label, table = window.layers.locator(".ts-step"), window.layers.get_by_role("treegrid")
    train(range(STEPS), 100)
    expect(label).to_have_text(f"step {STEPS - 1}", timeout=PATIENCE_MS)
    label.evaluate(NOTE_STEPS)
    timed = range(STEPS, 2 * STEPS)
    train(timed, 700)
    shown = label.evaluate("() => shown")
    delays = [1000 * (shown[key] - sent[step]) for step in timed if (key := f"step {step}") in shown]
    print(f"{len(layers):,} layers, step to screen: {spread(delays)} ({len(delays)} of {STEPS} steps shown)")

    window.layers.get_by_role("searchbox").fill("blocks")
    table.evaluate(SCROLL)
    train(range(2 * STEPS, 2 * STEPS + 8), 700)
    gaps = table.evaluate("() => (cancelAnimationFrame(scrolling), gaps.slice(1))")
    print(f"{len(layers):,} layers, between frames while scrolling live: {spread(gaps)}")
    window.layers.get_by_role("searchbox").fill("")
    writer.close(2 * STEPS + 8)


def main():
    random.seed(0)
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as temporary:
        home, folder = Path(temporary), Path(temporary) / "project"
        folder.mkdir()
        (folder / "train.py").touch()
        with code_server(home, build_vsix(home), {}) as address, chromium() as browser:
            window = Window(browser.new_page(viewport={"width": 1400, "height": 1000}), address, folder)
            window.command("tensorsight: Show Layers")
            for blocks in (24, 499):
                measure(window, blocks)


if __name__ == "__main__":
    main()
