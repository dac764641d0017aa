"""Each way to reach memory is checked, and a kernel with a fault still ends.

Every case is a line of one kernel. It is correct with `bad` at 0, and has a fault with `bad` at 1.
"""

import re

import numpy as np
import pytest

import devgraph as dg

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:kernel .* runs unchecked")]

N, BLOCK = 16, 8
HEAD = """
typedef struct { int id; float w[3]; float tail; } Item;
typedef struct { __global float *data; int step; } Cursor;
typedef struct { float a, b; } Pair;
typedef struct { const float a, rest[1]; } Fixed;
__constant float table[4] = {1, 2, 3, 4};
float get(__global const float *p, int k) { return p[k]; } /* get */
__global float *shift(__global float *p, int k) { return p + k; }
void move(__global float **p, int k) { *p += k; }
float next(Cursor *c) { c->data += c->step; return *c->data; } /* next */
Item make(float v) { Item item = {1, {v, v + 1, v + 2}, v}; return item; }
float total(__local float *t, float v) {
    int l = get_local_id(0);
    t[l] = v;
    for (int s = 4; s; s /= 2) { barrier(CLK_LOCAL_MEM_FENCE); if (l < s) t[l] += t[l + s]; }
    barrier(CLK_LOCAL_MEM_FENCE);
    return t[0];
}
__kernel void k(__global float *y, __global const float *x, __global int *counts,
                __constant float *c, __global float *none, __global float *s,
                __local float *given, int line, int bad) {
    __local float tile[2][4];
    int i = get_global_id(0), l = get_local_id(0);
"""
Y, X, COUNTS, S = (rf"argument {k} \(.*\)" for k in (0, 1, 2, 5))
PAST_Y, PAST_X = f"writes index 16 of {Y}, outside its 16", f"reads index 16 of {X}, outside its 16"
UNWRITTEN = f"of {S}, which is unwritten"

