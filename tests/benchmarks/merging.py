"""Merged graphs beside the same graphs unmerged, and beside Warp, JAX and a C loop.

Run `python -m tests.benchmarks.merging [DEVICE...] [SECTION...] [only=WORD]`. The sections are:

    targets, peers          the gains that merging is meant to have
    cold, growth, patches   what it costs to build and to patch
    examples, bench, benchmarks, arrays, small, medium, large
                            other workloads, which must not get slower; the last three are
                            chains of each kernel of shapes.cl

`only=` picks the workloads whose titles hold a word. A merged result must have the bits of the
unmerged one. The workloads know nothing of merging: `GraphBuilder.build` is wrapped while they
record.
"""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import zlib
from functools import partial, partialmethod
from pathlib import Path
from unittest import mock

import numpy as np

import devgraph as dg
from tests.benchmarks import cpu
from tests.benchmarks import merged_cases as cases
from tests.benchmarks.engine import seconds

TARGETS = {
    "saxpy chain, 256 floats": (cases.saxpys, 8),
    "saxpy chain, 65,536 floats": (partial(cases.saxpys, n=65536), 2),
    "stencil chain, 1,024 floats": (cases.stencils, 5),
    "wave demo": (cases.wave, 4),
    "flow, 32 x 32": (partial(cases.flow, n=32), None),
    "flow, 256 x 256": (partial(cases.flow, n=256), None),
    "add_while, 500 passes": (cases.countdown, None),
}
NO_SLOWER = 1 / 1.05
C_LOOP = """
void chain(float *restrict y, const float *restrict x, float a, int n, int steps) {
    for (int step = 0; step < steps; step++)
        for (int i = 0; i < n; i++) y[i] += a * x[i];
}
"""


class Built:
    """A case of merged_cases.py, built merged or not, with the buffers that it asked for.

    Given the `buffers` of an earlier build, it sets those to their first contents and uses them.
    """

    def __init__(self, dev, case, merge, buffers=()):
        self.dev, self.buffers = dev, []
        build, makers = (
            dg.GraphBuilder.build,
            {"zeros": dg.Device.zeros, "asarray": dg.Device.asarray},
        )

        def building(builder, **options):
            options["merge"] = merge
            with mock.patch.multiple(dg.Device, **makers):  # What a build allocates is no result.
                self.build_seconds, self.graph = seconds(lambda: build(builder, **options))
            return self.graph

        def buffer_from(device, make, *args, **kwargs):
            buffer = make(device, *args, **kwargs)
            if buffers:
                contents, buffer = buffer.numpy(), buffers[len(self.buffers)]
                buffer.write(contents)
            self.buffers.append(buffer)
            return buffer

        watched = {name: partialmethod(buffer_from, make) for name, make in makers.items()}
        with (
            mock.patch.object(dg.GraphBuilder, "build", building),
            mock.patch.multiple(dg.Device, **watched),
        ):
            work = case(dev)
        self.work = work.replay if isinstance(work, dg.Graph) else work

    def run(self):
        result = self.work()
        self.dev.synchronize()
        return result

    def bits(self):
        return [buffer.numpy().tobytes() for buffer in self.buffers]

    def outcome(self):
        """Runs twice, and returns the bits of all that this leaves."""
        results = [self.run() for _ in range(2)]
        return self.bits() + [np.asarray(each).tobytes() for each in results if each is not None]


def checked_pair(dev, case):
    """Returns the case unmerged and merged, once they have left the same bits.

    They share their buffers, since where those lie can change a small graph's time by half.
    """
    plain = Built(dev, case, False)
    before, expected = plain.bits(), plain.outcome()
    merged = Built(dev, case, True, plain.buffers)
    assert merged.bits() == before, "the two start from different contents"
    assert merged.outcome() == expected, "merging changed the bits"
    assert expected != before, "the case leaves no result"
    return plain, merged


def heading(title):
    columns = f"{'unmerged us':>12}{'merged us':>12}{'dispatches':>16}  speed-up (quartiles)"
    print(f"{title:<30}{columns}")


