"""What the cuda and hip backends share. Private to devgraph.

A vendor supplies a `GpuDriver`, a `GpuContext` and a `GpuCompiler`. `GpuDevice` does the rest.
"""
