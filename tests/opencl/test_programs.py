import time

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import Source
from tests.opencl.rig import driven_by

TYPES = """
typedef float real, *private_pointer;
typedef real vec __attribute__((ext_vector_type(3)));
typedef const real fixed;
typedef __global fixed *const input;
typedef struct { char c; long l; } Pair;
typedef __global struct { short a[3]; } *Anonymous;
typedef void nothing;
struct Tagged { int4 v; char c; };
struct __attribute__((packed)) Packed { char c; int i; };
struct Opaque;
struct Outer { struct Inner { long l; } inner; };
union Either { int i; char c[6]; };
enum Sign { LOW = -1, HIGH = 1 };
typedef enum { OFF, ON } Switch;
"""
# declaration: kind, dtype, size, align, lanes, const
PARAMS = {
    "real a": ("value", "float32", 4, 4, 1, False),
    "const unsigned b": ("value", "uint32", 4, 4, 1, False),
    "long unsigned int c": ("value", "uint64", 8, 8, 1, False),
    "signed char d": ("value", "int8", 1, 1, 1, False),
    "short3 e": ("value", "int16", 8, 8, 3, False),
    "Pair f": ("value", None, 16, 8, 1, False),
    "struct Packed g": ("value", None, 5, 1, 1, False),
    "enum Sign h": ("value", "int32", 4, 4, 1, False),
    "Switch i": ("value", "uint32", 4, 4, 1, False),
    "global real *restrict const j": ("buffer", "float32", 4, 4, 1, False),
    "input k": ("buffer", "float32", 4, 4, 1, True),
    "float4 const __global *l": ("buffer", "float32", 16, 16, 4, True),
    "__constant struct Tagged *m": ("buffer", None, 32, 16, 1, True),
    "__global nothing *n": ("buffer", None, 0, 1, 1, False),
    "__global struct Opaque *o": ("buffer", None, 0, 1, 1, False),
    "__global volatile int p[]": ("buffer", "int32", 4, 4, 1, False),
    "__global real (*q)[4]": ("buffer", "float32", 4, 4, 1, False),
    "__global half *r": ("buffer", "float16", 2, 2, 1, False),
    "__global vec *s": ("buffer", "float32", 16, 16, 3, False),
    "Anonymous t": ("buffer", None, 6, 2, 1, False),
    "__local union Either *u": ("local", None, 8, 4, 1, False),
    "__global size_t *v": ("buffer", "uint64", 8, 8, 1, False),
    "__global int *w __attribute__((unused))": ("buffer", "int32", 4, 4, 1, False),
    "struct Inner x": ("value", None, 8, 8, 1, False),
    "__global const int y[restrict const]": ("buffer", "int32", 4, 4, 1, True),
    "__global real (*const z)[3]": ("buffer", "float32", 4, 4, 1, False),
}

VIEWS = """
#include "made by macro.h"
#define GROUP 4
__kernel void inner(__global int *const y, const __global int *x);

BEGIN(reverse)
    __local int tile[GROUP];
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = tile[GROUP - 1 - get_local_id(0)];
END

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void outer(__global int *y, __constant int *table, __global int *x, __global int *absent) {
    #pragma OPENCL FP_CONTRACT OFF
    if (!absent) inner(y + 1, x);
    x[2 * GROUP + get_global_id(0)] = table[get_global_id(0)] * SCALE + BIAS;
}
kernel_exec(4, int) void inner(__global int *const y, const __global int *x) {
    __local int *unused = 0, *also_unused;
    y[get_global_id(0)] = x[get_global_id(0)] + 100;
}
"""
HEADER = (
    b"\xef\xbb\xbf// caf\xe9\r\n#pragma once\r\n"
    b"#define BEGIN(name) kernel void name(global int *y, \\\r\n global const int *x) {\r\n"
    b"#define END }"
)


@pytest.fixture(scope="session")
def views(dev, tmp_path_factory):
    folder = tmp_path_factory.mktemp("headers") / "with spaces"
    folder.mkdir()
    (folder / "made by macro.h").write_bytes(HEADER)
    options = ["-D", "BIAS=1", "-cl-mad-enable", f"-I{folder}"]
    return dev.compile(VIEWS, defines={"SCALE": 2}, options=options)


def test_parameters_are_resolved_to_their_types(dev):
    kernel = dev.compile(f"{TYPES} kernel void all_kinds({', '.join(PARAMS)}) {{}}")["all_kinds"]
    found = [(p.kind, p.dtype, p.size, p.align, p.lanes, p.const) for p in kernel.params]
    assert dict(zip(PARAMS, found, strict=True)) == PARAMS
    assert "".join(param.name for param in kernel.params) == "abcdefghijklmnopqrstuvwxyz"
    assert [kernel.params[at].type for at in (0, 11)] == ["real", "float4*"]


