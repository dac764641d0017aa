"""Memory and eager calls. Each call has finished when it returns."""

import ctypes
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from devgraph import backend
from devgraph_numpy.graphs import NumpyGraphs
from devgraph_numpy.module import HEADER, NumpyModule

# Device addresses are synthetic: each allocation starts at its own multiple of _SPAN, from
# _FIRST up. Real addresses, which pinned memory has, are all lower.
_FIRST, _SPAN = 1 << 61, 1 << 30


class NumpyDevice(backend.Device):
    info = backend.DeviceInfo(
        description="Python functions on NumPy arrays",
        kind="cpu",
        languages=("python",),
        synchronous=True,
        max_alloc_bytes=_SPAN // 2,
    )

    def __init__(self) -> None:
        self.graphs = NumpyGraphs(self)
        self.memory: dict[int, NDArray[np.uint8]] = {}
        self._addresses = itertools.count(_FIRST, _SPAN)

    def allocate(self, nbytes: int) -> int:
        address = next(self._addresses)
        self.memory[address] = np.full(nbytes, 0xA5, np.uint8)
        return address

    def allocate_pinned(self, nbytes: int) -> int:
        array = np.empty(nbytes + 127, np.uint8)
        address: int = (array.ctypes.data + 127) // 128 * 128
        self.memory[address] = array
        return address

    def free(self, address: int) -> None:
        del self.memory[address]

    def view(self, address: int, nbytes: int = _SPAN) -> NDArray[np.uint8]:
        """Returns the bytes at an address, up to `nbytes` or the end of their allocation."""
        if address < _FIRST:
            return np.asarray((ctypes.c_uint8 * nbytes).from_address(address))
        offset = address % _SPAN
        return self.memory[address - offset][offset : offset + nbytes]

    def upload(self, dest: int, host: NDArray[Any]) -> None:
        self.copy(dest, host.ctypes.data, host.nbytes)

    def download(self, host: NDArray[Any], src: int) -> None:
        self.copy(host.ctypes.data, src, host.nbytes)

    def copy(self, dest: int, src: int, nbytes: int) -> None:
        self.view(dest, nbytes)[:] = self.view(src, nbytes)

    def fill(self, dest: int, pattern: bytes, repeats: int) -> None:
        self.view(dest, len(pattern) * repeats)[:] = np.frombuffer(pattern * repeats, np.uint8)

    def compile(self, source: backend.Source) -> backend.Module:
        return NumpyModule(source.text, source.name)

    def load(self, image: bytes, signatures: backend.Signatures) -> backend.Module:
        if not image.startswith(HEADER):
            raise backend.CompileError("the binary is not for this version of the numpy backend")
        return NumpyModule(image.removeprefix(HEADER).decode(), "<binary>")

    def launch(self, kernel: backend.Kernel) -> None:
        function, params = kernel.handle
        bufs, vals = iter(kernel.bufs), iter(kernel.vals)
        args = [self._argument(p, next(bufs if p.kind == "buffer" else vals)) for p in params]
        try:
            function(kernel.grid, kernel.block, *args)
        except Exception as error:
            raise backend.DeviceError(f"{function.__name__}: {error!r}") from error

    def _argument(self, param: backend.Param, value: Any) -> Any:
        dtype = np.dtype(param.dtype or np.uint8)
        if param.kind == "value":
            array = np.frombuffer(value, dtype)
            return array[0] if param.dtype and param.lanes == 1 else array
        if param.kind == "buffer" and not value:
            return None
        data = np.empty(value, np.uint8) if param.kind == "local" else self.view(value)
        return np.frombuffer(data.data, dtype, len(data) // dtype.itemsize)

    def fence(self) -> backend.Fence:
        return backend.HostFence()
