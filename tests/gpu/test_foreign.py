"""Binaries that devgraph did not make."""

import struct

import numpy as np
import pytest

import devgraph as dg
from tests.gpu.compilers import make_compiler, target_of

SOURCE = """
__constant__ float bias;
extern "C" __global__ void axpy(float *y, const float *x, float a, int n) {
    if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x] + bias;
}
__global__ void clear(float *y) { y[threadIdx.x] = 0; }
"""
AXPY = "float *y, const float *x, float a, int n"


def bundle(entries):
    """What `hipcc --genco` writes."""
    head = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    body = b""
    for name, code in entries.items():
        head += struct.pack("<3Q", 4096 + len(body), len(code), len(name)) + name.encode()
        body += code
    return head.ljust(4096, b"\0") + body


@pytest.fixture(scope="module")
def target(gpu):
    return target_of(gpu)


@pytest.fixture(scope="module")
def images(vendor, target):
    compiler = make_compiler(target)
    native = compiler.compile(SOURCE).image
    if vendor == "cuda":
        virtual = f"--gpu-architecture={target.replace('sm', 'compute')}"
        return {"elf": native, "other": compiler.compile(SOURCE, [virtual]).image.rstrip(b"\0")}
    entries = {
        "host-x86_64-unknown-linux--": b"",
        "hipv4-amdgcn-amd-amdhsa--gfx803": b"not this one",
        f"hipv4-amdgcn-amd-amdhsa--{target}": native,
    }
    return {"elf": native, "other": bundle(entries)}


@pytest.fixture(params=["elf", "other"], ids=["elf", "ptx or bundle"])
def image(images, request):
    return images[request.param]


def test_it_runs_with_signatures_and_can_be_stored(gpu, image):
    first = gpu.load(image, signatures={"axpy": AXPY, "clear": "float *y"})
    for program in (first, gpu.load(first.binary)):
        x, y = gpu.asarray(np.float32([1, 2, 3])), gpu.asarray(np.float32([9, 9, 9]))
        b = dg.GraphBuilder(gpu)
        b.add_kernel(program["clear"], y, grid=1, block=3)
        constants = {"bias": np.float32(0.5)}
        b.add_kernel(program["axpy"], y, x, 2.0, 2, grid=1, block=3, constants=constants)
        b.build().replay()
        assert y.numpy().tolist() == [2.5, 4.5, 0]


def test_without_signatures_the_error_lists_the_kernels(gpu, image):
    with pytest.raises(dg.ArgumentError, match=r"signatures=.*axpy.*clear"):
        gpu.load(image)


@pytest.mark.parametrize(
    ("signatures", "message"),
    [
        ({"axpi": AXPY}, r"no kernel 'axpi'.*axpy"),
        ({"axpy": "float *y, const float *x, float a"}, r"4 parameters.*has 3"),
        ({"axpy": "float *y, const float *x, double a, int n"}, r"parameter 2.*4-byte.*double"),
        ({"axpy": "float *y, const float *x, float a, int *n"}, r"parameter 3.*int\*"),
    ],
)
def test_a_signature_that_contradicts_the_image_is_refused(gpu, image, signatures, message):
    with pytest.raises(dg.ArgumentError, match=message):
        gpu.load(image, signatures=signatures)


def test_a_truncated_or_unknown_image_never_reaches_the_driver(gpu, images):
    elf = images["elf"]
    for image in (elf[:10], elf[:200], elf[: len(elf) // 2], elf[:-8], b"", b"\x01\x02 garbage"):
        with pytest.raises(dg.CompileError):
            gpu.load(image, signatures={"axpy": AXPY})


def test_an_image_for_another_gpu_is_a_compile_error(gpu, vendor, target):
    others = ["sm_80", "sm_90"] if vendor == "cuda" else ["gfx942", "gfx1100"]
    other = next(arch for arch in others if arch[:4] != target[:4])
    with pytest.raises(dg.CompileError, match=r"(?i)no_?binary|invalid"):
        gpu.load(make_compiler(other).compile(SOURCE).image, signatures={"axpy": AXPY})
