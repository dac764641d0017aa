"""Whatever a public call is given, it works or raises a `dg.Error`."""

import collections
import inspect
import pickle
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import devgraph as dg
from devgraph import lang, lazy

SOURCE = """
typedef struct { int a; float b; } pair;
kernel void k(global float *x, float a, int n, int2 v, pair p, local int *room) {}
"""
PAIR = np.zeros((), [("a", "i4"), ("b", "f4")])[()]


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no text")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def holding_itself(kind):
    value = kind()
    value.append(value) if kind is list else value.update(self=value)
    return value


HUGE = 10**5000
BAD = {
    "None": None,
    "Ellipsis": ...,
    "a class": np.ndarray,
    "a negative int": -1,
    "2**70": 2**70,
    "a huge int": HUGE,
    "a huge negative int": -HUGE,
    "a huge int in a tuple": (HUGE,),
    "a huge axis beside 0": (0, 2**70),
    "many axes": (1,) * 100,
    "a huge slice": slice(HUGE, -HUGE, HUGE),
    "NaN": float("nan"),
    "a complex number": 1j,
    "an empty str": "",
    "a str": "nonsense",
    "a str with a NUL": "a\0b",
    "a lone surrogate": "\ud800",
    "a huge index in a name": "cpu:" + "9" * 5000,
    "bytes": b"\xff\x00",
    "a missing path": Path("missing", "file.cl"),
    "a path with a NUL": Path("a\0b"),
    "a folder": Path(),
    "an object": object(),
    "an unprintable object": Unprintable(),
    "a list of an unprintable object": [Unprintable()],
    "an empty list": [],
    "a ragged list": [[1], [1, 2]],
    "a list of odd strs": ["a\0b", "\ud800"],
    "a list that holds itself": holding_itself(list),
    "a dict that holds itself": holding_itself(dict),
    "a deep list": nested(5000),
    "a dict with a huge value": {"k": HUGE},
    "a dict with a huge name": {HUGE: 1},
    "a dict with an odd str": {"k": "\ud800"},
    "an array": np.arange(3),
    "an empty array": np.zeros(0),
    "an array of objects": np.array([None, 1]),
    "an array of strs": np.array(["a"]),
    "a date": np.datetime64(0, "s"),
    "a record with an object": np.zeros((), [("a", "O")])[()],
}


@lang.kernel
def written_in_python(x, a):
    x[0] = a


def scene():
    """New objects for one call, as a call may close or spend them."""
    dev = dg.device("cpu")
    s = SimpleNamespace(dev=dev, x=dev.zeros(4), y=dev.zeros(4), b=dg.GraphBuilder(dev))
    s.program, s.k = scene.program, scene.program["k"]
    s.args = (s.x, 1.0, 1, (1, 1), PAIR, dg.Local(4))
    s.n, s.p = s.b.param("n", 1), s.b.param("p", s.x)
    s.cache = dg.GraphCache()
    b = dg.GraphBuilder(dev)
    b.add_kernel(s.k, *s.args, grid=1, block=1)
    b.add_copy(s.y, s.x)
    b.add_memset(b.param("p", s.y), 1 / b.param("a", 1.0))
    s.graph = b.build()
    return s


def call(function, *args, **keywords):
    return function, args, keywords


def built(kind):
    return lambda *args, **keywords: dg.build(dg.device("cpu"), [kind(*args, **keywords)])


def saved(graph, path=Path("saved.dgraph")):
    if not path.exists():
        graph.save(path)
    return path


def entered(manager):
    def enter(*args):
        with manager(*args):
            pass

    return enter


