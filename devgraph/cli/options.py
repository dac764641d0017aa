"""Arguments that several commands take."""

from __future__ import annotations

import argparse


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "device",
        nargs="?",
        metavar="DEVICE",
        help="such as cpu or cuda:1 (default: $DEVGRAPH_DEVICE, else the first GPU, else cpu)",
    )


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)
