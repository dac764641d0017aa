"""Finding the compiler, its options, and stored images."""

import json
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest

from devgraph.backend import CompileError, Kernel, Source, UnavailableError
from devgraph_cpu import CpuBackend
from devgraph_cpu.compile.compiler import Compiler
from devgraph_cpu.run.device import CpuDevice

ONE = (1, 1, 1)
PREFIX = struct.Struct("<12sIQ")


def open_device():
    return CpuBackend().devices()[0]


def result(driver, module):
    out = np.zeros(1, np.int32)
    driver.launch(Kernel(module.kernels["k"].handle, ONE, ONE, (out.ctypes.data,), ()))
    return out[0]


@pytest.fixture(scope="module")
def driver(cpu):
    return open_device()


@pytest.fixture(scope="module", params=["opencl", "cuda"])
def image(driver, tmp_path_factory, request):
    """Its include file is gone."""
    folder = tmp_path_factory.mktemp("include")
    (folder / "tens.h").write_text("#define TENS 40\n")
    head = {"opencl": "kernel void k(global int *out)", "cuda": "__global__ void k(int *out)"}
    text = f'#include "tens.h"\n{head[request.param]} {{ *out = TENS + A + B; }}\n'
    source = Source(text, request.param, defines={"A": "1"}, include_dirs=(str(folder),))
    data = driver.compile(replace(source, options=("-D", "B=1"))).image()
    shutil.rmtree(folder)
    return data


def test_an_image_for_this_machine_loads_without_the_compiler(driver, image):
    broken = CpuDevice(Compiler([shutil.which("false")], Compiler.find().flags))
    assert result(driver, broken.load(image, {})) == 42


def test_an_image_from_another_processor_or_release_is_built_again(driver, image):
    magic, version, length = PREFIX.unpack_from(image)
    source = json.loads(image[PREFIX.size : PREFIX.size + length])["source"]
    header = json.dumps({"source": source, "target": ["elsewhere"], "entries": 0}).encode()
    foreign = PREFIX.pack(magic, version, len(header)) + header + b"other machine code"
    assert result(driver, driver.load(foreign, {})) == 42


def test_an_image_in_the_first_format_stays_loadable(driver):
    header = (
        b'{"source": ["kernel void k(global int *p) { *p = 7; }\\n", "opencl", "k.cl", []],'
        b' "target": []}'
    )
    data = b"devgraph-cpu\1\0\0\0" + len(header).to_bytes(8, "little") + header
    assert result(driver, driver.load(data, {})) == 7


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not made by the cpu backend"),
        (b"\x7fELF" + bytes(60), "not made by the cpu backend"),
        (PREFIX.pack(b"devgraph-cpu", 99, 0), "upgrade"),
        (PREFIX.pack(b"devgraph-cpu", 1, 2) + b"{}", "damaged"),
    ],
)
def test_other_bytes_are_refused(driver, data, words):
    with pytest.raises(CompileError, match=words):
        driver.load(data, {})


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("PATH", "", "no C.. compiler was found: install g.."),
        ("CXX", "no-such-compiler -O1", "no-such-compiler, is missing: install"),
        ("CXX", "false", "not a working C.. compiler .*false failed with status 1.: install"),
        ("CXX", "true", "not a working C.. compiler .*true does not define __cplusplus"),
        ("CXX", "c++ -fno-such-flag", "not a working C.. compiler .*no-such-flag"),
        ("CXX", "'", "cannot read .CXX"),
        ("DEVGRAPH_CPU_THREADS", "0", "from 1 to 256, not '0'"),
    ],
)
def test_a_device_that_cannot_open_gives_the_cure(cpu, monkeypatch, name, value, words):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(name, value)
    with pytest.raises(UnavailableError, match=words):
        open_device()


@pytest.mark.parametrize(("command", "words"), [("false", "status 1"), ("true", "made no library")])
def test_a_compiler_that_breaks_later_is_named(cpu, command, words):
    with pytest.raises(CompileError, match=f"{command} .*{words}"):
        CpuDevice(Compiler([shutil.which(command)])).compile(Source("kernel void k() {}"))


def test_the_cache_key_follows_the_compiler_and_its_flags(cpu, monkeypatch, tmp_path):
    compiler = tmp_path / "c++"
    compiler.write_text("#!/bin/sh\necho __cplusplus")
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    keys = [open_device().compiler_id()]
    assert open_device().compiler_id() == keys[0]
    compiler.write_text("#!/bin/sh\necho another __cplusplus")
    keys.append(open_device().compiler_id())
    monkeypatch.setenv("CXXFLAGS", "-DNEW")
    keys.append(open_device().compiler_id())
    assert len(set(keys)) == 3


def test_an_unknown_option_is_refused(driver):
    with pytest.raises(CompileError, match="'-ffast-math'"):
        driver.compile(Source("kernel void k() {}", options=("-ffast-math",)))


def test_private_memory_that_would_overflow_a_stack_is_refused(driver):
    text = "kernel void k(global int *p) { volatile int a[4000000]; a[*p] = 1; *p = a[1]; }"
    with pytest.raises(CompileError, match="bytes of private variables"):
        driver.compile(Source(text))


def test_a_prefetch_changes_no_result_even_far_outside_its_buffer(cpu):
    kernel = cpu.compile("""
        kernel void k(global const int *x, global int *out) {
            int total = 0, steps = 0;
            prefetch(x + steps++, 1);
            for (long i = 0; i < 100; i++) {
                prefetch(x + (i << 36) + steps++, 4);
                total += x[i];
            }
            out[get_global_id(0)] = total + steps;
        }
    """)["k"]
    out = cpu.zeros(3, np.int32)
    cpu.launch(kernel, cpu.asarray(np.arange(100, dtype=np.int32)), out, grid=1, block=3)
    assert out.numpy().tolist() == [4950 + 101] * 3
