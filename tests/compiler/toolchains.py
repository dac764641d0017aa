"""The real compilers, which need no device."""

import shutil
import subprocess

import pytest

from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.cxx.target import HOST_OPTIONS
from devgraph.compiler.write.cxx.writer import CxxWriter

# The least that a CPU backend defines.
CONTEXT = """
struct Item {
    int id;
    int global_id(unsigned) const { return id; }
    int local_id(unsigned) const, group_id(unsigned) const, num_groups(unsigned) const;
    int global_size(unsigned) const, local_size(unsigned) const;
    void barrier() const;
};
#define DG_CONTEXT Item
#define DG_KERNEL
#define DG_HELPER static inline
#define DG_LOCAL static
"""


def translate(source, target):
    return CxxWriter(read_unit(source), target).program()


def host_compile(command, text, *options):
    """Returns the finished process. `command` is a compiler and perhaps a target."""
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    arguments = [*command.split(), *HOST_OPTIONS, *options, "-xc++", "-"]
    return subprocess.run(arguments, input=text, text=True, capture_output=True, timeout=120)


def gpu_compiler(target):
    if target.startswith("sm_"):
        from devgraph_cuda.compiler import Nvrtc

        nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
        return Nvrtc(nvrtc, int(target.removeprefix("sm_")))
    from devgraph_hip.compiler import Hiprtc

    hiprtc = pytest.importorskip("rocm.bindings.hiprtc")
    try:
        hiprtc.hiprtcVersion()
    except RuntimeError:
        pytest.skip("libhiprtc.so was not found; set ROCM_PATH")
    return Hiprtc(hiprtc, target, "")
