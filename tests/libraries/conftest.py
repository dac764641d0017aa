"""These tests need large libraries, and most need a GPU or a stand-in as well."""

from tests.gpu.conftest import (  # noqa: F401
    cuda,
    gpu,
    gpus,
    hip,
    host,
    kernels,
    no_misuse,
    pytest_itemcollected,
    second_gpu,
    standin,
    vendor,
)
