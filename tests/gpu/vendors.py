"""The vendors' own calls, as a host program would make them beside devgraph."""

import contextlib
import ctypes
import functools
import types

import devgraph as dg


def check(reply):
    assert not reply[0], repr(reply[0])
    return reply[1] if len(reply) > 1 else None


class Host:
    """What the two vendors spell alike."""

    def call(self, name, *args):
        return check(getattr(self.api, self.prefix + name)(*args))

    @contextlib.contextmanager
    def stream(self, blocking=False):
        with self.using(0):
            stream = self.call(self.create_stream, 0 if blocking else 1)
            yield int(stream)
            self.call("StreamDestroy", stream)

    def order(self, first, then):
        """Makes one stream follow another, as a DLPack producer does for its consumer."""
        event = self.call(self.create_event, 2)
        self.call("EventRecord", event, first)
        self.call("StreamWaitEvent", then, event, 0)
        self.call("EventDestroy", event)

    @contextlib.contextmanager
    def recording(self, stream, graphs):
        """Captures the block in the strictest mode. The exit stack `graphs` destroys the result."""
        result = types.SimpleNamespace()
        self.call("StreamBeginCapture", stream, self.global_mode)
        try:
            yield result
        finally:
            result.handle = self.call("StreamEndCapture", stream)
        graphs.callback(self.call, "GraphDestroy", result.handle)

    def replay(self, graph, stream):
        executable = self.call(self.instantiate, graph, 0)
        self.call("GraphLaunch", executable, stream)
        self.call("StreamSynchronize", stream)
        self.call("GraphExecDestroy", executable)

    @contextlib.contextmanager
    def capture(self, stream):
        """Captures the block, checks that all went well, and replays it."""
        with contextlib.ExitStack() as graphs:
            with self.recording(stream, graphs) as result:
                yield
            self.replay(result.handle, stream)


class Cuda(Host):
    prefix = "cu"
    launch = "cuGraphLaunch"
    update = "cuGraphExecKernelNodeSetParams"
    allocate, free = "cuMemAlloc", "cuMemFree"
    create_stream, create_event, instantiate = "StreamCreate", "EventCreate", "GraphInstantiate"

    def __init__(self):
        from cuda.bindings import driver

        self.api = driver
        self.global_mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL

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

    def use_pool(self, stream):
        self.call("MemFreeAsync", self.call("MemAllocAsync", 64, stream), stream)

    def fill(self, address, value, count, stream):
        check(self.api.cuMemsetD32Async(address, value, count, stream))

    def read(self, host, address, stream):
        check(self.api.cuMemcpyDtoHAsync(host.ctypes.data, address, host.nbytes, stream))
        check(self.api.cuStreamSynchronize(stream))


class Hip(Host):
    prefix = "hip"
    launch = "hipGraphLaunch"
    update = "hipGraphExecKernelNodeSetParams"
    allocate, free = "hipMalloc", "hipFree"
    create_stream, create_event = "StreamCreateWithFlags", "EventCreateWithFlags"
    instantiate = "GraphInstantiateWithFlags"

    def __init__(self):
        from rocm.bindings import hip

        self.api = hip
        self.global_mode = hip.hipStreamCaptureMode.hipStreamCaptureModeGlobal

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

    def use_pool(self, stream):
        self.call("FreeAsync", self.call("MallocAsync", 64, stream), stream)

    def fill(self, address, value, count, stream):
        check(self.api.hipMemsetD32Async(address, value, count, stream))

    def read(self, host, address, stream):
        kind = self.api.hipMemcpyKind.hipMemcpyDeviceToHost
        check(self.api.hipMemcpyAsync(host.ctypes.data, address, host.nbytes, kind, stream))
        check(self.api.hipStreamSynchronize(stream))


VENDORS = {"cuda": Cuda, "hip": Hip}


@functools.cache
def vendor_in_use():
    """The backend whose GPUs the tests run on, or None."""
    statuses = dg.backends()
    return next((name for name in VENDORS if statuses[name].available), None)


def address(buffer, stream=-1):
    """A buffer's pointer, as a DLPack consumer on `stream` gets it."""
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = buffer.__dlpack__(stream=stream)
    tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return ctypes.c_uint64.from_address(tensor).value
