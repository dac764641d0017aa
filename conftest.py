"""Settings for every test in this checkout, whether or not devgraph is installed."""

import os
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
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
    # Other tests import from the conformance suite, in runs that do not load its conftest.py.
    config.addinivalue_line("markers", "quick: conformance tests that suit a slow simulator")
    config.addinivalue_line("filterwarnings", "error::devgraph.backend.CleanupWarning")
    # A finaliser cannot raise, so that is how pytest reports a CleanupWarning from one.
    config.addinivalue_line("filterwarnings", "error::pytest.PytestUnraisableExceptionWarning")
    config.addinivalue_line("filterwarnings", "error::pytest.PytestUnhandledThreadExceptionWarning")


BUILT_IN = {"cpu", "cuda", "hip", "opencl"}
ON_EVERY_DEVICE = {"conformance", "cli", "gpu", "opencl"}

# The conformance suite tells a plugin's author what a backend lacks, by skipping. These cases can
# never apply to these backends of ours, so here they are left out.
NEVER_APPLIES = {
    "test_a_failed_launch_raises_in_the_drivers_words": BUILT_IN,
    "test_dlpack_shares_a_view_and_keeps_its_memory": {"opencl"},
    "test_dlpack_shares_host_memory_with_numpy": BUILT_IN - {"cpu"},
    "test_tensors_and_external_steps_keep_the_law": {"opencl"},
    "test_tensors_are_taken_by_eager_calls_and_edits": {"opencl"},
    "test_a_graph_keeps_its_tensors_memory": {"opencl"},
    "test_an_external_step_takes_its_place_in_each_pass": {"opencl"},
    "dynamic shared memory": {"opencl"},
    "clusters": BUILT_IN - {"cuda"},
}


def backend_in_suite(item):
    """The backend that a test of the conformance suite runs on, or None for any other test."""
    if item.path.parent.name == "conformance":
        return item.callspec.params["devgraph_device"].partition(":")[0]
    return None


def is_costly_merge(item, backend):
    """Merged kernels take long to compile. `make test` runs a GPU's forms on the CUDA stand-in."""
    params = item.callspec.params
    if "form" not in params:
        return False
    borrowed = params["form"] == "gpu" and backend in ("cpu", "opencl")
    long = (params.get("long") or params.get("most", 0) > 1000) and backend != "cpu"
    return borrowed or long or params.get("options") or item.originalname.endswith("keep_the_law")


def pytest_itemcollected(item):
    if backend := backend_in_suite(item):
        subject = item.callspec.params.get("capability", item.originalname)
        applies = backend not in NEVER_APPLIES.get(subject, ())
        item.add_marker(pytest.mark.devgraph_only(where=lambda: applies))
        if is_costly_merge(item, backend):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A quick run takes one device of each backend, but for the tests of what drivers differ in."""
    cases = {
        item: str(item.callspec.params["devgraph_device"])
        for item in items
        if "devgraph_device" in item.fixturenames
    }
    first = {name.partition(":")[0]: name for name in sorted(set(cases.values()), reverse=True)}
    for item, name in cases.items():
        if name not in first.values() and item.path.parent.name not in ON_EVERY_DEVICE:
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """The suite skips an optional check that a backend refuses with an error. Ours may not."""
    report = yield
    refusal = report.skipped and call.excinfo.value.__cause__
    if refusal and backend_in_suite(item) in BUILT_IN:
        report.outcome, report.longrepr = "failed", f"the backend refused: {refusal!r}"
    return report
