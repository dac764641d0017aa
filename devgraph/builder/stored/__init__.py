"""Saving graphs to files and loading them. `docs/stored-graphs.md` describes the format.

It is imported on first use, since `import devgraph` should not pay for it.
"""
