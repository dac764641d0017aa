"""Devices, buffers, programs and eager work."""

from devgraph.runtime.arguments import Local, read_only
from devgraph.runtime.buffer import Buffer
from devgraph.runtime.events import Event
from devgraph.runtime.frontend import Device
from devgraph.runtime.function import Function
from devgraph.runtime.group import DeviceGroup
from devgraph.runtime.lookup import backends, device, devices, register
from devgraph.runtime.program import Program

__all__ = [
    "Buffer",
    "Device",
    "DeviceGroup",
    "Event",
    "Function",
    "Local",
    "Program",
    "backends",
    "device",
    "devices",
    "read_only",
    "register",
]
