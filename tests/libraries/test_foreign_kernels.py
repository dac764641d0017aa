"""The kernels of the real cuda.core and CuPy. tests/hardware/test_kernels.py has more for a GPU."""

import gc
import subprocess
import sys
import weakref
from contextlib import nullcontext

import numpy as np
import pytest

import devgraph as dg
from tests.gpu.compilers import target_of
from tests.hardware.test_kernels import AXPY, SOURCE, check_axpy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source_program(cuda):
    core = pytest.importorskip("cuda.core")
    if not hasattr(core, "Program"):
        core = pytest.importorskip("cuda.core.experimental")
    return lambda: core.Program(SOURCE, "c++", core.ProgramOptions(arch=target_of(cuda)))


@pytest.fixture
def compiled(source_program):
    return lambda: source_program().compile("cubin", name_expressions=("generic<float>",))


def test_a_cuda_core_kernel_outlives_the_users_objects(cuda, compiled):
    axpy = cuda.load(compiled().get_kernel("axpy"), signatures={"axpy": AXPY})["axpy"]
    check_axpy(cuda, axpy, block=128)


def test_object_code_gives_its_kernels_on_each_device(cuda, second_gpu, compiled):
    code = compiled()
    for gpu in (cuda, second_gpu):
        program = gpu.load(code, signatures={"axpy": AXPY, "generic<float>": AXPY})
        assert list(program) == ["axpy", "generic<float>"]
        check_axpy(gpu, program["generic<float>"], block=128)


def test_cuda_cores_kernels_need_the_right_signatures(cuda, source_program, compiled):
    code = compiled()
    kernel = code.get_kernel("axpy")
    for given, signatures, message in [
        (code, None, "needs a signature"),
        (kernel, None, "exactly one signature"),
        (kernel, {"a": AXPY, "b": AXPY}, "exactly one signature"),
        (kernel, {"axpy": "float *y"}, "has 4 parameters"),
        (code, {"axpy": AXPY.replace("int n", "long n")}, "parameter 3"),
        (source_program(), None, r"compile\("),
    ]:
        with pytest.raises(dg.ArgumentError, match=message):
            cuda.load(given, signatures=signatures)
    with pytest.raises(dg.CompileError, match="could not load kernel 'nothing'"):
        cuda.load(code, signatures={"nothing": AXPY})
    with pytest.raises(dg.UnsupportedError, match="no binary"):
        _ = cuda.load(code, signatures={"axpy": AXPY}).binary
    with pytest.raises(dg.UnsupportedError, match="need a cuda or hip device"):
        dg.device("cpu").load(kernel, signatures={"axpy": AXPY})


def edge_between(gpu, first, second):
    b, x = dg.GraphBuilder(gpu), gpu.zeros(4)
    for kernel in (first, second):
        b.add_kernel(kernel, gpu.zeros(4), x, 1.0, 4, grid=1, block=4)
    return bool(b.build().nodes[1].deps)


def test_kernels_that_may_share_variables_keep_their_order(cuda, compiled):
    code = compiled()
    kernels = [cuda.load(code, signatures={k: AXPY})[k] for k in ("axpy", "generic<float>")]
    assert edge_between(cuda, *kernels)


@pytest.fixture
def cupy(gpu, monkeypatch):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr(cupy.cuda.runtime, "is_hip", gpu.name.startswith("hip"))
    return cupy


@pytest.fixture
def raw_kernel(gpu, standin, cupy, monkeypatch):
    """CuPy's runtime library does not start on a stand-in, so devgraph loads the function."""
    monkeypatch.setattr(cupy.cuda, "Device", nullcontext)

    class Function:
        def __init__(self, code, name):
            self.module = gpu.compile(code, language="cuda")
            self.ptr = self.module[name]._core.info.handle.handle

    class RawKernel(cupy.RawKernel):
        @property
        def kernel(self):
            return Function(self.code, self.name)

    return RawKernel


def test_a_cupy_kernel_is_read_from_its_source_and_kept_alive(gpu, raw_kernel):
    raw = raw_kernel(SOURCE, "axpy")
    alive, axpy = weakref.ref(raw), gpu.load(raw)["axpy"]
    del raw
    assert [param.const for param in axpy.params] == [False, True, False, False]
    check_axpy(gpu, axpy, block=128)
    assert alive()
    del axpy
    for _ in range(2):
        gc.collect()
        gpu.synchronize()
    assert not alive()


def test_cupy_kernels_are_ordered_only_if_their_source_may_have_variables(gpu, raw_kernel):
    for prefix, ordered in [("", False), ("__device__ int calls;", True)]:
        kernels = [gpu.load(raw_kernel(prefix + SOURCE, "axpy"))["axpy"] for _ in range(2)]
        assert edge_between(gpu, *kernels) == ordered


def test_a_cupy_kernel_in_doubt_needs_a_signature(gpu, cupy, raw_kernel):
    raw = raw_kernel("typedef float real;" + SOURCE.replace("float", "real"), "axpy")
    with pytest.raises(dg.ArgumentError, match=r'cannot be read.*signatures=\{"axpy"'):
        gpu.load(raw)
    with pytest.raises(dg.ArgumentError, match="not in signatures="):
        gpu.load(raw, signatures={"other": AXPY})
    with pytest.raises(dg.ArgumentError, match="get_function"):
        gpu.load(cupy.RawModule(code=SOURCE))
    check_axpy(gpu, gpu.load(raw, signatures={"other": "int n", "axpy": AXPY})["axpy"], block=128)


def test_a_cooperative_cupy_kernel_is_launched_as_one(cuda, standin, raw_kernel):
    axpy = cuda.load(raw_kernel(SOURCE, "axpy", enable_cooperative_groups=True))["axpy"]
    y, x = cuda.zeros(4), cuda.asarray(np.ones(4, np.float32))
    with standin.counting() as calls:
        cuda.launch(axpy, y, x, 2.0, 4, grid=1, block=4, shared_bytes=64)
    assert calls["cuLaunchKernelEx"] == 1
    assert list(y.numpy()) == [2] * 4


def test_importing_devgraph_imports_none_of_them():
    code = "import sys, devgraph; assert not {'triton', 'cupy', 'cuda.core'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
