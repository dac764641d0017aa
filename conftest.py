"""Settings for every test in this checkout, whether or not devgraph is installed."""

import os
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parent
STATE = ROOT / "build" / "tests"

# The entry point has this same name, so pytest loads the plugin once when devgraph is installed.
pytest_plugins = ["devgraph.testing.plugin", "pytester"]


def expose_checkout():
    """Gives this process and its children the sources and entry points that an install would."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    info = STATE / "site" / "devgraph.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Name: devgraph\nVersion: {project['version']}\n")
    with open(info / "entry_points.txt", "w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=file)
    folders = [str(ROOT), str(ROOT / "backends"), str(info.parent)]
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.getenv("PYTHONPATH")]))


# A build leaves metadata in this folder, which does not make the backends importable.
elsewhere = [folder for folder in sys.path if Path(folder).resolve() != ROOT]
if not any(metadata.distributions(name="devgraph", path=elsewhere)):
    expose_checkout()

os.environ.setdefault("DEVGRAPH_CACHE_DIR", str(STATE / "cache"))

settings.register_profile(
    "devgraph",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("devgraph")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::devgraph.backend.CleanupWarning")
    # A finaliser cannot raise, so that is how pytest reports a CleanupWarning from one.
    config.addinivalue_line("filterwarnings", "error::pytest.PytestUnraisableExceptionWarning")
    config.addinivalue_line("filterwarnings", "error::pytest.PytestUnhandledThreadExceptionWarning")
