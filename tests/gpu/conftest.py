"""These tests need a CUDA or HIP device: a real one, or `tests/drivers/run cuda|hip pytest`."""

import pytest

import devgraph as dg
from tests.drivers import control
from tests.gpu.vendors import VENDORS, vendor_in_use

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
# A test that uses one of these fixtures is left out of a run where the fixture's condition fails.
APPLIES = {
    "gpus": lambda: vendor_in_use() is not None,
    "cuda": lambda: vendor_in_use() == "cuda",
    "hip": lambda: vendor_in_use() == "hip",
    "standin": lambda: control.active() is not None,
}
_NO_GPU_REPORTED = pytest.StashKey[bool]()


def pytest_itemcollected(item):
    if "gpus" in item.fixturenames and _NO_GPU_REPORTED not in item.config.stash:
        # One skip speaks for all the tests that a machine with no GPU leaves out.
        item.config.stash[_NO_GPU_REPORTED] = True
        needs = "a GPU, or tests/drivers/run, as do most of tests/gpu"
        item.add_marker(pytest.mark.devgraph_only(where=APPLIES["gpus"], needs=needs))
    for fixture, applies in APPLIES.items():
        if fixture in item.fixturenames:
            item.add_marker(pytest.mark.devgraph_only(where=applies), append=False)


@pytest.fixture(scope="session")
def gpus():
    return dg.devices(vendor_in_use())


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
def cuda(gpu):
    return gpu


@pytest.fixture(scope="session")
def native(cuda):
    """A GPU whose driver runs loops and branches itself."""
    if not cuda._core.queue.driver.graphs.supports_control:
        pytest.skip("conditional nodes need a driver for CUDA 12.4")
    return cuda


@pytest.fixture(scope="session")
def hip(gpu):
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
    """The stand-in driver's controls. No release is left over to show among a test's calls."""
    while gpu._core.queue.pending:
        gpu.synchronize()
    return control.active()


@pytest.fixture(autouse=True)
def no_misuse():
    """Fails a test whose calls a real driver would have let pass, to unknown effect."""
    yield
    if driver := control.active():
        assert not driver.violations()
