"""Integer division that x86 would trap on, which no signal handler may be needed to survive."""

import os
import signal

import numpy as np
import pytest

TYPES = {
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "unsigned": np.uint32,
    "long long": np.int64,
    "unsigned long long": np.uint64,
}
SOURCE = """
template <class T, class Wide> __device__ void divide(T *out, const T *a, const T *b) {
    START;
    int i = threadIdx.x, n = blockDim.x;
    out[i] = Wide(a[i]) / Wide(b[i]);
    out[n + i] = a[i];
    out[n + i] %= Wide(b[i]);
}
#define KERNEL(name, T, Wide) \\
    __global__ void name(T *out, const T *a, const T *b) { divide<T, Wide>(out, a, b); }
KERNEL(wide_int64, long long, __int128)
KERNEL(wide_uint64, unsigned long long, unsigned __int128)
""" + "".join(f"KERNEL({dtype.__name__}, {name}, {name})\n" for name, dtype in TYPES.items())


# The IR holds no lambda, so with one it is the compiler's own division that must be made safe.
@pytest.fixture(scope="module", params=["-O0 -DSTART=[]{}()", "-O3 -g -DSTART=[]{}()", "-DSTART=0"])
def program(cpu, request):
    with pytest.warns(RuntimeWarning, match="NVRTC has no __int128"):
        return cpu.compile(SOURCE, language="cuda", options=request.param.split())


@pytest.fixture(scope="module", autouse=True)
def no_sanitizer():
    if "-fsanitize" in os.environ.get("CXXFLAGS", ""):
        pytest.skip("the sanitizer reports the division")


@pytest.mark.parametrize(
    "name", [*(t.__name__ for t in TYPES.values()), "wide_int64", "wide_uint64"]
)
def test_every_width_survives_and_every_defined_result_is_right(cpu, program, name):
    dtype = np.dtype(name.removeprefix("wide_"))
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [value for value in (low, -7, -2, -1, 0, 1, 2, 7, 100, high) if value >= low]
    pairs = [(a, b) for a in values for b in values]
    out = cpu.zeros((2, len(pairs)), dtype)
    operands = [cpu.asarray(np.array(column, dtype)) for column in zip(*pairs, strict=True)]
    cpu.launch(program[name], out, *operands, grid=1, block=len(pairs))
    for (a, b), found in zip(pairs, out.numpy().T.tolist(), strict=True):
        if b != 0 and (a, b) != (low, -1):
            quotient = abs(a) // abs(b) * (-1 if a * b < 0 else 1)
            assert found == [quotient, a - quotient * b], (a, b)


SETUP = """
import faulthandler, resource, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cpu = dg.device("cpu")

def compile_both():
    body = "{ x[1] = 7 / x[0]; x[2] += 1; }"
    cuda = cpu.compile("__global__ void k(int *x)" + body, language="cuda")
    return cuda["k"], cpu.compile("kernel void k(global int *x)" + body)["k"]

def divide():
    x = cpu.zeros(3, np.int32)
    builder = dg.GraphBuilder(cpu)
    for kernel in kernels:
        cpu.launch(kernel, x, grid=1, block=1)
        builder.add_kernel(kernel, x, grid=1, block=1)
    builder.build().replay()
    print(x.numpy()[2], end=" ", flush=True)
"""


def test_kernels_survive_whatever_is_done_to_the_signal(python):
    script = """
faulthandler.enable()
kernels = compile_both()
for change in (
    faulthandler.disable,
    faulthandler.enable,
    lambda: signal.signal(signal.SIGFPE, lambda *_: print("handled", end=" ")),
    lambda: signal.raise_signal(signal.SIGFPE),
    lambda: signal.signal(signal.SIGFPE, signal.SIG_IGN),
    lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGFPE]),
):
    change()
    divide()
"""
    assert python(SETUP + script) == "4 4 4 handled 4 4 4 "


def test_the_signal_still_ends_a_process_that_has_no_handler(python):
    script = "kernels = compile_both(); divide(); signal.raise_signal(signal.SIGFPE)"
    assert python(SETUP + script, status=-signal.SIGFPE) == "4 "
