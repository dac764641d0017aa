"""A Python kernel goes wherever a compiled one goes."""

import math
import re
import sys
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pytest
from numpy.typing import NDArray

import devgraph as dg
from devgraph import lang, lazy
from devgraph.lang import library


@lang.kernel
def numbered(out, step):
    i, j = lang.global_id(0), lang.global_id(1)
    out[i, j] = step * (10 * i + j) + 1000 * len(out) + 10_000 * lang.global_size(1)


@lang.kernel
def saxpy(y, a, x):
    i = lang.global_id(0)
    y[i] += a * x[i]


def expected(shape, size, step):
    out, (i, j) = np.zeros(shape, np.int32), np.indices(size)
    out[: size[0], : size[1]] = step * (10 * i + j) + 1000 * shape[0] + 10_000 * size[1]
    return out.tolist()


@pytest.fixture
def dev(devgraph_device):
    return devgraph_device


@pytest.fixture
def cpu():
    return dg.device("cpu")


def test_a_new_shape_needs_no_new_compile(dev, monkeypatch):
    dev.launch(numbered, dev.zeros((1, 1), np.int32), 1, size=(1, 1))
    monkeypatch.setattr(dev, "compile", None)
    for shape, size in [((3, 7), (3, 7)), ((9, 4), (5, 3))]:
        dev.launch(numbered, out := dev.zeros(shape, np.int32), 2, size=size)
        assert out.numpy().tolist() == expected(shape, size, 2)


def test_parameters_patch_the_lengths_and_the_size(dev):
    b = dg.GraphBuilder(dev)
    out = b.param("out", dev.zeros((2, 5), np.int32))
    b.add_kernel(numbered, out, b.param("step", 1), size=(out.shape[0], b.param("n", 5)))
    graph = b.build()
    for rows in (2, 6, 3, 3):
        graph.replay(out=(out := dev.zeros((rows, 5), np.int32)), step=rows, n=rows - 1)
        assert out.numpy().tolist() == expected((rows, 5), (rows, rows - 1), rows)
    assert graph.stats.instantiations == 1
    with pytest.raises(dg.ArgumentError, match=r"\(int step\).*: expected an integer"):
        graph.replay(step=0.5)


def test_edits_and_records_keep_the_users_positions_and_axes(cpu):
    out = cpu.zeros((4, 6), np.int32)
    graph = dg.build(cpu, [dg.Kernel(numbered, bufs=[cpu.zeros((1, 1), "i4")], vals=[1], size=1)])
    graph.set_buf(0, 0, out)
    graph.set_val(0, 0, 3)
    graph.set_launch_dims(0, grid=(1, 2), block=(4, 3))
    graph.launch()
    assert out.numpy().tolist() == expected((4, 6), (4, 6), 3)
    (node,) = graph.nodes
    assert (node.grid, node.block, node.size, node.vals) == ((1, 2, 1), (4, 3, 1), None, (3,))
    graph.set_launch_dims(0, size=(3, 5))
    graph.set_params(0)
    for run in (dg.build(cpu, graph.nodes).replay, graph.launch):
        cpu.memset(out, 0)
        run()
        assert out.numpy().tolist() == expected((4, 6), (3, 5), 3)
    for wrong in (out.reshape(24), out.view(np.uint32), None):
        with pytest.raises(dg.ArgumentError, match=r"argument 0 \(int32\[:, :\] out\)"):
            graph.set_buf(0, 0, wrong)
        with pytest.raises(dg.ArgumentError, match=r"argument 0 \(int32\[:, :\] out\)"):
            cpu.launch(node.handle, wrong, 1, size=1)


def test_a_record_sorts_its_bufs_and_vals_by_their_use(cpu):
    x, y = cpu.asarray(np.float32([1, 2])), cpu.zeros(2)
    dg.build(cpu, [dg.Kernel(saxpy, bufs=(y, x), vals=(3.0,), size=2)]).replay()
    assert y.numpy().tolist() == [3, 6]
    with pytest.raises(dg.ArgumentError, match=r"expected 2 bufs \[y, x\], got 1"):
        dg.build(cpu, [dg.Kernel(saxpy, bufs=(y,), vals=(3.0, x), size=2)])


def test_only_written_arrays_order_the_nodes(cpu):
    b, (x, y, z) = dg.GraphBuilder(cpu), (cpu.zeros(4) for _ in range(3))
    for dest, source in [(y, x), (z, x), (x, z)]:
        b.add_kernel(saxpy, dest, 1.0, source, size=4)
    assert [set(node.deps) for node in b.build().nodes] == [set(), set(), {0, 1}]


