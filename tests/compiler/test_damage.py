"""A damaged source gives a translation or a CompileError."""

import re
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devgraph.backend import CompileError, Source
from devgraph.compiler.read.tokens import LEXEME
from devgraph.compiler.write.cxx.target import Target
from tests.compiler import families, traps
from tests.compiler.toolchains import CONTEXT, host_compile, translate

PROGRAMS = Path(__file__).with_name("programs.cl").read_text()
HEAD = "long f(Cells scratch, int one, int two, int minus, float half_)"
# Each sample is a part that stays whole and a part to damage.
SAMPLES = [
    ("", traps.SHARED),
    ("", PROGRAMS[: PROGRAMS.index("void sweep")]),
    ("", PROGRAMS[PROGRAMS.index("void sweep") : PROGRAMS.index("__constant real")]),
    *[(traps.SHARED + HEAD, f"{{ {body} }}") for body, _ in traps.TRAPS.values()],
    *[("", families.source([case])) for cases in families.QUICK.values() for case in cases[::9]],
]
ODD = ["\0", "é", "\\", '"', "'", "/*", "\n#if ", "\n#define ", "\n#include ", "##", "1e999", "0x"]


def pieces(text):
    return [match.group() for match in LEXEME.finditer(text) if match.group() != " "]


WORDS = sorted({piece for _, text in SAMPLES for piece in pieces(text)}) + ODD


def damage(random):
    kept, text = random.choice(SAMPLES)
    parts = pieces(text)
    for _ in range(random.choice([1, 1, 2, 5])):
        at = random.randrange(len(parts) + 1)
        new = random.choice([[], [random.choice(WORDS)], [random.choice(parts or WORDS)]])
        parts[at : at + random.choice([0, 1, 1, 3])] = new
    return Source(kept + " ".join(parts).replace("AT (", "AT(") + "\n")


def attempt(source, target):
    try:
        return translate(source, target)
    except CompileError as error:
        assert re.match(r"<source>:\d+: error: \S", str(error))
        return None


@settings(max_examples=300)
@given(st.randoms(use_true_random=True), st.sampled_from(Target))
def test_a_damaged_source_gives_a_result_or_a_compile_error(random, target):
    attempt(damage(random), target)


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_a_damaged_source_that_translates_is_valid_cxx(compiler):
    random = Random(compiler)
    results = filter(None, (attempt(damage(random), Target.CPU) for _ in range(1000)))
    texts = [f"namespace n{k} {{\n{result}}}\n" for k, result in enumerate(results)]
    assert len(texts) > 50
    done = host_compile(compiler, CONTEXT + "".join(texts), "-fsyntax-only", "-w")
    assert done.returncode == 0, done.stderr
