"""Compiling, and loading binaries."""

import numpy as np
import pytest

import devgraph as dg
from devgraph.testing.conformance.support import Calls, assert_holds, floats, skip_without

STORE = "__kernel void store(__global int *out) { out[0] = %s; }"


@pytest.fixture
def needs_opencl(dev):
    if "opencl" not in dev.languages:
        skip_without("OpenCL C")


def stored(dev, program):
    out = dev.zeros(1, np.int32)
    dev.launch(program["store"], out, grid=1, block=1)
    return out.numpy()[0]


@pytest.mark.quick
def test_a_binary_loads_with_its_signatures(dev, program):
    loaded = dev.load(program.binary)
    for name in ("affine", "fold", "mirror", "locate"):
        assert loaded[name].params == program[name].params
    x = dev.asarray(floats(9))
    Calls(loaded).affine(dev.launch, x[1:], x[1:], 2, 3)
    assert_holds(x, [0, *(2 * floats(8, 1) + 3)])


def test_a_damaged_binary_is_refused(dev, program):
    binary = program.binary
    half = len(binary) // 2
    flipped = binary[:half] + bytes([binary[half] ^ 1]) + binary[half + 1 :]
    for damaged in (binary[:half], flipped):
        with pytest.raises(dg.CompileError):
            dev.load(damaged)


def test_source_that_makes_no_sense_is_a_compile_error(dev):
    with pytest.raises(dg.CompileError):
        dev.compile("this is } no program (")


@pytest.mark.usefixtures("needs_opencl")
def test_a_syntax_error_gives_the_line_in_the_users_file(dev, tmp_path):
    path = tmp_path / "broken.cl"
    path.write_bytes(b"\xef\xbb\xbf" + b"// comment\r\n" * 36 + (STORE % "1 +* /").encode())
    with pytest.raises(dg.CompileError, match=r"broken\.cl[:(]37\b"):
        dev.compile(path)


@pytest.mark.usefixtures("needs_opencl")
def test_untidy_files_compile_and_a_changed_header_is_noticed(dev, tmp_path):
    folder = tmp_path / "my kernels"
    folder.mkdir()
    path = folder / "store it.cl"
    text = '\ufeff// größe → ∞\r\n#include "value.h"\r\n' + STORE % "VALUE + EXTRA"
    path.write_bytes(text.encode())
    programs = []
    for value in (1, 2):
        header = f"// caf\xe9\r\n#define VALUE \\\r\n {value}"
        (folder / "value.h").write_bytes(header.encode("latin-1"))
        programs.append(dev.compile(path, defines={"EXTRA": 10}))
    assert [stored(dev, program) for program in programs] == [11, 12]


@pytest.mark.usefixtures("needs_opencl")
def test_kernels_of_one_name_never_share_a_binary(dev):
    programs = [
        dev.compile(STORE % "VALUE", defines={"VALUE": 1}),
        dev.compile(STORE % "VALUE", defines={"VALUE": 2}),
        dev.compile(STORE % "-VALUE", defines={"VALUE": 2}),
    ]
    assert [stored(dev, program) for program in programs] == [1, 2, -2]
