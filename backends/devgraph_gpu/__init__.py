"""What the cuda and hip backends share. Private to devgraph.

A vendor supplies a `driver.Driver` and a `compiler.Compiler`; `device.GpuDevice` does the rest.
"""
