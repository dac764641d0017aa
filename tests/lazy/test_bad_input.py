"""Whatever is passed to whichever function, it works or raises a `dg.Error`."""

import copy
import dataclasses
import inspect
import numbers
import operator
import pickle
import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import graph
from devgraph.lazy.graph import FusedRef, Primitive, SliceArg, UnaryOp
from tests.lazy.checks import BareTensor, assert_same

HOST = np.arange(6, dtype=np.float32).reshape(2, 3)
NAMES = {"BareTensor": BareTensor, "Decimal": Decimal, "Fraction": Fraction}


def nested(depth):
    value = [1]
    for _ in range(depth):
        value = [value]
    return value


def holding_itself(*items):
    value = [*items]
    value.append(value)
    return value


@lazy.custom(outputs=lambda x: (x.shape, x.dtype))
def copied(b, x, out):
    b.add_copy(out.buffer, x.buffer)


def bad_values():
    """By name, since some of them cannot be printed."""
    texts = """
        None; ...; True; -1; 0; 7; 2**63; -2**70; 10**400; 10**5000; -10**5000; 0.5; 1e308; -0.0
        float('nan'); float('inf'); 1j; Fraction(1, 2); Decimal(1); ''; 'a'; b'a'; 'i4,('; 'T'
        object(); int; np.ndarray; len; {}; {1: 2}; {1}; iter([1]); range(2); range(2**62); (); []
        slice(None); slice(10**5000); slice(0.5); slice(0, 1, 0); (None,); ['a']; [1j]; [[1], []]
        (0, 0); (-1, -1); (2**40, 2**40); (0, 2**70); (-1, 10**5000); [10**5000]; (1,) * 70
        (None,) * 70; (10**5000,) * 3; holding_itself(); holding_itself(lazy.asarray(1))
        nested(70); nested(5000); np.float16(1); np.longdouble(1); np.complex64(1); np.str_('a')
        np.uint64(2**63); np.datetime64(1, 's'); np.timedelta64(1, 's'); np.dtype('f2'); HOST
        np.zeros(0); np.array(0.5); np.array([None]); np.array(['a'], object); np.array('a')
        np.zeros(2, 'i4,f4'); np.zeros(2, complex); np.broadcast_to(0, 2**58)
        BareTensor(np.zeros(2, 'i4,f4')); BareTensor(np.zeros(2, 'f2')); BareTensor(None)
        BareTensor(np.zeros(2, 'u2'), bfloat16=True); lazy.asarray(HOST); lazy.asarray([])
        lazy.asarray(0.5); lazy.asarray(float('nan')); lazy.asarray(float('inf')); lazy.asarray(1)
        graph.placeholder('f4', ()); graph.placeholder('i4', (2**58, 1, 1)); lazy.Array
        graph.placeholder('?', (0, 3)); UnaryOp.EXP; Primitive.Matmul(); [SliceArg(10**5000)]
    """
    names = [text.strip() for line in texts.strip().splitlines() for text in line.split(";")]
    return {name: eval(name, globals() | NAMES) for name in names}


