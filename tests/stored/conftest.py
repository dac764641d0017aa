import pytest

import devgraph as dg


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.dgraph"


@pytest.fixture(scope="session")
def cpu():
    return dg.device("cpu")


@pytest.fixture
def again(path):
    """Saves a graph, and loads it on the same device or on another."""

    def again(graph, device=None):
        graph.save(path)
        return dg.load(path, device or graph.device)

    return again
