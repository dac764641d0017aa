from tests.core import add, dev, driver, floats, program, registry  # noqa: F401
