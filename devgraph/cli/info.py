"""`devgraph info`: the devices, and why any backend has none."""

from __future__ import annotations

import argparse
from typing import Any

from devgraph.backend import UnavailableError
from devgraph.runtime import backends, device, devices


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("info", help="list the devices, and the cure for missing backends")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    for name, status in backends().items():
        if not status.available:
            print(f"{name}: unavailable\n    {status.reason}")
        for found in devices(name):
            print(f"{found.name}: {found.description}")
            print(
                f"    {found.kind}; languages: {', '.join(found.languages)}; "
                f"local memory: {found.max_local_bytes // 1024} KiB"
            )
    try:
        print(f"default device: {device().name}")
    except UnavailableError as error:
        print(f"default device: none ({str(error).splitlines()[0]})")
    return 0
