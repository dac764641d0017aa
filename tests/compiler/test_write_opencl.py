"""Kernels that are read and written back as OpenCL C do what their source does.

These are the quick cases. round_trip.py holds every kernel of the other tests to the same.
"""

import re
from contextlib import suppress
from pathlib import Path
from random import Random

import numpy as np
import pytest

from devgraph import lazy
from devgraph.backend import CompileError, Source
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.opencl import write_opencl, write_source
from tests.compiler import round_trip, test_damage, test_expressions, traps
from tests.compiler.recorder import Recorder

PROGRAMS = Path(__file__).with_name("programs.cl")


def written(text, **more):
    source = Source(text, **more)
    return write_source(read_unit(source), source)


@pytest.fixture
def recorded(pocl, tmp_path, monkeypatch):
    """Calls a function, and returns the recording of what it ran."""

    def recorded(work):
        with monkeypatch.context() as patch:
            Recorder(tmp_path, patch)
            work()
        return round_trip.Recording(tmp_path)

    return recorded


def counts(recording):
    assert not recording.refused
    return {verdict: len(names) for verdict, names in recording.compare().items() if names}


@pytest.mark.slow
def test_traps_and_random_expressions_give_the_same_bytes(pocl, recorded):
    def work():
        kernel = pocl.compile(traps.source(), options=["-w"])["traps"]
        out, scratch = pocl.zeros((len(traps.TRAPS), 2), np.int64), pocl.zeros(4, np.int64)
        pocl.launch(kernel, out, scratch, 1, grid=1, block=1)
        random = Random(0)
        test_expressions.evaluate(pocl, [test_expressions.expression(random, 5) for _ in range(80)])

    assert counts(recorded(work)) == {round_trip.SAME: 2}


def test_programs_with_barriers_and_group_copies_give_the_same_bytes(pocl, recorded):
    recording = recorded(lambda: pocl.compile(PROGRAMS))
    assert counts(recording) == {round_trip.SAME_MADE_UP: len(recording.names)}


def test_constants_keep_every_bit(pocl, recorded):
    values = """NAN, -NAN, NAN + 1, 0.0f / 0.0f, -(0.0 / 0.0), INFINITY - INFINITY, -INFINITY,
        -0.0f, 0.1f, 0.1, 1 / 3.0f, FLT_MAX, FLT_MIN / 3, DBL_MIN / 3, 16777217, INT_MIN,
        LONG_MIN, ULONG_MAX, (char)-128, 1 - -1, 1e22f, 1e22"""
    stores = "".join(f"*f++ = {value}; *d++ = {value};" for value in values.split(","))
    text = f"kernel void k(global float *f, global double *d) {{ {stores} }}"
    assert counts(recorded(lambda: pocl.compile(text))) == {round_trip.SAME_MADE_UP: 1}


def test_lazy_kernels_give_the_same_bytes(pocl, recorded):
    def work():
        a = lazy.asarray(np.random.default_rng(0).random((5, 37), np.float32), device=pocl)
        lazy.sum(lazy.exp(a * 0.3 - 1e-20), axis=1).numpy()

    assert set(counts(recorded(work))) == {round_trip.SAME}


def test_a_wrong_writer_would_be_noticed(pocl, recorded):
    recording = recorded(lambda: pocl.compile("kernel void k(global int *x) { x[1] += 2; }"))
    ((key, source),) = recording.written.items()
    recording.written[key] = Source(source.text.replace("+=", "-="))
    assert counts(recording) == {round_trip.WRONG: 1}


@pytest.mark.parametrize("text", [traps.source(), PROGRAMS.read_text()], ids=["traps", "programs"])
def test_the_reader_takes_what_the_writer_wrote(text):
    """A rewritten kernel goes through `Device.compile`, and so mostly through the reader."""
    first = read_unit(Source(text))
    second = read_unit(Source(write_opencl(first)))
    assert [(k.name, k.required_block, [p.name for p in k.params]) for k in first.kernels] == [
        (k.name, k.required_block, [p.name for p in k.params]) for k in second.kernels
    ]


def test_the_reader_takes_it_for_odd_programs_too():
    random, units = Random(0), []
    for _ in range(150):
        with suppress(CompileError):
            units.append(read_unit(test_damage.damage(random)))
    assert len(units) > 5
    for unit in units:
        assert len(read_unit(Source(write_opencl(unit))).kernels) == len(unit.kernels)


def test_a_chain_of_else_if_nests_no_deeper_than_it_did():
    chain = "".join(f"if (n == {k}) *x = {k}; else " for k in range(60))
    text = written(f"kernel void k(global int *x, int n) {{ {chain} *x = -1; }}\n").text
    assert len(re.findall(r"else\n(#line.*\n)? *if", text)) == 59


def test_options_that_reading_applied_are_not_applied_again():
    text = "#pragma OPENCL FP_CONTRACT OFF\nkernel void k(global double *x) { *x = N + 0.1; }\n"
    source = written(text, options=("-DN=0", "-cl-single-precision-constant", "-cl-mad-enable"))
    assert source.options == ("-cl-mad-enable",)
    assert repr(float(np.float32(0.1))) in source.text
    assert not read_unit(source).contract
