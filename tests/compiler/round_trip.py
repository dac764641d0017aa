"""Checks that kernels give the same bytes on PoCL after being read and written back as OpenCL C.

    python -m tests.compiler.round_trip FOLDER [--jobs N]

FOLDER is a recording from recorder.py. A kernel that the tests only compiled gets one made-up
launch. The driver runs in child processes, since some kernels in the tests crash or never end.
"""

import argparse
import hashlib
import os
import pickle
import re
import signal
import sys
import threading
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import cache, lru_cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from devgraph import backend
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.opencl import write_source
from tests.compiler.recorder import Name, Run, addresses, allocation_of

# What can become of a kernel. If it is in several runs, the first that applies counts.
WRONG = "WRONG: written back, they fail or give other bytes"
SAME = "give the same bytes with a test's own arguments"
SAME_MADE_UP = "give the same bytes with made-up arguments"
VARIES = "give different bytes each time, even from their source"
FAILS = "do not compile or launch, crash or do not end on PoCL, even from their source"
VERDICTS = (WRONG, SAME, SAME_MADE_UP, VARIES, FAILS)
# Many kernels for `cpu` never end on PoCL, so a first run gets little more than its compile needs.
# One that did end gets far longer once written back.
FIRST_SECONDS, CHARACTERS_A_SECOND, LATER_SECONDS = 3, 1000, 120
# The reader has the portable macros and types, so sources that ask for PoCL's own are left out.
# So are merged kernels, which need a real table, and which their own tests compare with launches.
# So are the long kernels that tests/lang generates, which the same writer has written.
LEFT_OUT = re.compile(
    r"dg_ask_|kernel void (dg_merged|generated_py)|// This differs between devices"
)
# Lazy arrays generate hundreds of programs that are much alike, so a whole run takes a sample.
SAMPLED = re.compile(r"FP_CONTRACT OFF\n\n.*__kernel void \w+_0\(\n", re.DOTALL)
MADE_UP_BYTES = 1 << 18


@cache
def pocl():
    from devgraph_opencl import OpenCLBackend

    return next(each for each in OpenCLBackend().devices() if "PoCL" in each.info.description)


@lru_cache(16)
def module_of(pickled_source):
    return pocl().compile(pickle.loads(pickled_source))