def good_values(name):
    """For each name of a parameter, a value with which the callable `name` succeeds."""
    x, index = lazy.asarray(HOST), lazy.asarray([[0, 1, 0]] * 2)
    if "bitwise" in name or "shift" in name or name.strip("_r") in ("and", "o", "xo", "invert"):
        x = index
    if name in ("item", "__bool__", "__int__", "__float__", "__complex__", "__index__"):
        x = lazy.asarray(1)
    square = "matmul" in name
    x = lazy.asarray(HOST[:, :2]) if square else x
    values = dict.fromkeys(["x", "x1", "x2", "a", "obj", "self", "other", "condition"], x)
    values |= {"updates": x, "indices": index, "arrays": [x, x], "inputs": [x], "fill_value": 1}
    values |= {"shape": (2, 3), "axes": (1, 0), "axis": 0, "source": 0, "destination": 1}
    values |= {"start": 0, "stop": 3, "num": 3, "n_rows": 2, "size": 2, "key": 0, "value": 1}
    values |= {"dtype": lazy.int32, "device": dg.device(), "args": [SliceArg()] * 2}
    values |= {"primitive": Primitive.Unary(UnaryOp.EXP), "function": copied, "num_inputs": 1}
    values |= {"steps": [(UnaryOp.EXP, [FusedRef.Input(0)])], "outputs": [0], "index": 0}
    values |= {"kind": "input", "reduce": "sum", "arrays_and_dtypes": x}
    values |= dict.fromkeys(["contiguous", "row_contiguous", "col_contiguous"], True)
    values |= {"k": 1, "pad_width": 1, "seed": 0, "logits": x}
    values |= {"repeats": 2, "repetitions": 2, "shift": 1, "shapes": (2, 3), "from_": x, "to": "f8"}
    if name.startswith("random."):
        values["key"] = lazy.random.key(0)
    values["op"] = {"Unary": "exp", "Binary": "add", "ArgReduce": "argmax"}.get(name, "sum")
    return values | {
        "Fast": {"op": "softmax"},
        "finfo": {"type": x},
        "iinfo": {"type": index},
        "isdtype": {"kind": "integral"},
        "searchsorted": {"x1": HOST[0]},
        "squeeze": {"axis": None},
        "custom": {"outputs": len},
        "decorate": {"record": len},
        "jvp": {"primals": [x], "tangents": [x], "function": lambda *xs: xs},
        "vjp": {"primals": x},
        "Trace": {"name": "f"},
        "copied": {"args": x},
        "meshgrid": {"arrays": x},
        "broadcast_arrays": {"arrays": x},
        "attention": dict.fromkeys("qkv", lazy.asarray(HOST[None])),
        "dynamic_slice": {"start": (0, 0), "sizes": (1, 1)},
        "slice_update": {"update": x, "start": (0, 0)},
        "while_loop": {"condition": lazy.any, "body": lazy.zeros_like, "state": x},
        "cond": {
            "predicate": lazy.asarray(True),
            "then": lazy.abs,
            "otherwise": lazy.negative,
            "operands": x,
        },
    }.get(name, {})


def public_callables():
    found = {name: getattr(lazy, name) for name in lazy.__all__}
    found |= {name: getattr(graph, name) for name in graph.__all__}
    found |= {f"random.{name}": getattr(lazy.random, name) for name in lazy.random.__all__}
    variants = "Unary Binary AsType Full Arange Reshape Transpose Broadcast Slice Reduce ArgReduce"
    variants += " Scan Concat Gather Scatter Fast"
    found |= {name: getattr(Primitive, name) for name in variants.split()}
    found |= {"Input": FusedRef.Input, "Step": FusedRef.Step, "copied": copied.__call__}
    found["decorate"] = lazy.custom(outputs=len)
    info = lazy.__array_namespace_info__()
    found |= {f"info.{name}": getattr(info, name) for name in ("default_dtypes", "dtypes")}
    methods = vars(lazy.Array).items()
    found |= {f"Array.{n}": f for n, f in methods if n.endswith("__") or not n.startswith("_")}
    # These take no argument of the user's, never succeed, or are tested with `lazy.compile`.
    for name in ("Array", "Primitive", "compile", "eval", "Array.__init__", "Array.__setitem__"):
        del found[name]
    # NumPy, Python and pickle make or check the arguments of these before they call them.
    del found["Array.__array__"], found["Array.__format__"], found["Array.__setstate__"]
    return {name: f for name, f in found.items() if callable(f)}


