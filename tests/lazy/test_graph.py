import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy
from devgraph.lazy import graph
from devgraph.lazy.graph import BinaryOp, Fused, FusedRef, Primitive, SliceArg, UnaryOp
from tests.lazy.checks import assert_same, kernel_count

X = np.arange(4, dtype=np.float32)
Input, Step = FusedRef.Input, FusedRef.Step

SOURCE = """
__kernel void split(__global float *low, __global int *high, __global const float *x, float a) {
    int i = get_global_id(0);
    low[i] = a * x[i];
    high[i] = x[i] > a;
}"""


@lazy.custom(outputs=lambda x, a: [(x.shape, x.dtype), (x.shape, "i4")])
def split(b, x, a, low, high):
    kernel = b.device.compile(SOURCE)["split"]
    b.add_kernel(kernel, low.buffer, high.buffer, x.buffer, a, grid=x.size, block=1)


def fused(last=UnaryOp.NEGATIVE):
    steps = [(BinaryOp.ADD, [Input(0), Input(1)]), (last, [Step(0)]), (UnaryOp.ABS, [Input(1)])]
    return Fused(2, steps, [1, 0, 2])


def test_an_array_shows_its_operation_until_it_is_evaluated(dev):
    x, y = lazy.asarray(X, device=dev), lazy.asarray(X)
    z = x + y
    assert graph.primitive(z) == Primitive.Binary(BinaryOp.ADD)
    assert [a is b for a, b in zip(graph.inputs(z), (x, y), strict=True)] == [True, True]
    assert graph.primitive(lazy.sum(z)) == Primitive.Reduce(graph.ReduceOp.SUM, (0,))
    number = graph.id(z)
    assert len({number, graph.id(x), graph.id(y)}) == 3
    lazy.eval(z)
    for array in (x, y, z):
        assert (graph.primitive(array), graph.inputs(array)) == (None, [])
        assert graph.siblings(array)[graph.output_index(array)] is array
    assert graph.id(z) == number


def test_any_graph_can_be_recorded_again_from_its_primitives():
    x, index = graph.placeholder("f4", (3, 4)), graph.placeholder("i4", (3, 2))
    results = [
        lazy.where(x > 0, x, lazy.zeros((3, 1))).astype("i2"),
        lazy.broadcast_to(x.T[::-1].reshape(12), (2, 12)) * lazy.arange(12),
        lazy.scatter(x, index, lazy.take_along_axis(x, index)),
        lazy.concat([lazy.argmin(x, axis=0), lazy.cumulative_max(lazy.prod(x, axis=0))]),
        lazy.layer_norm(x @ x.mT),
        split(graph.from_primitive(fused(), [x, x])[1], 0.5)[1],
    ]
    seen = set()

    def again(array):
        if (primitive := graph.primitive(array)) is None:
            return array
        seen.add(type(primitive).__name__)
        assert type(primitive) is getattr(Primitive, type(primitive).__name__)
        outputs = graph.from_primitive(primitive, [again(each) for each in graph.inputs(array)])
        return outputs[graph.output_index(array)]

    for result in results:
        twin = again(result)
        assert (twin.shape, twin.dtype, graph.is_tracer(twin)) == (result.shape, result.dtype, True)
    assert len(seen) == 19


def test_fused_graphs_are_values_with_several_outputs(dev):
    assert fused() == fused() and hash(fused()) == hash(fused())
    assert fused() != fused(UnaryOp.SQUARE)
    x, y = lazy.asarray(X, device=dev), lazy.asarray(np.float32(-2))
    negated, total = graph.from_primitive(fused(), [x, y])[:2]
    assert graph.id(negated) == graph.id(total)
    assert [graph.output_index(a) for a in graph.siblings(total)] == [0, 1, 2]
    assert graph.siblings(total)[0] is negated
    assert_same(total, X - 2)
    assert graph.primitive(negated) is None
    assert_same(negated, 2 - X)
    assert_same(graph.siblings(total)[2], np.full(4, 2, np.float32))
    assert kernel_count(lazy.compile(lambda *xs: graph.from_primitive(fused(), xs)), x, y) == 1


