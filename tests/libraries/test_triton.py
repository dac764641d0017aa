"""Kernels that the real Triton compiles, on the stand-ins.

A stand-in loads such a binary and knows its parameters, but cannot run it. So it is left idle, and
these tests read the memory that the driver is given. tests/hardware/test_kernels.py runs them.
"""

import ctypes
import gc
import importlib
import struct

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import LaunchOptions
from devgraph_gpu.functions import GpuArguments
from tests.gpu.compilers import target_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def triton():
    return pytest.importorskip("triton")


@pytest.fixture(scope="module")
def jitted(triton):
    return importlib.import_module("tests.libraries.jitted")


@pytest.fixture
def load(gpu, standin, jitted):
    def load(name, *args, **options):
        return gpu.load(jitted.warm_up(target_of(gpu), getattr(jitted, name), *args, **options))[
            name
        ]

    with standin.setting(idle=1):
        yield load


@pytest.fixture
def axpy(load, jitted):
    """Specialised on aligned `y` and `x`, no `bias`, a `stride` of 1 and an `n` of 16s."""
    return load("axpy", jitted.Tensor(), jitted.Tensor(), None, 2.0, 1, 64, BLOCK=128)


class Spy:
    """The last Triton launch or node that the backend has prepared."""

    def received(self, codes):
        """Reads the parameters as the driver would, and checks the two null ones at the end."""
        codes += "PP"
        assert len(self.arguments.function.offsets) == len(codes)
        places = (ctypes.c_uint64 * len(codes)).from_address(self.arguments.address)
        *values, scratch, profile = (
            struct.unpack(code, ctypes.string_at(place, struct.calcsize(code)))[0]
            for code, place in zip(codes, places, strict=True)
        )
        assert scratch == profile == 0
        return values


@pytest.fixture
def spy(monkeypatch):
    spy, write = Spy(), GpuArguments.write

    def spying(arguments, kernel):
        offsets = arguments.function.offsets
        if offsets[-1] == offsets[-2]:  # The two null pointers tell it from a loop's own kernels.
            spy.arguments, spy.kernel = arguments, kernel
        return write(arguments, kernel)

    monkeypatch.setattr(GpuArguments, "write", spying)
    return spy


def address(buffer):
    return buffer._core.span[0]


def block_of(gpu, warps):
    return warps * (32 if gpu.name.startswith("cuda") else 64), 1, 1


def test_it_takes_the_run_time_arguments_and_a_grid(gpu, axpy, spy):
    assert [(p.name, p.kind, p.dtype) for p in axpy.params] == [
        ("y", "buffer", "float32"),
        ("x", "buffer", "float32"),
        ("bias", "buffer", None),
        ("a", "value", "float32"),
        ("stride", "value", "int32"),
        ("n", "value", "int32"),
    ]
    y, x = gpu.empty(256), gpu.empty(256)
    gpu.launch(axpy, y, x, None, 0.5, 1, 256, grid=2)
    assert spy.received("PPfi") == [address(y), address(x), 0.5, 256]
    assert (spy.kernel.grid, spy.kernel.block) == ((2, 1, 1), block_of(gpu, 4))
    with pytest.raises(dg.ArgumentError, match=r"expected 6 arguments .* got 7"):
        gpu.launch(axpy, y, x, None, 0.5, 1, 256, 128, grid=2)


def test_what_was_not_specialised_takes_any_value(gpu, load, jitted, spy):
    odd = jitted.Tensor(address=4)
    axpy = load("axpy", odd, odd, odd, 2.0, 3, 5, BLOCK=128)
    y, x, bias = (gpu.empty(64)[1:] for _ in range(3))
    gpu.launch(axpy, y, x, bias, 0.5, 1, 63, grid=1)
    assert spy.received("PPPfii") == [address(y), address(x), address(bias), 0.5, 1, 63]
    count = load("count", jitted.Tensor(), 1)
    gpu.launch(count, y, 7, grid=1)
    assert spy.received("Pi") == [address(y), 7]


