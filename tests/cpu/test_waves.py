from hypothesis import given
from hypothesis import strategies as st

from devgraph.backend import Copy, Empty
from devgraph_cpu.run.waves import to_waves


def graph(*deps):
    return [Copy(0, 0, 1, tuple(earlier)) for earlier in deps]


def test_a_chain_is_one_strand_even_with_redundant_edges():
    assert to_waves(graph([], [0], [0, 1], [1, 2])) == [[[0, 1, 2, 3]]]


def test_independent_chains_share_a_wave():
    assert to_waves(graph([], [], [0], [1], [0, 2], [1, 3])) == [[[0, 2, 4], [1, 3, 5]]]


def test_the_branches_of_a_diamond_share_a_wave():
    assert to_waves(graph([], [0], [0], [1, 2])) == [[[0]], [[1], [2]], [[3]]]


def test_empty_nodes_alone_are_no_work():
    assert to_waves([Empty(), Empty((0,))]) == []


@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(1, 6), max_size=3)), max_size=25))
def test_every_path_is_within_a_strand_or_leads_to_a_later_wave(shape):
    nodes, ancestors = [], []
    for index, (empty, distances) in enumerate(shape):
        deps = tuple(index - distance for distance in distances if distance <= index)
        nodes.append(Empty(deps) if empty else Copy(0, 0, 1, deps))
        ancestors.append(set(deps).union(*(ancestors[dep] for dep in deps)))
    places = [
        (index, (w, s, position))
        for w, wave in enumerate(to_waves(nodes))
        for s, strand in enumerate(wave)
        for position, index in enumerate(strand)
    ]
    assert sorted(index for index, _ in places) == [
        i for i, (empty, _) in enumerate(shape) if not empty
    ]
    place = dict(places)
    for index, (wave, strand, position) in places:
        for earlier in ancestors[index] & place.keys():
            assert place[earlier][0] < wave or (
                place[earlier][:2] == (wave, strand) and place[earlier][2] < position
            )
