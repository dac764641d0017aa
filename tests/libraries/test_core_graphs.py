"""cuda.core's graphs inside ours, and our work inside its captures."""

import numpy as np
import pytest

import devgraph as dg
from tests.gpu.conftest import KERNELS
from tests.gpu.vendors import address

pytestmark = pytest.mark.slow


def test_its_graph_captures_our_work_and_runs_inside_ours(cuda, kernels):
    core = pytest.importorskip("cuda.core")
    (device := core.Device()).set_current()
    options = core.ProgramOptions(arch=f"sm_{device.arch}")
    bump = core.Program(KERNELS, "c++", options).compile("cubin").get_kernel("bump")
    x, builder = cuda.zeros(1, np.int32), device.create_graph_builder().begin_building()
    core.launch(builder, core.LaunchConfig(grid=1, block=1), bump, address(x), np.int32(1))
    ours = dg.build(cuda, [dg.Kernel(kernels["bump"], 1, 1, (x,), (100,))])
    with cuda.on_stream(builder):
        cuda.launch(kernels["bump"], x, 10, grid=1, block=1)
        ours.replay()
    with pytest.raises(dg.StateError, match="end_building"):
        dg.GraphBuilder(cuda).add_foreign(builder)
    modes = {builder.end_building().complete(): "batched"}
    if hasattr(type(builder), "graph_definition"):
        modes |= {builder: "native", builder.graph_definition: "native"}
    for theirs, mode in modes.items():
        with dg.build(cuda, [dg.Foreign(theirs, writes=[x])]) as graph:
            graph.replay()
            assert graph.stats.mode == mode
    assert x.numpy()[0] == 111 * len(modes)