POINTERS = {
    "y[i + bad] = x[i] * 0.3f + y[i];": rf"\(15, 0, 0\) {PAST_Y}",
    "y[i] += 0.7f * x[i - bad];": rf"\(0, 0, 0\) reads index -1 of {X}",
    "y[i] = x[(size_t)i + ((size_t)bad << 40)];": f"reads index {2**40} of {X}",
    "counts[i + bad]++; y[i] = --counts[i];": f"reads index 16 of {COUNTS}",
    "__global float *p = y + i; p += bad; *p++ = 2; p--; y[i] += p - y;": PAST_Y,
    "y += i + bad; *y = 5;": PAST_Y,
    "((__global uchar *)y)[4 * i + 3 + bad] = 63;": PAST_Y,
    "y[i] = (i & 1 ? x : y)[i + bad * (i & 1)];": PAST_X,
    "*shift(y, i + bad) = 3;": PAST_Y,
    "y[i] = get(x, i + bad);": ("get", PAST_X),
    "__global float *p = y; move(&p, i + bad); *p = 4;": PAST_Y,
    "Cursor u = {y + i - 2, 2 + bad}; y[i] = next(&u) + 1;": ("next", f"reads index 16 of {Y}"),
    "__global const float *two[2] = {y, x}; y[i] = two[i > 3][i + bad * (i > 3)];": PAST_X,
    "if (!i) for (__global float *p = y; p < y + 16 + bad; p++) *p = 1;": PAST_Y,
    "__global float *p = y - 100; p[100 + i + bad] = ((ulong)p & 3) + 1;": PAST_Y,
    "y[i] = none || bad ? none[i] : 1;": r"reads index 0 of argument 4 .*empty or None",
    "__global float *p = 0; if (!bad) p = y; p[i] = 2;": "writes through a null pointer",
    "y[i] = i < 15 + bad && x[i + 1] > 4;": PAST_X,
    "y[i] = c[i + bad];": "reads index 16 of argument 3",
    "y[i] = table[i % 4 + bad];": "reads index 4 of the constant array 'table', outside its 4",
    'y[i] = "abc"[i % 4 + bad];': "reads index 4 of a literal",
    "y[i] = (float[]){1, i}[i % 2 + bad];": "reads index 2 of a literal",
    "float a[4] = {0}; a[i % 4 + bad] = 2; y[i] = a[1];": "writes index 4 of the private array 'a'",
    "float a[2][2] = {{1}}, *p = a[0]; y[i] = p[i % 4 + bad];": "index 4 of the private array 'a'",
    "float v = i, *p = &v; y[i] = p[bad];": "reads index 1 of the private .*'v'",
    "Item t = make(i); y[i] = t.w[i % 3 + bad];": r"index 3 of t\.w in .*outside its 3",
    "Item t = make(i); float *p = t.w; y[i] = p[i % 3 + bad];": "outside the member array",
    "y[i] = make(i).w[i % 3 + bad];": "reads index 3 of",
    "if (i < 3 + bad) ((__global Item *)y)[i] = make(i);": r"writes index 16 .*20 bytes",
    "if (i < 3) ((__global Item *)y)[i].w[i + bad] = 7;": r"writes index 3 of y.*\.w in",
    "if (i < 4 + bad) ((__global Cursor *)y)[i].step = i;": f"writes index 18 of {Y}",
    "Fixed f = ((__global const Fixed *)x)[i / 2 + bad]; y[i] = f.a + f.rest[0];": PAST_X,
    "float4 v = 1; v[i % 4 + bad] = 3; y[i] = v.x;": "writes index 4 of",
    "if (i < 4) ((__global float4 *)(y + 4 * bad))[i].wy += (float2)(1, 2);": "reads index 19",
    "if (i < 4 + bad) ((__global float4 *)y)[i] = ((__global float4 *)x)[i % 4].wzyx;": PAST_Y,
    "if (i < 5) vstore3(vload3(i, x + 1 + bad), i, y);": PAST_X,
    "if (i < 2) vstore8(vload8(i, x), i, y + bad);": PAST_Y,
    "y[i] = vload_half(i + 16 + bad, (__global const half *)x);": PAST_X,
    "if (i < 8 + bad) vstorea_half3((float3)(i), i, (__global half *)y);": PAST_Y,
    "atomic_add(counts + i / 2 + 8 + bad, i);": f"writes index 16 of {COUNTS}",
    "atomic_add(y + i / 2 + 8 + bad, 2.0f);": PAST_Y,
    "float v = fract(x[i] / 4, y + i + bad); y[i] += v;": PAST_Y,
    "int e[1]; y[i] = frexp(x[i], e + bad); y[i] += e[0];": "index 1 of the private array 'e'",
    "prefetch(x + 1000, 4); y[i] = x[i + bad];": PAST_X,
    "if (bad) ((__global float *)x)[i] = 0;": f"writes index 0 of {X}, which is read-only",
    "assert(x[i] < 16 - 3 * bad); y[i] = 1;": r"\(13, 0, 0\) fails an assert",
    "s[i] = i; y[i] = s[i + 16 * bad];": f"reads index 16 {UNWRITTEN}",
    "if (!bad) s[i] = 1; s[i] += 2; y[i] = s[i];": f"reads index 0 {UNWRITTEN}",
    "((__global short *)s)[2 * i] = 1; y[i] = ((__global char *)s)[4 * i + 1 + bad];": UNWRITTEN,
    "__global Pair *p = (__global Pair *)s + i; if (!bad) p->a = 1; Pair q = *p; y[i] = q.a;": (
        UNWRITTEN
    ),
    "if (i < 8) { vstore3((float3)(i), 0, s + 4 * i); float3 v = ((__global float3 *)s)[i];"
    " y[i] = v.z + (bad ? s[4 * i + 3] : 0); }": f"reads index 3 {UNWRITTEN}",
    "__global float2 *p = (__global float2 *)s + i; p->y = 2; y[i] = bad ? p->x : p->y;": UNWRITTEN,
    "if (!bad) s[i] = 0; atomic_inc((__global int *)s + i);": UNWRITTEN,
    "int n = i; while (x[n] != 15 + bad) n++; y[i] = n;": PAST_X,
    "int n = i; again: if (x[n++] != 15 + bad) goto again; y[i] = n;": PAST_X,
    "int n = i % 4; do do do n++; while (!x[n + 16 * bad]); while (bad); while (bad); y[i] = n;": (
        f"reads index 17 of {X}"
    ),
}
WAIT = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
BARRIERS = {
    f"given[l + bad] = x[i]; {WAIT} y[i] = given[7 - l];": "writes index 8 of argument 6",
    f"tile[l / 4][l % 4 + bad] = i; {WAIT} y[i] = tile[l % 2][l / 2];": (
        r"\(3, 0, 0\) writes index 4 of tile\[\] in the local array 'tile', outside its 4"
    ),
    # The assert of a lower id fails too, but only because of the read before it.
    f"given[l] = x[i + bad * (i == 15)]; {WAIT} assert(given[7] > 0);": PAST_X,
    "y[i] = total(given, x[i + bad]);": PAST_X,
    "event_t e = async_work_group_copy(given, x + i - l + bad, 8, 0); wait_group_events(1, &e);"
    " y[i] = given[7 - l];": PAST_X,
    f"given[l] = i; {WAIT} event_t e = async_work_group_strided_copy(y + i / 8 + bad, given, 8, 2,"
    " 0); wait_group_events(1, &e);": PAST_Y,
    f"given[l] = 0; {WAIT} while (!given[0]) {{ {WAIT} if (l == 5) given[9 * bad] = 1; {WAIT} }}": (
        "writes index 9 of argument 6"
    ),
    f"for (;;) {{ if (x[1 + 15 * bad]) {{ {WAIT} break; }} }}": PAST_X,
}
SUB_GROUPS = {
    "y[i] = sub_group_reduce_add(x[i + bad]) + x[sub_group_broadcast(i, 0)];": PAST_X,
    "int n = i; while (sub_group_any(x[min(n, 15 + bad)] != 15)) n++; y[i] = n;": PAST_X,
    "__global half *h = (__global half *)y; h[2 * i + 1 + bad] *= (half)2;": f"index 16 of {Y}",
    'if (x[i + bad] < 0) printf("%s %f", "negative", x[i]);': PAST_X,
}


