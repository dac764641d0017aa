"""The OpenCL C API, from the loader that pyopencl uses, so that handles pass between the two."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import NamedTuple

import pyopencl as cl
from pyopencl import _cl as extension

from devgraph.backend import DeviceError, Error, OutOfMemoryError

# Except on Windows, a look-up in pyopencl's extension goes on to the libraries that it links to.
_LOADER = ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else extension.__file__)
_WORD = ctypes.c_uint64
_Result = type[ctypes.c_int32] | type[ctypes.c_uint64]


class OpenCLContext(NamedTuple):
    """pyopencl's device, and the `cl_context` that devgraph has made for it."""

    device: cl.Device
    handle: int


def function(address: int, arity: int, result: _Result = ctypes.c_int32) -> Callable[..., int]:
    """Returns a callable whose arguments are ints or ctypes memory. It releases the GIL."""
    return ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * arity)(address)


def _address(name: str) -> int:
    return ctypes.cast(getattr(_LOADER, name), ctypes.c_void_p).value or 0


def _checked(name: str, arity: int) -> Callable[..., None]:
    call = function(_address(name), arity)

    def checked(*args: object) -> None:
        if status := call(*args):
            raise failure(status, name)

    return checked


def maker(name: str, arity: int, address: int | None = None) -> Callable[..., int]:
    """Wraps a call that returns a handle and takes a status pointer after `arity` arguments."""
    call = function(address or _address(name), arity + 1, _WORD)

    def make(*args: object) -> int:
        status = ctypes.c_int32()
        handle = call(*args, ctypes.byref(status))
        if status.value:
            raise failure(status.value, name)
        return handle

    return make


def status_name(status: int) -> str:
    try:
        return f"CL_{cl.status_code.to_string(status)}"
    except ValueError:
        return f"OpenCL error {status}"


def failure(status: int, what: str) -> Error:
    """Returns the error for a driver's status, for the caller to raise."""
    no_memory = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
    kind = OutOfMemoryError if status in no_memory else DeviceError
    return kind(f"{what} failed with {status_name(status)}")


def tape_failure(failed: tuple[int, int], what: str) -> Error:
    """Like `failure`, for the row and status that a tape's runner returns when a call fails."""
    _, status = failed
    return failure(status, what)


def command_failure(state: int, what: str) -> Error:
    """Like `failure`, for an event. PoCL uses -1 for any failure, not for a missing device."""
    if state == -1:
        return DeviceError(f"{what} failed with status -1; POCL_DEBUG=err makes PoCL say why")
    return failure(state, what)


def query(getter: Callable[..., None], *args: int) -> bytes:
    """Returns the answer of a `clGet...Info` call, whose last three arguments are left out."""
    size = ctypes.c_size_t()
    getter(*args, 0, None, ctypes.byref(size))
    answer = ctypes.create_string_buffer(size.value)
    getter(*args, size.value, answer, None)
    return answer.raw


def query_text(getter: Callable[..., None], *args: int) -> str:
    return query(getter, *args).rstrip(b"\0").decode(errors="replace")


def query_int(getter: Callable[..., None], *args: int) -> int:
    return int.from_bytes(query(getter, *args), sys.byteorder)


# Addresses, for tapes.
BARRIER = _address("clEnqueueBarrierWithWaitList")
COPY = _address("clEnqueueCopyBuffer")
CREATE_USER_EVENT = _address("clCreateUserEvent")
EVENT_INFO = _address("clGetEventInfo")
EVENT_TIME = _address("clGetEventProfilingInfo")
FILL = _address("clEnqueueFillBuffer")
FLUSH = _address("clFlush")
LAUNCH = _address("clEnqueueNDRangeKernel")
MARKER = _address("clEnqueueMarkerWithWaitList")
READ = _address("clEnqueueReadBuffer")
RELEASE_EVENT = _address("clReleaseEvent")
SET_ARG = _address("clSetKernelArg")
SET_USER_EVENT = _address("clSetUserEventStatus")
WRITE = _address("clEnqueueWriteBuffer")

create_buffer = maker("clCreateBuffer", 4)
create_kernel = maker("clCreateKernel", 2)
create_program_with_binary = maker("clCreateProgramWithBinary", 6)
create_program_with_source = maker("clCreateProgramWithSource", 4)
map_buffer = maker("clEnqueueMapBuffer", 9)

build_info = _checked("clGetProgramBuildInfo", 6)
copy = _checked("clEnqueueCopyBuffer", 9)
device_info = _checked("clGetDeviceInfo", 5)
event_info = _checked("clGetEventInfo", 5)
fill = _checked("clEnqueueFillBuffer", 9)
finish = _checked("clFinish", 1)
flush = _checked("clFlush", 1)
group_info = _checked("clGetKernelWorkGroupInfo", 6)
marker = _checked("clEnqueueMarkerWithWaitList", 4)
param_info = _checked("clGetKernelArgInfo", 6)
program_info = _checked("clGetProgramInfo", 5)
read = _checked("clEnqueueReadBuffer", 9)
release_buffer = _checked("clReleaseMemObject", 1)
release_kernel = _checked("clReleaseKernel", 1)
release_program = _checked("clReleaseProgram", 1)
set_user_event = _checked("clSetUserEventStatus", 2)
unmap_buffer = _checked("clEnqueueUnmapMemObject", 6)
write = _checked("clEnqueueWriteBuffer", 9)

build_program = function(_address("clBuildProgram"), 6)
event_time = function(EVENT_TIME, 5)
extension_address = function(_address("clGetExtensionFunctionAddressForPlatform"), 2, _WORD)
release_event = function(RELEASE_EVENT, 1)
wait_for_events = function(_address("clWaitForEvents"), 2)
