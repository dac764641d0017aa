"""The vendors' own calls, as a host program would make them beside devgraph."""

import contextlib
import ctypes


def check(reply):
    assert not reply[0], reply[0]
    return reply[1] if len(reply) > 1 else None


class Cuda:
    prefix = "cu"
    launch = "cuGraphLaunch"
    update = "cuGraphExecKernelNodeSetParams"
    allocate = "cuMemAlloc"

    def __init__(self):
        from cuda.bindings import driver

        self.api = driver

    def current(self):
        return int(check(self.api.cuCtxGetCurrent()))

    @contextlib.contextmanager
    def using(self, ordinal):
        check(self.api.cuCtxPushCurrent(check(self.api.cuDevicePrimaryCtxRetain(ordinal))))
        try:
            yield
        finally:
            check(self.api.cuCtxPopCurrent())
            check(self.api.cuDevicePrimaryCtxRelease(ordinal))

    @contextlib.contextmanager
    def stream(self):
        with self.using(0):
            stream = check(self.api.cuStreamCreate(1))
            yield int(stream)
            check(self.api.cuStreamDestroy(stream))

    def fill(self, address, value, count, stream):
        check(self.api.cuMemsetD32Async(address, value, count, stream))

    def read(self, host, address, stream):
        check(self.api.cuMemcpyDtoHAsync(host.ctypes.data, address, host.nbytes, stream))
        check(self.api.cuStreamSynchronize(stream))


class Hip:
    prefix = "hip"
    launch = "hipGraphLaunch"
    update = "hipGraphExecKernelNodeSetParams"
    allocate = "hipMalloc"

    def __init__(self):
        from rocm.bindings import hip

        self.api = hip

    def current(self):
        return check(self.api.hipGetDevice())

    @contextlib.contextmanager
    def using(self, ordinal):
        previous = self.current()
        check(self.api.hipSetDevice(ordinal))
        try:
            yield
        finally:
            check(self.api.hipSetDevice(previous))

    @contextlib.contextmanager
    def stream(self):
        with self.using(0):
            stream = check(self.api.hipStreamCreateWithFlags(1))
            yield int(stream)
            check(self.api.hipStreamDestroy(stream))

    def fill(self, address, value, count, stream):
        check(self.api.hipMemsetD32Async(address, value, count, stream))

    def read(self, host, address, stream):
        kind = self.api.hipMemcpyKind.hipMemcpyDeviceToHost
        check(self.api.hipMemcpyAsync(host.ctypes.data, address, host.nbytes, kind, stream))
        check(self.api.hipStreamSynchronize(stream))


VENDORS = {"cuda": Cuda, "hip": Hip}


def address(buffer, stream=-1):
    """A buffer's pointer, as a DLPack consumer on `stream` gets it."""
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = buffer.__dlpack__(stream=stream)
    tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return ctypes.c_uint64.from_address(tensor).value
