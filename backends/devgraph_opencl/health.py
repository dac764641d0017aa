"""Keeps out devices that would fail at their first kernel, or kill the process there."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys

import pyopencl as cl

from devgraph.backend import DiskCache
from devgraph_opencl.drivers import is_cpu, pocl_version

_TRY_A_KERNEL = """
import sys, pyopencl as cl
platform = next(p for p in cl.get_platforms() if p.version == sys.argv[1])
context = cl.Context([next(d for d in platform.get_devices() if d.name == sys.argv[2])])
queue, out = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
program = cl.Program(context, "kernel void k(global float *y) { *y = exp(*y); }").build()
program.k(queue, (1,), (1,), out).wait()
"""
_TIMEOUT_SECONDS = 120


def find_fault(device: cl.Device) -> str | None:
    """Returns why a device cannot be used, as the rest of a sentence about it."""
    version = re.match(r"OpenCL (\d+)\.(\d+)", device.version)
    if not version or (int(version[1]), int(version[2])) < (1, 2):
        return "is older than OpenCL 1.2"
    if not device.available or not device.compiler_available:
        return "is not available or has no compiler"
    pocl = pocl_version(device)
    if pocl and pocl < (4, 0) and is_cpu(device) and not _suits_old_pocl():
        return _try_in_another_process(device)
    return None


def ways_to_a_driver(unusable: list[cl.Device]) -> str:
    """Says how to get a device, leaving out the drivers that have failed here or would."""
    ways = ["conda install -c conda-forge pocl-cpu"]
    if not any("debian" in device.driver_version for device in unusable):
        ways.insert(0, "apt install pocl-opencl-icd")
    if _is_known_to_old_pocl() and not any(pocl_version(each) == (3, 0) for each in unusable):
        ways.append("pip install pocl-binary-distribution")
    return f"install your GPU vendor's OpenCL driver, or for the CPU: {', or '.join(ways)}"


def _suits_old_pocl() -> bool:
    """Old PoCL aborts when it cannot link, and fails on processors that its LLVM predates.

    A C compiler vouches for the libraries that `ld` needs.
    """
    return bool(_is_known_to_old_pocl() and shutil.which("ld") and shutil.which("cc"))


def _is_known_to_old_pocl() -> bool:
    """LLVM 14 names AMD's families up to Zen 4's, and picks by features in Intel's family 6."""
    return bool(re.match(r"GenuineIntel 6 |AuthenticAMD (21|23|25) ", _processor()))


def _try_in_another_process(device: cl.Device) -> str | None:
    linker = shutil.which("ld")
    cache = DiskCache()
    identity = (device.platform.version, device.name, linker, cl.__file__, _processor())
    key = f"opencl device works: {identity}"
    if cache.get(key) is not None:
        return None
    # A kernel in PoCL's own cache would prove nothing.
    environment = {**os.environ, "POCL_KERNEL_CACHE": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-c", _TRY_A_KERNEL, device.platform.version, device.name]
    try:
        result = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"could not be tried ({type(error).__name__})"
    if result.returncode == 0:
        cache.put(key, b"yes")
        return None
    if linker is None:
        return "needs the linker `ld` on the PATH (apt install binutils)"
    lines = result.stderr.decode(errors="replace").strip().splitlines()
    detail = next(
        (line for line in lines if "error:" in line), lines[-1] if lines else "it crashed"
    )
    return f"cannot run a kernel on this machine ({detail.strip()})"


def _processor() -> str:
    """Returns the vendor, family and model, where Linux tells them."""
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(8192).partition("\n\n")[0]
    except OSError:
        return ""
    return " ".join(re.findall(r"(?m)^(?:vendor_id|cpu family|model|CPU part)\s*: (.*)", first))
