"""The suite's kernels, their NumPy models, and small helpers."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

from devgraph.runtime import lookup

# Some drivers compile a kernel again for each block size, so the tests keep to this one.
BLOCK = 8

# Rounds of `fold` that take long enough for a node that should wait to overtake.
SLOW = 20_000

PAIR = np.dtype([("whole", np.int32), ("part", np.float32)])


def skip_without(capability):
    """Skips the test in the words that `devgraph check` sums up."""
    pytest.skip(f"needs {capability}")


def backend_name(dev):
    return dev.name.partition(":")[0]


def compile_kernels(dev):
    if "opencl" in dev.languages:
        return dev.compile(Path(__file__).with_name("kernels.cl").read_text())
    source = lookup.entry_of(backend_name(dev)).backend.conformance_kernels
    if source is None:
        pytest.fail(f"{dev.name} has no OpenCL C, so its backend must set conformance_kernels")
    return dev.compile(source)


@contextmanager
def skip_if_refused(capability):
    """Skips the test if the block raises, as a backend may do in any way for what it lacks."""
    try:
        yield
    except Exception as error:
        raise pytest.skip.Exception(f"needs {capability}") from error


def optional_kernel(program, name, subject):
    """Returns a kernel that a backend may lack, or skips and says that `subject` goes unchecked."""
    dev, capability = program.device, f"the kernel `{name}`, to check {subject}"
    if "opencl" in dev.languages:
        source = Path(__file__).with_name(f"{name}.cl").read_text()
        with skip_if_refused(capability):
            program = dev.compile(source, defines={"FLOAT64": dev._core.info.float64})
    if name not in program:
        skip_without(capability)
    return program[name]


def each_form(test):
    """Gives a test the `form` "gpu", and on a CPU "cpu" too. A GPU's forms run anywhere."""
    applies = pytest.mark.devgraph_only(where=lambda device, form: form in ("gpu", device.kind))
    return applies(pytest.mark.parametrize("form", ["cpu", "gpu"])(test))


@contextmanager
def merging_for(dev, form):
    """Inside the block, graphs are merged as they are for that kind of device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dev._core, "info", replace(dev._core.info, kind=form))
        yield


class Calls:
    """Spells out launches for anything that takes them: `dev.launch` or `builder.add_kernel`."""

    def __init__(self, program):
        self._affine, self._fold = program["affine"], program["fold"]

    def affine(self, launch, dest, src, a, b, n=None, **options):
        """dest[:n] = a * src[:n] + b"""
        n = dest.size if n is None else n
        grid = (n + BLOCK - 1) // BLOCK
        return launch(self._affine, dest, src, a, b, n, grid=grid, block=BLOCK, **options)

    def fold(self, launch, dest, src, salt=0, rounds=0, grid=1, **options):
        args = dest, src, dest.size, src.size, salt, rounds
        return launch(self._fold, *args, grid=grid, block=1, **options)


class Tensor:
    """Stands for another library's tensor, which offers a buffer through DLPack alone."""

    def __init__(self, buffer):
        self.buffer = buffer

    def __dlpack__(self, **options):
        return self.buffer.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.buffer.__dlpack_device__()


def fold(dest, src, salt=0, rounds=0, grid=1):
    """Does to NumPy arrays what the kernel does, and returns `dest`."""
    if grid:
        digest = (salt + grid) % 2**32
        for value in src.tolist():
            digest = (digest * 31 + value) % 2**32
        for _ in range(rounds):
            digest = ((digest ^ digest >> 7) * 5 + 1) % 2**32
        dest[:] = [(value * 3 + digest + i) % 2**32 for i, value in enumerate(dest.tolist())]
    return dest


def floats(size, start=0):
    return np.arange(start, start + size, dtype=np.float32)


def words(size, start=1):
    return np.arange(start, start + size, dtype=np.uint32)


def assert_holds(buffer, expected):
    np.testing.assert_array_equal(buffer.numpy(), expected)


def assert_patched_in_place(graph, instantiations):
    """A backend may refuse updates. One that took any of these must have taken them all."""
    if graph.stats.node_updates:
        assert graph.stats.instantiations == instantiations


@contextmanager
def raises_naming(kind, *parts):
    with pytest.raises(kind) as caught:
        yield
    for part in parts:
        assert str(part) in str(caught.value), f"{part!r} is not in {str(caught.value)!r}"


def precedes(graph, earlier, later):
    """Whether a path of edges leads from one of the builder's nodes to another."""
    nodes, reached = graph.nodes, {later.index}
    pending = [later.index]
    while pending:
        fresh = set(nodes[pending.pop()].deps) - reached
        reached |= fresh
        pending += fresh
    return earlier.index in reached


def trample(dev, shape, count):
    """Collects garbage, then fills fresh buffers with 0xFF. They land on whatever was freed."""
    gc.collect()
    fresh = [dev.empty(shape, np.uint32) for _ in range(count)]
    for buffer in fresh:
        dev.memset(buffer, 0xFFFFFFFF)
    pinned = [dev.pinned(shape, np.uint32) for _ in range(8)]
    for buffer in pinned:
        np.asarray(buffer)[:] = 0xFFFFFFFF
    return fresh + pinned


def in_threads(work, count):
    """Calls `work(0)` to `work(count - 1)` at once, switching threads as often as Python can."""
    gate, interval = Barrier(count), sys.getswitchinterval()

    def start(index):
        gate.wait()
        work(index)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(start, range(count)))
    finally:
        sys.setswitchinterval(interval)


@contextmanager
def flat_memory():
    """Fails if the block leaves many Python objects behind or, on Linux, much resident memory."""

    def resident_kib():
        status = Path("/proc/self/status")
        return int(status.read_text().split("VmRSS:")[1].split()[0]) if status.exists() else 0

    blocks, resident = sys.getallocatedblocks(), resident_kib()
    yield
    gc.collect(1)
    blocks, resident = sys.getallocatedblocks() - blocks, resident_kib() - resident
    assert blocks < 5000, f"Python holds {blocks} more objects"
    assert resident < 16 * 1024, f"resident memory grew by {resident} KiB"