def compare(title, plain, merged, least=NO_SLOWER):
    """Prints one row. A result below `least` is judged on three times the rounds."""
    before, after = plain.graph.stats.dispatches, merged.graph.stats.dispatches
    if after == before and least <= 1:
        print(f"  {title:<28}nothing merged, so it is not timed")
        return
    rounds = []
    for _ in range(3):
        rounds += zip(*cpu.race(plain=plain.run, merged=merged.run).values(), strict=True)
        low, gain, high = statistics.quantiles(a / b for a, b in rounds)
        if gain >= least:
            break
    times = "".join(f"{1e6 * statistics.median(each):12.1f}" for each in zip(*rounds, strict=True))
    counts, verdict = f"{before} -> {after}", "  SLOWER" if gain < NO_SLOWER else ""
    if least > 1:
        verdict += f"  (target: at least {least}, {'met' if gain >= least else 'MISSED'})"
    print(f"  {title:<28}{times}{counts:>16}{gain:8.2f} ({low:.2f} to {high:.2f}){verdict}")


def targets(dev, word):
    heading("Targets, which are for PoCL")
    on_pocl = "PoCL" in dev.description
    for title, (case, least) in TARGETS.items():
        if word in title:
            compare(title, *checked_pair(dev, case), least if least and on_pocl else NO_SLOWER)


def no_slower(name, listed, dev, word):
    heading(f"At most 5% slower: {name}")
    for title, case in listed():
        if word in title:
            compare(title, *checked_pair(dev, case))


def c_chain():
    with tempfile.TemporaryDirectory() as folder:
        path, compiler = Path(folder, "chain.so"), os.environ.get("CC", "cc")
        command = [compiler, "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", path]
        subprocess.run(command, input=C_LOOP.encode(), check=True)
        chain = ctypes.CDLL(str(path)).chain
    # Buffers of `cpu`, so that the loop has memory as well aligned as ours.
    y, x = (np.from_dlpack(dg.device("cpu").zeros(256, np.float32)) for _ in range(2))
    x[:] = 1
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (y, x)]
    run = partial(chain, *pointers, ctypes.c_float(3), 256, cpu.NODES)
    run()
    np.testing.assert_array_equal(y, 3 * cpu.NODES)
    return run


def jax_chain():
    try:
        from tests.benchmarks import peers

        return peers.jax_chain()
    except ImportError:
        return None


def peers(dev, word):
    if not dev.name.startswith("cpu"):
        return
    plain, merged = checked_pair(dev, partial(cpu.our_chain, n=256, nodes=cpu.NODES))
    others = {"unmerged": plain.work, "warp": cpu.warp_chain(256), "jax.jit": jax_chain()}
    others["C loop"] = c_chain()
    _, varied = checked_pair(dev, partial(cases.saxpys, alike=False))
    ours = {"merged": merged.work, "varied": varied.work}
    times = cpu.race(**ours, **{name: way for name, way in others.items() if way})
    cpu.report(f"A chain of {cpu.NODES} saxpys on 256 floats", times)
    for name, way in others.items():
        cpu.ratio(times, name, "merged", "at least 10" if name == "warp" else "")
        if not way:
            print(f"  {name} is missing")
    print("  In `varied`, each node of the merged chain has a scalar of its own.")
    cpu.ratio(times, "warp", "varied")


def first_replay(device, title, merge):
    """Prints the seconds from the user's compile to the first result, and its checksum."""
    dev = dg.device(device)
    compiling, built = seconds(lambda: Built(dev, TARGETS[title][0], merge == "True"))
    print(compiling + seconds(built.run)[0], zlib.crc32(b"".join(built.bits())))


