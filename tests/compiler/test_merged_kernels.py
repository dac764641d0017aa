"""Odd kernels give the same bytes merged, or stay apart with a reason."""

import re
from collections import Counter

import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import Source
from devgraph.compiler.ir.types import Refusal
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.cxx.target import Target
from devgraph.compiler.write.cxx.writer import CxxWriter
from devgraph.compiler.write.merged import write_merged
from devgraph.runtime import merging
from devgraph.testing.conformance.support import each_form, merging_for

pytestmark = pytest.mark.slow
ROW = 256

OPENCL = """
#define WAIT barrier(CLK_LOCAL_MEM_FENCE)
float next(int *seed) { return ++*seed * 0.37f; }
float dg_main(float v) { return v + 1; }
float dg_apart_dg_main(float v) { return v * 2; }
float dg_fast(float v) { return v - 3; }
int dg_bound0(int v) { return v; }
float mirrored(local float *s, float v) {
    WAIT; s[get_local_id(0)] = v; WAIT;
    return s[15 - get_local_id(0)];
}
"""
OPENCL_KERNEL = """kernel void k{}(global float *y, global const float *x, float a, int n) {{
    int i = get_global_id(0); {}
}}
"""
OPENCL_BODIES = [
    # The reader puts operands with effects in order, and must leave each product with its sum.
    "int s = i; y[i] = next(&s) * a + x[i];",
    "int s = i; y[i] = a * x[i] - next(&s);",
    "int s = i; y[i] = -(next(&s) * a) + next(&s);",
    "int s = i; y[i] = x[s++] * a + y[i];",
    "local float s[16]; y[i] = mirrored(s, x[i]) * a + y[i];",
    "local float s[16]; y += i; n += i; float v = mirrored(s, x[i]); if (i) *y = v + n;",
    "if (i < n) y[i] = dg_main(x[i]) + dg_apart_dg_main(a) + dg_fast(a) + dg_bound0(n);",
    'constant char *text = "abc"; y[i] = text[i % 3];',
    "if ((uint)i - 9u < (uint)-n) y[i] = x[i + 3u];",
    "if ((long)((uint)i - n) >= 7 && i != 40) y[i] += 1;",
    "if (i < n && 64 / n > i) y[i] = 2; else y[i] = 3;",
    "switch (i & 3) { case 0: y[i] = 1; case 1: y[i] += 2; break; default: return; } y[i] *= a;",
]

CUDA = """
__constant__ const float table[3] = {1.5f, 2.5f, 3.5f};
template <class T> __device__ T twice(T v) { return v + v; }
"""
CUDA_KERNEL = """extern "C" __global__ void k{}(
        float *__restrict__ y, const float *__restrict__ x, float a, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x, l = threadIdx.x; {}
}}
"""
CUDA_BODIES = [
    "y[i] = a * __ldg(x + i) + y[i];",
    "float t = a * x[i]; if (n > 3) y[i] += t; else y[i] -= t;",
    "int s = i; y[i] = a * x[s++] + x[s];",
    "for (; i < 2 * n; i += blockDim.x * gridDim.x) y[i] = a * (x[i] + a);",
    "y[i] = twice(x[i]) * table[i % 3] + sqrtf(a) / fmaxf(x[i], 1);",
    "__shared__ float s[16]; s[l] = x[i]; __syncthreads(); y[i] = a * a + s[15 - l];",
    "__shared__ float s[16]; s[l] = a * x[i]; __syncthreads(); y[i] = s[l ^ 1] + s[l];",
]


def compiled(device, language, bodies, **options):
    head, kernel = (CUDA, CUDA_KERNEL) if language == "cuda" else (OPENCL, OPENCL_KERNEL)
    if language not in device.languages:
        pytest.skip(f"needs a device that compiles {language}")
    text = head + "".join(kernel.format(*each) for each in enumerate(bodies))
    program = device.compile(text, language=language, **options)
    return [program[f"k{number}"] for number in range(len(bodies))]


def replayed(device, kernels, merge):
    """Gives each launch a row of its own."""
    launches = [(kernel, n) for kernel in kernels for n in (0, 5, 63, -20)]
    random = np.random.default_rng(0)
    x = device.asarray(random.random(ROW, np.float32))
    y = device.asarray(random.random((len(launches), ROW), np.float32))
    b = dg.GraphBuilder(device)
    for row, (kernel, n) in enumerate(launches):
        b.add_kernel(kernel, y[row], x, 1.7, n, grid=4, block=16)
    graph = b.build(merge=merge)
    graph.replay()
    return graph.stats.dispatches, y.numpy().view(np.uint32)


