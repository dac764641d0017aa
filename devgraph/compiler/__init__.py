"""The compiler of OpenCL C that the built-in backends share. Private to devgraph.

`read` turns a source into the typed trees of `ir`. `analyses` answer questions about those trees,
`rewrites` change them, and `write` prints them as C++ or as OpenCL C. This file imports nothing,
so that a backend loads only the parts that it uses.
"""
