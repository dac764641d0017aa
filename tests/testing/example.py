"""The example plugin, loaded from its folder."""

import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "docs" / "examples" / "plugin"

sys.path.append(str(FOLDER))
try:
    plugin = import_module("devgraph_numpy")
finally:
    sys.path.remove(str(FOLDER))

NumpyDevice = import_module("devgraph_numpy.device").NumpyDevice
NumpyExec = import_module("devgraph_numpy.graphs").NumpyExec
NumpyGraphs = import_module("devgraph_numpy.graphs").NumpyGraphs
