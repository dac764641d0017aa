"""An OpenCL device at the level of the plugin contract, with a few kernels."""

import ctypes
import struct

import numpy as np
import pytest

from devgraph.backend import Kernel, Memset, Source
from devgraph_opencl import OpenCLBackend

SOURCE = """
__kernel void mix_in(__global uchar *y, __global const uchar *x, uint k, __local uchar *room) {
    size_t i = get_global_id(0);
    y[i] = y[i] * 3 + (x ? x[i] : 7) + k;
}
__kernel void spin(__global uint *y, uint rounds) {
    uint value = *y;
    for (uint i = 0; i < rounds; i++) value = value * value + 1;
    *y = value;
}
__kernel void await_flag(__global uchar *seen, volatile __global uchar *flag) {
    for (ulong i = 0; i < 20000000000 && !*flag; i++) {}
    *seen = *flag;
}
"""
ONE = (1, 1, 1)
uint = struct.Struct("I").pack
SUBMITTERS = ("loop", "gated", "lanes", "command_buffer")
only = pytest.mark.devgraph_only
# Oclgrind has done all the work by the time that a wait starts, and llvmpipe cuts loops short.
RUNS_LONG = only(
    where=lambda device: not any(d in device.description for d in ("Oclgrind", "llvmpipe"))
)


def index_of(device):
    return int(device.name.partition(":")[2])


def binding_of(device):
    """Returns pyopencl's object for one of devgraph's devices."""
    return device._core.queue.driver._device


def has_timer(device):
    return binding_of(device).profiling_timer_resolution > 0


def submitters_of(device):
    """Returns the ways in which a device should be able to replay a small graph with branches."""
    from devgraph_opencl import drivers
    from devgraph_opencl.run import command_buffers

    binding = binding_of(device)
    possible = {
        "gated": drivers.has_worker_threads(binding),
        "lanes": drivers.is_cpu(binding) and binding.max_compute_units > 1,
        "command_buffer": command_buffers.has_command_buffers(binding),
    }
    return {submitter for submitter in SUBMITTERS if possible.get(submitter, True)}


def driven_by(*drivers, needs=None):
    """Keeps a test to the devices whose description names one of these drivers."""
    return only(where=lambda device: any(d in device.description for d in drivers), needs=needs)


class Rig:
    def __init__(self, index, replay):
        self.replay = replay
        self.device = OpenCLBackend(replay).devices()[index]
        self.kernels = self.device.compile(Source(SOURCE)).kernels
        self._addresses, self._execs = [], []
        y = self.zeros(2)
        branches = self.build([Memset(y, b"\0", 1), Memset(y + 1, b"\0", 1)])
        assert replay in ("auto", branches.submitter_name)

    def zeros(self, nbytes):
        return self.buffer(np.zeros(nbytes, np.uint8))

    def buffer(self, data):
        self._addresses.append(self.device.allocate(data.nbytes))
        self.device.upload(self._addresses[-1], data)
        return self._addresses[-1]

    def pinned(self, nbytes):
        """Returns the address and a live view."""
        self._addresses.append(address := self.device.allocate_pinned(nbytes))
        return address, np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))

    def read(self, address, count, dtype=np.uint8):
        self.device.download(data := np.empty(count, dtype), address)
        return data

    def build(self, nodes):
        self._execs.append(self.device.graphs.build(nodes))
        return self._execs[-1]

    def mix_in(self, y, x, k, count, deps=(), room=0):
        handle = self.kernels["mix_in"].handle
        return Kernel(handle, (count, 1, 1), ONE, (y, x), (uint(k), room), deps)

    def spin(self, y, rounds, deps=()):
        return Kernel(self.kernels["spin"].handle, ONE, ONE, (y,), (uint(rounds),), deps)

    def release(self):
        self.device.fence().wait()
        while self._execs:
            self._execs.pop().close()
        while self._addresses:
            self.device.free(self._addresses.pop())
