"""`devgraph demo`: a 2-D wave, launched kernel by kernel, replayed as a graph, and merged."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from devgraph.builder import Graph, GraphBuilder
from devgraph.cli import options, portable
from devgraph.runtime import Buffer, Device, Program

SIDE = 34
BLOCK = (32, 8)  # Smaller where the kernel or the device asks for that.
STEPS = 151  # Odd, so the two fields trade places from one frame to the next.
C2 = 0.25
DT = 0.25
CELL = SIDE // 3 * SIDE + SIDE // 2
TOLERANCE = 1e-3  # For each thousand frames, since rounding errors add up.
MAX_FRAMES = 100_000  # Not much later, a float could no longer hold the time exactly.

Field = np.ndarray[Any, Any]
Frame = Callable[[Buffer, Buffer, float], object]


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("demo", help="simulate a wave, eagerly, replayed and merged")
    options.add_device(parser)
    parser.add_argument(
        "--frames", type=options.up_to(MAX_FRAMES), default=20, help="(default: 20)", metavar="N"
    )
    parser.set_defaults(run=run)


def frame(dev: Device, program: Program, before: Buffer, now: Buffer, start: object) -> None:
    """Launches one frame. On a recording context, the same code records it."""
    block = portable.fit_block(program["advance"], *BLOCK)
    grid = tuple((SIDE - 2) // side for side in block)
    for step in range(STEPS):
        dev.launch(program["advance"], before, now, C2, SIDE, grid=grid, block=block)
        dev.launch(program["shake"], before, CELL, start, step * DT, grid=1, block=1)
        before, now = now, before


def record(dev: Device, program: Program, merge: bool) -> Graph:
    builder = GraphBuilder(dev)
    fields = [
        builder.param(name, dev.empty((SIDE, SIDE), np.float32)) for name in ("before", "now")
    ]
    frame(builder.recording_context(), program, fields[0], fields[1], builder.param("time", 0.0))
    return builder.build(merge=merge)


def replaying(graph: Graph) -> Frame:
    return lambda before, now, start: graph.replay(before=before, now=now, time=start)


def simulate(dev: Device, run_frame: Frame, frames: int) -> tuple[Field, float]:
    """Returns the last field and the median seconds a frame. The first frame warms up."""
    before, now = dev.zeros((SIDE, SIDE), np.float32), dev.zeros((SIDE, SIDE), np.float32)
    seconds = []
    for number in range(frames + 1):
        began = time.perf_counter()
        run_frame(before, now, number * STEPS * DT)
        dev.synchronize()
        seconds.append(time.perf_counter() - began)
        before, now = now, before
    return now.numpy(), statistics.median(seconds[1:])


def reference(frames: int) -> Field:
    before, now = np.zeros((2, SIDE, SIDE), np.float32)
    for step in range((frames + 1) * STEPS):
        centre = now[1:-1, 1:-1]
        around = now[1:-1, :-2] + now[1:-1, 2:] + now[:-2, 1:-1] + now[2:, 1:-1]
        before[1:-1, 1:-1] = 2 * centre - before[1:-1, 1:-1] + C2 * (around - 4 * centre)
        before.flat[CELL] += np.sin(np.float32(step * DT))
        before, now = now, before
    field: Field = now
    return field


def picture(field: Field) -> str:
    shades = " .:-=+*#%@"
    levels = np.abs(field[1:-1:2, 1:-1]) / np.abs(field).max() * (len(shades) - 1)
    return "\n".join("  " + "".join(shades[round(level)] for level in row) for row in levels)


def run(args: argparse.Namespace) -> int:
    dev = portable.open_device(args.device, "demo")
    print(f"{dev.name}: {dev.description}")
    print(f"A wave on {SIDE} x {SIDE} cells: {args.frames} frames of {2 * STEPS} kernels.\n")
    program = dev.compile(Path(__file__).with_name("wave.cl"))
    graph, merged_graph = record(dev, program, merge=False), record(dev, program, merge=True)

    eager, eager_seconds = simulate(dev, lambda *state: frame(dev, program, *state), args.frames)
    replayed, replay_seconds = simulate(dev, replaying(graph), args.frames)
    merged, merged_seconds = simulate(dev, replaying(merged_graph), args.frames)
    expected = reference(args.frames)
    error = np.abs(np.stack([eager, replayed]) - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE * max(1, args.frames / 1000):
        print(f"WRONG: the result differs from NumPy's by {error:.1e} of its peak")
        return 1
    if merged.tobytes() != replayed.tobytes():
        print("WRONG: the merged result does not have the bits of the replayed one")
        return 1
    print(picture(replayed), end="\n\n")
    stats = graph.stats
    for name, seconds, dispatches in (
        ("eager", eager_seconds, 2 * STEPS),
        ("replay", replay_seconds, stats.dispatches),
        ("merged", merged_seconds, merged_graph.stats.dispatches),
    ):
        each = seconds / (2 * STEPS) * 1e6
        count = f"{dispatches:5} {'dispatch' if dispatches == 1 else 'dispatches'}"
        print(f"{name:<7}{seconds * 1e3:8.3f} ms a frame {each:8.2f} us a kernel {count}")
    print(
        f"Replay is {eager_seconds / replay_seconds:.1f} times as fast "
        f"(mode: {stats.mode}, instantiations: {stats.instantiations})."
    )
    gain = replay_seconds / merged_seconds
    print(f"Merged is {gain:.1f} times as fast as replay, with the same bits.")
    if fallbacks := portable.fallbacks(graph):
        print(*(f"SLOW PATH: {fallback}." for fallback in fallbacks), sep="\n")
    else:
        print("Fast path: a frame is one native graph, and the C extension is in use.")
    print(f"OK: both match NumPy (largest difference: {error:.1e} of the peak).")
    return 0
