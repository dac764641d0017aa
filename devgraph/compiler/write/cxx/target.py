"""What the C++ is written for. A backend can import this without the writer."""

from enum import Enum

HOST_OPTIONS = ("-std=c++17", "-fno-strict-aliasing", "-fno-math-errno", "-fno-trapping-math")


class Target(Enum):
    CPU = "cpu"
    GPU = "gpu"