def test_it_merges_with_c_in_a_loop_and_in_a_child_graph(dev):
    text = "kernel void twice(global float *y) { y[get_global_id(0)] *= 2; }"
    x, y, twice = dev.asarray(np.ones(64, np.float32)), dev.zeros(64), dev.compile(text)["twice"]

    def body(b):
        b.recording_context().launch(saxpy, y, a, x, size=64)
        b.add_kernel(saxpy, y, a, x, size=64)
        b.add_kernel(twice, y, grid=1, block=64)

    b = dg.GraphBuilder(dev)
    a = b.param("a", 1.0)
    b.add_repeat(3, body)
    outer = dg.GraphBuilder(dev)
    outer.add_graph(b.build(), a=outer.param("a", 1.0))
    graph = outer.build(merge=True)
    graph.replay(a=0.25)
    assert y.numpy().tolist() == [7] * 64
    if "llvmpipe" not in dev.description:
        # On a GPU, C may fuse products into sums and Python may not, so the two stay apart.
        assert graph.stats.dispatches == (1 if dev.kind == "cpu" else 2)


def test_a_check_holds_each_index_to_its_own_axis(dev):
    out = dev.zeros((4, 5), np.int32)
    graph = dg.build(dev, [dg.Kernel(numbered, bufs=[out], vals=[1], size=(1, 6))])
    line = numbered.__wrapped__.__code__.co_firstlineno + 3
    message = (
        f"{__file__}:{line}: work-item (0, 5, 0) writes index 5 of axis 1 of argument 0 (out), "
        "outside its 5 elements"
    )
    with pytest.raises(dg.KernelError, match=re.escape(message)):
        graph.check()
    assert not out.numpy()[1:].any()
    graph.set_launch_dims(0, size=(4, 5))
    assert graph.check() == []


def test_a_check_tests_asserts_and_inner_arrays_in_helpers(cpu):
    def at(array, k):
        return array[0, k]

    @lang.kernel
    def faulty(x, k):
        assert lang.atomic_add(x, 0, 1) < 0 or k != 7
        mine = lang.private_array((2, 3), np.int32)
        mine[0, 0] = (4, 5)[k % 3]
        x[1] = at(mine, k)

    b, x = dg.GraphBuilder(cpu), cpu.zeros(2, np.int32)
    b.add_kernel(faulty, x, b.param("k", 0), size=1)
    graph, first = b.build(), at.__code__.co_firstlineno
    graph.replay()
    assert x.numpy().tolist() == [0, 4]
    for k, line, fault in [
        (7, 5, "fails an assert"),
        (2, 7, "reads index 2 of a tuple of 2"),
        (3, 1, "reads index 3 of axis 1 of the private array 'mine', outside its 3"),
    ]:
        graph.replay(k=k)
        with pytest.raises(
            dg.KernelError, match=rf":{first + line}: work-item \(0, 0, 0\) {fault}"
        ):
            graph.check()


def test_the_contiguous_axis_runs_innermost_unless_groups_matter():
    def innermost(function, rank=2):
        source = lang.kernel(function).source(np.zeros((1,) * rank, np.float32), np.zeros(1))
        return re.search(r"long (\w)_ = \(long\)get_global_id\(0U\)", source)[1]

    def rows(u, x):
        i, j = lang.global_id(0), lang.global_id(1)
        u[i, (j + 1) % len(x)] = x[i]

    def columns(u, x):
        i, j = lang.global_id(0), lang.global_id(1)
        u[j, i] = x[j]

    def flat(u, x):
        i, j = lang.global_id(0), lang.global_id(1)
        u[i * len(x) + j] = 0

    def cube(u, x):
        i, j, k = lang.global_id(0), lang.global_id(1), lang.global_id(2)
        u[i, j, k] = 0

    def grouped(u, x):
        i, j = lang.global_id(0), lang.global_id(1)
        u[i, j] = lang.local_id(0)

    found = innermost(rows), innermost(columns), innermost(flat, 1), innermost(cube, 3)
    assert (*found, innermost(grouped)) == ("j", "i", "j", "k", "i")


