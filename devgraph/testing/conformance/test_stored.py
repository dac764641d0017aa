"""Stored graphs. A backend needs nothing for them, and its binaries make them load sooner."""

import numpy as np
import pytest
from hypothesis import given

import devgraph as dg
from devgraph.testing.conformance.law import storing
from devgraph.testing.conformance.law.strategies import CONTROL, GROUPS, PLAIN, cases, seeded
from devgraph.testing.conformance.support import Calls, assert_holds, floats, skip_if_refused

STORABLE = cases(
    PLAIN + CONTROL + GROUPS,
    PLAIN + CONTROL + GROUPS,
    PLAIN,
    edges=("inferred", "listed", "join", "context"),
    length=(2, 4),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("stored") / "graph.dgraph"


@seeded(12)
@given(STORABLE)
def test_stored_graphs_keep_the_law(dev, calls, path, case):
    storing.check_loaded(dev, storing.save_case(dev, calls, case, path))


@pytest.mark.quick
def test_a_kernel_that_came_as_a_binary_is_stored_as_one(dev, program, b, path):
    with skip_if_refused("program binaries"):
        calls = Calls(dev.load(program.binary))
    y = b.param("y", dev.asarray(floats(8)))
    calls.affine(b.add_kernel, y, y, b.param("a", 2.0), 1.0)
    b.build().save(path)
    again = dg.load(path, dev)
    again.replay(a=3.0)
    assert_holds(again.params["y"], 3 * floats(8) + np.float32(1))
