"""From a source to a shared library that holds its kernels."""