def source_of(cases):
    head = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable" * (cases is SUB_GROUPS) + HEAD
    return head + "else ".join(f"if (line == __LINE__) {{ {case} }}\n" for case in cases) + "}\n"


def line_of(source, text):
    return 1 + next(k for k, line in enumerate(source.splitlines()) if text in line)


@pytest.mark.parametrize("cases", [POINTERS, BARRIERS], ids=["pointers", "barriers"])
def test_each_fault_is_found_and_its_correct_twin_leaves_the_same_bytes(device, cases):
    check_cases(device, cases)


@pytest.mark.devgraph_only(
    where=lambda device: "opencl" not in device.name or "Intel(R) OpenCL" in device.description
)
def test_sub_groups_half_and_printf_are_checked(device):
    check_cases(device, SUB_GROUPS)


def check_cases(dev, cases):
    source = source_of(cases)
    memory, b = dev.empty((3, 3 * N), np.float32), dg.GraphBuilder(dev)
    start = np.tile(np.arange(N, dtype=np.float32), (3, 3))
    y, x, counts = (memory[row][N : 2 * N] for row in range(3))
    args = y, x, counts.view(np.int32), x, None, b.scratch(2 * N), dg.Local(4 * BLOCK)
    line, bad = b.param("line", 0), b.param("bad", 0)
    b.add_kernel(dev.compile(source)["k"], *args, line, bad, grid=N // BLOCK, block=BLOCK)
    graph = b.build()

    def after(run, **values):
        graph._core.apply(values)
        memory.write(start)
        run()
        return memory.numpy().tobytes()

    def check():
        assert graph.check() == []

    for case, expected in cases.items():
        number = line_of(source, case)
        assert after(check, line=number, bad=0) == after(graph.replay), case
        if isinstance(expected, tuple):
            number, expected = line_of(source, f"/* {expected[0]} */"), expected[1]
        with pytest.raises(dg.KernelError) as caught:
            after(check, bad=1)
        assert re.search(f":{number}: work-item .*{expected}", str(caught.value)), case
        left = memory.numpy()
        left[::2, N : 2 * N] = start[::2, N : 2 * N]
        assert left.tobytes() == start.tobytes(), case


@pytest.mark.parametrize(
    "body",
    [
        "*(__global float *)(((ulong)y + 3) & ~3UL) = 1;",
        "union { __global float *p; ulong bits; } u = {y}; *u.p = 1;",
        "__global float *__local p; p = y; *p = 1;",
        "struct S { __global float *p; }; __local struct S s; s = (struct S){y}; *y = 1;",
        "__global float *p = y; *(ulong *)&p += 0; *p = 1;",
    ],
)
def test_a_kernel_whose_pointers_cannot_be_followed_runs_unchecked(body):
    dev = dg.device("cpu")
    kernel, y = dev.compile(f"__kernel void k(__global float *y) {{ {body} }}")["k"], dev.zeros(1)
    assert dg.build(dev, [dg.Kernel(kernel, 1, 1, (y,))]).check() == [0]
    assert y.numpy().tolist() == [1]


NANS = """
typedef struct { int n; float v[2]; } Box;
float load(__global const float *p) { return *p; }
__kernel void k(__global float *y, __global const float *x, float given, int line) {
    __local float shared;
    float zero = x[0], made = zero / zero;
    if (line == __LINE__) y[1] = made; /* bad */
    if (line == __LINE__) y[1] += made; /* bad */
    if (line == __LINE__) shared = made; /* bad */
    if (line == __LINE__) vstore2((float2)(1, made), 0, y); /* bad */
    if (line == __LINE__) vstore_half(made, 0, (__global half *)y); /* bad */
    if (line == __LINE__) atomic_xchg(y, made); /* bad */
    if (line == __LINE__) { Box b = {1, {2, made}}; ((__global Box *)y)[(int)zero] = b; } /* bad */
    if (line == __LINE__) y[1] = isnan(made) ? INFINITY : made;
    if (line == __LINE__) y[1] = load(x + 1) + made;
    if (line == __LINE__) y[1] = vload2(0, x).y;
    if (line == __LINE__) y[1] = as_float(((__global const uint *)x)[1]);
    if (line == __LINE__) { Box b = ((__global const Box *)x)[(int)zero]; y[1] = b.v[0]; }
}
"""


def test_only_a_nan_that_a_work_item_made_is_reported(device):
    dev = device
    x, y = dev.asarray(np.float32([0, np.nan, 0])), dev.zeros(3)
    graph = dg.build(dev, [dg.Kernel(dev.compile(NANS)["k"], 1, 1, (y, x), (0.0, 0))])
    for number, text in enumerate(NANS.splitlines(), 1):
        graph.set_val(0, 1, number)
        graph.set_val(0, 0, 0.0)
        dev.memset(y, 0)
        if "bad" in text:
            with pytest.raises(dg.KernelError, match=f":{number}: .* stores a NaN at index"):
                graph.check(nan=True)
            assert not y.numpy().any()
            graph.set_val(0, 0, np.nan)
        assert graph.check(nan=True) == []
