"""Threads, signals and start-up, each in an interpreter of its own."""

import os
import shutil
import sys

import pytest

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SETUP = '''
import glob, os, signal, threading, time
cpu = dg.device("cpu")
program = cpu.compile("""
kernel void count(global uint *x, int rounds) {
    uint value = x[get_global_id(0) % 64];
    for (int k = 0; k < rounds; k++) value = value * value + 1;
    x[64 + get_global_id(0) % 64] = value;
}
// It returns once two work-items are in it together, which takes two threads.
kernel void meet(volatile global int *here, global int *met, int patience) {
    atomic_inc(here);
    for (int k = 0; k < patience && *here < 2; k++) {}
    if (*here < 2) atomic_dec(here); else *met = 1;
}""")
x = cpu.zeros(128, np.uint32)

def workers():
    tasks = [open(path).read() for path in glob.glob("/proc/self/task/*/stat")]
    return [task.split()[2] for task in tasks if "(devgraph-cpu)" in task]

def chain(nodes, rounds, grid):
    builder = dg.GraphBuilder(cpu)
    for _ in range(nodes):
        builder.add_kernel(program["count"], x, rounds, grid=grid, block=1)
    return builder.build()
'''


def test_opening_the_device_runs_no_compiler_but_to_check_a_chosen_one_once(python, tmp_path):
    script = """
        import sys
        cpu = dg.device("cpu")
        print(cpu.asarray(np.arange(3)).numpy(), cpu.zeros(1, np.int8).numpy())
        print(sorted({"devgraph.compiler", "devgraph_cpu.run.module"} & set(sys.modules)))
    """
    compiler, log = tmp_path / "c++", tmp_path / "log"
    compiler.write_text(f"#!/bin/sh\necho ran >> '{log}'; echo __cplusplus")
    compiler.chmod(0o755)
    log.touch()
    settings = {"PATH": str(tmp_path), "DEVGRAPH_CACHE_DIR": str(tmp_path / "cache")}
    for chosen, runs in [("", 0), ("c++", 1), ("c++", 1)]:
        assert python(script, CXX=chosen, **settings) == "[0 1 2] [0]\n[]\n"
        assert log.read_text().count("ran") == runs


@linux
def test_threads_share_groups_and_nodes_and_then_sleep(python):
    script = """
chain(100, 1, 1).replay()
print("small", workers())

def meets(nodes, grid):
    here, met = cpu.zeros(1, np.int32), cpu.zeros(1, np.int32)
    builder = dg.GraphBuilder(cpu)
    for _ in range(nodes):
        builder.add_kernel(program["meet"], here, met, 10**6, grid=grid, block=1, deps=[])
    graph = builder.build(check_races=False)
    return any(graph.replay() or met.numpy()[0] for _ in range(3000))

print("groups", meets(1, 2), "nodes", meets(2, 1))
deadline = time.monotonic() + 30
while set(workers()) != {"S"} and time.monotonic() < deadline:
    time.sleep(0.01)
print("idle", workers())
"""
    output = python(SETUP + script, DEVGRAPH_CPU_THREADS="3")
    assert output.startswith("small []\ngroups True nodes True\nidle ['S'")


@pytest.mark.parametrize("threads", ["1", "4"])
def test_a_signal_handler_can_end_a_long_replay(python, threads):
    # The first would take days.
    script = """
def interrupt(work, handler):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    try:
        work()
    except (KeyboardInterrupt, dg.StateError) as error:
        print(type(error).__name__)

groups, nodes = chain(1, 10**6, 2**30), chain(2000, 10**7, 1)
interrupt(groups.replay, signal.default_int_handler)
interrupt(nodes.replay, signal.default_int_handler)
interrupt(groups.replay, lambda *_: cpu.launch(program["count"], x, 1, grid=1, block=1))
chain(1, 3, 64).replay()
print(set(x.numpy()[64:].tolist()))
"""
    output = python(SETUP + script, DEVGRAPH_CPU_THREADS=threads)
    assert output == "KeyboardInterrupt\nKeyboardInterrupt\nStateError\n{5}\n"


@pytest.mark.parametrize("threads", ["1", "4"])
def test_another_thread_runs_during_an_endless_loop_and_ctrl_c_ends_it(python, threads):
    script = """
go, begun = cpu.asarray(np.ones(1, np.int32)), cpu.zeros(1, np.int32)
seen = np.from_dlpack(begun)

def press_once_begun():
    while not seen[0]:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

short = []
for _ in range(31):
    short = [dg.Repeat(3, short)]
work = [dg.Kernel(program["count"], 64, 1, (x,), (10**4,))]
signal.signal(signal.SIGINT, signal.default_int_handler)
for nodes in (
    [dg.While(go, [])],
    [dg.Repeat(10**9, short)],
    [dg.While(go, [dg.If(go, work)])],
    [dg.While(go, []), dg.While(go, []), dg.Repeat(10**30, [])],
    [dg.While(go, [dg.Host(abs, (0,))])],
):
    seen[0] = 0
    for node in nodes:
        node.deps = [0]
    graph = dg.build(cpu, [dg.Memset(begun, 1), *nodes])
    threading.Thread(target=press_once_begun).start()
    try:
        graph.replay()
    except KeyboardInterrupt:
        print(graph.stats.mode)
"""
    output = python(SETUP + script, DEVGRAPH_CPU_THREADS=threads)
    assert output.split() == ["native"] * 4 + ["batched"]


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_either_compiler_builds_the_runtime_and_kernels(python, compiler):
    if not shutil.which(compiler) or os.environ.get("CXXFLAGS"):
        pytest.skip(f"needs {compiler}, and no flags that are meant for another compiler")
    script = '''
        cpu = dg.device("cpu")
        program = cpu.compile("""
        kernel void split(global int *x) {
            int next = x[(get_local_id(0) + 1) % 4];
            barrier(CLK_GLOBAL_MEM_FENCE);
            x[get_local_id(0)] = next;
        }
        kernel void fibers(global int *x) {
            if (get_local_id(0) > 2) return;
            int next = x[get_local_id(0) + 1];
            barrier(CLK_GLOBAL_MEM_FENCE);
            x[get_local_id(0)] = next;
        }""")
        x = cpu.asarray(np.arange(4, dtype=np.int32))
        cpu.launch(program["split"], x, grid=1, block=4)
        cpu.launch(program["fibers"], x, grid=1, block=4)
        print(x.numpy())
    '''
    assert python(script, CXX=compiler) == "[2 3 0 0]\n"


def test_a_load_that_its_condition_rules_out_touches_no_memory(python):
    script = """
        import ctypes, mmap
        cpu, size = dg.device("cpu"), mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, 3 * size), np.float32).reshape(3, -1)
        for page in pages[::2]:
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), size, 0)
        pages[1], count = 1, size // 4
        x, out = cpu.from_dlpack(pages[1]), cpu.zeros(count, np.float32)
        head = "(global float *out, global const float *x, int by) { int i = get_global_id(0);"
        program = cpu.compile(
            f"kernel void before{head} out[i] = i - by < 0 ? 0 : x[i - by]; }}"
            f"kernel void after{head} out[i] = i + by < get_global_size(0) ? x[i + by] : 0; }}"
            f"kernel void named{head} int j = i - by; out[i] = j >= 0 ? x[j] : 0; }}"
        )
        for name in ("before", "after", "named"):
            cpu.launch(program[name], out, x, 3, grid=count // 64, block=64)
            print(count - int(out.numpy().sum()))
    """
    assert python(script) == "3\n3\n3\n"