def check_reverse(dev, program):
    x, y = dev.asarray(np.arange(4099, dtype=np.int32)), dev.zeros(4098, np.int32)
    dev.launch(program["reverse"], y[1:], x[3:], grid=1024, block=4)
    expected = np.arange(3, 4099).reshape(-1, 4)[:, ::-1].ravel()
    np.testing.assert_array_equal(y.numpy(), [0, *expected, 0])


def test_views_work_in_a_kernel_from_macros_with_a_local_array(dev, views):
    check_reverse(dev, views)


def test_overlapping_views_work_in_a_kernel_that_calls_a_kernel(dev, views):
    data, table = (dev.asarray(np.arange(16, dtype=np.int32)) for _ in range(2))
    dev.launch(views["outer"], data[4:], table[3:], data[1:], None, grid=1, block=4)
    expected = [0, 1, 2, 3, 4, 101, 102, 103, 104, 7, 9, 11, 13, 13, 14, 15]
    assert list(data.numpy()) == expected
    with pytest.raises(dg.ArgumentError, match="block"):
        dev.launch(views["outer"], data, table, data, None, grid=1, block=2)


@driven_by("PoCL", "Oclgrind")
@pytest.mark.parametrize("declaration", ["local int t[2 * 2]", "int __local *p, t", "Shared t"])
def test_calling_a_kernel_with_a_local_variable_is_refused(dev, declaration):
    with pytest.raises(dg.CompileError, match=r":3: .*call of 'inner'.*__local"):
        dev.compile(f"""typedef local int Shared;
            kernel void inner(void) {{ {declaration}; }}
            kernel void outer(void) {{ inner(); }}""")


def test_a_loaded_binary_keeps_its_signatures_and_takes_views(dev, views):
    loaded = dev.load(views.binary)
    assert {name: loaded[name].params for name in loaded} == {n: views[n].params for n in views}
    check_reverse(dev, loaded)


def test_an_image_of_another_version_or_device_is_refused(open_rig):
    device = open_rig("loop").device
    image = device.compile(Source("kernel void k(void) {}\n")).image()
    with pytest.raises(dg.CompileError, match="version"):
        device.load(image.replace(b"opencl 1", b"opencl 2", 1), {"k": ()})
    with pytest.raises(dg.CompileError, match="is for Another"):
        device.load(image.replace(b'["', b'["Another ', 1), {"k": ()})


@pytest.mark.parametrize("header", [b"", b"\xff", b"1", b'["device", [1]]'])
def test_an_image_with_a_damaged_header_is_refused(open_rig, header):
    with pytest.raises(dg.CompileError, match="damaged"):
        open_rig("loop").device.load(b"devgraph-opencl 1\n" + header + b"\nrest", {})


def test_conditions_see_the_drivers_own_macros_and_nothing_is_printed(dev, capfd):
    program = dev.compile("""
        #if !defined(M_PI_F) || defined NO_SUCH_MACRO
        #error wrong branch
        #endif
        #if __OPENCL_VERSION__ >= 120 && INT_MIN < -2147483647 && ULONG_MAX > LONG_MAX && !UNSET
        typedef char keeps_its_type[sizeof(INT_MIN) == 4 ? 1 : -1];
        kernel void dot(global float *y) { int warned = 1.5f * M_PI_F; warned == 2; *y = 1 / 0; }
        #endif
    """)
    assert list(program) == ["dot"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "param", ["read_only image2d_t it", "sampler_t it", "__write_only image3d_t it"]
)
def test_images_and_samplers_are_refused_by_name(dev, param):
    with pytest.raises(dg.CompileError, match=rf":2: .*'it' of kernel 'k'.*{param.split()[-2]}"):
        dev.compile(f"kernel void k(global int *y,\n{param}) {{}}")


def test_diagnostics_give_the_users_file_and_line(dev, tmp_path):
    (tmp_path / "a header.h").write_text("\n\nint f(void) { return missing_one; }\n")
    path = tmp_path / "a kernel.cl"
    path.write_text(
        '#include "a header.h"\n/*\n*/ kernel void k(global int *y) {\n *y = missing_two;\n}'
    )
    with pytest.raises(dg.CompileError) as caught:
        dev.compile(path)
    assert "a header.h:3: error: use of undeclared identifier 'missing_one'" in str(caught.value)
    assert "a kernel.cl:4: error: use of undeclared identifier 'missing_two'" in str(caught.value)
    assert "dg_" not in str(caught.value)


