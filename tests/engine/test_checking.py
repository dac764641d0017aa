"""Checked replays: what counts as written, where a fault is said to be, and when all is checked."""

import os
import subprocess
import sys
import weakref

import numpy as np
import pytest

import devgraph as dg
from devgraph import backend
from devgraph.runtime import modules
from devgraph.testing.conformance.support import in_threads
from tests.interrupts import interrupts

SOURCE = """
__kernel void move(__global int *dest, __global const int *src, int shift) {
    int i = get_global_id(0);
    dest[i + shift] = src[i] + 1;
}
"""
N = 8
UNWRITTEN = r"reads index {} of argument 1 .* unwritten"


@pytest.fixture(scope="module")
def cpu():
    return dg.device("cpu")


@pytest.fixture(scope="module")
def kernels(cpu):
    return cpu.compile(SOURCE)


@pytest.fixture
def b(cpu):
    return dg.GraphBuilder(cpu)


@pytest.fixture
def ints(cpu):
    return lambda size=N: cpu.zeros(size, np.int32)


@pytest.fixture
def move(kernels):
    def record(b, dest, src, shift=0, n=N, kernel=kernels["move"], **options):
        return b.add_kernel(kernel, dest, src, shift, grid=n, block=1, **options)

    return record


def test_nothing_runs_after_a_fault_and_the_graph_stays_usable(b, ints, move):
    first, second, third, calls = ints(), ints(), ints(), []
    move(b, first, ints(), b.param("shift", 2))
    move(b, second, first)
    b.add_memset(third, 5)
    b.add_host(calls.append, 1)
    graph = b.build()
    words = r"^node 0 \(kernel move, recorded at .*\): <source>:4: work-item \(6, 0, 0\) writes"
    with pytest.raises(dg.KernelError, match=words):
        graph.check()
    assert (second.numpy().any(), third.numpy().any(), calls) == (False, False, [])
    graph._core.apply({"shift": 0})
    assert graph.check() == []
    assert (second.numpy().tolist(), calls) == ([2] * N, [1])


def test_a_fault_in_a_body_names_both_nodes_and_ends_its_loop(cpu, b, ints, move):
    flag = cpu.asarray(np.int32([1]))
    b.add_memset(ints(), 0)
    b.add_while(flag, lambda b: b.add_if(1, lambda b: move(b, flag, flag, 1, 1, name="in")))
    with pytest.raises(dg.KernelError, match=r"^node 1 \(while.*node 0 \(if.*node 0 'in' \(kern"):
        b.build().check()


@pytest.mark.parametrize(("count", "words"), [(1, r"\d\): "), (2, r", or a kernel after it: ")])
def test_a_drivers_error_names_the_launches_that_it_may_come_from(
    cpu, b, ints, move, monkeypatch, count, words
):
    def fail(*args):
        raise dg.DeviceError("lost")

    b.add_memset(ints(), 0)
    for _ in range(count):
        move(b, ints(), ints())
    graph = b.build()
    monkeypatch.setattr(type(cpu._core.queue.driver), "launch", fail)
    with pytest.raises(dg.DeviceError, match=f"^node 1 .*{words}lost"):
        graph.check()


def test_scratch_that_takes_over_memory_starts_unwritten(b, ints, move):
    out, first, second = ints(), b.scratch(N, np.int32), b.scratch(N, np.int32)
    move(b, first, out)
    move(b, out, first)
    move(b, second, out, n=N - 1)
    move(b, out, second)
    graph = b.build()
    assert graph.stats.scratch_bytes == 4 * N
    with pytest.raises(dg.KernelError, match="node 3.*" + UNWRITTEN.format(N - 1)):
        graph.check()


@pytest.mark.parametrize("inside", [False, True])
def test_only_the_scratch_of_a_body_is_unwritten_at_each_pass(cpu, b, ints, move, inside):
    once, outer = cpu.asarray(np.int32([1])), b.scratch(N, np.int32)

    def body(b):
        scratch = b.scratch(N, np.int32) if inside else outer
        b.add_if(once, lambda b: b.add_memset(scratch, 1))
        b.add_memset(once, 0)
        move(b, ints(), scratch)

    b.add_repeat(2, body)
    if inside:
        with pytest.raises(dg.KernelError, match=UNWRITTEN.format(0)):
            b.build().check()
    else:
        assert b.build().check() == []


def test_an_output_starts_unwritten_unless_it_is_an_input_too(b, ints, move):
    out = b.scratch(N, np.int32)
    move(b, out, b.param("x", ints()), n=b.param("n", N))
    move(b, ints(), out)
    b.add_output(out)
    graph = b.build()
    assert graph.check() == []
    graph.replay(n=5)
    with pytest.raises(dg.KernelError, match=UNWRITTEN.format(5)):
        graph.check()
    graph.replay(x=graph.outputs[0])
    assert graph.check() == []


