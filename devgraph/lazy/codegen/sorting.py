"""Sorting rows of integer keys, largest first, as far as the first `k` places.

A row is cut into spans. The best `k` of a span, in order, are its run. The first kernel makes the
runs, and each later one merges neighbouring runs, until a row has only one. On a CPU, a long
row of which much is wanted is sorted whole instead.
"""

from __future__ import annotations

from typing import NamedTuple

from devgraph.lazy import ops
from devgraph.lazy.codegen import scalars
from devgraph.lazy.codegen.kernel_writer import KernelWriter, ceil_div
from devgraph.lazy.codegen.maps import ITEM_WORK
from devgraph.lazy.codegen.plan import KernelPlan
from devgraph.lazy.codegen.recipe import Use
from devgraph.lazy.trace.dtypes import INT64, as_dtype
from devgraph.lazy.trace.primitive import Type

_HEAP_SPAN = 1 << 16
_BLOCK = 32
"""A CPU passes over this many keys at once if none of them is good enough."""
_RADIX_FROM = 24
"""A radix sort beats the heap from about this many wanted places for each byte of a key."""
_WAYS = 10
"""How many runs are merged into one."""


class _Runs(NamedTuple):
    """Keys and their indices in the row, of shape (rows, runs in a row, room for a run)."""

    keys: Use
    indices: Use
    span: int


