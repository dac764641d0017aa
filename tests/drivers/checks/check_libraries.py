"""CUDA's libraries, whose kernels belong to no context."""

from tests.drivers.checks.fixtures import on_cuda, real, refused

pytestmark = on_cuda


def test_a_kernel_has_a_function_in_each_context(gpu, program):
    library = gpu.LibraryLoadData(program.image, [], [], 0, [], [], 0)
    put, functions = gpu.LibraryGetKernel(library, b"put"), set()
    assert (gpu.KernelGetName(put), gpu.KernelGetParamInfo(put, 2)) == (b"put", [12, 4])
    with refused("no such parameter", 1):
        gpu.KernelGetParamInfo(put, 3)
    with refused("no such kernel", 500):
        gpu.LibraryGetKernel(library, b"absent")
    for index in range(len(gpu.contexts)):
        gpu.select(index)
        x, function = gpu.upload([0, 0]), gpu.KernelGetFunction(put)
        gpu.launch(function, x, 0, 5)
        gpu.launch(int(put), x, 1, 6)
        assert (gpu.FuncGetName(function), gpu.read(x, 2)) == (b"put", [5, 6])
        functions.add(int(function))
    assert len(functions) == len(gpu.contexts)
    gpu.LibraryUnload(library)
    if not real:
        with refused("not a live handle"):
            gpu.launch(function, x, 0, 5)
