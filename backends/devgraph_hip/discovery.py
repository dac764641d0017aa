"""Finds the bindings, the runtime, the compiler and the GPUs, or says which is missing."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

from devgraph.backend import Device, DeviceInfo, UnavailableError

if TYPE_CHECKING:
    from devgraph_gpu.driver import Call

_INSTALL_ROCM = "install ROCm 6.2 or later, and set ROCM_PATH if it is not in /opt/rocm"
_NO_DEVICE = (100, 101)
_DLPACK_ROCM = 10
# The runtime appends its own arguments to a kernel's.
_MAX_PARAM_BYTES = 4096 - 256


def open_devices() -> list[Device]:
    try:
        from rocm.bindings import hip, hiprtc
    except ImportError as error:
        raise UnavailableError(
            f"hip-python 10 or later is not installed ({error}); on x86-64 Linux, "
            "in devgraph's folder, pip install '.[hip]'"
        ) from None

    from devgraph_gpu.device import GpuDevice
    from devgraph_hip.compiler import Hiprtc
    from devgraph_hip.context import HipContext
    from devgraph_hip.driver import HipDriver
    from devgraph_hip.libraries import preferring_loaded_runtime

    with preferring_loaded_runtime():
        major, minor, patch = _start(hip)
        try:
            hiprtc.hiprtcVersion()
        except RuntimeError:
            raise UnavailableError(f"the hiprtc library was not found; {_INSTALL_ROCM}") from None
        driver = HipDriver(hip, (major, minor))
    version = f"{major}.{minor}.{patch}"
    devices: list[Device] = []
    for ordinal in range(_ask(hip.hipGetDeviceCount)):
        properties = _ask(hip.hipGetDeviceProperties, ordinal)
        compiler = Hiprtc(hiprtc, properties.gcnArchName, version)
        info = _describe(properties, ordinal, version)
        devices.append(GpuDevice(driver, partial(HipContext, driver, ordinal), compiler, info))
    if not devices:
        raise _no_device()
    return devices


def _start(hip: ModuleType) -> tuple[int, int, int]:
    """Initialises the runtime and returns its version."""
    try:
        (status,) = hip.hipInit(0)
    except RuntimeError:
        raise UnavailableError(
            f"the HIP runtime, libamdhip64.so, was not found; {_INSTALL_ROCM}"
        ) from None
    if status in _NO_DEVICE:
        raise _no_device()
    if status:
        raise UnavailableError(f"the HIP runtime did not start ({status.name}); check rocminfo")
    number = int(_ask(hip.hipRuntimeGetVersion))
    major, minor, patch = number // 10**7, number // 10**5 % 100, number % 10**5
    # Earlier runtimes can ignore an update of a kernel node.
    if (major, minor) < (6, 2):
        raise UnavailableError(f"the HIP runtime {major}.{minor} is too old; {_INSTALL_ROCM}")
    return major, minor, patch


def _describe(properties: Any, ordinal: int, version: str) -> DeviceInfo:
    return DeviceInfo(
        description=f"{properties.name} ({properties.gcnArchName}, HIP {version})",
        kind="gpu",
        languages=("opencl", "cuda"),
        max_block=tuple(properties.maxThreadsDim),
        max_grid=tuple(properties.maxGridSize),
        max_items=2**32 - 1,
        max_local_bytes=int(properties.sharedMemPerBlock),
        max_alloc_bytes=int(properties.totalGlobalMem),
        max_param_bytes=_MAX_PARAM_BYTES,
        shared_bytes=True,
        foreign_images=True,
        dlpack=(_DLPACK_ROCM, ordinal),
    )


def _ask(call: Call, *args: object) -> Any:
    status, result = call(*args)
    if status in _NO_DEVICE:
        raise _no_device()
    if status:
        raise UnavailableError(f"{call.__name__} failed with {status.name}; check rocminfo")
    return result


def _no_device() -> UnavailableError:
    return UnavailableError(
        "the HIP runtime sees no AMD GPU; check rocminfo, HIP_VISIBLE_DEVICES, and that this user "
        "may open /dev/kfd"
    )
