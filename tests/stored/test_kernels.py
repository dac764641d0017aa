"""The kernels of a stored graph: sources, headers, binaries and variables."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given

import devgraph as dg
from devgraph import lang
from devgraph.lang import compiling
from devgraph.runtime import merging, modules
from devgraph.testing.conformance import support
from devgraph.testing.conformance.law import storing
from devgraph.testing.conformance.law.strategies import seeded
from devgraph.testing.conformance.support import assert_holds, raises_naming
from devgraph.testing.conformance.test_python_kernels import PythonCalls
from devgraph.testing.conformance.test_stored import STORABLE
from tests.stored.forging import rewritten

RESUME = """
import pickle, sys
import devgraph as dg
from devgraph.testing.conformance.law import storing
for saved in (cases := pickle.load(sys.stdin.buffer)):
    storing.check_loaded(dg.device(sys.argv[1]), saved)
print(len(cases))
"""


@pytest.fixture(scope="session")
def dev(devgraph_device):
    return devgraph_device


@pytest.fixture
def other(dev):
    """A device of another backend."""
    backend = support.backend_name(dev)
    others = [each for each in dg.devices() if support.backend_name(each) != backend]
    return others[0] if others else pytest.skip("needs a second backend")


@pytest.mark.parametrize(
    ("count", "python", "merge"),
    [
        (4, False, False),
        pytest.param(60, False, False, marks=pytest.mark.slow),
        pytest.param(6, False, True, marks=pytest.mark.slow),
        pytest.param(10, True, False, marks=pytest.mark.slow),
    ],
)
def test_the_law_holds_on_another_backend_in_a_new_process(
    dev, other, tmp_path, count, python, merge
):
    calls, saved = PythonCalls() if python else support.Calls(support.compile_kernels(dev)), []

    @seeded(count)
    @given(STORABLE)
    def save(case):
        saved.append(storing.save_case(dev, calls, case, tmp_path / str(len(saved)), merge=merge))

    save()
    command = [sys.executable, "-c", RESUME, other.name]
    done = subprocess.run(command, input=pickle.dumps(saved), stdout=subprocess.PIPE, check=True)
    assert int(done.stdout) >= count


def without_binaries(path):
    def drop(step):
        return step | {"binary": None} if step["step"] == "program" else step

    rewritten(path, steps=lambda steps: map(drop, steps))


@pytest.mark.parametrize("computed", [False, True])
def test_headers_that_are_gone_are_stored_as_they_were_compiled(dev, path, tmp_path, computed):
    root = tmp_path / "my kernels"
    files = {
        "src/main.cl": '#include "none/../near.h"\n#include <lib/far.h>\n'
        + ("#include WHOLE\n" if computed else f'#include "{root}/whole.h"\n')
        + ("#include CHOSEN\n" if computed else "#define D 4000\n")
        + "kernel void k(global int *y) {\ny[get_global_id(0)] = A + B + C + D + at(y);\n}",
        "src/near.h": '\ufeff#pragma once\r\n#include "../up.h"\r\n#include "here/near.h"\r\n',
        "src/none/unused.h": "",
        "up.h": "#define A 1\nint at(global int *y) { return y[2] * 0; }",
        "vendor/lib/far.h": '#include "../beside.h"',
        "vendor/beside.h": "#define B 20",
        "whole.h": "#define C 300",
        "include/chosen.h": "#define D 4000",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    (root / "include/lib").symlink_to("../vendor/lib")
    (root / "src/here").symlink_to(".")
    defines = {"CHOSEN": '"chosen.h"', "WHOLE": f'"{root}/whole.h"'}
    settings = {"options": ["-I", str(root / "include")], "defines": defines}
    kernel, b = dev.compile(root / "src/main.cl", **settings)["k"], dg.GraphBuilder(dev)
    b.add_kernel(kernel, b.param("y", dev.zeros(3, np.int32)), size=2, block=1)
    graph = b.build()
    shutil.rmtree(root)
    graph.save(path)
    dg.load(path, dev).save(path)
    without_binaries(path)
    graph = dg.load(path, dev)
    graph.replay()
    assert_holds(graph.params["y"], [4321, 4321, 0])
    if not computed:
        graph.replay(y=dev.zeros(3, np.int32)[:2])
        with raises_naming(dg.KernelError, f"{root}/up.h:2"):
            graph.check()
    assert not root.exists()


def test_a_binary_alone_or_a_language_says_why_it_does_not_load(cpu, again):
    if not (others := dg.devices("opencl")):
        pytest.skip("needs an OpenCL device")
    program = cpu.compile("__global__ void k() {}", language="cuda")
    for made, kind, why in [
        (program, dg.UnsupportedError, "'cuda'"),
        (cpu.load(program.binary), dg.CompileError, "binary alone"),
    ]:
        with raises_naming(kind, "kernel k", why):
            again(dg.build(cpu, [dg.Kernel(made["k"], 1, 1)]), others[0])


@pytest.mark.devgraph_only(where=lambda device: "cuda" in device.languages)
def test_a_programs_variables_and_templates_come_back(dev, again):
    source = """
    __constant__ int step[2];
    __device__ int total = 5, numbers[2] = {10, 20};
    __device__ int *chosen = numbers + 1;
    template <int N> __global__ void k(int *y) { *y = (total += step[0] + step[1]) * N + *chosen; }
    """
    kernel, y = dev.compile(source, language="cuda")["k<100>"], dev.zeros(1, np.int32)
    dev.launch(kernel, y, grid=1, block=1, constants={"step": np.int32([1, 2])})
    b = dg.GraphBuilder(dev)
    b.add_kernel(kernel, b.param("y", y), grid=1, block=1, constants={"step": np.int32([4])})
    graph = again(b.build())
    graph.replay()
    assert_holds(graph.params["y"], [(5 + 3 + 6) * 100 + 20])


PAIR = np.dtype([("scale", "f4"), ("shift", "i4")])


@lang.kernel
def relax(grid, left, pair, column):
    i = lang.global_id(0)
    assert left[0] < 100
    grid[i, column] = grid[i, column] * pair["scale"] + pair["shift"]


@lang.kernel
def count_down(left):
    left[0] -= 1


def python_loop(dev):
    b = dg.GraphBuilder(dev)
    grid, left = b.param("grid", dev.zeros((3, 2))), b.param("left", dev.asarray(np.int32([3])))
    pair, column = b.param("pair", np.array((2, 1), PAIR)[()]), b.param("column", 1)

    def body(b):
        b.add_kernel(relax, grid, left, pair, column, size=grid.shape[0])
        b.add_kernel(count_down, left, size=1)

    b.add_while(left, body)
    return b.build(merge=True)


def test_python_kernels_in_a_merged_loop_are_checked_on_another_backend(dev, other, again):
    graph = again(python_loop(dev), other)
    graph.replay()
    assert_holds(graph.params["grid"], [[0, 7]] * 3)
    assert graph.stats.dispatches == 1 or "llvmpipe" in other.description
    graph.params["left"].write([100])
    with raises_naming(dg.KernelError, __file__, "assert"):
        graph.check()
    graph.replay(column=2, left=other.zeros(1, np.int32))
    graph.params["left"].write([1])
    with raises_naming(dg.KernelError, "index 2 of axis 1 of argument 0 (grid)"):
        graph.check()


def test_a_load_compiles_nothing_where_the_binaries_fit(dev, path, tmp_path, monkeypatch):
    kernel = dev.compile("kernel void k(global float *y) { y[get_global_id(0)] += 1; }")["k"]
    b, y = dg.GraphBuilder(dev), dev.zeros(5)
    b.add_graph(python_loop(dev))
    b.add_kernel(kernel, b.param("y", y), size=5)
    b.build(merge=True).save(path)
    monkeypatch.setenv("DEVGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(modules, "_compile", lambda _, source: pytest.fail(source.text))
    compiling._compiled.cache_clear()
    merging._compiled.cache_clear()
    graph = dg.load(path, dev)
    graph.replay()
    assert_holds(graph.params["y"], [1] * 5)
    assert not (tmp_path / "cache").exists()