def calls(name, function):
    """A function that calls with good values, but for those given, and the names it takes."""
    if isinstance(function, type) and hasattr(function, "__members__"):
        first = next(iter(function))
        return lambda value=first: function(value), ["value"]
    good = good_values(name.removeprefix("Array."))
    parameters = inspect.signature(function).parameters
    names = [n for n in parameters if n != "self"]

    def call(**given):
        args = []
        for key, p in parameters.items():
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL):
                args.append(given.pop(key, good[key] if p.default is p.empty else p.default))
            elif p.kind is p.KEYWORD_ONLY and (p.default is p.empty or key == "axis"):
                given.setdefault(key, good[key])
        return function(*args, **given)

    return call, names


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_callable_works_or_raises_a_devgraph_error(dev, monkeypatch):
    monkeypatch.setenv("DEVGRAPH_DEVICE", dev.name)
    functions = public_callables()
    # `value in x` would compile a kernel for each dtype of value, once it has checked the value.
    monkeypatch.setattr(lazy, "any", lambda x: True)
    bad, rng, escaped, refused = bad_values(), random.Random(0), [], 0
    for name, function in functions.items():
        call, names = calls(name, function)
        if not name.startswith("Array.__dlpack") or dev._core.info.dlpack:
            call()
        cases = [{key: text} for key in names for text in bad]
        if len(names) > 1:
            cases += [{key: rng.choice([*bad]) for key in rng.sample(names, 2)} for _ in range(50)]
        if name in ("cond", "while_loop", "jvp", "vjp"):
            # These call what they are given, and pass on that function's own errors.
            cases = [case for case in cases if "lazy.Array" not in case.values()]
        for case in cases:
            try:
                call(**{key: bad[text] for key, text in case.items()})
            except dg.Error:
                refused += 1
            except Exception as error:
                escaped.append(f"{name} with {case}: {type(error).__name__}")
    assert not escaped, "\n".join(escaped)
    assert refused > 20_000


@pytest.mark.parametrize(
    ("text", "usual", "cause"),
    [
        ("lazy.sum(x, axis=2)", IndexError, "axis 2 is out of range"),
        ("lazy.permute_dims(x, (0, 2))", IndexError, "axis 2 is out of range"),
        ("lazy.concat([x], axis=10**5000)", IndexError, "axis an int of 16610 bits"),
        ("x[10**5000]", IndexError, "out of range"),
        ("x[0.5]", IndexError, "expected an int, got 0.5"),
        ("x[x]", IndexError, "expected integer indices"),
        ("lazy.take(x[:0], [0])", IndexError, "empty axis"),
        ("x.astype('i1') + 200", OverflowError, "200 does not fit int8"),
        ("lazy.asarray([2**70], dtype='i8')", OverflowError, "cannot convert"),
        ("lazy.var(x, correction=10**400)", OverflowError, "does not fit float64"),
        ("lazy.zeros(10**5000)", ValueError, r"more than 2\*\*60"),
        ("lazy.zeros((2**40, 1)) + lazy.zeros(2**40)", ValueError, r"more than 2\*\*60"),
        ("int(lazy.asarray(np.inf))", OverflowError, "inf"),
        ("int(lazy.asarray(np.nan))", ValueError, "NaN"),
        ("operator.index(lazy.asarray(1.0))", TypeError, "float64.*as an integer"),
        ("format(lazy.asarray(1.0), 'd')", ValueError, "format code 'd'"),
        ("lazy.asarray(holding_itself())", RecursionError, "holds itself"),
        ("x + nested(5000)", RecursionError, "nested more than 64"),
        ("lazy.asarray(np.broadcast_to(0, 2**58))", MemoryError, "host memory"),
        ("lazy.broadcast_to(lazy.asarray(0), 2**58).numpy()", MemoryError, "host memory"),
        ("lazy.sum(x, keepdims=HOST)", ValueError, "keepdims must be True or False"),
        ("x + 1j", TypeError, "add: expected an array or a number, got complex"),
        ("1j * x", TypeError, "multiply: .* got complex"),
        ("x == 1j", TypeError, "equal: .* got complex"),
        ("x - Fraction(1, 2)", TypeError, "got Fraction"),
        ("lazy.from_dlpack(np.zeros(2, 'i4,f4'))", BufferError, "DLPack only supports"),
    ],
)
def test_an_error_names_its_cause_and_is_of_the_usual_class_too(text, usual, cause):
    with pytest.raises(dg.Error, match=cause) as raised:
        eval(text, globals() | NAMES | {"x": lazy.asarray(HOST)})
    assert isinstance(raised.value, usual)


