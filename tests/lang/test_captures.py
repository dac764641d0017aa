"""What a kernel takes from outside is read afresh, and its source is the one that Python loaded."""

import argparse
import ast
import copy
import dataclasses
import fractions
import functools
import gc
import importlib
import inspect
import linecache
import pickle
import statistics
import subprocess
import sys
import weakref
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import devgraph as dg
from devgraph import lang, lazy
from devgraph.lang.sources import definition_of

Point = namedtuple("Point", "x y")
SCALE, X = 2, np.zeros(1, np.int32)
CONFIG = SimpleNamespace(inner=SimpleNamespace(n=3), table={"n": 4}, origin=Point(5, 6))


def helper(a, b=7, *, c=8):
    return SCALE * a + b + c


@lang.kernel
def fill(out):
    out[0] = helper(CONFIG.inner.n) + CONFIG.table["n"] + abs(CONFIG.origin.y - 6)


def stored(kernel):
    """Returns the constant that a kernel stores, with no compile."""
    return int(kernel.source(X).rpartition(" = ")[2].partition(";")[0])


@pytest.mark.parametrize(
    ("change", "result"),
    [
        (lambda patch: patch.setitem(globals(), "SCALE", 3), 28),
        (lambda patch: patch.setitem(globals(), "helper", lambda a: -a), 1),
        (lambda patch: patch.setitem(globals(), "abs", lambda a: 100), 125),
        (lambda patch: patch.setattr(CONFIG.inner, "n", 0), 19),
        (lambda patch: patch.setitem(CONFIG.table, "n", 0), 21),
        (lambda patch: patch.setattr(helper, "__defaults__", (0,)), 18),
        (lambda patch: patch.setitem(helper.__kwdefaults__, "c", 0), 17),
        (lambda patch: patch.setattr(helper, "__code__", (lambda a, b, *, c: b).__code__), 11),
        (lambda patch: patch.setitem(helper.__annotations__, "b", np.bool_), 19),
    ],
)
def test_each_change_outside_gives_new_code(change, result):
    assert stored(fill) == 25
    with pytest.MonkeyPatch.context() as patch:
        change(patch)
        assert stored(fill) == result
    assert stored(fill) == 25


def test_a_mutable_object_is_tested_and_compared_afresh():
    options, a, b = {}, SimpleNamespace(n=1), SimpleNamespace(n=1)
    kernel = lang.kernel(lambda out: put(out, (10 if options else 20) + (a == b)))
    assert stored(kernel) == 21
    options["fast"] = True
    assert stored(kernel) == 11
    b.n = 2
    assert stored(kernel) == 10


def test_a_wrapper_does_not_take_the_annotations_of_what_it_wraps():
    def low_byte(x) -> np.uint8:
        return x

    @functools.wraps(low_byte)
    def raised(x):
        return int(low_byte(x)) + 1000

    assert stored(lang.kernel(lambda out: put(out, raised(np.int32(257))))) == 1001


def test_closures_keep_their_own_values_and_types():
    def make(value):
        def twice(x):
            return 2 * x

        return lang.kernel(lambda out: put(out, twice(value)))

    def put(out, value):
        out[0] = value / 1 if value != 0 else 1 / value

    texts = [make(v).source(np.zeros(1)) for v in (1, 2, 0.0, -0.0, np.uint8(200), 200)]
    assert len(set(texts)) == len(texts)


def test_caches_of_graphs_see_what_a_kernel_captures(monkeypatch):
    dev, cache, holder = dg.device("cpu"), dg.GraphCache(), SimpleNamespace(kernel=fill)

    def record(b, out):
        b.add_kernel(holder.kernel, out, size=1)

    @lazy.custom(outputs=lambda x: (1, np.int32))
    def filled(b, x, out):
        record(b, out.buffer)

    def results():
        dg.Graph.create(dev, record, out := dev.zeros(1, np.int32), cache=cache).replay()
        return out.numpy()[0], int(filled(lazy.asarray(out))[0])

    old, key = dg.Graph.create(dev, record, first := dev.zeros(1, np.int32)), cache.make_key(fill)
    assert results() == results() == (25, 25) and cache.stats.hits == 1
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert results() == results() == (28, 28) and cache.stats.hits == 2
    assert cache.stats.last_miss == "something that kernel fill captures has changed"
    assert cache.make_key(fill) != key
    old.replay()
    assert first.numpy()[0] == 25


