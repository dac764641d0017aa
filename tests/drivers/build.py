"""Builds a stand-in into the cache folder, once for each state of its sources and headers."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

from tests.drivers.toolchain import HERE, Toolchain, cache_folder, locked

DRIVERS = {"cuda": "libcuda.so.1", "hip": "libamdhip64.so"}
_FLAGS = ["-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", "-Wall", "-pthread"]
_UNUSED_SECONDS = 7 * 24 * 3600


def forwarder(folder: Path, tools: Toolchain) -> Path:
    """Returns the library that bears the compiler's name."""
    return folder / "lib" / (tools.compiler.name if tools.vendor == "cuda" else "libhiprtc.so")


def twins_folder(tools: Toolchain) -> Path:
    sources = [HERE / "twins.py", HERE / "images.py", *HERE.glob("twin/**/*.h")]
    sources += HERE.parents[1].glob("backends/devgraph_cpu/include/cuda/*.hpp")
    folder = _versioned("twins", sources, Path(tools.cxx))
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    return folder


def library_folder(tools: Toolchain) -> Path:
    """Returns a prefix whose `lib` holds the stand-in and the forwarder."""
    common = [Path(__file__), HERE / "twin/link.h", *HERE.glob("core/*")]
    own = [HERE / "forward.cpp", *HERE.glob(f"{tools.vendor}/*")]
    header = tools.headers / ("cuda.h" if tools.vendor == "cuda" else "hip/hip_runtime_api.h")
    core = _versioned("core", common, Path(tools.cxx))
    folder = _versioned(tools.vendor, common + own, Path(tools.cxx), header, tools.compiler)
    if not (folder / "done").exists():
        with locked("build"):
            if not (folder / "done").exists():
                _prune(folder.parent)
                _build(tools, core, folder)
    os.utime(folder)
    return folder


def _versioned(name: str, sources: Iterable[Path], *tools: Path) -> Path:
    digest = hashlib.sha256()
    for path in sorted(sources):
        digest.update(path.read_bytes())
    for path in tools:
        digest.update(f"{path.resolve().name} {path.stat().st_size}".encode())
    return cache_folder() / "built" / f"{name}-{digest.hexdigest()[:16]}"


def _prune(parent: Path) -> None:
    for folder in parent.glob("*"):
        if folder.stat().st_mtime < time.time() - _UNUSED_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)


def _build(tools: Toolchain, core: Path, folder: Path) -> None:
    (folder / "lib").mkdir(parents=True, exist_ok=True)
    core.mkdir(exist_ok=True)
    flags = _cuda_tables(tools, folder) if tools.vendor == "cuda" else _hip_tables(tools, folder)
    exports = subprocess.check_output(["nm", "-D", "--defined-only", tools.compiler], text=True)
    names = re.findall(r" T (\w*(?:nvrtc|hiprtc)\w+)", exports)
    _write(folder / "compiler_functions.inc", (f"FORWARD({name})" for name in names))

    cxx = [tools.cxx, *_FLAGS, f"-I{folder}"]
    jobs = [_compile([*cxx, "-isystem", str(tools.headers), *flags], tools.vendor, folder)]
    if not (core / "done").exists():
        jobs.append(_compile(cxx, "core", core))
    statuses = [job.wait() for job in jobs]
    if any(statuses):
        raise RuntimeError("the stand-in driver does not compile")
    (core / "done").touch()

    driver, library = folder / "lib" / DRIVERS[tools.vendor], forwarder(folder, tools)
    objects = [folder / "all.o", core / "all.o"]
    link = ["-shared", f"-Wl,-soname,{driver.name},-Bsymbolic,-z,nodelete,-z,defs", "-ldl"]
    subprocess.run([*cxx, *objects, *link, "-o", driver], check=True)
    link = ["-shared", "-nostdlib", f"-Wl,-soname,{library.name}", "-lc", "-ldl"]
    flags = ["-fvisibility=default", "-fno-exceptions", f'-DDRIVER="{driver}"']
    subprocess.run([*cxx, *flags, HERE / "forward.cpp", *link, "-o", library], check=True)
    (folder / "done").touch()


def _compile(command: list[str], name: str, folder: Path) -> subprocess.Popen[bytes]:
    """Compiles a folder as one unit, since most of the time goes into the headers."""
    _write(
        folder / "all.cpp", (f'#include "{path}"' for path in sorted(HERE.glob(f"{name}/*.cpp")))
    )
    return subprocess.Popen([*command, "-c", folder / "all.cpp", "-o", folder / "all.o"])


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines))


def _error_table(folder: Path, pattern: str, header: str) -> None:
    found = re.findall(rf"^\s*({pattern})\s*=\s*(\d+)", header, re.M)
    _write(folder / "errors.inc", (f'{{{code}, "{name}"}},' for name, code in found))


def _hip_tables(tools: Toolchain, folder: Path) -> list[str]:
    header = (tools.headers / "hip/hip_runtime_api.h").read_text(errors="replace")
    _error_table(folder, r"hipSuccess|hipError\w+", header)
    return ["-D__HIP_PLATFORM_AMD__", "-Wno-unused-result"]


def _cuda_tables(tools: Toolchain, folder: Path) -> list[str]:
    header = (tools.headers / "cuda.h").read_text(errors="replace")
    _error_table(folder, r"CUDA_SUCCESS|CUDA_ERROR_\w+", header)
    need_context = set()
    for block in header.split("/**"):
        comment, _, code = block.partition("*/")
        declared = re.search(r"CUDAAPI (cu\w+)", code)
        if declared and "::CUDA_ERROR_INVALID_CONTEXT" in comment.partition("\\return")[2]:
            need_context.add(declared[1])
    typedefs = (tools.headers / "cudaTypedefs.h").read_text(errors="replace")
    versions: dict[str, set[int]] = {}
    for name, version in re.findall(r"\*\s*PFN_(cu\w+)_v(\d+)\)", typedefs):
        versions.setdefault(name, set()).add(int(version))
    rows = []
    for name, each in versions.items():
        for number, since in enumerate(sorted(each), 1):
            symbol = name if number == 1 else f"{name}_v{number}"
            rows.append(f'{{"{name}", {since}, "{symbol}", {int(name in need_context)}}},')
    _write(folder / "functions.inc", rows)
    # The driver is as new as the compiler, whose version shows in a neighbour's name.
    builtins = next(tools.compiler.parent.glob("libnvrtc-builtins.so.*.*"))
    major, minor = builtins.name.split(".")[2:4]
    return [f"-DDRIVER_VERSION={int(major) * 1000 + int(minor) * 10}"]