def cold(dev, word):
    def in_new_process(title, merge):
        command = [sys.executable, "-m", __spec__.name, "first_replay", dev.name, title, str(merge)]
        with tempfile.TemporaryDirectory() as folder:
            caches = ("DEVGRAPH_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")
            env = os.environ | {name: f"{folder}/{name}" for name in caches}
            done = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE)
        return [float(number) for number in done.stdout.split()]

    print("Seconds from the source to the first result, with empty caches; after a miss, best of 2")
    for title in (title for title in list(TARGETS)[:4] if word in title):
        rounds = []
        for _ in range(2):
            rounds.append([in_new_process(title, merge) for merge in (False, True)])
            times, checksums = np.transpose(rounds)
            assert len(set(checksums.flat)) == 1, "merging changed a buffer's bits"
            plain, merged = times.min(axis=1)
            if merged - plain <= 1:
                break
        extra = f"{merged - plain:.2f} more  (target: at most 1)"
        print(f"  {title:<28}{plain:6.2f} unmerged, {merged:.2f} merged, {extra}")


def growth(dev, word):
    print("Milliseconds that merging adds to a build of 1,000 and 10,000 nodes; the best of 2")
    for title, case in {
        "saxpy chain, 256 floats": cases.saxpys,
        "saxpy chain, 65,536 floats": partial(cases.saxpys, n=65536),
        "stencil chain": cases.stencils,
        "independent saxpys": lambda dev, nodes: cases.saxpys(dev, nodes=nodes, outputs=nodes),
    }.items():
        if word in title:
            sized = [partial(case, nodes=nodes) for nodes in (1000, 10_000)]
            checked_pair(dev, sized[0])
            rounds = [
                [[Built(dev, each, m).build_seconds for m in (False, True)] for each in sized]
                for _ in range(2)
            ]
            few, many = (1e3 * (merged - plain) for plain, merged in np.min(rounds, axis=0))
            # A driver may take longer to build the unmerged graph than merging does.
            ratio = f"ratio {many / few:.1f}" if min(few, many) > 0 else "no ratio"
            print(f"  {title:<28}{few:8.1f}{many:8.1f}   {ratio}  (target: at most 13)")


def patches(dev, word):
    """Holds the launches back while the clock runs, and then launches once to check the patches."""

    def patch(built, name, values):
        for value in values:
            built.graph.replay(**{name: value})

    print("Microseconds to patch a value that every node uses, without the launch")
    for name, values in (("a", (0.5, 0.7)), ("x", [cases.floats(dev, 256, s) for s in (8, 9)])):
        for nodes in (10, 10_000):
            pair = [Built(dev, partial(cases.saxpys, nodes=nodes), m) for m in (False, True)]
            loaded = [built.graph._core.instance.loaded for built in pair]
            launches = [each.launch for each in loaded]
            for each in loaded:
                each.launch = lambda wait: None
            ways = [partial(patch, built, name, values) for built in pair]
            times = cpu.race(plain=ways[0], merged=ways[1]).values()
            before = pair[1].bits()
            for launch in launches:
                launch(True)
            assert before != pair[1].bits() == pair[0].bits()
            plain, merged = (1e6 * statistics.median(each) / len(values) for each in times)
            title = f"a {'scalar' if name == 'a' else 'buffer'}, {nodes:,} nodes"
            print(f"  {title:<28}{plain:10.2f} unmerged{merged:8.2f} merged")


def main(words):
    sections = {part.__name__: part for part in (targets, peers, cold, growth, patches)}
    listings = {
        name: getattr(cases, name) for name in ("examples", "bench", "benchmarks", "arrays")
    }
    listings |= {size: partial(cases.kernels, size) for size in ("small", "medium", "large")}
    sections |= {name: partial(no_slower, name, listed) for name, listed in listings.items()}
    only = next((word.removeprefix("only=") for word in words if word.startswith("only=")), "")
    names = [word for word in words if word not in sections and not word.startswith("only=")]
    sys.stdout.reconfigure(line_buffering=True)
    for dev in [dg.device(name) for name in names or [None]]:
        print(f"{dev.name}: {dev.description}")
        for name in [word for word in words if word in sections] or sections:
            sections[name](dev, only)


if __name__ == "__main__":
    if sys.argv[1:2] == ["first_replay"]:
        first_replay(*sys.argv[2:])
    else:
        main(sys.argv[1:])