def test_custom_calls_share_a_graph_with_generated_kernels(dev):
    @lazy.compile
    def f(x, a):
        low, _ = split(x[::-1], a * 2)
        return low + split(x[::-1], a * 2)[1].astype("f4")

    x = lazy.asarray(X, device=dev)
    for a in (0.25, 1.0):
        assert_same(f(x, a), X[::-1] * 2 * a + (X[::-1] > 2 * a))
    assert kernel_count(f, x, 0.25) == 3
    assert_same(split(x, 2)[1], (X > 2).astype("i4"))


def test_a_custom_call_gets_a_buffer_for_every_array(dev):
    @lazy.custom(outputs=lambda x: (x.shape, x.dtype))
    def copy(b, x, out):
        b.add_copy(out.buffer, x.buffer)

    arrays = [lazy.full((), 7, device=dev), lazy.arange(1, device=dev)[0], lazy.ones(0, device=dev)]
    assert [copy(array).numpy().tolist() for array in arrays] == [7, 0, []]


def test_custom_calls_are_equal_by_the_identity_of_their_function():
    x = graph.placeholder("f4", 4)
    twin = lazy.custom(outputs=split.outputs)(split.record)
    first, second, other = (
        graph.primitive(f(x, a)[0]) for f, a in [(split, 1), (split, x), (twin, 1)]
    )
    assert isinstance(first, graph.CustomCall) and first.num_inputs == 2
    assert first == second and hash(first) == hash(second) and first != other


def test_a_custom_call_that_fails_is_not_tried_again(dev):
    calls = []

    @lazy.custom(outputs=lambda x: (x.shape, x.dtype))
    def broken(b, x, out):
        calls.append(b.device)
        b.add_copy(out.buffer[:1], x.buffer)

    y = broken(lazy.asarray(X, device=dev))
    errors = []
    for array in (y, y + 1, y):
        with pytest.raises(dg.ArgumentError) as raised:
            array.numpy()
        errors.append(raised.value)
    assert errors[0] is errors[1] is errors[2] and calls == [dev]


def test_placeholders_record_but_do_not_evaluate():
    x = graph.placeholder(lazy.int8, (2, 3))
    y = lazy.sum(x, axis=0) + lazy.asarray([1, 2, 3])
    assert (y.shape, y.dtype, graph.primitive(x)) == ((3,), np.int64, None)
    assert graph.is_tracer(x) and graph.is_tracer(y) and not graph.is_tracer(lazy.ones(2))
    with pytest.raises(dg.StateError, match="placeholder"):
        y.numpy()


@pytest.mark.parametrize(
    ("view", "contiguous"),
    [
        (lambda x, xp: x, True),
        (lambda x, xp: x.T, True),
        (lambda x, xp: x[1], True),
        (lambda x, xp: x[::-1], True),
        (lambda x, xp: xp.moveaxis(x, 0, 1), True),
        (lambda x, xp: xp.flip(x, axis=(0, 2)), True),
        (lambda x, xp: x.T.reshape(-1), True),
        (lambda x, xp: x[..., None, -2:0:-2], False),
        (lambda x, xp: x[:, :, ::2].reshape(3, 4), False),
        (lambda x, xp: xp.squeeze(x[:, 1:2], 1), False),
        (lambda x, xp: xp.expand_dims(x[:, 5:], 1), True),
        (lambda x, xp: xp.broadcast_to(x[0, 0], (5, 4)), False),
    ],
)
def test_strides_and_flags_are_numpys(view, contiguous):
    expected = view(np.zeros((2, 3, 4), np.int8), np)
    actual = view(graph.placeholder("i1", (2, 3, 4)), lazy)
    assert actual.shape == expected.shape
    for size, ours, theirs in zip(
        actual.shape, graph.strides(actual), expected.strides, strict=True
    ):
        assert size == 1 or not actual.size or ours == theirs
    flags = graph.Flags(contiguous, expected.flags.c_contiguous, expected.flags.f_contiguous)
    assert graph.flags(actual) == flags


