"""Finds the vendors' headers and compilers, and fetches HIP's where the machine lacks them."""

from __future__ import annotations

import fcntl
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).resolve().parent


class Missing(Exception):
    """Something that a stand-in needs is not installed. The message gives the cure."""


@dataclass(frozen=True)
class Toolchain:
    vendor: str
    cxx: str
    headers: Path
    compiler: Path


def cache_folder() -> Path:
    """Outlives the checkout, as devgraph's own cache does, whose images need the sources here."""
    if chosen := os.environ.get("STANDIN_CACHE"):
        folder = Path(chosen).resolve()
    else:
        folder = HERE.parents[1] / "build" / "drivers"
        with suppress(KeyError):
            home = Path(pwd.getpwuid(os.getuid()).pw_dir)
            if os.access(home, os.W_OK):
                folder = home / ".cache" / "devgraph-stand-ins"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def locked(name: str) -> Iterator[None]:
    with open(cache_folder() / f"{name}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def find(vendor: str, *, fetch: bool = False) -> Toolchain:
    cxx = shutil.which("g++")
    if not cxx:
        raise Missing("the stand-in drivers need g++: apt-get install g++")
    if vendor == "cuda":
        return Toolchain(vendor, cxx, *_cuda())
    if not _installed("rocm-bindings-hip"):
        raise Missing(f"{sys.executable} -m pip install 'hip-python>=10' (x86-64 only)")
    return Toolchain(vendor, cxx, _hip_headers(fetch), _hiprtc(fetch))


def _installed(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)


def _first(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def _cuda() -> tuple[Path, Path]:
    bindings = _installed("cuda-bindings")
    major = bindings.version.split(".")[0] if bindings else "13"
    parts = ("cuda_runtime", "cuda_nvrtc") if major == "12" else (f"cu{major}", f"cu{major}")
    wheels = [Path(entry, "nvidia") for entry in sys.path]
    header = _first(folder / parts[0] / "include/cuda.h" for folder in wheels)
    compiler = _first(folder / parts[1] / f"lib/libnvrtc.so.{major}" for folder in wheels)
    if bindings and header and compiler:
        return header.parent, compiler
    suffix = "-cu12" if major == "12" else ""
    packages = f"cuda-bindings nvidia-cuda-nvrtc{suffix} nvidia-cuda-runtime{suffix}"
    raise Missing(f"{sys.executable} -m pip install {packages}")


def _rocm_prefixes() -> list[Path]:
    named = (os.environ.get(name) for name in ("STANDIN_ROCM", "ROCM_PATH", "CONDA_PREFIX"))
    prefixes = [Path(prefix) for prefix in named if prefix]
    prefixes += [cache_folder() / "rocm", cache_folder() / "hip-headers/usr", Path("/opt/rocm")]
    return [p for p in [*prefixes, Path("/usr")] if not (p / "compiler_functions.inc").exists()]


def _hip_headers(fetch: bool) -> Path:
    def unpack() -> None:
        with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
            _quietly(["apt-get", "download", "libamdhip64-dev"], folder)
            _quietly(["dpkg-deb", "-x", *map(str, Path(folder).glob("*.deb")), "files"], folder)
            Path(folder, "files").rename(cache_folder() / "hip-headers")

    cure = "HIP's headers are missing: apt-get update && apt-get install libamdhip64-dev"
    return _in_rocm("include/hip/hip_runtime_api.h", unpack if fetch else None, cure).parents[1]


def _hiprtc(fetch: bool) -> Path:
    prefix = cache_folder() / "rocm"
    command = ["micromamba", "create", "-y", "-p", str(prefix), "--override-channels"]
    command += ["-c", "conda-forge", "hip-runtime-amd=6.3.3"]

    def install() -> None:
        print("Installing hiprtc (450 MB), once:", *command, file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        _quietly(command, str(cache_folder()))

    cure = f"hiprtc is missing: set ROCM_PATH to a ROCm, or run `{' '.join(command)}`"
    return _in_rocm("lib/libhiprtc.so", install if fetch else None, cure).resolve()


def _in_rocm(name: str, fetch: Callable[[], None] | None, cure: str) -> Path:
    with locked("rocm"):
        if fetch and not _first(prefix / name for prefix in _rocm_prefixes()):
            try:
                fetch()
            except (OSError, subprocess.CalledProcessError) as error:
                raise Missing(f"{cure}\n({getattr(error, 'stderr', None) or error})") from None
        if found := _first(prefix / name for prefix in _rocm_prefixes()):
            return found
    raise Missing(cure)


def _quietly(command: list[str], folder: str) -> None:
    subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
