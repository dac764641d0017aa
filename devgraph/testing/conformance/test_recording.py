"""Recording contexts, scratch outputs and profiles."""

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import assert_holds, floats


@pytest.mark.quick
def test_code_written_for_a_device_records_and_runs_nothing_early(dev, b, calls):
    def work(device, out):
        x, y = device.asarray(floats(8)), device.zeros(8, np.float32)
        calls.affine(device.launch, x, x, 2, 1)
        device.copy(out[:8], x)
        device.copy(out[8:16], y)
        device.memset(y, 5)
        device.memset(out[16:], 3)

    eager, recorded = dev.zeros(20, np.float32), dev.zeros(20, np.float32)
    work(dev, eager)
    assert_holds(eager, [*2 * floats(8) + 1, *np.zeros(8), *np.full(4, 3)])
    work(b.recording_context(), recorded)
    graph = b.build()
    assert_holds(recorded, np.zeros(20))
    for _ in range(2):
        graph.replay()
        assert_holds(recorded, eager.numpy())


def test_a_recording_context_refuses_to_observe_results(dev, b):
    context, x = b.recording_context(), dev.zeros(4, np.float32)
    context.memset(x, 1)
    for observe in (context.synchronize, context.event, lambda: context.wait(dev.event()), x.numpy):
        with pytest.raises(dg.StateError):
            observe()
    b.build().replay()
    assert_holds(x, np.ones(4))


@pytest.mark.quick
def test_a_chain_of_temporaries_reuses_memory_and_keeps_its_output(dev, b, calls):
    src = dev.asarray(floats(64))
    for stage in range(20):
        dest = b.scratch(64, np.float32)
        calls.affine(b.add_kernel, dest, src, 1, 1)
        if stage in (4, 19):
            b.add_output(dest)
        src = dest
    graph = b.build()
    graph.replay()
    assert_holds(graph.outputs[0], floats(64, 5))
    assert_holds(graph.outputs[1], floats(64, 20))
    assert graph.stats.scratch_bytes <= 5 * 64 * 4


def test_profiling_runs_and_names_each_node(dev, b, calls):
    x = dev.zeros(8, np.float32)
    b.add_memset(x, 2, name="prepare")
    calls.affine(b.add_kernel, x, x, 3, 1, name="scale")
    table = str(b.build().profile())
    assert "prepare" in table
    assert "scale" in table
    assert_holds(x, np.full(8, 7))