@pytest.mark.parametrize("source", ["builder", "records", "cache"])
def test_a_cache_sees_the_kernels_of_child_graphs(monkeypatch, source):
    dev, cache, holder = dg.device("cpu"), dg.GraphCache(), SimpleNamespace(kernel=fill)
    out = dev.zeros(1, np.int32)

    def inner(b):
        b.add_kernel(holder.kernel, out, size=1)

    def child():
        if source == "records":
            return dg.build(dev, [dg.Kernel(holder.kernel, bufs=[out], size=1)])
        return dg.Graph.create(dev, inner, cache=cache if source == "cache" else None)

    def outer(b):
        b.add_graph(child())

    child()
    for scale, result, misses in [(2, 25, 1), (2, 25, 0), (3, 28, 1 + (source == "cache"))]:
        monkeypatch.setitem(globals(), "SCALE", scale)
        before = cache.stats.misses
        dg.Graph.create(dev, outer, cache=cache).replay()
        assert (out.numpy()[0], cache.stats.misses - before) == (result, misses)


def test_captured_buffers_and_parameters_become_arguments():
    dev = dg.device("cpu")
    b, pair = dg.GraphBuilder(dev), (dev.asarray(np.int32([1, 2])), dev.zeros(3, np.int32))
    step = b.param("step", 1)

    @lang.kernel
    def move():
        source, dest = pair
        dest[0] += source[len(source) - 1] + step

    b.add_kernel(move, size=1)
    kept = pair = pair[::-1]
    b.add_kernel(move, size=1)
    graph = b.build()
    graph.replay(step=10)
    assert [each.numpy().tolist() for each in kept] == [[12, 0, 0], [11, 2]]
    assert [node.deps for node in graph.nodes] == [(), (0,)]
    gone = weakref.ref(pair[0])
    kept = pair = graph = b = step = None
    gc.collect()  # Free-threaded Python frees a graph's generated code only then.
    assert gone() is None


MODULE = """from devgraph import lang
def value():
    return {}
@lang.kernel
def fill(out):
    out[0] = {} + value()
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield (tmp_path / "edited.py").write_bytes
    sys.modules.pop("edited", None)


def test_an_edited_file_counts_only_once_it_is_reloaded(write):
    write(MODULE.format(1, 10).encode())
    module = importlib.import_module("edited")
    write(("\n" + MODULE.format(2, 200)).encode())
    assert stored(module.fill) == 11
    assert stored(importlib.reload(module).fill) == 202


HELPER = """import numpy as np
def value(a=2, b=5):
    total: np.int8 = 100
    for k in range(3):
        if a is None:
            break
        total += a * b + a
    total += k
    assert a < 3
    return int(total)
