"""Start the language server on standard input and output."""

import argparse

from tensorsight_server.lsp.server import serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="the default; accepted because clients pass it")


def main(_: argparse.Namespace) -> int:
    serve()
    return 0