def made_up_run(name, kernel):
    """One small group, on buffers of small numbers that reach far to both sides of the pointer."""
    random, memory, bufs, vals = np.random.default_rng(0), {}, [], []
    for param in kernel.params:
        dtype = np.dtype(param.dtype or "int32")
        data = random.integers(1, 8, MADE_UP_BYTES // dtype.itemsize).astype(dtype).tobytes()
        if param.kind == "buffer":
            start = 2 * MADE_UP_BYTES * (len(bufs) + 1)
            memory[start] = zlib.compress(data, 1)
            bufs.append(start + MADE_UP_BYTES // 2)
        else:
            vals.append(data[: param.size] if param.kind == "value" else 4096)
    block = kernel.required_block or (4, 1, 1)
    return Run([backend.Kernel(name, (1, 1, 1), block, tuple(bufs), tuple(vals))], memory)


def names_in(run):
    if isinstance(run, Name):
        return [run]
    return [node.handle for node in run.nodes if isinstance(node, backend.Kernel)]


def result(sources, run):
    """Returns a digest of the kernels' signatures and of all memory after a `Run` or a `Name`."""
    try:
        modules = {key: module_of(pickle.dumps(source)) for key, source in sources.items()}
        kernels = {name: modules[name.source].kernels[name.kernel] for name in names_in(run)}
    except (backend.CompileError, KeyError):
        return None
    if isinstance(run, Name):
        run = made_up_run(run, kernels[run])
    device, total, places, moved = pocl(), hashlib.sha256(), {}, {0: 0}
    for kernel in kernels.values():
        params = [replace(param, type="", name="") for param in kernel.params]
        total.update(repr((params, kernel.required_block)).encode())
    for start, data in run.memory.items():
        host = np.frombuffer(bytearray(zlib.decompress(data)), np.uint8)
        places[start, host.size] = device.allocate(host.size)
        device.upload(places[start, host.size], host)
    for address in {address for node in run.nodes for address in addresses(node)} - {0}:
        start, nbytes = allocation_of(address, places)
        moved[address] = places[start, nbytes] + address - start
    for node in run.nodes:
        if isinstance(node, backend.Copy):
            device.copy(moved[node.dest], moved[node.src], node.nbytes)
        elif isinstance(node, backend.Memset):
            device.fill(moved[node.dest], node.pattern, node.repeats)
        else:
            handle, bufs = kernels[node.handle].handle, tuple(map(moved.get, node.bufs))
            device.launch(backend.Kernel(handle, node.grid, node.block, bufs, node.vals))
    for (_, nbytes), address in places.items():
        device.download(host := np.empty(nbytes, np.uint8), address)
        device.free(address)
        total.update(host)
    return total.digest()


def in_time(seconds, *job):
    """Runs in a child that the timer ends. It counts CPU time, so a busy machine is no harm."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    return result(*job)


class Children(threading.local):
    """Gives each thread a child process, and a new one after a crash."""

    child = None

    def result(self, *job, seconds=LATER_SECONDS):
        self.child = self.child or ProcessPoolExecutor(1, get_context("spawn"))
        try:
            return self.child.submit(in_time, seconds, *job).result()
        except BrokenProcessPool:
            self.child = None
            return None
        except backend.DeviceError:
            # PoCL can refuse a launch that was recorded on another device or in a test of errors.
            return None

    def first_result(self, sources, run):
        size = sum(len(source.text) for source in sources.values())
        return self.result(
            sources, run, seconds=min(15, FIRST_SECONDS + size / CHARACTERS_A_SECOND)
        )


class Recording:
    """A recording, with its sources written back.

    Attributes:
        written: By digest, like `sources`. `refused` has the reader's message for the others.
        runs: Each `Run`, and the `Name` of each kernel that is in none.
    """

    def __init__(self, folder, one_in=1):
        self.sources, self.written, self.refused, self.names = {}, {}, {}, set()
        for path in sorted(folder.glob("*.source")):
            source = pickle.loads(path.read_bytes())
            passed_over = SAMPLED.search(source.text) and zlib.crc32(source.text.encode()) % one_in
            if passed_over or LEFT_OUT.search(source.text):
                continue
            # cpu takes options such as -O0, and PoCL does not.
            options = tuple(each for each in source.options if not each.startswith("-O"))
            source = self.sources[path.stem] = replace(source, options=options)
            try:
                unit = read_unit(source)
            except backend.CompileError as error:
                self.refused[path.stem] = str(error).partition("\n")[0].split("error: ", 1)[-1]
                continue
            self.written[path.stem] = write_source(unit, source)
            self.names |= {Name(path.stem, kernel.name) for kernel in unit.kernels}
        runs = (pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.run")))
        self.runs = [run for run in runs if self.names.intersection(names_in(run))]
        self.runs = [r for r in self.runs if all(n.source in self.sources for n in names_in(r))]
        self.runs += self.names.difference(*map(names_in, self.runs))
        # Runs of one program follow each other, so that it is compiled once.
        self.runs.sort(key=lambda run: names_in(run)[-1])

    def verdict(self, run, result, first):
        sources = {name.source: self.sources[name.source] for name in names_in(run)}
        if (expected := first(sources, run)) is None:
            return FAILS
        written = {key: self.written.get(key, source) for key, source in sources.items()}
        if result(written, run) == expected:
            return SAME_MADE_UP if isinstance(run, Name) else SAME
        return WRONG if all(result(sources, run) == expected for _ in range(3)) else VARIES

    def compare(self, result=result, each=map, first=result):
        """Returns the names of the kernels for each verdict. `first` makes a source's first run."""
        found = defaultdict(set)
        verdicts = each(lambda run: self.verdict(run, result, first), self.runs)
        for run, verdict in zip(self.runs, verdicts, strict=True):
            for name in self.names.intersection(names_in(run)):
                found[name].add(verdict)
        best = {name: min(found[name], key=VERDICTS.index) for name in sorted(found)}
        return {verdict: [name for name in best if best[name] == verdict] for verdict in VERDICTS}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    # With one thread, races and atomics come out the same way each time.
    os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"
    recording, children = Recording(args.folder, one_in=16), Children()
    with ThreadPoolExecutor(args.jobs) as threads:
        verdicts = recording.compare(children.result, threads.map, children.first_result)
        refused = ({key: recording.sources[key]} for key in recording.refused)
        compiles = list(threads.map(lambda each: children.result(each, Run([], {})), refused))

    print(f"The reader takes {len(recording.written)} sources with {len(recording.names)} kernels:")
    for verdict, names in verdicts.items():
        print(f"{len(names):6} {verdict}")
        for name in () if verdict in (SAME, SAME_MADE_UP) else names:
            print(f"         {name.kernel} in {args.folder / name.source}.source")
    reasons = Counter(
        re.sub(r"^(undeclared|unknown)(.*) '.*'", r"\1\2", reason) if valid else "PoCL refuses too"
        for reason, valid in zip(recording.refused.values(), compiles, strict=True)
    )
    print(f"It refuses {len(recording.refused)} sources:")
    for reason, count in reasons.most_common():
        print(f"{count:6} {reason}")
    return 1 if verdicts[WRONG] or not verdicts[SAME] else 0


if __name__ == "__main__":
    sys.exit(main())
