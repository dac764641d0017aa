"""What `graph.check()` costs on the wave demo, beside a plain replay and beside Oclgrind.

Run `python -m tests.benchmarks.check [BACKEND]`.

Each time is the best of many frames, and leaves compiles out. The checked frames must leave the
same bytes as the plain ones.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import devgraph as dg
from devgraph.cli import demo

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
FRAMES = 200


def wave(dev):
    """Returns the demo's graph and its two fields."""
    program, b = dev.compile(Path(demo.__file__).with_name("wave.cl")), dg.GraphBuilder(dev)
    fields = [dev.zeros((demo.SIDE, demo.SIDE), np.float32) for _ in range(2)]
    before, now = map(b.param, ("before", "now"), fields)
    demo.frame(b.recording_context(), program, before, now, b.param("time", 0.0))
    return b.build(), fields


def best(dev, run, frames, before=lambda frame: None):
    seconds = []
    for frame in range(frames):
        before(frame)
        dev.synchronize()
        began = time.perf_counter()
        run()
        dev.synchronize()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def measure(dev):
    """Returns the seconds of a replay, of a check, and of a check after a patch."""
    (plain, expected), (checked, fields) = wave(dev), wave(dev)
    replay, check = best(dev, plain.replay, FRAMES), best(dev, checked.check, FRAMES)
    for ours, theirs in zip(fields, expected, strict=True):
        assert ours.numpy().tobytes() == theirs.numpy().tobytes()
    assert checked.check() == []

    def patch(frame):
        checked.replay(before=fields[frame % 2], now=fields[1 - frame % 2], time=float(frame))

    return replay, check, best(dev, checked.check, FRAMES, patch)


def oclgrind_seconds():
    """Replays in a process of its own, which has Oclgrind as its only driver."""
    command = [sys.executable, "-m", "tests.benchmarks.check", "simulated"]
    env = os.environ | {"OCL_ICD_VENDORS": str(OCLGRIND)}
    return float(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


def main():
    print("The target for a check is at most 30 times a replay.")
    print(f"{'A frame of the wave':<22}{'replay':>10}{'check':>19}{'after a patch':>19}")
    for dev in dg.devices(*sys.argv[1:]):
        replay, *checks = measure(dev)
        columns = "".join(f"{each * 1e3:8.2f} ms {each / replay:5.1f} x" for each in checks)
        print(f"{dev.name:<22}{replay * 1e3:7.3f} ms{columns}   {dev.description}")
    if OCLGRIND.exists():
        print(f"{'Oclgrind':<22}{oclgrind_seconds() * 1e3:7.0f} ms")
    else:
        print("Oclgrind is not installed.")


if __name__ == "__main__":
    if sys.argv[1:] == ["simulated"]:
        simulator = dg.device("opencl")
        print(best(simulator, wave(simulator)[0].replay, 2))
    else:
        main()
