import pytest

import devgraph as dg


def stages(b, add, src, count, size=8):
    for _ in range(count):
        dest = b.scratch(size)
        b.add_kernel(add, dest, src, 1, grid=1, block=8)
        src = dest
    return src


@pytest.mark.parametrize("chains", [1, 3])
def test_each_chain_needs_two_temporaries(dev, driver, add, floats, chains):
    b, start = dg.GraphBuilder(dev), floats(0)
    outs = [floats(0) for _ in range(chains)]
    for out in outs:
        b.add_copy(out, stages(b, add, start, 100))
    before = sum(memory.size for memory in driver.memory.values())
    graph = b.build()
    graph.replay()
    assert [out.numpy()[0] for out in outs] == [100] * chains
    allocated = sum(memory.size for memory in driver.memory.values()) - before
    assert graph.stats.scratch_bytes == allocated == chains * 2 * 32


def test_a_shared_block_grows_to_its_largest_tenant(dev, add, floats):
    b, last = dg.GraphBuilder(dev), floats(0)
    for size in (8, 8, 64, 8, 16):
        last = stages(b, add, last, 1, size)
    assert b.build().stats.scratch_bytes == 256 + 32


def test_an_output_is_never_shared_and_unused_scratch_is_never_allocated(dev, add, floats):
    b = dg.GraphBuilder(dev)
    b.scratch(1000)
    first = stages(b, add, floats(0), 1)
    b.add_output(first[2:4])
    b.add_output(stages(b, add, first, 5))
    assert b.num_outputs == 2
    graph = b.build()
    graph.replay()
    assert [out.numpy().tolist() for out in graph.outputs] == [[1, 1], [6] * 8]
    assert graph.stats.scratch_bytes == 4 * 32


def test_the_plan_follows_the_edges_that_aliasing_brings(dev, add, floats):
    b, x = dg.GraphBuilder(dev), floats(0)
    p, q = b.param("p", x), b.param("q", x)
    for buffer in (p, q):
        b.add_copy(buffer, stages(b, add, buffer, 1))
    graph = b.build()
    assert graph.stats.scratch_bytes == 32
    graph.replay(q=floats(5))
    assert (graph.stats.scratch_bytes, x.numpy()[0]) == (64, 1)
