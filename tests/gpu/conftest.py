"""These tests need a CUDA or HIP device: a real one, or `tests/drivers/run cuda|hip pytest`."""

import pytest

import devgraph as dg
from tests.drivers import control
from tests.gpu.vendors import VENDORS

KERNELS = """
extern "C" __global__ void add(int *out, const int *in, int step, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i] + step;
}
extern "C" __global__ void bump(int *counter, int step) { *counter += step; }
extern "C" __global__ void mark(int *out) { out[blockIdx.x * blockDim.x + threadIdx.x] += 1; }
extern "C" __global__ void reverse(int *data, int n) {
    extern __shared__ int tile[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = data[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) data[i] = tile[n - 1 - i];
}
"""


@pytest.fixture(scope="session")
def gpus():
    statuses = dg.backends()
    for name in ("cuda", "hip"):
        if statuses[name].available:
            return dg.devices(name)
    pytest.skip(f"cuda: {statuses['cuda'].reason}")


@pytest.fixture(scope="session")
def gpu(gpus):
    return gpus[0]


@pytest.fixture(scope="session")
def vendor(gpu):
    return gpu.name.partition(":")[0]


@pytest.fixture(scope="session")
def host(vendor):
    return VENDORS[vendor]()


@pytest.fixture(scope="session")
def cuda(gpu, vendor):
    if vendor != "cuda":
        pytest.skip("only CUDA has this")
    return gpu


@pytest.fixture(scope="session")
def second_gpu(gpus):
    if len(gpus) < 2:
        pytest.skip("there is one GPU")
    return gpus[1]


@pytest.fixture(scope="session")
def kernels(gpu):
    return gpu.compile(KERNELS, language="cuda")


@pytest.fixture
def standin(gpu):
    """The stand-in driver's controls."""
    return control.active() or pytest.skip("this needs a stand-in driver")


@pytest.fixture(autouse=True)
def no_misuse():
    """Fails a test whose calls a real driver would have let pass, to unknown effect."""
    yield
    if driver := control.active():
        assert not driver.violations()