def test_copies_carry_the_state_of_each_byte_through_any_buffer(cpu, b, ints, move):
    scratch, pinned, plain = b.scratch(4 * N, np.uint8), cpu.pinned(4 * N, np.uint8), ints(2 * N)
    b.add_memset(scratch[: b.param("bytes", 4 * N)], 1)
    b.add_copy(pinned, scratch)
    b.add_copy(plain[2 : 2 + N].view(np.uint8), pinned)
    move(b, ints(2 * N), plain, n=2 * N)
    graph = b.build()
    assert graph.check() == []
    graph.replay(bytes=4 * 5 + 3)
    with pytest.raises(dg.KernelError, match=UNWRITTEN.format(7)):
        graph.check()


@pytest.mark.parametrize("writable", [True, False])
@pytest.mark.parametrize("writer", ["host", "external", "binary"])
def test_what_is_not_checked_writes_its_writable_views(
    cpu, kernels, b, ints, move, writer, writable
):
    scratch = b.scratch(N, np.int32)
    view = scratch if writable else dg.read_only(scratch)
    if writer == "binary":
        binary = cpu.load(kernels.binary)["move"]
        b.add_repeat(1, lambda b: move(b, view, ints(), n=1, kernel=binary))
    else:
        getattr(b, f"add_{writer}")(lambda *args: None, view)
    move(b, ints(), scratch)
    if writable:
        assert b.build().check() == [0] * (writer == "binary")
    else:
        with pytest.raises(dg.KernelError, match=UNWRITTEN.format(0)):
            b.build().check()


def test_an_unwritten_flag_is_reported_if_it_is_read(b):
    b.add_while(b.scratch(1, np.int32), lambda b: None, b.param("most", 0))
    graph = b.build()
    assert graph.check() == []
    graph.replay(most=1)
    with pytest.raises(dg.KernelError, match=r"node 0 \(while.*flag is unwritten"):
        graph.check()


def test_a_check_follows_staged_edits_and_new_shapes(b, ints, move):
    move(b, ints(), b.param("x", ints()))
    graph = b.build()
    assert graph.check() == []
    graph.set_buf(0, 0, ints(N + 1)[:5])
    with pytest.raises(dg.KernelError, match="writes index 5 of argument 0"):
        graph.check()
    graph.set_buf(0, 0, ints())
    graph.replay(x=ints(2 * N)[:3])
    with pytest.raises(dg.KernelError, match="reads index 3 of argument 1"):
        graph.check()


def test_a_check_does_not_keep_a_buffer_that_an_edit_replaces(b, ints, move):
    move(b, old := ints(), ints())
    graph, alive = b.build(), weakref.ref(old)
    graph.check()
    graph.set_buf(0, 0, ints())
    graph.launch()
    del old
    assert alive() is None


def test_a_launch_by_size_is_checked_as_it_runs(kernels, b, ints):
    dest = ints(5)
    b.add_kernel(kernels["move"], dest, ints(), 0, size=5, block=4)
    graph = b.build()
    assert graph.check() == []
    assert dest.numpy().tolist() == [1] * 5
    graph.set_launch_dims(0, size=6)
    with pytest.raises(dg.KernelError, match=r"kernel move.*:4: .*index 5 of argument 0 \(.*dest"):
        graph.check()


def test_a_kernel_is_compiled_once_and_without_the_lock(cpu, ints, move, monkeypatch):
    kernel, compile_module, held = cpu.compile(SOURCE)["move"], modules.compile_module, []

    def watched(*args):
        held.append(cpu._core.queue._holds_lock())
        return compile_module(*args)

    monkeypatch.setattr(modules, "compile_module", watched)
    for _ in range(2):
        move(b := dg.GraphBuilder(cpu), ints(), ints(), kernel=kernel)
        assert b.build().check() == []
    assert held == [False]


def test_threads_that_share_an_instance_get_their_own_faults(cpu, ints, move):
    cache = dg.GraphCache()

    def record(b, dest, src):
        move(b, dest, src, b.param("shift", 0))
        b.add_host(lambda: None)

    def work(index):
        graph = dg.Graph.create(cpu, record, ints(), ints(), cache=cache)
        with graph._turn, cpu._core.queue.lock:
            graph._core.apply({"shift": index})
        for _ in range(30):
            if not index:
                assert graph.check() == []
                continue
            with pytest.raises(dg.KernelError, match=rf"work-item \({N - index}, 0, 0\)"):
                graph.check()

    in_threads(work, 3)


