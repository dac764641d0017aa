"""Orders a graph's nodes for threads, once, so that a replay counts no edges.

A strand is a run of nodes that one thread calls in order. A wave is a set of strands with no edge
between them. Waves run one after another.
"""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.backend import Empty, Node

Strand = list[int]
Wave = list[Strand]


def to_waves(nodes: Sequence[Node]) -> list[Wave]:
    """Returns the indices of all nodes but the empty ones, in time linear in nodes and edges."""
    # A node continues the strand of its latest predecessor, unless that one forks.
    followers = [0] * len(nodes)
    for node in nodes:
        if node.deps:
            followers[max(node.deps)] += 1

    waves: list[Wave] = []
    strand_of: list[Strand] = []
    wave_of: list[int] = []
    for index, node in enumerate(nodes):
        deps = node.deps
        latest = max(deps, default=-1)
        if deps and followers[latest] == 1:
            strand, wave = strand_of[latest], wave_of[latest]
            continues = len(deps) == 1 or all(
                strand_of[dep] is strand or wave_of[dep] < wave for dep in deps
            )
        else:
            continues = False
        if not continues:
            strand, wave = [], max((wave_of[dep] for dep in deps), default=-1) + 1
            if wave == len(waves):
                waves.append([])
            waves[wave].append(strand)
        if not isinstance(node, Empty):
            strand.append(index)
        strand_of.append(strand)
        wave_of.append(wave)
    return _compacted(waves)


def _compacted(waves: list[Wave]) -> list[Wave]:
    """Drops what holds no work, and joins neighbouring waves of one strand each."""
    kept: list[Wave] = []
    for wave in waves:
        strands = [strand for strand in wave if strand]
        if len(strands) == 1 and kept and len(kept[-1]) == 1:
            kept[-1][0].extend(strands[0])
        elif strands:
            kept.append(strands)
    return kept