SIZES = {"grid": 1, "block": 1, "shared_bytes": 0, "cluster": None, "attributes": None}
NODE = {"deps": [], "name": "a", "check_races": True}
CALLS = {
    "Buffer.__dlpack__": lambda s: call(
        s.x.__dlpack__, stream=None, max_version=(1, 0), dl_device=(1, 0), copy=False
    ),
    "Buffer.__getitem__": lambda s: call(s.x.__getitem__, 0),
    "Buffer.reshape": lambda s: call(s.x.reshape, 2, 2),
    "Buffer.reshape of nothing": lambda s: call(s.x[:0].reshape, (0, 2)),
    "Buffer.view": lambda s: call(s.x.view, "i4"),
    "Buffer.write": lambda s: call(s.x.write, [1, 2, 3, 4]),
    "Copy": lambda s: call(built(dg.Copy), s.y, s.x, 4, **NODE),
    "load": lambda s: call(dg.load, saved(s.graph), s.dev),
    "Graph.save": lambda s: call(s.graph.save, "graph.dgraph"),
    "Graph.params": lambda s: call(s.graph.params.__getitem__, "a"),
    "Device.asarray": lambda s: call(s.dev.asarray, [1], "f4"),
    "Device.asarray of a buffer": lambda s: call(s.dev.asarray, s.x, "f4"),
    "Device.compile": lambda s: call(
        s.dev.compile, "#error", language="opencl", defines={}, include_dirs=[], options=[]
    ),
    "Device.copy": lambda s: call(s.dev.copy, s.y, s.x),
    "Device.empty": lambda s: call(s.dev.empty, 1, "f4"),
    "Device.from_dlpack": lambda s: call(s.dev.from_dlpack, np.ones(1)),
    "Device.launch": lambda s: call(s.dev.launch, s.k, *s.args, **SIZES, constants=None),
    "Device.launch by size": lambda s: call(s.dev.launch, s.k, *s.args, size=1, block=1),
    "Device.compile of a part": lambda s: call(
        lambda kernels: s.dev.compile("#error", kernels=kernels), []
    ),
    "Device.load": lambda s: call(s.dev.load, b"DEVGRAPH", signatures=None),
    "Device.memset": lambda s: call(s.dev.memset, s.x, 1),
    "Device.on_stream": lambda s: call(entered(s.dev.on_stream), 0),
    "Device.pinned": lambda s: call(s.dev.pinned, 1, "f4"),
    "Device.wait": lambda s: call(s.dev.wait, s.dev.event()),
    "Device.zeros": lambda s: call(s.dev.zeros, 1, "f4"),
    "DeviceGroup": lambda s: call(dg.DeviceGroup, [s.dev]),
    "DeviceGroup.__getitem__": lambda s: call(dg.DeviceGroup([s.dev]).__getitem__, 0),
    "DeviceGroup.filter_gpus": lambda s: call(dg.DeviceGroup([s.dev]).filter_gpus, 0),
    "Empty": lambda s: call(built(dg.Empty), **NODE),
    "External": lambda s: call(built(dg.External), print, (s.x, 1), **NODE),
    "Foreign": lambda s: call(built(dg.Foreign), 1, [s.x], [s.y], owner=s, **NODE),
    "Graph.check": lambda s: call(s.graph.check, nan=False),
    "Graph.create": lambda s: call(
        dg.Graph.create, s.dev, lambda b, x: 0, s.x, cache=s.cache, merge=True
    ),
    "Graph.launch": lambda s: call(s.graph.launch, False),
    "Graph.nodes": lambda s: call(s.graph.nodes.__getitem__, 0),
    "Graph.profile": lambda s: call(s.graph.profile().write_trace, "trace.json"),
    "Graph.replay": lambda s: call(s.graph.replay, wait=False, a=2.0, p=s.y),
    "Graph.set_buf": lambda s: call(s.graph.set_buf, 0, 0, s.y),
    "Graph.set_launch_dims": lambda s: call(s.graph.set_launch_dims, 0, 1, 1),
    "Graph.set_launch_dims by size": lambda s: call(
        lambda size: s.graph.set_launch_dims(0, size=size), 1
    ),
    "Graph.why_not_merged": lambda s: call(s.graph.why_not_merged, 0),
    "Graph.set_params": lambda s: call(s.graph.set_params, 0),
    "Graph.set_val": lambda s: call(s.graph.set_val, 0, 0, 1),
    "Graph.set_val of a copy": lambda s: call(
        lambda size: (s.graph.set_val(1, 0, size), s.graph.launch()), 4
    ),
    "GraphBuilder": lambda s: call(dg.GraphBuilder, s.dev),
    "GraphBuilder.add_copy": lambda s: call(s.b.add_copy, s.y, s.p, **NODE),
    "GraphBuilder.add_empty": lambda s: call(s.b.add_empty, deps=[], name="a"),
    "GraphBuilder.add_external": lambda s: call(s.b.add_external, print, s.x, 1, **NODE),
    "GraphBuilder.add_foreign": lambda s: call(s.b.add_foreign, 1, [s.x], [s.y], owner=s, **NODE),
    "GraphBuilder.add_graph": lambda s: call(s.b.add_graph, s.graph, deps=[], a=1, p=s.y),
    "GraphBuilder.add_host": lambda s: call(s.b.add_host, print, s.x, 1, **NODE),
    "GraphBuilder.add_if": lambda s: call(s.b.add_if, s.n, id, id, **NODE),
    "GraphBuilder.add_kernel": lambda s: call(
        s.b.add_kernel, s.k, *s.args, **SIZES, **NODE, constants=None
    ),
    "GraphBuilder.add_kernel by size": lambda s: call(
        lambda x, block: s.b.add_kernel(s.k, *s.args, size=(x, s.n), block=block), 1, 1
    ),
    "GraphBuilder.add_memset": lambda s: call(s.b.add_memset, s.x, 1, **NODE),
    "GraphBuilder.add_output": lambda s: call(s.b.add_output, s.x),
    "GraphBuilder.add_repeat": lambda s: call(s.b.add_repeat, 1, id, **NODE),
    "GraphBuilder.add_while": lambda s: call(s.b.add_while, s.x.view("i4")[0], id, 1, **NODE),
    "GraphBuilder.build": lambda s: call(s.b.build, check_races=True, merge=True),
    "GraphBuilder.param": lambda s: call(s.b.param, "q", 1),
    "GraphBuilder.recording_context": lambda s: call(s.b.recording_context().asarray, s.p, "f4"),
    "GraphBuilder.region": lambda s: call(s.b.region, lambda b: 0, deps=[]),
    "GraphBuilder.scratch": lambda s: call(s.b.scratch, 1, "f4"),
    "GraphCache": lambda s: call(dg.GraphCache, 1),
    "GraphCache.cache": lambda s: call(s.cache.cache, "key", s.graph),
    "GraphCache.lookup": lambda s: call(s.cache.cache(0, s.graph) and s.cache.lookup, "key"),
    "GraphCache.make_key": lambda s: call(s.cache.make_key, lambda b, x: 0, 1),
    "Host": lambda s: call(built(dg.Host), print, (s.x, 1), **NODE),
    "If": lambda s: call(built(dg.If), 1, [], [], **NODE),
    "Kernel": lambda s: call(
        built(dg.Kernel), s.k, bufs=s.args[:1], vals=s.args[1:], **SIZES, **NODE
    ),
    "Local": lambda s: call(
        lambda size: s.dev.launch(s.k, *s.args[:-1], dg.Local(size), grid=1, block=1), 4
    ),
    "Memset": lambda s: call(built(dg.Memset), s.x, 1, **NODE),
    "Program.__contains__": lambda s: call(s.program.__contains__, "k"),
    "Program.__getitem__": lambda s: call(s.program.__getitem__, "k"),
    "Repeat": lambda s: call(built(dg.Repeat), 1, [], **NODE),
    "While": lambda s: call(built(dg.While), s.x.view("i4")[0], [], 1, **NODE),
    "a comparison": lambda s: call(lambda a: s.b.add_if(s.n < a, id), 1),
    "a moving view": lambda s: call(lambda a, b: s.x[s.n + a : b], 0, 2),
    "a parameter's index": lambda s: call(s.p.__getitem__, 0),
    "a parameter's reshape": lambda s: call(s.p.reshape, -1, 2),
    "a parameter's slice": lambda s: call(lambda a, b: s.p[a:b], 0, 2),
    "a parameter's view": lambda s: call(s.p.view, "i4"),
    "a power": lambda s: call(lambda a, b: s.b.add_memset(s.x, (s.n + a) ** b), 1, 1),
    "an expression": lambda s: call(lambda a, b: s.b.add_memset(s.x, (s.n * a) / b), 1, 1),
    "apply": lambda s: call(lambda value: dg.apply(lambda n, other: other, s.n, value), 1),
    "backends": lambda s: call(dg.backends),
    "build": lambda s: call(dg.build, s.dev, [], check_races=True, merge=True),
    "device": lambda s: call(dg.device, "cpu"),
    "devices": lambda s: call(dg.devices, "cpu"),
    "equal": lambda s: call(dg.equal, s.n, 1),
    "lang.kernel": lambda s: call(lang.kernel, scene),
    "lang.normal": lambda s: call(lang.normal, 1, 2),
    "lang.uniform": lambda s: call(lang.uniform, 1, 2),
    "a Python kernel's source": lambda s: call(written_in_python.source, s.x, 1.0),
    "a Python kernel's launch": lambda s: call(
        lambda **how: s.dev.launch(written_in_python, s.x, 1.0, **how),
        size=1,
        block=1,
        cluster=None,
    ),
    "a Python kernel's record": lambda s: call(
        built(dg.Kernel), written_in_python, bufs=[s.x], vals=[1.0], size=1, block=1
    ),
    "lazy.compile": lambda s: call(
        lambda **options: lazy.compile(lambda: 0, **options)(), fuse=True, max_traces=1
    ),
    "lazy.compile's argument": lambda s: call(lazy.compile(lambda given: 0), 1),
    "lazy.compile's result": lambda s: call(lambda result: lazy.compile(lambda: result)(), 1),
    "lazy.eval": lambda s: call(lazy.eval, None),
    "maximum": lambda s: call(dg.maximum, s.n, 1),
    "minimum": lambda s: call(dg.minimum, 1, s.n),
    "read_only": lambda s: call(dg.read_only, s.x),
    "register": lambda s: call(dg.register, None),
}


