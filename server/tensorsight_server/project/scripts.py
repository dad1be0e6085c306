"""What kind of program a file is, judged by its syntax tree and by the conventions of training code."""

import ast
from pathlib import Path

from tensorsight_server.syntax.mentions import mentions
from tensorsight_server.syntax.outline import all_statements


def trains(tree: ast.Module) -> bool:
    return not mentions(tree).called.isdisjoint(["step", "fit", "Trainer"])


def has_model(tree: ast.Module) -> bool:
    return any(isinstance(node, ast.FunctionDef) and node.name == "forward" for node in all_statements(tree))


def tries_out_its_model(tree: ast.Module) -> bool:
    """The numbers in such a demo at the end of a package's file are nobody's sizes."""
    return has_model(tree) and not trains(tree)


def has_main_block(tree: ast.Module) -> bool:
    return any(isinstance(node, ast.If) and "__main__" in mentions(node.test).texts for node in tree.body)


def is_test(path: Path) -> bool:
    """As pytest decides it."""
    return path.name.startswith("test_")