def top_k(plan: KernelPlan, primitive: ops.TopK, source: Use, out: int) -> None:
    k, size = primitive.k, source.shape[-1]

    def runs_of(span: int) -> _Runs:
        shape = (source.layout.size // size, ceil_div(size, span), min(k, span))
        indices = plan.dense(out) if span >= size else plan.temporary(Type(shape, INT64))
        return _Runs(plan.temporary(Type(shape, source.dtype)), indices, span)

    if plan.target.loops and k >= max(size // 4, _RADIX_FROM * source.dtype.itemsize):
        _by_radix(KernelWriter(plan, "sort"), source, plan.dense(out))
        return
    if plan.target.loops:
        runs = runs_of(min(size, max(_HEAP_SPAN, 16 * k)))
        _by_heap(KernelWriter(plan, "top_k"), source, runs)
    else:
        runs = runs_of(min(2 * plan.target.group, 1 << size.bit_length()))
        _by_network(KernelWriter(plan, "top_k"), source, runs)
    while runs.span < size:
        merged = runs_of(runs.span * _WAYS)
        _merge(KernelWriter(plan, "merge"), runs, merged, size)
        runs = merged


def _before(key: str, index: str, other_key: str, other_index: str) -> str:
    return f"(({key} > {other_key}) | (({key} == {other_key}) & ({index} < {other_index})))"


def _key(kernel: KernelWriter, source: Use, place: str) -> str:
    """The key at `place` in the row numbered `row`."""
    last = len(source.shape) - 1
    return kernel.reads(source).at({"row": tuple(range(last)), f"({place})": (last,)})


def _by_heap(kernel: KernelWriter, source: Use, runs: _Runs) -> None:
    """For a CPU: one pass, which keeps the best so far in a heap with the worst of them on top."""
    (rows, across, room), ctype = runs.keys.shape, scalars.ctype(source.dtype)
    keys, indices = kernel.writes(runs.keys), kernel.writes(runs.indices)

    def slot(place: str) -> tuple[str, str]:
        return keys.at({}, f"base + {place}"), indices.at({}, f"base + {place}")

    def put(place: str, key: str, index: str) -> str:
        return "{0} = {key}; {1} = {index};".format(*slot(place), key=key, index=index)

    def sink(start: str, stop: str, key: str, index: str) -> None:
        """Put an element in the hole at `start`, or below it, in the heap that ends at `stop`."""
        kernel.let("key", key, ctype)
        kernel.let("index", index, "long")
        kernel.line(f"long hole = {start};")
        with kernel.compound(f"while (2 * hole + 1 < {stop})"):
            kernel.let("one", "2 * hole + 1")
            kernel.let("two", f"one + (one + 1 < {stop})")
            kernel.let("worse", f"one + {_before(*slot('one'), *slot('two'))}")
            kernel.line(f"if ({_before(*slot('worse'), 'key', 'index')}) break;")
            kernel.line(put("hole", *slot("worse")) + " hole = worse;")
        kernel.line(put("hole", "key", "index"))

    height = max(1, ITEM_WORK // (4 * runs.span))
    kernel.items(ceil_div(rows * across, height))
    top, count = kernel.piece("run", "item", height, rows * across)
    with kernel.loop("run", top, f"{top} + {count}"):
        kernel.let("row", f"run / {across}")
        kernel.let("base", f"run * {room}")
        first, length = kernel.piece("span", f"run % {across}", runs.span, source.shape[-1])
        kernel.let("kept", f"{length} < {room} ? {length} : {room}")
        with kernel.compound("for (long j = kept - 1; j >= 0; j--)"):
            sink("j", "kept", _key(kernel, source, f"{first} + j"), f"{first} + j")
        with kernel.loop("next", "kept", length, _BLOCK):
            worst, candidate = slot("0")[0], _key(kernel, source, f"{first} + next + j")
            kernel.let("count", f"{length} - next < {_BLOCK} ? {length} - next : {_BLOCK}")
            with kernel.compound(f"if (count == {_BLOCK})"):
                kernel.line(f"{ctype} best = {worst};")
                with kernel.loop("j", 0, _BLOCK):
                    kernel.line(f"best = {candidate} > best ? {candidate} : best;")
                kernel.line(f"if (best == {worst}) continue;")
            with kernel.loop("j", 0, "count"), kernel.compound(f"if ({candidate} > {worst})"):
                sink("0", "kept", candidate, f"{first} + next + j")
        # Moving the worst to the end, again and again, leaves the heap in order.
        with kernel.compound("for (long end = kept - 1; end > 0; end--)"):
            kernel.let("last_key", slot("0")[0], ctype)
            kernel.let("last_index", slot("0")[1], "long")
            sink("0", "end", *slot("end"))
            kernel.line(put("end", "last_key", "last_index"))
    kernel.launch()


def _by_radix(kernel: KernelWriter, source: Use, out: Use) -> None:
    """For a CPU: a stable counting sort by each byte of the keys in turn, the lowest first."""
    size, k, width = source.shape[-1], out.shape[-1], source.dtype.itemsize
    rows, height = source.layout.size // size, max(1, ITEM_WORK // (4 * size))
    # Each work-item has room for two rows, and each pass moves the elements from one to the other.
    shape, unsigned = (ceil_div(rows, height), 2, size), as_dtype(f"u{width}")
    keys, indices = (
        kernel.writes(kernel.plan.temporary(Type(shape, dtype)))
        for dtype in (unsigned, as_dtype("i4" if size < 2**31 else "i8"))
    )
    kernel.items(shape[0])
    top, count = kernel.piece("row", "item", height, rows)
    with kernel.loop("row", top, f"{top} + {count}"):
        kernel.line(f"long from = item * {2 * size}, to = from + {size};")
        key, index = keys.at({}, "from + j"), indices.at({}, "from + j")
        with kernel.loop("j", 0, size):
            # An exclusive or with the dtype's largest value makes the largest key the least.
            flipped = f"{_key(kernel, source, 'j')} ^ {scalars.identity('min', source.dtype)}"
            kernel.line(f"{key} = {flipped}; {index} = j;")
        with kernel.loop("shift", 0, 8 * width, 8):
            kernel.line("long starts[256], total = 0;")
            start = f"starts[({key} >> shift) & 255]"
            kernel.line("for (int j = 0; j < 256; j++) starts[j] = 0;")
            with kernel.loop("j", 0, size):
                kernel.line(f"{start}++;")
            first = keys.at({}, "from")
            kernel.line(f"if (starts[({first} >> shift) & 255] == {size}) continue;")
            with kernel.loop("j", 0, 256):
                kernel.line("const long own = starts[j]; starts[j] = total; total += own;")
            with kernel.loop("j", 0, size):
                kernel.let("place", f"to + {start}++")
                kernel.line(keys.store({}, key, "place") + indices.store({}, index, "place"))
            kernel.line("const long filled = to; to = from; from = filled;")
        with kernel.loop("j", 0, k):
            kernel.line(kernel.writes(out).store({}, index, f"row * {k} + j"))
    kernel.launch()


def _by_network(kernel: KernelWriter, source: Use, runs: _Runs) -> None:
    """For a GPU: a work-group sorts a span in local memory, with a bitonic network."""
    (rows, across, room), span, size = runs.keys.shape, runs.span, source.shape[-1]
    ctype, lanes = scalars.ctype(source.dtype), span // 2
    kernel.groups(rows * across, lanes)
    kernel.line(f"__local {ctype} keys[{span}];")
    kernel.line(f"__local int places[{span}];")
    kernel.let("row", f"item / {across}")
    kernel.let("first", f"item % {across} * {span}")
    with kernel.loop("j", "lane", span, lanes):
        # What lies past the row's end has the least key and a later place, so it comes last.
        kernel.line(f"keys[j] = {scalars.identity('max', source.dtype)}; places[j] = j;")
        kernel.line(f"if (first + j < {size}) keys[j] = {_key(kernel, source, 'first + j')};")
    kernel.barrier()
    with (
        kernel.compound(f"for (int width = 2; width <= {span}; width *= 2)"),
        kernel.compound("for (int gap = width / 2; gap > 0; gap /= 2)"),
    ):
        kernel.line("const int a = 2 * lane - (lane & (gap - 1)), b = a + gap;")
        kernel.line(f"const {ctype} key_a = keys[a], key_b = keys[b];")
        kernel.line("const int place_a = places[a], place_b = places[b];")
        ordered = _before("key_a", "place_a", "key_b", "place_b")
        with kernel.compound(f"if ({ordered} == ((a & width) != 0))"):
            kernel.line("keys[a] = key_b; places[a] = place_b;")
            kernel.line("keys[b] = key_a; places[b] = place_a;")
        kernel.barrier()
    with kernel.loop("j", "lane", room, lanes):
        kernel.line(kernel.writes(runs.keys).store({}, "keys[j]", f"item * {room} + j"))
        kernel.line(
            kernel.writes(runs.indices).store({}, "first + places[j]", f"item * {room} + j")
        )
    kernel.launch()


def _merge(kernel: KernelWriter, runs: _Runs, merged: _Runs, size: int) -> None:
    """Each element finds its new place by counting what comes before it in the other runs."""
    (rows, across, room), (_, new_across, new_room) = runs.keys.shape, merged.keys.shape
    keys, last_length = kernel.reads(runs.keys), min(room, size - (across - 1) * runs.span)
    kernel.items(rows * across * room)
    kernel.let("row", f"item / {across * room}")
    kernel.let("run", f"item / {room} % {across}")
    kernel.line(f"{kernel.plan.index} rank = item % {room};")
    kernel.line(f"if (run == {across - 1} && rank >= {last_length}) return;")
    kernel.let("key", keys.at({}, "item"), scalars.ctype(runs.keys.dtype))
    kernel.let("first", f"run / {_WAYS} * {_WAYS}")
    with kernel.loop("other", "first", f"first + {_WAYS}"):
        kernel.line(f"if (other == run || other >= {across} || rank >= {new_room}) continue;")
        kernel.line(f"{kernel.plan.index} low = 0;")
        kernel.line(f"{kernel.plan.index} high = other == {across - 1} ? {last_length} : {room};")
        with kernel.compound("while (low < high)"):
            kernel.let("middle", "(low + high) / 2")
            rival = keys.at({}, f"(row * {across} + other) * {room} + middle")
            ahead = _before(rival, "other", "key", "run")
            kernel.line(f"if ({ahead}) low = middle + 1; else high = middle;")
        kernel.line("rank += low;")
    with kernel.compound(f"if (rank < {new_room})"):
        place = f"(row * {new_across} + run / {_WAYS}) * {new_room} + rank"
        index = kernel.reads(runs.indices).at({}, "item")
        kernel.line(kernel.writes(merged.keys).store({}, "key", place))
        kernel.line(kernel.writes(merged.indices).store({}, index, place))
    kernel.launch()
