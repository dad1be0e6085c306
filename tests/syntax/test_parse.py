import ast
import random
from pathlib import Path

import pytest

from tensorsight_server.syntax.parse import BROKEN, parse
from tensorsight_server.syntax.source import MAX_SOURCE_SIZE, Source, SourceError, read_source

PATH = Path("model.py")
MODEL = '''\
import torch


@decorate(1,
          2)
class Net(Base):
    """A docstring with (an open bracket."""

    def forward(self, x, *, mask=None):  # a comment
        q, k = self.project(
            x, "text # not a comment"
        ).chunk(2, dim=-1)
        if mask is not None:
            q = q * mask[:, None]
        elif k:
            pass
        else:
            k = {"a": [1, 2]}
        for i in range(3):
            try:
                q = q + i
            except ValueError:
                continue
        with torch.no_grad():
            k += 1
        return q


last = Net()
'''


def repaired(text):
    return ast.unparse(parse(Source(PATH, text)).tree)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = f(a,\ny = 2", f"x = {BROKEN}\ny = 2"),
        ("x = a.\ny = 2", f"x = {BROKEN}\ny = 2"),
        ("x = 'open\ny = 2", f"x = {BROKEN}\ny = 2"),
        ("if a ==:\n    y = 2", f"if {BROKEN}:\n    y = 2"),
        ("def f(x\n    y = 2", "def f(x):\n    y = 2"),
        ("def f(x):  # soon\ny = 2", "def f(x):\n    pass\ny = 2"),
        ("def f[T](x: T):\n    return x", "def f(x: T):\n    return x"),
        ("try:\n    x = 1\ny = 2", f"if {BROKEN}:\n    x = 1\ny = 2"),
        ("x = 1\n    z = 3\ny = 2", "x = 1\ny = 2"),
        ("x = '\0'\ny = 2", "x = '?'\ny = 2"),
    ],
)
def test_a_broken_statement_costs_only_itself(text, expected):
    assert repaired(text).replace("f[T]", "f") == expected


def test_every_half_typed_line_leaves_the_last_statement_in_place():
    lines = MODEL.split("\n")
    for number, line in enumerate(lines[:-2]):
        for cut in range(len(line)):
            text = "\n".join([*lines[:number], line[:cut], *lines[number + 1 :]])
            last = parse(Source(PATH, text)).tree.body[-1]
            assert (ast.unparse(last), last.lineno) == ("last = Net()", len(lines) - 1), text


def test_many_broken_statements_are_mended_together():
    parsed = parse(Source(PATH, "x = $\ny = 1\n" * 500))
    assert len(parsed.tree.body) == 1000
    assert parsed.broken_lines == set(range(1, 1000, 2))


def test_columns_count_code_points_and_form_feeds_end_no_line():
    source = Source(PATH, "\ufeff\fa = 1\r\né = '🙂'; x = 2\rb = 3")
    target = parse(source).tree.body[2].targets[0]
    assert source.span(target) == (2, 9, 2, 10)
    assert source.excerpt(source.span(target)) == "x"


def test_a_coding_line_is_honoured(tmp_path):
    (tmp_path / "old.py").write_bytes("# coding: latin-1\né = 1\n".encode("latin-1"))
    assert read_source(tmp_path / "old.py").lines[1] == "é = 1"


def test_limits_are_refused_by_name(tmp_path):
    with pytest.raises(SourceError, match="too large"):
        Source(PATH, "#" * (MAX_SOURCE_SIZE + 1))
    with pytest.raises(SourceError, match="nests too deeply"):
        parse(Source(PATH, "x = " + "-" * 100_000 + "1"))
    with pytest.raises(SourceError, match="cannot read"):
        read_source(tmp_path / "missing.py")


def test_an_edit_parses_as_the_whole_text_would_and_keeps_the_other_nodes():
    generator = random.Random(0)
    text = MODEL + 'a = 1; \\\nb = 2\n@(\n  wrap)\ndef f(): """\ndef g(): pass\n"""\nc = (\n1)\n'
    text += (
        "class A:\n  x = 1\n\n  @p\n  def f(s): pass\n  # c\n  y = 2; z = 3;\n\n  def g(s):\n    pass\n" * 3
    )
    pieces = ["", "x", " ", "\n", "\n\n", '"""', "(", ")", "\\", "@", ":", "#", "\nelse: pass\n", "\ny = 1"]
    earlier = first = parse(Source(PATH, text))
    for turn in range(250):
        at, base = generator.randrange(len(text)), earlier.source.text if turn % 3 else text
        edited = Source(PATH, base[:at] + generator.choice(pieces) + base[at + generator.randrange(3) :])
        whole, earlier = parse(edited), parse(edited, earlier if turn % 3 else first)
        assert ast.dump(earlier.tree, include_attributes=True) == ast.dump(
            whole.tree, include_attributes=True
        )
        assert earlier.broken_lines == whole.broken_lines

    before = parse(Source(PATH, MODEL))
    old, new = before.tree.body, parse(Source(PATH, MODEL.replace("k += 1", "k += (")), before).tree.body
    assert old[0] is new[0] and old[2] is new[2] and old[1].body[0] is new[1].body[0]
    assert BROKEN in ast.unparse(new[1]) and BROKEN not in ast.unparse(old[1])


def test_damaged_text_always_parses():
    generator = random.Random(0)
    for _ in range(300):
        text = MODEL[: generator.randrange(len(MODEL))]
        text += generator.choice(["", "(", "]", "\n", ":", "'''", "\t", "\\", " else "])
        body = parse(Source(PATH, text)).tree.body
        assert not text.startswith("import torch\n") or ast.unparse(body[0]) == "import torch"
