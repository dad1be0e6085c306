"""Start the language server on standard input and output."""

import argparse
import gc


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="the default; accepted because clients pass it")


def main(_: argparse.Namespace) -> int:
    gc.disable()  # the server collects by itself, and its imports make no garbage
    from tensorsight_server.lsp.server import serve

    gc.freeze()
    serve()
    return 0