@pytest.fixture
def dev(device, monkeypatch):
    """Every launch here counts as small."""
    if "llvmpipe" in device.description:
        pytest.skip("nothing merges on llvmpipe")
    usual = merging.form_for
    monkeypatch.setattr(
        "devgraph.engine.passes.merging.plans.form_for",
        lambda info: usual(info)._replace(small_ns=10**6),
    )
    return device


@each_form
@pytest.mark.parametrize("language", ["opencl", "cuda"])
def test_odd_kernels_merge_with_the_same_bits(dev, form, language):
    kernels = compiled(dev, language, CUDA_BODIES if language == "cuda" else OPENCL_BODIES)
    with merging_for(dev, form):
        dispatches, merged = replayed(dev, kernels, True)
    assert dispatches == 1
    np.testing.assert_array_equal(merged, replayed(dev, kernels, False)[1])


def test_a_launch_that_is_edited_to_have_no_rows_does_nothing(dev):
    (kernel,) = compiled(dev, "opencl", ["y[i] += 1;"])
    y, b = dev.zeros(8, np.float32), dg.GraphBuilder(dev)
    for _ in range(2):
        b.add_kernel(kernel, y, y, 0.0, 0, grid=1, block=8)
    graph = b.build(merge=True)
    for grid in (1, (1, 0, 1), (1, 1, 0)):
        graph.set_launch_dims(0, grid=grid, block=8)
        graph.replay()
    assert (graph.stats.dispatches, y.numpy().tolist()) == (1, [4] * 8)


APART_ON_GPUS = {
    "y[i] = __expf(x[i]);": "__expf",
    "y[i] = rsqrtf(x[i]);": "rsqrtf",
    "y[i] = pow(x[i], n);": "pow",
    "y[i] = __fdividef(x[i], a);": "__fdividef",
    "float s, c; sincosf(x[i], &s, &c); y[i] = s + c;": "sincosf",
    "\n#pragma unroll 1\nfor (int k = 0; k < 4; k++) y[i] += k * 0.1f;": "#pragma unroll",
    "y[i] = x[i] * a; y[i] += x[i];": "stores a product",
    "for (int k = 0; k < n; k++) y[k] = (y[k - 1] + a) * a;": "stores a product",
    "float t = a * x[i]; __syncthreads(); y[i] = twice(-t);": "stores a product",
    "__shared__ float s[16]; s[l] = a * x[i]; y[i] = s[l] + a;": "stores a product",
}


def reason(dev, kernel):
    try:
        with merging_for(dev, "gpu"):
            merging.piece_of(kernel._core).functions(merging.form_for(dev._core.info))
    except Refusal as refusal:
        return str(refusal)
    return ""


def test_what_a_gpu_would_round_differently_stays_apart(dev):
    for kernel, why in zip(
        compiled(dev, "cuda", APART_ON_GPUS), APART_ON_GPUS.values(), strict=True
    ):
        assert why in reason(dev, kernel)


def test_a_stored_product_merges_where_nothing_is_fused(dev):
    body = "float t = a * x[i]; WAIT; y[i] += t;"
    text = OPENCL + OPENCL_KERNEL.format(0, body)
    assert "stores a product" in reason(dev, dev.compile(text)["k0"])
    assert not reason(dev, dev.compile("#pragma OPENCL FP_CONTRACT OFF\n" + text)["k0"])


def test_a_size_along_an_unknown_axis_stays_apart(dev):
    (kernel,) = compiled(dev, "opencl", ["y[i] = get_local_size(n);"])
    assert "axis" in reason(dev, kernel)


def instructions(text):
    """Counts those on real numbers, and the loads that do not see other steps' stores."""
    from cuda.bindings import nvrtc

    from devgraph_cuda.compiler import Nvrtc

    ptx = Nvrtc(nvrtc, 80).compile(text, ["--gpu-architecture=compute_80"]).image.decode()
    found = re.findall(r"\b(?:fma|mul|add|sub|div|sqrt|rcp|max)\.[\w.]*f32|ld\.global\.nc", ptx)
    return Counter(found)


@pytest.mark.devgraph_only(where=lambda device: device.name.startswith("cuda"), needs="NVRTC")
def test_nvrtc_fuses_the_same_products_in_a_merged_kernel(dev):
    form = merging.form_for(dev._core.info)
    for body, kernel in zip(CUDA_BODIES, compiled(dev, "cuda", CUDA_BODIES), strict=True):
        text = write_merged(
            [(merging.piece_of(kernel._core).functions(form), True)], form.width, 4, 4
        )
        own = instructions(CUDA + CUDA_KERNEL.format(0, body))
        assert own.pop("ld.global.nc")
        assert instructions(CxxWriter(read_unit(Source(text)), Target.GPU).program()) == own, body