AXES = """
kernel void digits(global int *y) {
    int code = 0;
    for (int axis = 0; axis < 3; axis++) code = code * 10 + get_group_id(axis) + 1;
    if (get_local_id(0) == 0) y[get_global_id(1)] = code;
}
"""


def test_group_ids_can_be_read_in_a_loop(dev):
    y = dev.zeros(2, np.int32)
    digits = dev.compile(AXES)["digits"]
    dev.launch(digits, y, grid=(1, 2), block=2)
    assert list(y.numpy()) == [111, 121]


@driven_by("PoCL 7.1")
@pytest.mark.parametrize("way", ["eager", "loop", "command_buffer"])
def test_a_kernel_that_the_driver_cannot_link_never_fails_in_silence(dev, way, monkeypatch):
    monkeypatch.setattr("devgraph_opencl.compile.compiler.work_around", lambda *_: "")
    monkeypatch.setattr(dev._core.queue.driver.graphs, "_replay", way)
    # PoCL would fall back on a loaded kernel of the same name.
    digits = dev.compile(AXES, defines={"digits": "broken"})["broken"]
    y = dev.zeros(2, np.int32)
    graph = dg.build(dev, [dg.Kernel(handle=digits, grid=(1, 2), block=2, bufs=(y,), vals=())])
    for _ in range(3):
        with pytest.raises(dg.DeviceError, match="kernel broken failed"):
            dev.launch(digits, y, grid=(1, 2), block=2) if way == "eager" else graph.launch()
            time.sleep(0.3)  # The failure is then over before the marker is queued.
            dev.synchronize()
    dev.memset(y, 5)
    assert list(y.numpy()) == [5, 5]


@pytest.mark.parametrize("way", ["eager", "replay", "waited replay"])
def test_a_launch_that_the_driver_refuses_raises_in_its_words(dev, way, monkeypatch):
    # The core refuses the wrong block itself, unless the kernel's requirement is hidden from it.
    monkeypatch.setattr(
        "devgraph_opencl.compile.programs.OpenCLProgram.required_block", lambda *_: (0, 0, 0)
    )
    pairs = dev.compile("""
        kernel __attribute__((reqd_work_group_size(2, 1, 1))) void pairs(global int *y) {
            y[get_global_id(0)] += 1;
        }""")["pairs"]
    y, b = dev.zeros(4, np.int32), dg.GraphBuilder(dev)
    for _ in range(40):
        b.add_memset(y, 1)
    b.add_kernel(pairs, y, grid=1, block=b.param("block", 2))
    graph = b.build()
    for _ in range(20):
        with pytest.raises(dg.DeviceError, match=r"CL_INVALID_WORK_GROUP_SIZE"):
            if way == "eager":
                dev.launch(pairs, y, grid=1, block=4)
            else:
                graph.replay(block=4, wait=way == "waited replay")
        graph.replay(block=2)
        assert list(y.numpy()) == [2, 2, 1, 1]


@driven_by("PoCL")
def test_more_groups_than_pocl_can_count_are_refused(dev, views):
    y, b = dev.zeros(4, np.int32), dg.GraphBuilder(dev)
    with pytest.raises(dg.ArgumentError, match=str(2**32 - 1)):
        b.add_kernel(views["reverse"], y, y, grid=(2**16, 2**16), block=1)


@pytest.mark.parametrize("ending", ["", "\udc80"], ids=["plain", "not Unicode"])
def test_an_unknown_option_is_named(dev, ending):
    with pytest.raises(dg.CompileError, match="-cl-no-such-option"):
        dev.compile("kernel void k(void) {}", options=[f"-cl-no-such-option{ending}"])


@driven_by("PoCL")  # Other drivers build code for the copy, or refuse it in their own words.
def test_a_value_far_too_large_to_pass_is_refused(dev):
    with pytest.raises(dg.CompileError, match=r"'k' takes 33,554,432 bytes by value"):
        dev.compile("struct S { char bytes[1 << 25]; }; kernel void k(struct S s) {}")


def test_a_macro_that_no_condition_can_test_is_named(dev):
    with pytest.raises(dg.CompileError, match="the value of kernel_exec, which a condition tests"):
        dev.compile("#if kernel_exec\n#endif")


def test_the_device_says_whether_it_has_double(dev, open_rig):
    program = dev.compile("#ifdef cl_khr_fp64\nkernel void k(global double *y) {}\n#endif")
    assert open_rig("loop").device.info.float64 == ("k" in list(program))


def test_a_program_may_have_no_kernels(dev):
    assert list(dev.compile("int f(void) { return 1; }")) == []
