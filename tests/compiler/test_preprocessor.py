import subprocess
import sys

import pytest

from devgraph.backend import CompileError, Source
from devgraph.compiler.read.preprocessor import compiler_options, preprocess
from devgraph.compiler.read.tokens import tokenize, untokenize
from tests.compiler.toolchains import host_compile


def words(text, **fields):
    return " ".join(token.text for token in preprocess(Source(text + "\n", **fields)))


CONDITIONS = [
    "-1 / 2 == 0 && -7 % 2 == -1", "-1 < 0u", "0xffffffff > -1", "1 << 40", "1 || 1 / 0",
    "0 && 1 / 0", "0 ? 1 : 0 ? 1 : 0", "(1 ? -1 : 0u) > 0", "010 == 8 && 'a' == 97", "~0 == -1",
    "2 - 1 - 1", "1 | 2 == 2 & 0", "defined f && !defined(missing) && !missing", "G(1) == 2",
]  # fmt: skip
MACROS = r"""
#define f 7
#define p 8
#define G(x) (x + 1)
#define SELF (SELF + 1)
#define TWICE(x) x x
#define CALL(g, x) g(x)
#define JOIN(a, b, c) a ## b ## c
#define TYPE(a, b) JOIN(a, b, )
#define FLOAT4 float ## 4
#define TEXT(x) #x
#define REST(first, ...) __VA_ARGS__
#define NOTHING
#define NEGATIVE -1
#define LONG(a) a \
    + 1 /* across
    lines */ + 2 // and no more
#define AGAIN G(AGAIN)
#define NAME G
1.f 0x1.8p-3f 1e+f .5f 0x1p
G(G(1)) G(SELF) CALL(G, CALL(G, 2)) TWICE(G)(3) TWICE(NAME(4)) G NOTHING NAME(5) AGAIN
JOIN(x, , z) JOIN(, , ) JOIN(1, ., f) TYPE(float, p) FLOAT4 -JOIN(, , -1) JOIN(+, , )+
TEXT(a  "b" + c) REST(1, (2, 3), 4) REST(1) -NEGATIVE LONG(spl\
it) G(
    6
)
#if 0
don't "stop
#error skipped
#elif 1
__LINE__
#else
no
#endif
""" + "".join(f"#if {text}\nyes\n#else\nno\n#endif\n" for text in CONDITIONS)


def test_macros_and_conditions_agree_with_a_c_compiler():
    done = host_compile("g++", MACROS, "-E", "-P", "-w")
    assert done.returncode == 0, done.stderr
    assert words(MACROS).split() == " ".join(t.text for t in tokenize(done.stdout)).split()


def test_tokens_keep_their_places(tmp_path):
    header = tmp_path / "a.h"
    header.write_bytes(b"\xef\xbb\xbf#pragma once\r\n// \xe9\r\nb\r\n#define M(x) \\\r\n x")
    text = 'a\n#include "a.h"\n#include <a.h>\nM(\nc) /*\n*/ d\f\n#line 40 "other"\ne\n'
    tokens = preprocess(Source(text, include_dirs=(str(tmp_path),)))
    places = [("a", "<source>", 1), ("b", str(header), 3), ("c", "<source>", 4)]
    assert [token[1:] for token in tokens] == [*places, ("d", "<source>", 6), ("e", "other", 40)]
    assert preprocess(Source(untokenize(tokens))) == tokens


def test_a_header_finds_its_neighbours(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "a.h").write_text('#include "b.h"')
    (tmp_path / "sub" / "b.h").write_text("near")
    (tmp_path / "b.h").write_text("far")
    assert words('#include "sub/a.h"\n#include "b.h"', options=(f"-I{tmp_path}",)) == "near far"


@pytest.mark.parametrize("head", ["", "#\n"], ids=["with no directive", "with one"])
def test_defines_and_options(head):
    fields = {"defines": {"A": "1", "U": "0"}, "options": ("-DB -D C=3 -w", "-U", "U", "-DE=")}
    assert words(head + "A B C U E", **fields) == "1 1 3 U"
    assert words(head + "F(A)", defines={"A": "B", "B": "2", "F(x)": "-x"}) == "- 2"
    assert compiler_options(Source("", **fields)) == ["-w"]


def test_a_pragma_is_one_token():
    tokens = preprocess(Source('#define N 4\n # pragma unroll N\n_Pragma("unroll 2") x\n'))
    assert [token.text for token in tokens] == ["#pragma unroll 4", "#pragma unroll 2", "x"]


def test_conditionals_can_ask_about_names_that_no_macro_defines():
    answers = {"defined A": 1, "defined B": 0, "A": -5, "HUGE": 2**64 - 1}
    text = """#undef C
#if defined A && !defined(B) && !defined C && !C && A < 0 && HUGE > 0
#ifdef A
A
#endif
#endif
"""
    assert [token.text for token in preprocess(Source(text), outer=answers.__getitem__)] == ["A"]
    with pytest.raises(KeyError, match="OTHER"):
        preprocess(Source("#if OTHER\n#endif\n"), outer=answers.__getitem__)


def test_predefined_macros_apply_in_headers_and_an_ignored_header_need_not_exist(tmp_path):
    (tmp_path / "a.h").write_text("F(linux)")
    source = Source('#include "a.h"\n#include <sub/gone.h>\n', include_dirs=(str(tmp_path),))
    tokens = preprocess(source, {"F(x)": "-x"}, lambda include: None if include.path else "")
    assert [token.text for token in tokens] == ["-", "linux"]


DOUBLING = " ".join(f"-DM{k + 1}=M{k}+M{k}" for k in range(40))
BAD = {
    "#error no  luck": "#error no  luck",
    "#include <missing.h>": "cannot find the header 'missing.h'",
    '#include "."': "cannot find the header",
    "#include": "malformed #include",
    "#if": "#if",
    "#if 1 / 0\n#endif": "division by zero",
    "#if 1.5\n#endif": "unexpected '1.5'",
    "#if 1": "unterminated #if",
    "#endif": "misplaced #endif",
    "#ifdef": "malformed",
    "#define": "malformed",
    "#defnie X": "unknown directive #defnie",
    "F(1, 2)": "requires 1 arguments",
    "/* open": "unterminated comment",
    "M40": "too much text",
    "W(" * 40 + "x" + ")" * 40: "too much text",
}


@pytest.mark.parametrize(("line", "cause"), BAD.items(), ids=BAD.values())
def test_bad_input_is_an_error_at_its_line(line, cause):
    text = f"#define F(x) x##x\n#define W(x) F(x)\n{line}\n"
    with pytest.raises(CompileError, match=r"^<source>:3: error: ") as caught:
        preprocess(Source(text, options=(DOUBLING,)))
    assert cause in str(caught.value)


def test_a_header_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "loop.h").write_text('#include "loop.h"\n' * 2)
    with pytest.raises(CompileError, match=r"loop\.h:1: error: .* include itself"):
        words('#include "loop.h"', include_dirs=(str(tmp_path),))


def test_a_source_with_no_directive_does_not_import_pcpp():
    code = """import sys, devgraph_cpu.compile.opencl as opencl, devgraph.backend as backend
source = backend.Source("kernel void k() { barrier(CLK_LOCAL_MEM_FENCE); }")
assert opencl.generate(source).entries[0].name == "k" and "pcpp" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