def test_patches_reach_the_drivers_parameters(gpu, axpy, spy):
    x, others = gpu.empty(256), [gpu.empty(256) for _ in range(5)]
    b = dg.GraphBuilder(gpu)
    y, a, n = b.param("y", others[0]), b.param("a", 1.0), b.param("n", 16)
    b.add_kernel(axpy, y, x, None, a, b.param("stride", 1), n, grid=(n + 127) // 128)
    graph = b.build()
    for turn, other in enumerate(others, 1):
        graph.replay(y=other, a=turn / 2, stride=np.int8(1) if turn == 2 else 1, n=48 * turn)
        assert spy.received("PPfi") == [address(other), address(x), turn / 2, 48 * turn]
    graph.set_buf(0, 1, x[4:])
    graph.replay()
    assert spy.received("PPfi")[1] == address(x) + 16
    assert graph.stats.instantiations == 1


# By an argument's name: how to make a value that breaks the binary, and what the error says.
BROKEN = {
    "y": (lambda gpu: gpu.empty(257)[1:], r"fp32\* y.*multiple of 16.*specialize=\['y'"),
    "stride": (lambda gpu: 2, r"i32 stride.*the value 1, got 2.*do_not_specialize=\['stride'\]"),
    "stride as a float": (lambda gpu: 1.0, r"i32 stride.*the value 1, got 1\.0"),
    "n": (lambda gpu: 17, r"i32 n.*multiple of 16, got 17.*do_not_specialize=\['n'\]"),
    "n too wide": (lambda gpu: 2**31, r"i32 n.*2147483647, got 2147483648.*tl\.int64"),
    "bias": (lambda gpu: gpu.empty(256), r"bias.*compiled for None"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_no_way_in_lets_a_specialisation_be_broken(gpu, axpy, spy, case):
    (make, message), name = BROKEN[case], case.split()[0]
    good = {"y": gpu.empty(256), "x": gpu.empty(256), "bias": None, "a": 1.0, "stride": 1, "n": 32}
    bad = good | {name: make(gpu)}

    def refused(call, *args, **keywords):
        with pytest.raises(dg.ArgumentError, match=message):
            call(*args, **keywords)

    refused(gpu.launch, axpy, *bad.values(), grid=1)
    refused(dg.GraphBuilder(gpu).add_kernel, axpy, *bad.values(), grid=1)
    values = list(bad.values())
    refused(dg.build, gpu, [dg.Kernel(axpy, 1, bufs=values[:3], vals=values[3:])])
    values, place = list(good.values()), list(good).index(name)
    graph = dg.build(gpu, [dg.Kernel(axpy, 1, bufs=values[:3], vals=values[3:])])
    refused(graph.set_buf if place < 3 else graph.set_val, 0, place % 3, bad[name])
    if good[name] is None:
        return

    b = dg.GraphBuilder(gpu)
    patched = good | {key: b.param(key, good[key]) for key in (name, "a")}
    b.add_repeat(2, lambda b: b.add_kernel(axpy, *patched.values(), grid=1))
    graph = b.build()
    before = spy.received("PPfi")
    refused(graph.replay, **{name: bad[name], "a": 9.0})
    assert spy.received("PPfi") == before
    for a in range(5):  # A patch that repeats gets a fast path.
        graph.replay(**{name: good[name], "a": float(a)})
    refused(graph.replay, **{name: bad[name], "a": 9.0})
    graph.replay()
    refused(dg.GraphBuilder(gpu).add_graph, graph, **{name: bad[name]})
    outer = dg.GraphBuilder(gpu)
    outer.add_graph(graph, **{name: outer.param("p", good[name])})
    refused(outer.build().replay, p=bad[name])


def test_a_moving_view_and_scratch_are_held_to_the_alignment(gpu, axpy):
    b = dg.GraphBuilder(gpu)
    start = b.param("start", 0)
    b.add_kernel(axpy, b.scratch(64, np.float32)[start:], gpu.empty(64), None, 1.0, 1, 16, grid=1)
    graph = b.build()
    graph.replay(start=4)
    with pytest.raises(dg.ArgumentError, match=r"fp32\* y.*'start'.*starts 8 bytes past"):
        graph.replay(start=6)


def test_amds_small_buffers_stay_below_2_gib(hip, load, jitted):
    small, large = (
        load("move", jitted.Tensor("uint8", nbytes=n), jitted.Tensor("uint8")) for n in (64, 2**31)
    )
    huge, x = hip.empty(2**31, np.uint8), hip.empty(64, np.uint8)
    hip.launch(large, huge, x, grid=1)
    b = dg.GraphBuilder(hip)
    b.add_kernel(small, huge[: b.param("n", 2**31 - 1)], x, grid=1)
    with pytest.raises(dg.ArgumentError, match=r"dest.*below 2 GiB.*do_not_specialize"):
        b.build().replay(n=2**31)
    with pytest.raises(dg.ArgumentError, match="below 2 GiB"):
        hip.launch(small, huge, x, grid=1)


def test_scalars_have_their_own_widths(gpu, load, jitted, spy):
    scalars = load("scalars", jitted.Tensor("float64"), True, 3, 1.0, 1.0, 2**40 + 1, 1.0)
    out = gpu.empty(6, np.float64)
    gpu.launch(scalars, out, True, -3, 1.5, -2.5, -(2**50), 0.1, grid=1)
    assert spy.received("P?beHqd") == [address(out), True, -3, 1.5, 0xC020, -(2**50), 0.1]


@pytest.mark.parametrize(
    ("theirs", "ours"), [("bfloat16", "uint16"), ("float8_e5m2", "uint8"), ("bool", "bool")]
)
def test_a_type_that_numpy_lacks_is_held_as_bits(gpu, load, jitted, theirs, ours):
    move = load("move", jitted.Tensor(theirs), jitted.Tensor(theirs))
    gpu.launch(move, gpu.empty(1, ours), gpu.empty(1, ours), grid=1)
    with pytest.raises(dg.ArgumentError, match=f"expected a buffer of {ours}"):
        gpu.launch(move, gpu.empty(1, ours), gpu.empty(1, np.float16), grid=1)


def test_tuples_are_passed_as_tuples(gpu, load, jitted, spy):
    nested = load("nested", (jitted.Tensor(), jitted.Tensor()), (32, (1, 5)))
    y, x = gpu.empty(4), gpu.empty(4)
    gpu.launch(nested, (y, x), (48, (1, 7)), grid=1)
    assert spy.received("PPii") == [address(y), address(x), 48, 7]
    b = dg.GraphBuilder(gpu)
    b.add_kernel(nested, (b.param("y", y), x), (16, (b.param("one", 1), 3)), grid=1)
    graph = b.build()
    assert spy.received("PPii") == [address(y), address(x), 16, 3]
    with pytest.raises(dg.ArgumentError, match=r"shape\[1\]\[0\].*argument of its own"):
        graph.replay(one=2)


def test_functions_and_constexpr_values_are_left_out(load, jitted):
    apply = load("apply", jitted.Tensor(), jitted.twice, jitted.tl.constexpr(3), 5)
    assert [param.name for param in apply.params] == ["y", "n"]


def test_a_kernel_that_prints_has_no_more_parameters(gpu, load, jitted, spy):
    gpu.launch(load("talk", jitted.Tensor(), debug=True), y := gpu.empty(1), grid=1)
    assert spy.received("P") == [address(y)]


def test_a_signature_that_is_written_by_hand(gpu, load, triton, jitted, spy):
    def compiled(attrs):
        types = {"y": "*fp32", "x": "*kfp32", "a": "fp32", "n": "i64", "BLOCK": "i32"}
        constants = {"bias": None, "stride": 4, "BLOCK": 64}
        source = triton.compiler.ASTSource(jitted.axpy, types, constants, attrs)
        return triton.compile(source, target=jitted.gpu_target(target_of(gpu)))

    axpy, y = gpu.load(compiled({(5,): [["tt.divisibility", 8]]}))["axpy"], gpu.empty(64)[1:]
    gpu.launch(axpy, y, y, None, 1.0, 4, 8, grid=1)
    assert spy.received("PPfq") == [address(y), address(y), 1.0, 8]
    for stride, n, message in [(1, 8, "the value 4"), (4, 12, "multiple of 8")]:
        with pytest.raises(dg.ArgumentError, match=message):
            gpu.launch(axpy, y, y, None, 1.0, stride, n, grid=1)
    with pytest.raises(dg.UnsupportedError, match=r"n was specialised on .*tt\.constancy"):
        gpu.load(compiled({(5,): [["tt.constancy", 1]]}))


def test_const_pointers_are_only_read(gpu, axpy):
    b, x = dg.GraphBuilder(gpu), gpu.empty(64)
    for y in (gpu.empty(64), gpu.empty(64), x):
        b.add_kernel(axpy, y, x, None, 1.0, 1, 64, grid=1)
    assert [tuple(node.deps) for node in b.build().nodes] == [(), (), (0, 1)]


def matmul(load, jitted, tile=128, depth=64, **options):
    halves = jitted.Tensor("float16")
    return load("matmul", jitted.Tensor(), halves, halves, 256, 256, tile, depth, **options)


def operands(gpu):
    return gpu.empty(64), gpu.empty(64, np.float16), gpu.empty(64, np.float16), 256, 256


def test_its_block_and_shared_memory_are_its_own(gpu, load, jitted, spy):
    kernel, args = matmul(load, jitted, num_warps=8), operands(gpu)
    gpu.launch(kernel, *args, grid=(2, 2), block=block_of(gpu, 8))
    assert spy.kernel.options.shared_bytes >= 16384
    with pytest.raises(dg.ArgumentError, match="requires block"):
        gpu.launch(kernel, *args, grid=1, block=32)
    for launch in (gpu.launch, dg.GraphBuilder(gpu).add_kernel):
        with pytest.raises(dg.ArgumentError, match="leave out shared_bytes"):
            launch(kernel, *args, grid=1, shared_bytes=16)


def test_too_much_shared_memory_is_refused_at_once(cuda, load, jitted):
    with pytest.raises(dg.UnsupportedError, match=r"bytes of shared memory.*num_stages"):
        matmul(load, jitted, num_stages=10)


def test_num_ctas_widens_the_grid_out_of_the_users_sight(cuda, load, jitted, spy):
    kernel, args = matmul(load, jitted, num_ctas=2), operands(cuda)
    cuda.launch(kernel, *args, grid=(3, 5), attributes={"priority": 0})
    assert (spy.kernel.grid, spy.kernel.options.cluster) == ((6, 5, 1), (2, 1, 1))
    for patched in (False, True):
        b = dg.GraphBuilder(cuda)
        b.add_kernel(kernel, *args, grid=(b.param("rows", 3) if patched else 3, 5))
        graph, outer = b.build(), dg.GraphBuilder(cuda)
        outer.add_graph(graph)
        for again in (outer.build, lambda graph=graph: dg.build(cuda, graph.nodes)):
            assert again().nodes[0].grid == (3, 5, 1)
            assert (spy.kernel.grid, spy.kernel.options.cluster) == ((6, 5, 1), (2, 1, 1))
    graph.replay(rows=7)
    assert graph.nodes[0].grid == (7, 5, 1)
    graph = dg.build(cuda, graph.nodes)
    graph.set_launch_dims(0, block=128)
    graph.set_params(0)
    assert graph.nodes[0].grid == (7, 5, 1)


def test_a_cooperative_kernel_is_launched_as_one_or_refused(gpu, load, jitted, spy):
    if gpu.name.startswith("hip"):
        with pytest.raises(dg.UnsupportedError, match="cooperative"):
            load("count", jitted.Tensor(), 1, launch_cooperative_grid=True)
        return
    count = load("count", jitted.Tensor(), 1, launch_cooperative_grid=True)
    dg.build(gpu, [dg.Kernel(count, 1, bufs=[gpu.empty(1)], vals=[1])])
    assert spy.kernel.options == LaunchOptions(attributes=(("cooperative", 1),))
    with pytest.raises(dg.ArgumentError, match="'cooperative' to be 1"):
        gpu.launch(count, gpu.empty(1), 1, grid=1, attributes={"cooperative": 0})


def test_tensor_descriptors_are_refused(cuda, load, triton, jitted):
    with pytest.raises(dg.UnsupportedError, match=r"described.*global scratch"):
        load("described", jitted.Tensor(), 64)
    source = triton.compiler.ASTSource(jitted.first_tile, {"tiles": "tensordesc<fp32[32, 32]>"})
    with pytest.raises(dg.UnsupportedError, match="tiles has the type tensordesc"):
        cuda.load(triton.compile(source, target=jitted.gpu_target(target_of(cuda))))


@pytest.mark.parametrize("target", ["sm_80", "gfx90a"])
def test_a_kernel_for_another_target_is_refused(gpu, standin, jitted, target):
    with pytest.raises(dg.CompileError, match=f"kernel count is for .*{gpu.name}"):
        gpu.load(jitted.warm_up(target, jitted.count, jitted.Tensor(), 1))


def test_what_is_not_a_compiled_kernel_gets_its_cure(gpu, triton, jitted, tmp_path):
    for function in (jitted.count, triton.heuristics({})(jitted.count)):
        with pytest.raises(dg.ArgumentError, match=r"not compiled.*\.warmup\("):
            gpu.load(function)
    compiled = jitted.warm_up(target_of(gpu), jitted.count, jitted.Tensor(), 1)
    with pytest.raises(dg.ArgumentError, match="leave out signatures"):
        gpu.load(compiled, signatures={"count": "float *y, int n"})
    with pytest.raises(dg.UnsupportedError, match="no binary"):
        _ = gpu.load(compiled).binary
    (path := tmp_path / "count.ttir").write_text(compiled.asm["ttir"])
    with pytest.raises(dg.UnsupportedError, match="compiled from IR"):
        gpu.load(triton.compile(str(path), target=compiled.metadata.target))


def test_the_cpu_says_what_it_takes(jitted):
    with pytest.raises(dg.UnsupportedError, match="need a cuda or hip device"):
        dg.device("cpu").load(jitted.warm_up("sm_90", jitted.count, jitted.Tensor(), 1))


def test_its_module_goes_with_the_last_graph(gpu, standin, load, jitted):
    def modules():
        gc.collect()
        gpu.synchronize()
        return standin.handles()["module"]

    before = modules()
    count = load("count", jitted.Tensor(), 1)
    graph = dg.build(gpu, [dg.Kernel(count, 1, bufs=[gpu.empty(1)], vals=[1])])
    del count
    assert modules() == before + 1
    del graph
    assert modules() == before