def test_the_chosen_block_keeps_a_tall_launch_within_the_grids_limit(cpu, monkeypatch):
    monkeypatch.setattr(cpu._core, "info", replace(cpu._core.info, max_grid=(99, 2, 2)))
    kernel, b = lang.kernel(numbered.__wrapped__), dg.GraphBuilder(cpu)
    out = b.param("out", cpu.zeros((2, 70), np.int32))
    b.add_kernel(kernel, out, 1, size=out.shape)
    b.add_kernel(kernel, out, 2, size=out.shape)
    graph = b.build(merge=True)
    for rows in (2, 9, 300, 3):
        graph.replay(out=(out := cpu.zeros((rows, 70), np.int32)))
        assert out.numpy().tolist() == expected(out.shape, out.shape, 2)
    cpu.launch(kernel, out := cpu.zeros((512, 70), np.int32), 1, size=out.shape)
    assert out.numpy().tolist() == expected(out.shape, out.shape, 1)
    with pytest.raises(dg.ArgumentError, match=r"past the limit of \(2, 99, 2\)"):
        cpu.launch(kernel, out, 1, size=(513, 70))


def test_the_float_type_follows_the_buffers_and_the_annotations():
    def plain(y, n, a):
        y[0] = a * n / 3 + math.sqrt(n) + 0.1 + lang.normal(n, 0)

    def annotated(y: NDArray[np.float32], n: float, a: "np.float64"):
        y[0] = a * n

    def types(function, dtype):
        source = lang.kernel(function).source(np.zeros(1, dtype), 1, np.float64(1))
        return re.findall(r"(\w+) [na]_[,)]", source), "double" in source

    assert types(plain, np.float32) == types(plain, np.int64) == (["long", "float"], False)
    assert types(plain, np.float64) == (["long", "double"], True)
    assert types(annotated, np.float32) == (["float", "double"], True)
    with pytest.raises(dg.ArgumentError, match=r"\(y\): .* buffer of float32, got .* float64"):
        types(annotated, np.float64)


def test_an_annotation_is_read_through_unions_and_metadata():
    def source(y_is, a_is, dtype="f4"):
        def put(y, a):
            y[0] = a

        put.__annotations__ = {"y": y_is, "a": a_is}
        return lang.kernel(put).source(np.zeros(1, dtype), 1.0)

    either = NDArray[np.float32 | np.int64]
    for wide in (np.float64 | None, Annotated[np.float64, "metres"], "'np.float64 | None'"):
        assert "double a_" in source(either, wide)
    assert "float a_" in source(either, np.float64 | int, np.longlong)
    for array in (either, either | None, np.ndarray[Any, np.dtype[np.float32 | np.int64]]):
        with pytest.raises(dg.ArgumentError, match=r"buffer of float32 or int64, got .* int8"):
            source(array, float, "i1")


def test_groups_atomics_structs_and_print(dev, capfd):
    pair = np.dtype([("tag", "u1"), ("at", "f4", 2), ("inner", [("n", "i2")])])

    @lang.kernel
    def gather(counts, reals, items, offset, missing, größe=4):
        part = lang.local_array((2, größe), items["at"].dtype)
        item, k = items[lang.global_id(0)], lang.local_id(0)
        part[1, k] = item.at[1] + offset["at"][0]
        item.inner.n = item.tag + lang.group_id(0) * lang.num_groups(0) * lang.local_size(0)
        lang.barrier()
        lang.atomic_add(reals, 0, part[1, größe - 1 - k])
        lang.atomic_max(reals, 1, part[1, k])
        lang.atomic_min(counts, (0, 1), -item.inner.n)
        if lang.atomic_cas(reals, 2, 0.0, 1.5) == 0 and missing is None:
            print("won 100%", reals[2], counts[0, 0] == 0, (len(items), 2.0), end="!\n")

    items = np.zeros(8, pair)
    items["tag"], items["at"][:, 1] = 3, np.arange(8)
    counts, reals, held = dev.zeros((1, 2), np.int32), dev.zeros(3), dev.asarray(items)
    offset = np.array((0, (0.5, 0), (0,)), pair)[()]
    dev.launch(gather, counts, reals, held, offset, None, size=8, block=4)
    assert (reals.numpy().tolist(), counts.numpy().tolist()) == ([32, 7.5, 1.5], [[0, -11]])
    assert held.numpy()["inner"]["n"].tolist() == [3] * 4 + [11] * 4
    assert "won 100% 1.5 True (8, 2.0)!" in capfd.readouterr().out
    with pytest.raises(dg.ArgumentError, match="has a barrier, so block"):
        dev.launch(gather, counts, reals, held, offset, None, size=6, block=4)


# From the file kat_vectors of Random123, by D. E. Shaw Research: counter, key and result.
KNOWN_ANSWERS = """
00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8
ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd
243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1
"""


