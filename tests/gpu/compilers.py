"""The backends' compilers for a named target, with no device."""

import re

import pytest


def target_of(gpu):
    return re.search(r"\((sm_\d+|gfx[^,]+),", gpu.description)[1]


def make_compiler(target):
    try:
        if target.startswith("sm_"):
            from devgraph_cuda.compiler import Nvrtc

            return Nvrtc(pytest.importorskip("cuda.bindings.nvrtc"), int(target[3:]))
        from devgraph_hip.compiler import Hiprtc

        hiprtc = pytest.importorskip("rocm.bindings.hiprtc")
        hiprtc.hiprtcVersion()
        return Hiprtc(hiprtc, target, "")
    except RuntimeError as error:
        pytest.skip(f"no compiler for {target}: {str(error).splitlines()[0]}")
