import random

import pytest

pytest.importorskip("pyopencl")

from devgraph_opencl.run.lanes import assign_lanes, find_waits
from devgraph_opencl.run.tuning import fastest


def lanes_of(deps, count=4):
    return assign_lanes(deps, [1] * len(deps), count)


def test_independent_chains_keep_their_own_lanes():
    deps = [(), ()] + [(at - 2,) for at in range(2, 100)]
    lanes = lanes_of(deps)
    assert lanes == [0, 1] * 50
    assert find_waits(deps, lanes) == {1: [-1], 100: [99]}


def test_a_wide_join_waits_once_for_each_lane():
    deps = [()] + [(0,)] * 1000 + [tuple(range(1, 1001))]
    lanes = lanes_of(deps)
    assert all(245 < lanes.count(lane) < 255 for lane in range(4))
    assert sum(map(len, find_waits(deps, lanes).values())) <= 3 + 3 + 3


@pytest.mark.parametrize("seed", range(50))
def test_lanes_and_waits_imply_every_edge(seed):
    pick = random.Random(seed)
    size = pick.randint(1, 40)
    deps = [tuple(pick.sample(range(at), min(at, pick.randrange(4)))) for at in range(size)]
    lanes = assign_lanes(deps, [pick.randrange(3) for _ in deps], pick.randint(2, 5))
    waits = find_waits(deps, lanes)
    before, tails = {-1: set()}, {0: -1}
    for node, lane in enumerate([*lanes, 0]):
        direct = waits.get(node, []) + ([tails[lane]] if lane in tails else [])
        before[node] = set(direct).union(*(before[other] for other in direct))
        tails[lane] = node
    assert all(before[node] >= {-1, *deps[node]} for node in range(size))
    assert before[size] >= set(range(size))


def test_another_submitter_must_win_clearly_and_not_by_luck():
    assert fastest({"gated": [3, 20, 20, 20, 3], "loop": [4, 4, 20, 4, 20]}, "gated") == "gated"
    assert fastest({"loop": [10] * 5, "lanes": [9.5] * 5}, "loop") == "loop"
    assert fastest({"loop": [10] * 5, "lanes": [1, 1, 12, 12, 12]}, "loop") == "loop"
    assert (
        fastest({"loop": [10] * 5, "gated": [8] * 5, "lanes": [99, 5, 5, 5, 5]}, "loop") == "lanes"
    )
