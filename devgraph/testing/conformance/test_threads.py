"""Devices, functions and graphs shared between threads."""

import numpy as np

import devgraph as dg
from devgraph.testing.conformance.support import assert_holds, in_threads

THREADS, TURNS = 8, 25


def test_threads_launch_one_function(dev, calls):
    def work(index):
        x = dev.zeros(8, np.float32)
        for _ in range(TURNS):
            calls.affine(dev.launch, x, x, 1, index)
        assert_holds(x, np.full(8, TURNS * index))

    in_threads(work, THREADS)


def test_threads_replay_one_graph(dev, b, calls):
    x, step = b.param("x", dev.zeros(8, np.float32)), b.param("step", 0)
    calls.affine(b.add_kernel, x, x, 1, step)
    calls.affine(b.add_kernel, x, x, 1, step)
    graph = b.build()

    def work(index):
        own = dev.zeros(8, np.float32)
        for turn in range(TURNS):
            graph.replay(x=own, step=index, wait=turn % 8 == index)
        assert_holds(own, np.full(8, 2 * TURNS * index))

    in_threads(work, THREADS)


def test_threads_build_replay_and_drop_their_own_graphs(dev, calls):
    def work(index):
        x = dev.zeros(8, np.float32)
        for _ in range(5):
            b = dg.GraphBuilder(dev)
            temporary = b.scratch(8, np.float32)
            calls.affine(b.add_kernel, temporary, x, 1, index)
            b.add_copy(x, temporary)
            b.build().replay()
            dev.event().wait()
        assert_holds(x, np.full(8, 5 * index))

    in_threads(work, THREADS)
