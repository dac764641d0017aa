"""Lazy arrays of float16 and bfloat16, to and from PyTorch and JAX on `cpu`."""

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from tests.lazy.checks import NARROW, assert_same_bits, sample

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("dtype", NARROW, ids=str)]


@pytest.fixture(scope="module")
def cpu():
    return dg.device("cpu")


def test_pytorchs_tensors_come_in_and_go_out(cpu, dtype):
    torch = pytest.importorskip("torch")
    host = sample((4, 6), dtype)
    tensor = torch.tensor(host.astype("f4")).to(getattr(torch, dtype.name))
    for convert in (lazy.asarray, lazy.from_dlpack):
        assert_same_bits(convert(tensor.T[::2], device=cpu), host.T[::2])
        shared = torch.from_dlpack(convert(tensor, device=cpu, copy=False))
        assert (shared.dtype, shared.data_ptr()) == (tensor.dtype, tensor.data_ptr())
    x = lazy.asarray(host, device=cpu)
    assert torch.equal(torch.from_dlpack(x * tensor), tensor * tensor)
    assert_same_bits(lazy.compile(lazy.multiply)(x, tensor), host * host)
    assert torch.equal(torch.from_dlpack(cpu.asarray(host)), tensor)
    buffer = cpu.from_dlpack(tensor)
    assert buffer.dtype == (dtype if dtype == np.float16 else np.uint16)
    assert_same_bits(buffer.view(dtype).numpy(), host)


def test_jaxs_arrays_come_in_and_go_out(cpu, dtype):
    jax = pytest.importorskip("jax")
    host = sample((4, 6), dtype)
    array = jax.device_put(host, jax.devices("cpu")[0])
    for convert in (lazy.asarray, lazy.from_dlpack):
        assert_same_bits(convert(array, device=cpu), host)
        shared = convert(array, device=cpu, copy=False)
        assert_same_bits(shared, host)
        address = np.from_dlpack(shared.buffer.view(np.uint16)).ctypes.data
        assert address == array.unsafe_buffer_pointer()
    x = lazy.asarray(host, device=cpu)
    assert_same_bits(jax.numpy.from_dlpack(x * array), array * array)
    assert_same_bits(lazy.compile(lazy.multiply)(x, array), host * host)


def test_a_negated_view_is_not_taken_with_the_wrong_sign(cpu, dtype):
    torch = pytest.importorskip("torch")
    view = torch._neg_view(torch.ones(2, dtype=getattr(torch, dtype.name)))
    for convert in (lazy.asarray, lazy.from_dlpack):
        for copy in (None, False):
            with pytest.raises(dg.ArgumentError, match="resolve_neg"):
                convert(view, device=cpu, copy=copy)