def test_random_numbers_are_philox(dev):
    @lang.kernel
    def draw(words, out, seed: np.uint64):
        i = lang.global_id(0)
        out[0, i], out[1, i] = lang.uniform(seed, i - 2), lang.normal(seed, i - 2)
        if i < len(words):
            w = words[i]
            w[6], w[7], w[8], w[9] = library.philox(
                (int(w[0]), int(w[1]), int(w[2]), int(w[3])), (int(w[4]), int(w[5]))
            )

    known = np.uint32([int(word, 16) for word in KNOWN_ANSWERS.split()]).reshape(3, 10)
    words, out = dev.asarray(known * (np.arange(10) < 6)), dev.zeros((2, 20_000))
    dev.launch(draw, words, out, 0, size=3)
    assert words.numpy().tolist() == known.tolist()
    assert out.numpy()[0, 2] == (0x6627E8D5 >> 8) / 2**24
    dev.launch(draw, words, out, seed := 2**64 - 3, size=20_000)
    uniform, normal = out.numpy()
    assert uniform[:9].tolist() == [lang.uniform(seed, k - 2) for k in range(9)]
    np.testing.assert_allclose(normal[:9], [lang.normal(seed, k - 2) for k in range(9)], atol=1e-5)
    assert 0 <= uniform.min() < 0.001 and 0.999 < uniform.max() < 1
    moments = uniform.mean(), normal.mean(), normal.std(), np.corrcoef(uniform, normal)[0, 1]
    np.testing.assert_allclose(moments, [0.5, 0, 1, 0], atol=0.02)


def test_a_float64_kernel_draws_53_bits(cpu):
    @lang.kernel
    def draw(out):
        out[()] = lang.uniform(0, 0)

    cpu.launch(draw, out := cpu.zeros((), np.float64), size=1)
    assert out.numpy() == (0x6627E8D5_E169C58D >> 11) / 2**53


class Tensor:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    __dlpack__ = None


def test_it_takes_tensors_and_lazy_arrays(cpu):
    y, x = np.zeros(2, np.float32), lazy.asarray(cpu.asarray(np.float32([1, 2])))
    cpu.launch(saxpy, Tensor(y), 1.0, x, size=2)
    b = dg.GraphBuilder(cpu)
    b.add_kernel(saxpy, Tensor(y), 2.0, dg.read_only(x), size=2)
    b.build().replay()
    assert y.tolist() == [3, 6]
    with pytest.raises(dg.ArgumentError, match="immutable"):
        cpu.launch(saxpy, x, 1.0, x, size=2)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (lambda x: (x, 1.0), r"expected 3 arguments \(y, a, x\), got 2"),
        (lambda x: (x, "a", x), r"argument 1 \(a\): expected a buffer, a real number"),
        (lambda x: (x, 1e300, x), "fits float32"),
        (lambda x: (x, 1.0, np.zeros(4, np.float32)), "upload it with device.asarray"),
    ],
)
def test_bad_arguments_are_named(cpu, args, message):
    for launch in (cpu.launch, dg.GraphBuilder(cpu).add_kernel):
        with pytest.raises(dg.ArgumentError, match=f"kernel saxpy.*{message}"):
            launch(saxpy, *args(cpu.zeros(4)), size=4)


def test_misuse_outside_a_launch_names_the_cure(cpu):
    with pytest.raises(dg.ArgumentError, match=r"device.launch\(saxpy"):
        saxpy(1, 2, 3)
    with pytest.raises(dg.ArgumentError, match=r"decorate it with lang\.kernel"):
        cpu.launch(expected, size=1)
    for name in set(lang.__all__) - {"kernel", "uniform", "normal"}:
        function = getattr(lang, name)
        with pytest.raises(dg.StateError, match=f"lang.{name} works only in a kernel"):
            function(*[0] * function.__code__.co_argcount)


def test_the_bits_of_bfloat16_are_not_taken_for_integers(cpu):
    ones = cpu.asarray([1, 1], lazy.bfloat16)
    x, y = Tensor(ones), cpu.zeros(2)

    def record(b, x):
        b.add_kernel(saxpy, y, 1.0, x, size=2)

    for use in (
        lambda: cpu.launch(saxpy, y, 1.0, x, size=2),
        lambda: cpu.launch(saxpy, y, 1.0, dg.read_only(x), size=2),
        lambda: record(b := dg.GraphBuilder(cpu), b.param("x", x)),
        lambda: dg.Graph.create(cpu, record, x),
    ):
        with pytest.raises(dg.CompileError, match=r"argument 2 \(x\): .* bfloat16; convert it to"):
            use()
    assert "ushort" in saxpy.source(y, 1.0, Tensor(ones.view(np.uint16)))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_that_is_only_for_mypy_spoils_no_other():
    def put(y: Unimported, a: np.float64):  # noqa: F821
        y[0] = a

    assert "double a_" in lang.kernel(put).source(np.zeros(1, np.float32), 1.0)
