"""Writes the list of ops in docs/ops.md."""

import textwrap
from collections import defaultdict
from pathlib import Path

from tensorsight_server.rules.catalog import LAYERS, RULES

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
HEADING = "## The list\n"


def current_page() -> str:
    members = defaultdict(list)
    for name in sorted([*RULES, *LAYERS], key=str.lower):
        owner, _, member = name.rpartition(".")
        members[{"Tensor": "torch.Tensor", "ndarray": "numpy.ndarray"}.get(owner, owner)].append(member)
    sections = [
        f"\n### `{owner}`\n\n{textwrap.fill(', '.join(f'`{name}`' for name in members[owner]), 115)}\n"
        for owner in sorted(members, key=lambda owner: (not owner.startswith("torch"), owner))
    ]
    return PAGE.read_text().partition(HEADING)[0] + HEADING + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(current_page())
