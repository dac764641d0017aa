"""`devgraph bench`: eager against replayed and merged, and what patching and building cost."""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from devgraph.cli import options, portable
from devgraph.cli.workloads import SHAPES, WIDTH, Workload
from devgraph.engine.ir.blocks import MAX_NODES
from devgraph.runtime import Device

ROUNDS = 5
# A sample repeats its work for about this long, so that the clock's own cost does not show.
SAMPLE_SECONDS = 0.004
COLUMNS = ("eager", "replay", "merged", "patched", "build")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "bench", help="time eager launches, replays, merged replays, patches and builds"
    )
    options.add_device(parser)
    parser.add_argument(
        "--max-nodes",
        type=options.up_to(MAX_NODES),
        default=10_000,
        help="(default: 10000)",
        metavar="N",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.set_defaults(run=run)


def _sample(work: Callable[[], object], repeats: int) -> float:
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - began) / repeats


def measure(dev: Device, shape: str, nodes: int) -> dict[str, Any]:
    """Times each way in turn, round after round, so that drift hits them all alike."""
    workload = Workload(dev, shape, nodes)
    graph, merged = workload.build(1), workload.build(1, merge=True)
    correct = workload.is_right(graph) and workload.is_right(merged)
    values = itertools.cycle((2, 3))

    def waited(work: Callable[[], object]) -> Callable[[], None]:
        def run_and_wait() -> None:
            work()
            dev.synchronize()

        return run_and_wait

    ways = {
        "eager": waited(lambda: workload.launch(1)),
        "replay": waited(graph.replay),
        "merged": waited(merged.replay),
        "patched": waited(lambda: graph.replay(a=next(values))),
        "build": lambda: workload.build(1),
    }
    repeats = {name: int(SAMPLE_SECONDS / _sample(work, 1)) + 1 for name, work in ways.items()}
    rounds = [
        {name: _sample(work, repeats[name]) for name, work in ways.items()} for _ in range(ROUNDS)
    ]
    result: dict[str, Any] = {"shape": shape, "nodes": nodes, "mode": graph.stats.mode}
    for name in COLUMNS:
        seconds = [sample[name] for sample in rounds]
        result[name] = {
            "median": statistics.median(seconds),
            "min": min(seconds),
            "max": max(seconds),
        }
    return result | {
        "speedup": result["eager"]["median"] / result["replay"]["median"],
        "merged_speedup": result["replay"]["median"] / result["merged"]["median"],
        "dispatches": graph.stats.dispatches,
        "merged_dispatches": merged.stats.dispatches,
        "correct": correct,
        "fallbacks": portable.fallbacks(graph),
    }


def _table(dev: Device, results: list[dict[str, Any]]) -> str:
    lines = [
        f"{dev.name}: {dev.description}",
        f"Microseconds a node, on {WIDTH} elements, wait included; medians of {ROUNDS} rounds.",
        "'patched' changes a scalar that every node uses, then replays.",
        "'merged' replays the graph built with merge=True, which makes 'dispatches' launches.",
        "'speed-up' is eager over replay, and 'merging' is replay over merged.",
        "",
        f"{'shape':<9}{'nodes':>7}"
        + "".join(f"{c:>9}" for c in (*COLUMNS, "speed-up", "merging"))
        + "  dispatches  result",
    ]
    for row in results:
        times = "".join(f" {row[name]['median'] / row['nodes'] * 1e6:8.3f}" for name in COLUMNS)
        verdict = "ok" if row["correct"] else "WRONG"
        gains = f"{row['speedup']:8.1f}x{row['merged_speedup']:8.1f}x{row['merged_dispatches']:12}"
        lines.append(f"{row['shape']:<9}{row['nodes']:7}{times}{gains}{verdict:>8}")
    fallbacks = dict.fromkeys(fallback for row in results for fallback in row["fallbacks"])
    return "\n".join(lines + [f"SLOW PATH: {fallback}." for fallback in fallbacks])


def run(args: argparse.Namespace) -> int:
    dev = portable.open_device(args.device, "bench")
    powers = itertools.takewhile(lambda n: n < args.max_nodes, (10**p for p in itertools.count()))
    cases = list(itertools.product(SHAPES, [*powers, args.max_nodes]))
    results = []
    for done, (shape, nodes) in enumerate(cases):
        _progress(f"[{done + 1}/{len(cases)}] {shape}, {nodes} nodes")
        try:
            results.append(measure(dev, shape, nodes))
        finally:
            _progress("")
    if args.json:
        report = {"device": dev.name, "description": dev.description, "unit": "seconds a graph"}
        print(json.dumps(report | {"results": results}, indent=2))
    else:
        print(_table(dev, results))
    return 0 if all(row["correct"] for row in results) else 1


def _progress(text: str) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