def test_an_object_that_forwards_attributes_is_no_tensor(dev):
    class Scaled(numbers.Number):
        __hash__ = object.__hash__

        def __getattr__(self, name):
            return getattr(HOST, name)

        def __radd__(self, array):
            return array + 10 * HOST

    x = lazy.asarray(HOST, device=dev)
    assert_same(x + Scaled(), 11 * HOST)
    assert_same(lazy.compile(operator.add)(x, Scaled()), 11 * HOST)


def test_a_tensor_that_names_no_device_is_read_by_its_own_conversion(dev):
    class Sharded:
        def __dlpack__(self, **options):
            raise BufferError("only for unsharded arrays")

        __dlpack_device__ = __dlpack__

        def __array__(self, dtype=None, copy=None):
            return HOST

    assert_same(lazy.asarray(Sharded(), device=dev), HOST)


def test_a_constant_may_point_back_at_its_owner(dev):
    parent = ("parent", object, dataclasses.field(default=None, compare=False))
    layer = dataclasses.make_dataclass("Layer", ["scale", parent], frozen=True)(2)
    net = dataclasses.make_dataclass("Net", ["layers"], frozen=True)((layer,))
    object.__setattr__(layer, "parent", net)
    scaled = lazy.compile(lambda x, net: x * net.layers[0].scale)
    assert_same(scaled(lazy.asarray(HOST, device=dev), net), 2 * HOST)


def test_other_types_keep_their_turn_at_an_operator(dev):
    class Other:
        def __radd__(self, array):
            return "added"

        def __gt__(self, array):
            return "compared"

    x = lazy.asarray(HOST, device=dev)
    assert (x + Other(), x < Other(), x == Other(), x != "a") == ("added", "compared", False, True)
    assert "ab" * lazy.asarray(2) == "abab"
    others = [HOST, np.float32(2), np.ma.masked_array(HOST)]
    results = [f(n, x) for n in others for f in (operator.sub, operator.truediv)]
    results += [operator.lt(HOST, x), np.float32(2) < x, HOST.T @ x]
    expected = [f(np.asarray(n), HOST) for n in others for f in (operator.sub, operator.truediv)]
    expected += [HOST < HOST, HOST > 2, HOST.T @ HOST]
    assert {type(result) for result in results} == {lazy.Array}
    lazy.eval(results)
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)


def test_an_error_of_the_users_own_function_passes_through():
    error = KeyError("mine")

    def fail(*args):
        raise error

    class Size:
        __index__ = fail

    for call in (lambda: lazy.custom(outputs=fail)(print)(HOST), lambda: lazy.zeros(Size())):
        with pytest.raises(KeyError) as raised:
            call()
        assert raised.value is error


def test_an_array_is_pickled_by_value_unless_it_was_put_on_a_device(dev, monkeypatch):
    monkeypatch.setenv("DEVGRAPH_DEVICE", dev.name)
    chain = copied(lazy.asarray(HOST))
    for _ in range(2000):
        chain = chain.T
    assert_same(pickle.loads(pickle.dumps(chain)), HOST)
    assert pickle.loads(pickle.dumps(copied)) is copied is copy.deepcopy(copied)
    with pytest.raises(dg.ArgumentError, match=r"cannot be pickled.*numpy\(\)"):
        pickle.dumps(lazy.asarray(HOST, device=dev))
    with pytest.raises(dg.StateError, match="placeholder"):
        pickle.dumps(graph.placeholder("f4", 2))
