"""Long programs translate. Those that nest too deeply get a CompileError that says so."""

import inspect
import sys

import pytest

from devgraph.backend import CompileError, Source
from devgraph.compiler.write.cxx.target import Target
from devgraph_cpu.compile import opencl
from tests.compiler.toolchains import translate

N = 1200
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
COPIES = "int a0 = i;" + "".join(f"int a{j + 1} = a{j};" for j in range(N))
TARGETS = {
    "cpu": lambda source: opencl.generate(source).text,
    "gpu": lambda source: translate(source, Target.GPU),
}


def kernel(body, before=""):
    return Source(
        f"{before}\nkernel void k(global int *d) {{ int i = get_global_id(0); {body} }}\n"
    )


def callers(count, prefix=""):
    calls = (f"void f{j + 1}(int x) {{ {prefix} f{j}(x); }}" for j in range(count))
    return f"void f0(int x) {{ {BARRIER} }}" + "".join(calls)


LONG = {
    "copies as an index": kernel(f"{COPIES} d[a{N}] = 1;"),
    "copies in a guard": kernel(f"{COPIES} if (a{N} < 4) d[i] = 1;"),
    "sum": kernel(f"d[i] = {' + '.join('i' * N)};"),
    "else if": kernel("".join(f"if (i == {j}) d[i] = {j}; else " for j in range(140)) + ";"),
    "returns": kernel("".join(f"if (i > d[0] + {j}) return; d[i]++;" for j in range(300))),
    "calls": kernel(f"f{N}(i);", callers(N)),
    "name": kernel(f"int {'a' * 100_000} = 1;"),
    "real": kernel(f"d[i] = {'9' * 5000}.0 > 1e{'9' * 5000};"),
}
REFUSED = {
    "parentheses": (kernel(f"d[i] = {'(' * N}i{')' * N};"), "nests too deeply"),
    "casts": (kernel(f"d[{'(long)' * N}i] = 1;"), "nests too deeply"),
    "pointers": (kernel(f"int {'*' * N}p;"), "nests too deeply"),
    "else if": (kernel("if (i) d[i] = 1; else " * N + ";"), "each 'else if' counts"),
    "condition": (kernel("", f"#if {'(' * N}1{')' * N}\n#endif"), "nests too deeply"),
    "decimal": (kernel(f"d[i] = {'9' * 5000};"), "does not fit in 64 bits"),
    "hexadecimal": (kernel(f"d[i] = 0x{'f' * 5000};"), "does not fit in 64 bits"),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", LONG)
def test_long_code_translates(name, target):
    assert "k_(" in TARGETS[target](LONG[name])


def test_a_long_chain_of_copies_is_still_known_as_the_global_id():
    assert opencl.generate(LONG["copies as an index"]).entries[0].footprints == ((4, 0, True),)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", REFUSED)
def test_too_much_is_refused_briefly_with_its_cause(name, target):
    source, words = REFUSED[name]
    with pytest.raises(CompileError, match=rf"<source>:\d+: error: .*{words}") as caught:
        TARGETS[target](source)
    assert len(str(caught.value)) < 300


def test_helpers_that_nest_too_deeply_together_are_refused_on_cpu():
    with pytest.raises(CompileError, match="nests too deeply"):
        opencl.generate(kernel("f60(i);", callers(60, "if (x)" * 20)))


@pytest.mark.parametrize("target", TARGETS)
def test_a_caller_with_little_stack_left_gets_the_program_or_a_compile_error(target):
    source = kernel("LOOP " * 25 + BARRIER, "#define LOOP for (int j = 0; j < 2; j++)")
    expected = TARGETS[target](source)
    limit, depth = sys.getrecursionlimit(), len(inspect.stack(0))
    outcomes = set()
    for room in range(40, 300, 7):
        sys.setrecursionlimit(depth + room)
        try:
            outcomes.add(TARGETS[target](source) == expected)
        except CompileError as error:
            outcomes.add("setrecursionlimit" in str(error) and "refused")
        finally:
            sys.setrecursionlimit(limit)
    assert outcomes == {True, "refused"}
