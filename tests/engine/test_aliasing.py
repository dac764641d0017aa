import random

import numpy as np
import pytest

import devgraph as dg
from devgraph.engine.passes import aliasing
from devgraph.engine.replay import schedules
from tests.core import ancestors


@pytest.fixture
def analyses(monkeypatch):
    made, analyse = [], schedules.analyse
    monkeypatch.setattr(schedules, "analyse", lambda *args: made.append(1) or analyse(*args))
    return made


def two_writers(dev, first, second, **settings):
    b = dg.GraphBuilder(dev)
    b.add_memset(b.param("p", first), 1)
    b.add_memset(b.param("q", second), 2, **settings)
    return b.build()


def test_a_pattern_that_was_seen_is_not_analysed_or_instantiated_again(dev, floats, analyses):
    x, y = floats(0), floats(0)
    graph = two_writers(dev, x, y)
    for _ in range(5):
        fresh = floats(0)
        graph.replay(p=fresh, q=fresh)
        graph.replay(p=x, q=y)
        assert fresh.numpy().tolist() == [2] * 8
    assert (len(analyses), graph.stats.instantiations) == (2, 2)


def test_edges_go_when_buffers_that_were_recorded_as_one_part(dev, floats):
    x = floats(0)
    graph = two_writers(dev, x, x)
    assert ancestors(graph, 1) == {0}
    graph.replay(q=floats(0))
    assert ancestors(graph, 1) == set()


def test_a_window_that_slides_over_a_fixed_buffer_is_one_pattern(dev, floats, analyses):
    whole, out = floats(0, 100), floats(0, 100)
    b = dg.GraphBuilder(dev)
    b.add_memset(b.param("row", whole[1:2]), b.param("value", 0))
    b.add_copy(out, whole)
    graph = b.build()
    for row in range(100):
        graph.replay(row=whole[row : row + 1], value=row)
    assert out.numpy().tolist() == list(range(100))
    assert len(analyses) == 1


def test_views_of_one_buffer_race_only_where_they_overlap(dev, floats):
    x = floats(0)
    graph = two_writers(dev, x[:4], x[4:], deps=[])
    graph.replay(p=x[6:], q=x[:6])
    with pytest.raises(dg.RaceError, match=r"parameter 'p'.*parameter 'q'"):
        graph.replay(q=x[:7])
    x.write([0] * 8)
    graph.replay()
    assert x.numpy().tolist() == [2] * 6 + [1] * 2


def test_swapping_by_position_is_analysed_once(dev, add, floats, analyses):
    x, y = floats(0), floats(0)
    graph = dg.build(dev, [dg.Kernel(add, 1, 8, pair, (1,)) for pair in ((y, x), (x, y))])
    for _ in range(6):
        x, y = y, x
        for node, pair in enumerate(((y, x), (x, y))):
            for position, buffer in enumerate(pair):
                graph.set_buf(node, position, buffer)
        graph.launch()
    assert x.numpy().tolist() == [7] * 8
    assert (len(analyses), graph.stats.instantiations) == (2, 1)


def test_borrowed_memory_is_judged_by_address():
    dev, host = dg.device("cpu"), np.zeros(8, np.float32)
    graph = two_writers(dev, dev.from_dlpack(host[:4]), dev.from_dlpack(host[4:]), deps=[])
    with pytest.raises(dg.RaceError):
        graph.replay(q=dev.from_dlpack(host[3:]))


@pytest.mark.parametrize("readers", [1, 12])
def test_taking_turns_between_two_patterns_stops_instantiating(dev, add, floats, readers):
    x, y, b = floats(0), floats(0), dg.GraphBuilder(dev)
    seen = [floats(0) for _ in range(2 * readers)]
    for number, out in enumerate(seen):
        b.add_copy(out, (x, y)[number % 2])
    dest, src = b.param("dest", y), b.param("src", x)
    for half in (np.s_[:4], np.s_[4:]):
        b.add_kernel(add, dest[half], src[half], 1, grid=1, block=4)
    graph = b.build()
    for _ in range(6):
        graph.replay(dest=y, src=x)
        graph.replay(dest=x, src=y)
    assert [out.numpy()[7] for out in (x, *seen)] == [12] + [10, 11] * readers
    assert graph.stats.instantiations == 3
    assert ancestors(graph, 2 * readers) >= set(range(2 * readers))


