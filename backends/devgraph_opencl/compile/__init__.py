"""From a source to a program that the driver has built, with the signatures of its kernels."""