def test_slice_follows_python(dev):
    host = np.arange(20).reshape(4, 5)
    x = lazy.asarray(host, device=dev)
    for bounds in [(None, None, -1), (1, 100, 2), (-100, -1, None), (3, 1, 1), (9, None, -(2**70))]:
        view = graph.slice(x, [SliceArg(*bounds), SliceArg(stop=-2)])
        assert_same(view, host[slice(*bounds), :-2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + x.T", r"add: shapes \(2, 3\) and \(3, 2\) do not broadcast"),
        ("graph.from_primitive(Primitive.Binary(BinaryOp.ADD), [x, x.T])", "do not broadcast"),
        ("graph.from_primitive(Primitive.Binary(BinaryOp.ADD), [x])", "expected 2 inputs"),
        ("graph.from_primitive(Primitive.Matmul(), [x, 1])", "expected a lazy.Array"),
        ("graph.from_primitive('add', [x])", "expected a Primitive"),
        ("graph.from_primitive(Primitive.Reduce('sum', (0, -2)), [x])", "one axis twice"),
        ("graph.from_primitive(Primitive.Fast('rms_norm'), [x])", "expected 3 inputs"),
        ("graph.from_primitive(fused(), [x])", "expected 2 inputs"),
        ("graph.from_primitive(fused(UnaryOp.BITWISE_INVERT), [x, x])", "not defined for float32"),
        ("Primitive.Unary(BinaryOp.ADD)", "expected a UnaryOp"),
        ("Fused(1, [(UnaryOp.EXP, [Step(0)])], [0])", "neither an input nor an earlier step"),
        ("Fused(1, [(BinaryOp.ADD, [Input(0)])], [0])", "expected 2 operands"),
        ("Fused(1, [(Primitive.Matmul(), [Input(0)])], [0])", "element-wise op"),
        ("Fused(1, [(UnaryOp.EXP, [Input(0)])], [1])", "expected outputs among 1 steps"),
        ("graph.slice(x, [SliceArg()])", "expected 2 SliceArg"),
        ("graph.placeholder('c8', 1)", "got dtype c8"),
        ("graph.placeholder('f4', (2, -1))", "negative size"),
        ("x[::0]", "step must not be zero"),
        ("x[2]", "2 is out of range for axis 0 of size 2"),
        ("x[0, 0, 0]", "too many entries"),
        ("x[0.5]", "expected an int"),
        ("x.__setitem__(0, 1)", "immutable"),
        ("bool(x)", "one element"),
        ("i + 200", "200 does not fit int8"),
        ("i ** -1", "negative power"),
        ("lazy.add(x, 'a')", "expected an array or a number, got str"),
        ("x.reshape(4, -1)", "cannot give shape"),
        ("x.reshape(7)", "differ in size"),
        ("lazy.reshape(x.T, 6, copy=False)", "needs a copy"),
        ("lazy.permute_dims(x, (0,))", "expected 2 axes"),
        ("lazy.broadcast_to(x, (3,))", "does not broadcast to"),
        ("lazy.squeeze(x, 0)", "not of size 1"),
        ("lazy.concat([x, x.T])", "differ outside axis 0"),
        ("lazy.concat([])", "at least one"),
        ("lazy.sum(x, axis=2)", "sum: axis 2 is out of range for 2 dimensions"),
        ("lazy.max(x[:0], axis=0)", "empty axis"),
        ("lazy.argmin(x[:0])", "empty axis"),
        ("lazy.cumulative_sum(x)", "needs an axis"),
        ("lazy.take_along_axis(x, i[0])", "differ in rank"),
        ("lazy.take_along_axis(x[:, :0], i)", "empty axis"),
        ("lazy.scatter(x[:1], i, 0.0)", "do not broadcast to array"),
        ("lazy.scatter(x, i[:, :1], x)", "do not broadcast to indices"),
        ("lazy.scatter(i, i, x)", "cannot put float32 updates"),
        ("lazy.scatter(x, i, x, reduce='max')", "'replace', 'sum'"),
        ("x @ x", "same inner size"),
        ("lazy.rms_norm(x, x.T)", "do not broadcast"),
        ("lazy.asarray([1j])", "complex128"),
        ("lazy.asarray([[1], [2, 3]])", "cannot convert"),
        ("lazy.asarray([1], copy=False)", "must be copied"),
        ("lazy.zeros(2, device=0)", "expected a Device"),
        ("lazy.zeros((2**40, 2**40))", "more than 2"),
        ("lazy.arange(0, 1, 0)", "step other than 0"),
        ("lazy.eval('x')", "expected arrays"),
        ("lazy.custom(outputs=lambda x: x.shape[0])(print)(x)", r"expected \(shape, dtype\)"),
    ],
)
def test_bad_input_is_refused_when_recorded(text, message):
    names = {"x": graph.placeholder("f4", (2, 3)), "i": graph.placeholder("i1", (2, 3))}
    with pytest.raises(dg.ArgumentError, match=message):
        eval(text, globals() | names)
