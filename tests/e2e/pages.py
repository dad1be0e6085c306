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