def test_many_copies_from_one_parameter_are_checked_where_they_can_overlap(dev, floats):
    rows, b = dev.zeros((4, 8), np.float32), dg.GraphBuilder(dev)
    src = b.param("src", floats(1))
    for row in rows[:3]:
        b.add_copy(row, src)
    graph = b.build()
    for value in (2, 3):
        graph.replay(src=floats(value))
        with pytest.raises(dg.ArgumentError, match="overlap in part"):
            graph.replay(src=rows.reshape(-1)[20:28])
        with pytest.raises(dg.ArgumentError, match="equal sizes"):
            graph.replay(src=floats(0, 4))
        rows[1].write([9] * 8)
        graph.replay(src=rows[1])
        assert rows.numpy()[:, 0].tolist() == [9, 9, 9, 0]
        graph.replay(src=floats(value))
        assert rows.numpy()[:, 0].tolist() == [value] * 3 + [0]


@pytest.mark.parametrize("neighbours", [1, 64])
@pytest.mark.parametrize("seed", range(4))
def test_moving_a_few_of_many_parameters_keeps_every_conflict_ordered(
    dev, floats, monkeypatch, seed, neighbours
):
    """Such patches look only at the neighbours of what has moved."""
    monkeypatch.setattr(aliasing, "_MAX_NEIGHBOURS", neighbours)
    rng, whole, count = random.Random(seed), floats(0, 4000), 40
    b, places, ops = dg.GraphBuilder(dev), {}, []

    def somewhere():
        start = rng.randrange(rng.choice([40, 3900]))
        return start, start + rng.choice([4, 4, 9, 70])

    for name in (f"p{i}" for i in range(count)):
        places[name] = (100 + 8 * len(places), 104 + 8 * len(places))
        param, written, cut = b.param(name, whole[slice(*places[name])]), rng.random() < 0.5, 2
        if rng.random() < 0.7:
            cut = None
        part = param[:cut]
        b.add_memset(part, 1) if written else b.add_copy(b.scratch(1), param[:1])
        ops.append((name, written, cut if written else 1))
    b.add_memset(whole[10:20], 2)
    places["fixed"] = (10, 20)
    ops.append(("fixed", True, None))
    graph = b.build()
    for _ in range(60):
        moved = {f"p{rng.randrange(8)}": somewhere() for _ in range(rng.choice([1, 2]))}
        places |= moved
        graph.replay(**{name: whole[slice(*place)] for name, place in moved.items()})
        touched = [(set(range(*places[name])[:cut]), written) for name, written, cut in ops]
        for second, (later, later_written) in enumerate(touched):
            needed = {
                first
                for first, (earlier, written) in enumerate(touched[:second])
                if earlier & later and (written or later_written)
            }
            assert not needed or needed <= ancestors(graph, second)


def test_a_patch_looks_at_no_parameter_that_is_far_from_it(dev, floats, monkeypatch):
    whole, b = floats(0, 2000), dg.GraphBuilder(dev)
    for i in range(1000):
        b.add_memset(b.param(f"p{i}", whole[i : i + 1]), 1)
    graph, seen, make = b.build(), [], aliasing._Mover
    graph.replay(p0=whole[1000:1001])
    monkeypatch.setattr(aliasing, "_Mover", lambda *fields: seen.append(1) or make(*fields))
    for i in range(1, 6):
        graph.replay(**{f"p{i}": whole[1000 + i : 1001 + i]})
    assert len(seen) == 5


@pytest.mark.parametrize("other", ["fixed", "parameter", "crowd"])
def test_a_move_that_keeps_its_neighbours_can_still_need_an_edge(dev, floats, monkeypatch, other):
    """Only the first two elements of p are written, and the last move puts them on the other's."""
    whole, b = floats(0, 1000), dg.GraphBuilder(dev)
    if other == "crowd":
        monkeypatch.setattr(aliasing, "_MAX_NEIGHBOURS", 0)
    b.add_memset(whole[10:20] if other == "fixed" else b.param("q", whole[10:20]), 1)
    b.add_memset(b.param("p", whole[0:8])[:2], 2)
    for i in range(40):
        b.add_memset(b.param(f"far{i}", whole[100 + i : 101 + i]), 3)
    graph = b.build()
    for start, deps in ((4, ()), (5, ()), (9, (0,))):
        graph.replay(p=whole[start : start + 8])
        assert graph.nodes[1].deps == deps


@pytest.mark.parametrize("repeats", [1, 3], ids=["general path", "fast path"])
def test_closing_a_buffer_matters_only_while_a_parameter_is_bound_to_it(dev, floats, repeats):
    old, b = floats(0), dg.GraphBuilder(dev)
    b.add_memset(b.param("p", old), 1)
    b.add_memset(b.param("q", kept := floats(0)), 2)
    graph, epoch = b.build(), dev._core.queue.epoch
    for _ in range(repeats):
        graph.replay(p=(new := floats(0)))
        old.close()
        old = new
    assert dev._core.queue.epoch == epoch
    graph.replay(p=kept)
    graph.replay(p=new)
    kept.close()
    with pytest.raises(dg.StateError, match=r"parameter 'q'.* is closed"):
        graph.replay()
