"""Finds things on a page, in whichever editor or report."""

WORD_CENTRE = r"""(line, word) => {
    const texts = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        const at = texts.currentNode.data.search(new RegExp(`\\b${word}\\b`));
        if (at < 0) continue;
        const range = new Range();
        range.setStart(texts.currentNode, at);
        range.setEnd(texts.currentNode, at + word.length);
        const box = range.getBoundingClientRect();
        return [box.x + box.width / 2, box.y + box.height / 2];
    }
}"""


def row(page, name):
    return page.locator(f'[data-layer="{name}"]')


OVERLAPS = """async () => {
    await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    const pairs = (selector) => {
        const shown = [...document.querySelectorAll(selector)].filter((each) => each.offsetHeight);
        return shown.flatMap((one, at) => shown.slice(0, at).map((other) => [one, other]));
    };
    const parts = "figcaption, .ts-plot, .ts-details, .ts-axis, .ts-legend";
    const cut = [...document.querySelectorAll(".ts-details")].filter((it) => it.scrollWidth > it.clientWidth);
    return [...pairs(`.ts-charts :is(${parts})`), ...pairs(`.ts-detail :is(${parts})`),
        ...pairs(".ts-charts :is(.ts-tick, .ts-nan-mark span)"),
        ...pairs(".ts-charts :is(.ts-tick, .ts-plot)"),
        ...pairs(".ts-table, .ts-detail, .ts-charts")]
        .filter((pair) => {
            const [a, b] = pair.map((each) => each.getBoundingClientRect());
            const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
            return Math.min(across, Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top)) > 1;
        })
        .concat(cut.map((each) => [each]))
        .map((pair) => pair.map((each) => each.className + each.textContent));
}"""


def overlaps(page):
    """The pairs of the view's charts and labels that cover each other, and the legends that are cut off."""
    return page.evaluate(OVERLAPS)
