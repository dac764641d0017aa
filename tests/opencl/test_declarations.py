import random
from contextlib import suppress

import pytest

pytest.importorskip("pyopencl")

from devgraph.backend import CompileError
from devgraph.compiler.read.tokens import tokenize
from devgraph_opencl.compile.offsets import add_offsets
from devgraph_opencl.compile.outline import Outline
from devgraph_opencl.compile.signatures import question, refuse_objects
from tests.opencl.test_programs import PARAMS, TYPES

PROGRAM = f"""{TYPES}
constant int table[] = {{ (1), 2 }};
struct Tagged make(int a) {{ struct Tagged t; return t; }}
void __attribute__((vec_type_hint(int))) kernel first({", ".join(PARAMS)}) {{ }}
kernel void second(void);
kernel void second(void) {{ for (;;) {{ }} }};
"""


def test_kernels_are_found_among_other_declarations():
    headers = Outline(tokenize(PROGRAM)).headers
    found = [(h.name, len(h.params), h.body is not None) for h in headers]
    assert found == [("first", len(PARAMS), True), ("second", 0, False), ("second", 0, True)]


def test_damaged_programs_get_as_far_as_the_driver():
    pick, whole = random.Random(0), tokenize(PROGRAM)
    kernels = 0
    for _ in range(300):
        tokens = whole[: pick.choice([len(whole), pick.randrange(1, len(whole))])]
        for _ in range(pick.randrange(8)):
            at = pick.randrange(len(tokens))
            tokens[at : at + pick.randrange(3)] = pick.sample(whole, pick.randint(1, 2))
        found = Outline(tokens)
        assert len(add_offsets(found)[1]) == len(tokens)
        for header in found.headers:
            kernels += 1
            for param in header.params:
                with suppress(CompileError):
                    refuse_objects("k", param)
                question(param, found)
    assert kernels > 100