"""


def using(module):
    return lang.kernel(lambda out: put(out, module.value()))


def put(out, value):
    out[0] = value


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a * b", "a - b"),
        ("b + a", "b + b"),
        ("is None", "is not None"),
        ("break", "continue"),
        ("    total += k", "        total += k"),
        ("a < 3", "a < 4"),
    ],
)
def test_a_helper_whose_text_is_gone_is_refused_until_it_is_back(write, old, new):
    write(HELPER.encode())
    kernel = using(importlib.import_module("edited"))
    write(HELPER.replace(old, new).encode() + b"\n")
    with pytest.raises(dg.CompileError, match="source of value has changed since Python loaded"):
        kernel.source(X)
    write(b"# It has only moved.\n" + HELPER.encode())
    assert "char" in kernel.source(X)


def test_a_half_made_edit_elsewhere_in_the_file_does_no_harm(write):
    write(text := b"if True:\n    def value():\n        return 7\n")
    kernel = using(importlib.import_module("edited"))
    write(text + b"x = = 1\n")
    assert stored(kernel) == 7


def test_a_reload_counts_even_if_python_compiles_the_same_code(write):
    write(b"import numpy as np\ndef value():\n    t: np.int8 = np.int32(300)\n    return t\n")
    kernel = using(module := importlib.import_module("edited"))
    assert stored(kernel) == 44
    write(b"import numpy as np\ndef value():\n    t: np.intc = np.int32(300)\n    return t\n\n")
    importlib.reload(module)
    assert stored(kernel) == 300


def test_a_helper_may_be_patched_as_by_ipythons_autoreload(write):
    write(b"def value():\n    return 1\n")
    kernel = using(module := importlib.import_module("edited"))
    assert stored(kernel) == 1
    write(text := b"\n\ndef value():\n    # More.\n    a = ( 2 )\n\n    return a*3\n")
    exec(compile(ast.unparse(ast.parse(text)), module.__file__, "exec"), scope := {})
    module.value.__code__ = scope["value"].__code__
    assert stored(kernel) == 6


def test_lambdas_on_one_line_and_private_names_are_told_apart():
    class _Holder:
        def __init__(self):
            self.__pair = lambda a, b: a * b + a, lambda a, b: a * b + b

        def kernel(self, k):
            return lang.kernel(lambda __out: put(__out, self.__pair[k](2, 5)))

    assert [stored(_Holder().kernel(k)) for k in range(2)] == [12, 15]


@pytest.mark.slow
@pytest.mark.parametrize("module", [argparse, dataclasses, fractions, statistics])
def test_no_function_of_an_unedited_file_is_taken_for_changed(module):
    todo, refused = [module.__loader__.get_code(module.__name__)], []
    for code in todo:
        todo += [each for each in code.co_consts if inspect.iscode(each)]
        is_plain = code.co_name == "<lambda>" or code.co_name[0] != "<"
        if is_plain and code.co_flags & inspect.CO_OPTIMIZED and code.co_name != "__annotate__":
            refused += [code] * isinstance(definition_of(code), str)
    assert len(todo) > 30 and not refused


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 13), reason="Python keeps no source for -c")
def test_it_works_after_python_c():
    text = MODULE.format(1, 10) + "import numpy\nprint(fill.source(numpy.zeros(1, 'i4')))"
    assert b"= 11;" in subprocess.check_output([sys.executable, "-c", text])


def test_it_is_pickled_like_a_function():
    assert pickle.loads(pickle.dumps(fill)) is copy.deepcopy(fill) is fill
    assert stored(pickle.loads(pickle.dumps(lang.kernel(store_scale)))) == SCALE


def store_scale(out):
    out[0] = SCALE


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: ("# coding: latin-1\n# é\n\f\n" + text).encode("latin-1"),
        lambda text: text.replace("    ", "\t").rstrip().encode(),
        lambda text: f"if True:\n  {text.replace(chr(10), chr(10) + '  ')}".encode(),
        lambda text: text.replace("(out):\n", '(out):\n    """a\nb"""\n# c\n').encode(),
    ],
)
def test_a_file_works_however_it_was_saved(write, saved):
    write(saved(MODULE.format(1, 10)))
    assert stored(importlib.import_module("edited").fill) == 11


def test_a_notebook_cell_works_and_exec_says_why_it_does_not(monkeypatch):
    def run(name, *numbers):
        exec(compile(MODULE.format(*numbers), name, "exec"), scope := {})
        return stored(scope["fill"])

    for numbers in [(1, 2), (3, 4)]:
        lines = MODULE.format(*numbers).splitlines(keepends=True)
        monkeypatch.setitem(linecache.cache, "<cell-1>", (1, None, lines, "<cell-1>"))
        assert run("<cell-1>", *numbers) == sum(numbers)
    with pytest.raises(dg.CompileError, match=r"<text>:4: .*Python keeps no source for fill"):
        run("<text>", 1, 2)
