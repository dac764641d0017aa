"""Finds kernels, signatures and declarations in source that the IR does not hold.

That is CUDA C++, and the OpenCL C that goes to a driver's compiler. The scanner knows no types and
refuses nothing: whether a source is valid is left to the compiler that gets it. Its results are
places, which are indices into the list of tokens, and ranges of places.
"""
