"""A run as one HTML file that works offline.

The trace's text is embedded as JSON only, and the page's content policy allows nothing but our own script
and style, by their hashes.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json

from tensorsight.diff.sides import Side
from tensorsight.diff.summary import describe_comparison
from tensorsight.trace.summary import Summarizer
from tensorsight.view import bundle

MAX_RANKS = 8
FRAMES = 120  # shared among the ranks

_HOST = """
const summaries = JSON.parse(document.getElementById("summaries").textContent);
const encode = (part) => encodeURIComponent(part.replace(/\\p{Surrogate}/gu, "\\ufffd"));
mount(document.body, {
  request: async ({ rank }) => summaries.find(({ run }) => run.rank === rank) ?? summaries[0],
  link: ({ file, line, cell }) =>
    cell ? null : `vscode://file/${file.split(/[\\\\/]/).filter(Boolean).map(encode).join("/")}:${line}`,
}).refresh();
"""


def render_report(summarizer: Summarizer, rank: int | None = None, against: Side | None = None) -> str:
    """The page, to be written as UTF-8. Of many ranks it holds `rank` or the first NaN's, and the lowest."""
    run = summarizer.run
    first = summarizer.rank_to_show(rank)
    ranks = [first, *(rank for rank in run.ranks if rank != first)][:MAX_RANKS]
    summaries = [summarizer.view(rank=rank, frames=FRAMES // len(ranks)) for rank in ranks]
    for summary in summaries:
        summary["run"]["ranks"] = sorted(ranks)
        if against is not None:
            shown = summary["run"]["rank"]
            summary["comparison"] = describe_comparison(summarizer, shown, against.run, against.rank)
    data = bundle.embedded(json.dumps(summaries, separators=(",", ":"), allow_nan=False))
    title = html.escape(run.name).encode("ascii", "xmlcharrefreplace").decode()
    script = bundle.script() + _HOST
    style = bundle.style() + "html, body { height: 100%; margin: 0; color-scheme: light dark; }\n"
    policy = f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; base-uri 'none'"
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} - tensorsight</title>
<style>{style}</style>
</head>
<body>
<noscript>This report needs JavaScript. It loads nothing from the network.</noscript>
<script type="application/json" id="summaries">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
