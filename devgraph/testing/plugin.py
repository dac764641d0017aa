"""The `devgraph_device` fixture and the `--devgraph-device` option.

pytest loads this module in every run, so it opens no device until a test or the option asks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pytest

import devgraph as dg

if TYPE_CHECKING:
    from devgraph import Device

_NAMES = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("devgraph").addoption(
        "--devgraph-device",
        action="append",
        default=[],
        metavar="NAME",
        help="run `devgraph_device` tests on this device, or on all devices of this backend; "
        "may be repeated (default: every available device)",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    # Here a missing device fails the run even if no test uses it, and before xdist starts workers.
    if session.config.getoption("devgraph_device"):
        _device_names(session.config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "devgraph_device" in metafunc.fixturenames:
        names: Sequence[object] = _device_names(metafunc.config) or [
            pytest.param("none", marks=pytest.mark.skip(reason=_why_no_device()))
        ]
        metafunc.parametrize("devgraph_device", names, indirect=True, scope="session")


@pytest.fixture(scope="session")
def devgraph_device(request: pytest.FixtureRequest) -> Device:
    """Each available device in turn, or those that `--devgraph-device` names."""
    return dg.device(request.param)


def _device_names(config: pytest.Config) -> list[str]:
    if _NAMES not in config.stash:
        chosen = config.getoption("devgraph_device")
        devices = [device for name in chosen for device in _named(name)] if chosen else dg.devices()
        config.stash[_NAMES] = list(dict.fromkeys(device.name for device in devices))
    return config.stash[_NAMES]


def _named(name: str) -> list[Device]:
    try:
        first = dg.device(name)
        return [first] if ":" in name else list(dg.devices(name))
    except dg.Error as error:
        raise pytest.UsageError(f"--devgraph-device {name}: {error}") from error


def _why_no_device() -> str:
    reasons = (f"{name}: {status.reason}" for name, status in dg.backends().items())
    return f"no devgraph device is available ({'; '.join(reasons)})"
