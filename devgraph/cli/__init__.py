"""The `devgraph` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from devgraph.backend import Error
from devgraph.cli import bench, check, demo, info, stored


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="devgraph", description="Record kernels once and replay them with one dispatch."
    )
    parser.add_argument("--version", action="version", version=f"devgraph {version('devgraph')}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (info, demo, bench, check, stored):
        command.add_parser(commands)
    args = parser.parse_args(argv)
    if sys.stdout is None:
        parser.error("standard output must be open")
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except Error as error:
        print(f"devgraph: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        _discard_output()
        return 141
    except OSError as error:
        print(f"devgraph: {error}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        return 1
    return status


def _discard_output() -> None:
    """Python writes what is left at exit, and would complain of the same failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
