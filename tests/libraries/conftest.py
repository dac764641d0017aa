"""These tests need large libraries, and most need a GPU or a stand-in as well."""

from tests.gpu.conftest import (  # noqa: F401
    cuda,
    gpu,
    gpus,
    hip,
    no_misuse,
    pytest_itemcollected,
    second_gpu,
    standin,
)
