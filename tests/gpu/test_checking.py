"""Checked replays of CUDA C++, and among other libraries."""

import numpy as np
import pytest

import devgraph as dg

SOURCE = """#include <assert.h>
__device__ int counter;
__global__ void count(int *out) { out[0] = ++counter; }
__global__ void reverse(int *data, int n, int most) {
    extern __shared__ int tile[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = data[i];
    __syncthreads();
    assert(n <= most);
    for (int i = threadIdx.x; i < n; i += blockDim.x) data[i] = tile[n - 1 - i];
}
"""


def test_faults_in_cuda_cpp_leave_the_gpu_usable(gpu):
    program, b = gpu.compile(SOURCE, language="cuda"), dg.GraphBuilder(gpu)
    data, out = gpu.asarray(np.arange(12, dtype=np.int32)), gpu.zeros(1, np.int32)
    b.add_kernel(program["reverse"], data, 10, 10, grid=1, block=4, shared_bytes=40)
    b.add_kernel(program["count"], out, grid=1, block=1)
    graph = b.build()
    assert graph.check() == [1]
    assert data.numpy().tolist() == [*range(9, -1, -1), 10, 11]
    graph.set_val(0, 0, 11)
    with pytest.raises(dg.KernelError, match=r":6: .* writes index 10 of the dynamic shared"):
        graph.check()
    graph.set_val(0, 0, 10)
    graph.set_val(0, 1, 9)
    with pytest.raises(dg.KernelError, match=r":8: work-item \(0, 0, 0\) fails an assert"):
        graph.check()
    graph.set_val(0, 1, 10)
    graph.replay()
    assert out.numpy().tolist() == [2]


def test_a_check_inside_a_capture_is_refused(gpu, host):
    data = gpu.zeros(1, np.int32)
    graph = dg.build(gpu, [dg.Memset(data, 3)])
    with host.stream() as stream, host.capture(stream), gpu.on_stream(stream):
        with pytest.raises(dg.StateError, match="check before or after the capture"):
            graph.check()
        graph.replay()
    assert data.numpy().tolist() == [3]
