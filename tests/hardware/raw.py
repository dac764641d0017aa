"""Graphs made with cuda-bindings alone: what devgraph is checked and timed against."""

import ctypes

import numpy as np
from cuda.bindings import driver as cu

from tests.gpu.compilers import make_compiler
from tests.gpu.vendors import check

STEP = """
extern "C" __global__ void step(float *x, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += a;
}"""


class Raw:
    """Makes device 0's primary context current on this thread, and loads `STEP`."""

    def __init__(self):
        check(cu.cuInit(0))
        self.context = check(cu.cuDevicePrimaryCtxRetain(0))
        check(cu.cuCtxSetCurrent(self.context))
        self.stream = check(cu.cuStreamCreate(1))
        major, minor = (
            check(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, name), 0))
            for name in (
                "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
                "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
            )
        )
        self.image = make_compiler(f"sm_{major}{minor}").compile(STEP).image
        self.function = check(
            cu.cuModuleGetFunction(check(cu.cuModuleLoadData(self.image)), b"step")
        )

    def zeros(self, count):
        address = int(check(cu.cuMemAlloc(4 * count)))
        check(cu.cuMemsetD32Async(address, 0, count, self.stream))
        return address

    def read(self, address, count, dtype=np.float32):
        host = np.empty(count, dtype)
        check(cu.cuMemcpyDtoHAsync(host.ctypes.data, address, host.nbytes, self.stream))
        self.synchronize()
        return host

    def synchronize(self):
        check(cu.cuStreamSynchronize(self.stream))

    def launch(self, executable):
        check(cu.cuGraphLaunch(executable, self.stream))


class Step:
    """The prebuilt struct of one launch of `STEP`, whose arguments can be changed in place."""

    def __init__(self, raw, address, a, n, grid=1, block=256):
        self.x, self.a, self.n = ctypes.c_uint64(address), ctypes.c_float(a), ctypes.c_int(n)
        self.pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, (self.x, self.a, self.n)))
        self.params = params = cu.CUDA_KERNEL_NODE_PARAMS()
        params.func = raw.function
        params.gridDimX, params.gridDimY, params.gridDimZ = grid, 1, 1
        params.blockDimX, params.blockDimY, params.blockDimZ = block, 1, 1
        params.kernelParams = ctypes.addressof(self.pointers)


def chain(steps):
    """Returns an executable of `steps`, one after another, and their nodes."""
    graph = check(cu.cuGraphCreate(0))
    nodes = []
    for step in steps:
        nodes.append(
            check(cu.cuGraphAddKernelNode(graph, nodes[-1:], len(nodes[-1:]), step.params))
        )
    return check(cu.cuGraphInstantiate(graph, 0)), nodes
