"""Finds the usable devices, or says how to get one."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from devgraph.backend import Device, UnavailableError

if TYPE_CHECKING:
    import pyopencl


def open_devices(replay: str) -> list[Device]:
    if sys.maxsize < 2**32:
        raise UnavailableError("the opencl backend needs a 64-bit Python")
    try:
        import pyopencl as cl
    except ImportError as error:
        raise UnavailableError(
            f"pyopencl cannot be imported ({error}); pip install pyopencl"
        ) from None
    from devgraph_opencl.device import OpenCLDevice
    from devgraph_opencl.drivers import full_name, rank
    from devgraph_opencl.health import find_fault, ways_to_a_driver
    from devgraph_opencl.run.graphs import REPLAYS

    if replay not in REPLAYS:
        raise UnavailableError(
            f"DEVGRAPH_OPENCL_REPLAY must be one of {', '.join(REPLAYS)}, not '{replay}'"
        )
    devices: list[Device] = []
    faults = []
    found = sorted(_list_devices(), key=rank)
    for device in found:
        try:
            if fault := find_fault(device):
                faults.append(f"{full_name(device)} {fault}")
            else:
                devices.append(OpenCLDevice(device, replay))
        except cl.Error as error:
            faults.append(str(error))
    if not devices:
        reason = "; ".join(faults) or "no OpenCL driver offers a device"
        raise UnavailableError(f"{reason}; {ways_to_a_driver(found)}")
    return devices


def _list_devices() -> list[pyopencl.Device]:
    import pyopencl as cl

    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:
            continue  # A driver whose hardware is absent must not hide the others.
    return devices