@pytest.fixture(autouse=True)
def _program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not hasattr(scene, "program"):
        scene.program = dg.device("cpu").compile(SOURCE)


@pytest.mark.parametrize("part", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
@pytest.mark.parametrize("name", CALLS)
def test_a_bad_value_in_any_argument_raises_only_our_errors(name, part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Some of the values are good names for a file.
    _, args, keywords = CALLS[name](scene())
    escaped = collections.defaultdict(list)
    for place in (*range(len(args)), *keywords):
        for label, bad in list(BAD.items())[part::4]:
            function, args, keywords = CALLS[name](scene())
            given = dict(enumerate(args)) | keywords | {place: bad}
            try:
                with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                    function(*[given.pop(index) for index in range(len(args))], **given)
            except dg.Error as error:
                assert str(error)
            except Exception as error:
                escaped[f"{place}: {type(error).__name__}: {str(error)[:60]}"].append(label)
    assert not escaped, "\n".join(f"{error} for {labels}" for error, labels in escaped.items())


def test_the_sweep_has_every_call_that_takes_an_argument():
    wanted = set()
    for name in dg.__all__:
        value = getattr(dg, name)
        if inspect.isfunction(value):
            wanted.add(name)
        for key, member in vars(value).items() if inspect.isclass(value) else ():
            public = not key.startswith("_") and inspect.isroutine(member)
            if public and len(inspect.signature(member).parameters) > 1:
                wanted.add(f"{name}.{key}")
    assert wanted <= set(CALLS)


USUAL = [
    (IndexError, "outside", lambda s: s.x[4]),
    (IndexError, "no device 1", lambda s: dg.DeviceGroup([s.dev])[1]),
    (IndexError, "no node 9", lambda s: s.graph.nodes[9]),
    (KeyError, "unknown kernel", lambda s: s.program["other"]),
    (OverflowError, "0 to 255", lambda s: s.dev.memset(s.x.view("u1"), 256)),
    (OverflowError, "fits float32", lambda s: s.graph.replay(a=1e-60)),
    (OverflowError, "300", lambda s: s.dev.asarray([300], "u1")),
    (ZeroDivisionError, "by zero", lambda s: s.graph.replay(a=0)),
    (FileNotFoundError, "missing.cl", lambda s: s.dev.compile(Path("missing.cl"))),
    (FileNotFoundError, "missing.bin", lambda s: s.dev.load(Path("missing.bin"))),
    (FileNotFoundError, "missing", lambda s: s.graph.profile().write_trace("missing/trace")),
    (IsADirectoryError, "cannot read", lambda s: s.dev.compile(Path())),
    (MemoryError, "limit for one buffer", lambda s: s.dev.empty(2**70)),
    (OverflowError, "an int of 16610 bits", lambda s: s.dev.empty(HUGE)),
    (TypeError, "cannot take a builder", lambda s: s.b.region(lambda: None)),
    (ValueError, "too large", lambda s: s.dev.pinned((0, 2**70))),
    (BufferError, "not contiguous", lambda s: s.dev.from_dlpack(np.ones(4)[::2])),
    (RecursionError, "holds itself", lambda s: lazy.eval(holding_itself(list))),
    (TypeError, "an index must be an int", lambda s: s.x["a"]),
]


@pytest.mark.parametrize(("usual", "cause", "fail"), USUAL)
def test_an_error_names_the_cause_and_is_of_the_usual_class_too(usual, cause, fail):
    with pytest.raises(usual, match=cause) as caught:
        fail(scene())
    again = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(again, dg.Error)
    assert (type(again), str(again)) == (caught.type, str(caught.value))
