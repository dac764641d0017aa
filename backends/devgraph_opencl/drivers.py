"""What is known about particular drivers."""

from __future__ import annotations

import re

import pyopencl as cl


def pocl_version(device: cl.Device) -> tuple[int, int] | None:
    match = re.search(r"pocl (\d+)\.(\d+)", device.platform.version, re.IGNORECASE)
    return (int(match[1]), int(match[2])) if match else None


def full_name(device: cl.Device) -> str:
    """Returns the device's name, with its driver's in brackets."""
    if version := pocl_version(device):
        driver = "PoCL {}.{}".format(*version)
    else:
        platform = device.platform.name.strip()
        driver = f"{platform} {device.driver_version.removeprefix(platform).strip()}"
    return f"{device.name.strip()} ({driver})"


def is_oclgrind(device: cl.Device) -> bool:
    return bool(device.platform.name == "Oclgrind")


def is_cpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.CPU)


def is_gpu(device: cl.Device) -> bool:
    """Oclgrind claims to be every type of device."""
    return bool(device.type & cl.device_type.GPU) and not is_cpu(device)


def has_worker_threads(device: cl.Device) -> bool:
    """PoCL's other CPU device runs commands on the calling thread, so it cannot hold them back."""
    threaded = not device.name.startswith(("basic", "cpu-minimal"))
    return threaded and is_cpu(device) and pocl_version(device) is not None


def rank(device: cl.Device) -> tuple[bool, bool, bool, tuple[int, ...]]:
    """A key that sorts better devices first."""
    version = tuple(-part for part in pocl_version(device) or (1000, 0))
    return not is_gpu(device), is_oclgrind(device), is_cpu(device), version
