import os
import subprocess
import sys
import textwrap

import pytest

import devgraph as dg


@pytest.fixture(scope="session")
def cpu():
    status = dg.backends()["cpu"]
    if not status.available:
        pytest.skip(status.reason)
    return dg.device("cpu")


@pytest.fixture
def python(cpu):
    """Runs a script in a new interpreter, with more variables, and checks its status."""

    def run(script, status=0, **environment):
        result = subprocess.run(
            [
                sys.executable,
                "-c",
                "import numpy as np, devgraph as dg\n" + textwrap.dedent(script),
            ],
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        return result.stdout

    return run
