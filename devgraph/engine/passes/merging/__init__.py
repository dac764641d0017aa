"""Merges runs of lowered nodes into generated kernels. Importing this loads the compiler.

`steps.py` describes a node as a step of a merged kernel, and `arguments.py` says how its values
get there. `runs.py` chooses the runs in one list of nodes, with the proof in `tiles.py`, and
`bodies.py` does so for nested lists. `tables.py` writes each run down for its kernel, and
`plans.py` makes the new nodes.
"""

from devgraph.engine.passes.merging.plans import Plan, merge

__all__ = ["Plan", "merge"]
