import pytest

import devgraph as dg
from devgraph.runtime import lookup, plugins
from tests.testing.example import plugin


@pytest.fixture(scope="module")
def dev():
    """The example's device, in a registry that other modules never see."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lookup, "_registry", plugins.Registry())
        dg.register(plugin)
        yield dg.device("numpy")
