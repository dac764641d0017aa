"""NVIDIA's cuda.core, where it is installed, runs on the CUDA stand-in."""

import numpy as np
import pytest

from tests.drivers.checks.fixtures import on_cuda

pytestmark = on_cuda

SOURCE = 'extern "C" __global__ void push(int* x, int digit) { *x = *x * 10 + digit; }'


def test_its_launches_builders_and_definitions_run(gpu):
    core = pytest.importorskip("cuda.core", minversion="1.3")
    device = core.Device(0)
    device.set_current()
    stream, x = device.create_stream(), int(gpu.upload([0]))
    program = core.Program(SOURCE, "c++", core.ProgramOptions(arch=f"sm_{device.arch}"))
    push, config = program.compile("cubin").get_kernel("push"), core.LaunchConfig(grid=1, block=1)
    assert [tuple(each) for each in push.arguments_info] == [(0, 8), (8, 4)]
    core.launch(stream, config, push, x, np.int32(1))

    builder = device.create_graph_builder().begin_building()
    core.launch(builder, config, push, x, np.int32(2))
    builder.end_building().complete().launch(stream)

    definition = pytest.importorskip("cuda.core.graph").GraphDefinition()
    first = definition.launch(config, push, x, np.int32(3))
    second = first.embed(builder.graph_definition)
    assert (set(first.succ), len(second.child_graph.nodes())) == ({second}, 1)
    definition.instantiate().launch(stream)
    assert gpu.read(x, 1) == [1232]
