"""`devgraph show FILE` and `devgraph run FILE`: describing and replaying a stored graph."""

from __future__ import annotations

import argparse
import sys
import time
from typing import Any

import devgraph as dg
from devgraph.builder.drawing import printable
from devgraph.builder.stored import archive
from devgraph.builder.stored.describing import brief
from devgraph.cli.options import add_device

_SHOWN_ELEMENTS = 8


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("show", help="describe a stored graph, and run none of its code")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--dot", action="store_true", help="print a drawing for Graphviz")
    parser.set_defaults(run=show)
    parser = commands.add_parser("run", help="replay a stored graph that you trust")
    parser.add_argument("file", metavar="FILE")
    add_device(parser)
    parser.add_argument("--check", action="store_true", help="stop at a kernel's first fault")
    parser.add_argument("--profile", action="store_true", help="print each node's time")
    parser.set_defaults(run=run)


def show(args: argparse.Namespace) -> int:
    with archive.reading(args.file) as reader:
        reader.verify(archive.BUFFERS)
        text = reader.text(archive.DRAWING if args.dot else archive.DESCRIPTION)
    _print(text)
    return 0


def run(args: argparse.Namespace) -> int:
    """Each replay starts from the stored contents, so it has a graph of its own."""
    device = dg.device(args.device)
    ways = [_check] * args.check + [_profile] * args.profile or [_replay]
    for way in ways:
        with dg.load(args.file, device) as graph:
            _print(way(graph))
            if way is ways[-1]:
                outputs = {f"output {n}": buffer for n, buffer in enumerate(graph.outputs)}
                for name, value in (*graph.params.items(), *outputs.items()):
                    _print(f"{name} = {brief(value)}{_start(value)}")
    return 0


def _replay(graph: dg.Graph) -> str:
    start = time.perf_counter()
    graph.replay(wait=True)
    return f"replayed on {graph.device.name} in {1000 * (time.perf_counter() - start):.3f} ms"


def _check(graph: dg.Graph) -> str:
    unchecked = graph.check()
    rest = f", but nodes {unchecked} could not be checked" if unchecked else ""
    return f"checked on {graph.device.name}: no fault was found{rest}"


def _profile(graph: dg.Graph) -> str:
    return str(graph.profile())


def _start(value: object) -> str:
    if not isinstance(value, dg.Buffer) or not value.size:
        return ""
    elements = value.reshape(-1)[:_SHOWN_ELEMENTS].numpy()
    return ": " + " ".join(map(str, elements)) + " ..." * (value.size > _SHOWN_ELEMENTS)


def _print(text: str) -> None:
    """A file's names must not steer the terminal, nor stop the output if it cannot show them."""
    for line in text.removesuffix("\n").split("\n"):
        encoding = sys.stdout.encoding or "utf-8"
        print(printable(line).encode(encoding, "backslashreplace").decode(encoding))