def test_an_interrupted_check_leaves_the_next_one_right(cpu, ints, move):
    def build():
        b = dg.GraphBuilder(cpu)
        move(b, scratch := b.scratch(N, np.int32), ints(), n=N - 1)
        move(b, ints(), scratch, n=b.param("n", N - 1))
        return b.build()

    build().check()
    for interrupt in interrupts(repeats=1, within=("checking.py", "graph.py")):
        interrupt((graph := build()).check)
        assert graph.check() == []
        graph.replay(n=N)
        with pytest.raises(dg.KernelError, match=UNWRITTEN.format(N - 1)):
            graph.check()


def test_an_interrupted_patch_of_a_long_chain_leaves_the_next_check_right(cpu, b, ints, move):
    dest, sources = ints(), [cpu.asarray(np.full(N, k, np.int32)) for k in range(2)]
    src = b.param("src", sources[0])
    for _ in range(8):
        move(b, dest, src)
    graph = b.build()
    graph.check()
    for turn, interrupt in enumerate(interrupts(repeats=1, within=("chains.py",)), 1):
        graph.replay(src=sources[turn % 2])
        interrupt(graph.check)
        cpu.memset(dest, 0)
        assert graph.check() == []
        assert dest.numpy().tolist() == [1 + turn % 2] * N


@pytest.mark.parametrize("refuses", [False, True])
def test_a_long_chain_follows_a_patch_on_a_backend_with_no_setters(
    cpu, b, ints, move, monkeypatch, refuses
):
    def refuse(*args):
        raise backend.UpdateRefused("never")

    dests, src = [ints() for _ in range(8)], b.param("src", ints())
    for dest in dests:
        move(b, dest, src)
    graph = b.build()
    kind = type(graph._core.instance.loaded._exec)
    monkeypatch.setattr(kind, "bind", backend.Exec.bind)
    if refuses:
        monkeypatch.setattr(kind, "set_buf", refuse)
    graph.check()
    graph._core.apply({"src": cpu.asarray(np.full(N, 4, np.int32))})
    graph.check()
    assert [dest.numpy().tolist() for dest in dests] == [[5] * N] * 8


def test_a_bad_call_is_refused(b):
    b.add_host(lambda: graph.check())
    graph = b.build()
    with pytest.raises(dg.ArgumentError, match="nan"):
        graph.check(nan=np.ones(2))
    with pytest.raises(dg.StateError, match="middle of a replay"):
        graph.check()
    graph.close()
    with pytest.raises(dg.StateError, match="closed"):
        graph.check()


def test_the_variable_checks_each_replay_with_its_new_values(b, ints, move, monkeypatch):
    monkeypatch.setenv("DEVGRAPH_DEBUG", "check")
    memory = ints(2 * N)
    move(b, memory[:N], ints(), b.param("shift", 0))
    graph = b.build()
    assert graph.replay(wait=True) > 0
    with pytest.raises(dg.KernelError, match=f"writes index {N} "):
        graph.replay(shift=1)
    assert not memory.numpy()[N:].any()


EAGER = f"""
import numpy as np, pytest, devgraph as dg
from devgraph import lazy
dev = dg.device("cpu")
move, memory = dev.compile({SOURCE!r})["move"], dev.zeros(8, np.int32)
dev.launch(move, memory[:4], memory[4:], 0, grid=4, block=1)
with pytest.raises(dg.KernelError, match="^kernel move: <source>:4: .* writes index 4 of"):
    dev.launch(move, memory[:4], memory[4:], 1, size=4)
with pytest.raises(dg.KernelError, match="read-only"):
    dev.launch(move, dg.read_only(memory), memory, 0, grid=1, block=1)
with pytest.raises(dg.KernelError, match="reads index 0 .* empty or None"):
    dev.launch(move, memory[:1], None, 0, grid=1, block=1)
assert memory.numpy()[4:].tolist() == [0] * 4
x = lazy.asarray(np.ones((3, 5), np.float32), device=dev)
assert lazy.sum(x / lazy.sum(x, axis=1, keepdims=True)).numpy() == pytest.approx(3)

@lazy.custom(outputs=lambda x, shift: (x.shape, x.dtype))
def moved(b, x, shift, out):
    b.add_kernel(move, out.buffer, x.buffer, shift, size=x.size)

step, x = lazy.compile(lambda x, shift: moved(x, shift) + 1), lazy.asarray(memory)
assert step(x, 0).numpy()[-1] == 2
with pytest.raises(dg.KernelError, match="writes index 8 of"):
    step(x, 1).numpy()
"""


@pytest.mark.slow
def test_the_variable_checks_eager_launches_and_lazy_arrays():
    env = os.environ | {"DEVGRAPH_DEBUG": "check"}
    subprocess.run([sys.executable, "-W", "error", "-c", EAGER], env=env, check=True)
