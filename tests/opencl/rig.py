"""An OpenCL device at the level of the plugin contract, with a few kernels."""

import ctypes
import struct

import numpy as np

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


class Rig:
    def __init__(self, index, replay):
        self.replay = replay
        self.device = OpenCLBackend(replay).devices()[index]
        self.kernels = self.device.compile(Source(SOURCE)).kernels
        self._addresses, self._execs = [], []
        y = self.zeros(2)
        branches = self.build([Memset(y, b"\0", 1), Memset(y + 1, b"\0", 1)])
        self.has_plan = replay in ("auto", branches.plan_name)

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
