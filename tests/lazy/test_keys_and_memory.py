"""What a compiled function tells apart, and what lazy arrays share and keep alive."""

import copy
import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest

import devgraph as dg
from devgraph import lazy


@pytest.fixture
def cpu():
    return dg.device("cpu")


@dataclasses.dataclass(frozen=True)
class Setting:
    value: object


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda v: {v: None}, lambda held: next(iter(held))),
        (lambda v: [{(v,): None}], lambda held: next(iter(held[0]))[0]),
        (lambda v: frozenset([v]), lambda held: next(iter(held))),
        (lambda v: Setting(frozenset([v])), lambda held: next(iter(held.value))),
        (Setting, lambda held: held.value),
    ],
)
def test_constants_that_python_calls_equal_get_their_own_traces(wrap, unwrap):
    traces = []
    named = lazy.compile(lambda held: traces.append(held) or repr(unwrap(held)))
    values = [1, 1.0, True, np.float32(1), 0.0, -0.0]
    for _ in range(2):
        assert [named(wrap(value)) for value in values] == list(map(repr, values))
    assert len(traces) == len(values)


def test_a_dict_comes_back_with_the_names_that_it_had(cpu):
    same, x = lazy.compile(lambda table: table), lazy.asarray([1], device=cpu)
    assert [repr(list(same({name: x}))) for name in (2, 2.0, 2)] == ["[2]", "[2.0]", "[2]"]


def test_an_object_is_keyed_by_identity_and_its_attributes_are_fixed():
    @dataclasses.dataclass(eq=False)
    class Model:
        size: int

    size, one, other = lazy.compile(lambda model: model.size), Model(1), Model(1)
    assert size(one) == 1
    one.size = other.size = 2
    assert (size(one), size(other)) == (1, 2)


class Tensor:
    """Another library's tensor, hashed by identity as PyTorch's is."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_another_librarys_tensor_is_an_array_argument():
    traces, tensor = [], Tensor(np.arange(6, dtype=np.float32)[::2])
    double = lazy.compile(lambda given: traces.append(given) or given["w"] * 2)
    first = double({"w": tensor})
    tensor.array += 1
    assert double({"w": tensor}).numpy().tolist() == [2, 6, 10]
    assert double({"w": Tensor(np.ones(3, np.float32))}).numpy().tolist() == [2, 2, 2]
    assert (first.numpy().tolist(), len(traces)) == ([0, 4, 8], 1)


@lazy.compile
def triple(x):
    return x * 3


class Layer:
    @lazy.compile
    def forward(self, x):
        return x + 1


def negate(x):
    return -x


def test_a_compiled_function_pickles_by_name_or_with_its_function(cpu):
    x = lazy.asarray([1], device=cpu)
    assert triple(x).item() == 3
    assert pickle.loads(pickle.dumps(triple)) is triple
    assert pickle.loads(pickle.dumps(Layer().forward))(x).item() == 2
    again = pickle.loads(pickle.dumps(lazy.compile(negate, fuse=False, merge=True)))
    assert (again(x).item(), again._fuse, again._merge) == (-1, False, True)


def test_an_export_shares_the_memory_and_is_read_only(cpu):
    x = lazy.asarray(np.arange(3), device=cpu) + 1
    view = np.from_dlpack(x)
    assert np.shares_memory(view, np.from_dlpack(x.buffer))
    assert not view.flags.writeable
    assert np.from_dlpack(x.buffer).flags.writeable
    own = np.from_dlpack(x, copy=True)
    own[0] = 9
    assert x.numpy().tolist() == [1, 2, 3]


def test_older_consumers_and_our_own_still_share_an_export(cpu):
    x = lazy.asarray(np.arange(3), device=cpu) + 1

    class Older(Tensor):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    again = lazy.from_dlpack(np.from_dlpack(x), device=cpu, copy=False)
    for shared in (Older(x), cpu.from_dlpack(x), again):
        assert np.shares_memory(np.from_dlpack(shared), np.from_dlpack(x))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_does_not_follow_the_buffer_behind_its_original(cpu, duplicate):
    buffer = cpu.asarray(np.arange(4))
    wrapped = lazy.asarray(buffer)
    copies = [duplicate(each) for each in (wrapped, wrapped[::-1], wrapped + 1)]
    cpu.memset(buffer, 9)
    assert [each.numpy().tolist() for each in copies] == [[0, 1, 2, 3], [3, 2, 1, 0], [1, 2, 3, 4]]


def test_cached_graphs_keep_no_input_and_no_exposed_result_alive(cpu):
    gc.disable()
    try:
        for start in range(3):
            whole = cpu.asarray(np.full((100, 5), start, np.float32))
            result = lazy.asarray(whole)[start] * 1.5
            assert result.numpy().tolist() == [1.5 * start] * 5
            leases = [weakref.ref(each._core.memory.lease) for each in (whole, result.buffer)]
            del whole, result
            assert [lease() for lease in leases] == [None, None]
    finally:
        gc.enable()


def test_a_dropped_result_lends_its_memory_to_the_next(cpu):
    x = lazy.asarray(np.arange(4), device=cpu)
    allocations = {triple(x)._core.storage.buffer._core.span[2] for _ in range(10)}
    assert len(allocations) == 1
