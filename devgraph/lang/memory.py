"""Arrays and structs: their layout, and reading, writing and updating their elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import AXIS_CHECK
from devgraph.compiler.ir.types import (
    FLOAT,
    HALF,
    INT,
    LONG,
    ULONG,
    VOID,
    Composite,
    Field,
    Refusal,
    Type,
    pointer,
)
from devgraph.compiler.rewrites import making
from devgraph.lang.arithmetic import Arithmetic, new_variable
from devgraph.lang.values import (
    BOOL,
    COMPUTED,
    FLOAT16,
    FLOAT32,
    INT64,
    STORED,
    Array,
    Memory,
    Number,
    Tuple,
    Value,
    as_integer,
    as_number,
    weak_int,
)
from devgraph.runtime.arguments import unknown
from devgraph.runtime.layout import DType

_MAX_COPIED = 16


class Accesses(Arithmetic):
    """Translates the uses of memory.

    Attributes:
        checks: Whether the code is for a checked replay, with its asserts and tests of indices.
        effects: How many statements so far may have changed memory.
        arrays: The declarations of local and private arrays, which go at the kernel's start.
    """

    def __init__(self, real: DType, checks: bool) -> None:
        super().__init__(real)
        self.checks, self.effects = checks, 0
        self.arrays: list[ir.Declare] = []
        self.records: dict[DType, Composite] = {}
        # The tests of indices that this path has made. A driver is slow to compile each one.
        self._tested: dict[object, ir.Expression] = {}

    @contextmanager
    def apart(self) -> Iterator[list[ir.Statement]]:
        outer, self._tested = self._tested, dict(self._tested)
        with super().apart() as body:
            yield body
        self._tested = outer

    def do(self, effect: ir.Expression) -> None:
        self.effects += 1
        self.body.append(ir.Evaluate(self.at, effect))

    # Layout.

    def stored(self, dtype: DType) -> Type:
        """Returns the type of a dtype in memory. A struct keeps NumPy's offsets, however odd."""
        if dtype in STORED:
            return STORED[dtype]
        if dtype.subdtype and dtype.itemsize:
            return Type("array", inner=self.stored(dtype.base), length=math.prod(dtype.shape))
        if not (dtype.names and dtype.fields and dtype.itemsize):
            raise Refusal(f"a kernel has no numbers of dtype {dtype}")
        if dtype not in self.records:
            record, end = Composite("record", False, self.at, size=dtype.itemsize), 0
            members = sorted((dtype.fields[name][1], name) for name in dtype.names)
            for offset, name in (*members, (dtype.itemsize, None)):
                if offset < end:
                    raise Refusal(f"the fields of {dtype} overlap")
                if offset > end:
                    gap = Type("array", inner=STORED[BOOL], length=offset - end)
                    record.fields[f"gap{end}"] = Field(gap, end)
                if name is not None:
                    of = self.stored(dtype[name])
                    if of.leaf == HALF:
                        raise Refusal(f"field {name!r} is a float16, which a struct cannot hold")
                    record.fields[_member(dtype, name)], end = Field(of, offset), offset + of.size
            fields = record.fields.values()
            align = max(field.type.align for field in fields)
            misplaced = any(field.offset % field.type.align for field in fields)
            record.packed = misplaced or record.size % align != 0
            record.align = 1 if record.packed else align
            record.holds_array = any(field.type.holds_array for field in fields)
            self.records[dtype] = record
        return Type("record", record=self.records[dtype])

    def allocate(self, space: str, shape: Sequence[int], dtype: DType, name: str) -> Array:
        shape, dtype = (*shape, *dtype.shape), dtype.base
        of = (FLOAT if dtype == FLOAT16 else self.stored(dtype)).qualified(space=space)
        variable = new_variable(name, Type("array", inner=of, length=math.prod(shape)))
        self.arrays.append(ir.Declare(self.at, variable))
        label = f"the {space} array {name!r}"
        return Array(Memory(label, variable, dtype, tuple(map(weak_int, shape))))

    # Parts.

    def indexed(self, array: Array, index: Value) -> Array:
        given = index.items if isinstance(index, Tuple) else (index,)
        if len(given) > len(array.shape):
            cure = "; write [()] for its one element" * (not array.shape and not array.dtype.names)
            raise Refusal(f"too many indices ({len(given)}) for {array}{cure}")
        indices = [as_integer(each, "an index") for each in given]
        if any(each.dtype == BOOL for each in indices):
            raise Refusal("an index must be an integer, got a bool; convert it with int()")
        return replace(array, indices=(*array.indices, *(self.cast(i, INT64) for i in indices)))

    def field(self, array: Array, name: str) -> Array:
        if name not in (array.dtype.names or ()):
            raise Refusal(unknown("field", name, array.dtype.names or ()))
        return replace(array, fields=(*array.fields, name))

    def _place(self, array: Array, writes: bool) -> ir.Expression:
        memory, variable = array.memory, array.memory.variable
        place: ir.Expression = making.named(variable)
        if writes and variable.type.record:
            raise Refusal(f"{memory.label} is a value; pass a buffer to write to it")
        memory.written |= writes
        rank, dtype = len(memory.shape), memory.dtype
        if not variable.type.record:
            is_buffer = variable.type.kind == "pointer"
            start = making.read(place) if is_buffer else making.address(place)
            # The checks on a pointer already cover a buffer with one axis.
            label = "" if is_buffer and rank == 1 else memory.label
            flat = self._flat(array.indices[:rank], memory.shape, label, writes)
            place = making.element(start, flat, self.at)
        for name, member in zip(array.fields, array.members, strict=True):
            whole, spelt = place.type, _member(dtype, name)
            assert whole.record
            of = whole.record.fields[spelt].type.qualified(whole.const, space=whole.space)
            place = ir.Member(of, place, spelt)
            if member.shape:
                indices, lengths = array.indices[rank:][: member.ndim], map(weak_int, member.shape)
                flat = self._flat(indices, [*lengths], f"field {name!r} of {memory.label}", writes)
                place = making.element(making.address(place), flat, self.at)
            rank, dtype = rank + member.ndim, member.base
        return place

    def _flat(
        self, indices: Sequence[Number], lengths: Sequence[Number], label: str, writes: bool
    ) -> ir.Expression:
        """Returns an element's place in C order. A failed test makes it -1, which is outside."""
        tests = []
        if self.checks and label:
            forms = [_form(each.expression) for each in indices]
            indices = [self.pin(each, "index") for each in indices]
            for axis, (form, index, length) in enumerate(zip(forms, indices, lengths, strict=True)):
                if (key := (form, length.code)) not in self._tested:
                    test = self.axis_test(f"axis {axis} of {label}", index, length, writes)
                    self._tested[key] = self.pin(Number(BOOL, True, test), "inside").expression
                tests.append(self._tested[key])
        flat = indices[0].expression if indices else making.whole(0)
        for index, length in zip(indices[1:], lengths[1:], strict=True):
            flat = making.binary(making.binary(flat, "*", length.expression), "+", index.expression)
        if not tests:
            return flat
        return ir.Conditional(LONG, making.joined("&", tests), flat, making.whole(-1))

    def axis_test(self, what: str, index: Number, length: Number, writes: bool) -> ir.Expression:
        """Returns whether an index is inside its axis. A checked replay reports one that is not."""
        args = index.expression, length.expression, making.whole(writes, INT)
        return ir.Builtin(INT, AXIS_CHECK + what, args, self.at)

    # Accesses.

    def settled(self, array: Array) -> Value:
        """Returns the number that an array has been indexed down to, or else the array itself."""
        if array.shape or array.dtype.names:
            return array
        place = self._place(array, False)
        code: ir.Expression = making.read(place)
        if isinstance(place, ir.Element) and code.type == HALF:
            args = making.cast(place.index, ULONG), place.pointer
            code = ir.Builtin(FLOAT, "vload_half", args, self.at)
        elif array.dtype == BOOL:
            code = making.binary(making.cast(code, INT), "!=", 0)
        return Number(array.dtype, False, code)

    def store(self, array: Array, value: Value) -> None:
        if array.shape or array.dtype.names:
            return self._store_parts(array, value)
        place, number = self._place(array, True), as_number(value)
        if isinstance(place, ir.Element) and place.type.plain == HALF:
            # The store itself rounds a float32.
            as_it_is = number.dtype == FLOAT32 and number.constant is None
            code = (number if as_it_is else self.cast(number, FLOAT16)).expression
            args = code, making.cast(place.index, ULONG), place.pointer
            return self.do(ir.Builtin(VOID, "vstore_half", args, self.at))
        code = making.cast(self.cast(number, array.dtype).expression, place.type.plain)
        return self.do(making.assign(place, code))

    def _store_parts(self, array: Array, value: Value) -> None:
        """Copies a struct, or stores a tuple or a short array item by item."""
        array = replace(array, indices=tuple(map(self.pin, array.indices)))
        names = () if array.shape else array.dtype.names or ()
        if isinstance(value, Array) and names and not value.shape and value.dtype == array.dtype:
            source = making.read(self._place(value, False))
            return self.do(making.assign(self._place(array, True), source))
        if isinstance(value, Array) and value.shape and len(value.shape) == len(array.shape):
            count = value.shape[0].constant or array.shape[0].constant
            if count and count <= _MAX_COPIED and (rows := self.unpacked(value, count)):
                value = Tuple(tuple(map(self.settled, rows)))
        if isinstance(value, Tuple):
            places = [self.field(array, name) for name in names]
            places = places or self.unpacked(array, len(value.items))
            if places and len(places) == len(value.items):
                for place, item in zip(places, [*map(self.pinned, value.items)], strict=True):
                    self.store(place, item)
                return None
        raise Refusal(f"cannot store {value} in {array}; assign to its elements one by one")

    def unpacked(self, array: Array, count: int) -> list[Array]:
        """Returns the items along the first axis, or none if its length cannot be `count`."""
        if not array.shape or array.shape[0].constant not in (None, count):
            return []
        if array.shape[0].constant is None:
            self.check(lambda: self.compare("==", array.shape[0], weak_int(count)))
        return [self.indexed(array, weak_int(k)) for k in range(count)]

    def check(self, test: Callable[[], Number]) -> None:
        """Asserts something in a checked replay. Other code does not evaluate it."""
        if self.checks:
            self.do(ir.Builtin(VOID, "assert", (test().expression,), self.at))

    def atomic(self, op: str, array: Value, index: Value, *operands: Value) -> Number:
        """`op` is OpenCL C's word for the update."""
        if not isinstance(array, Array):
            raise Refusal(f"an atomic function takes an array and an index, got {array}")
        element, dtype = self.indexed(array, index), array.dtype
        if element.shape:
            raise Refusal(f"an atomic function needs a tuple of indices for {array}")
        if dtype.kind not in "iuf" or dtype.itemsize < 4:
            raise Refusal(f"an atomic function needs numbers of 32 or 64 bits, got {dtype}")
        place = self._place(element, True)
        if place.type.space == "private":
            raise Refusal(f"{array.memory.label} is one work-item's own; assign to it instead")
        wholes = (node.whole.type.record for node in ir.walk(place) if isinstance(node, ir.Member))
        if element.fields and any(record and record.packed for record in wholes):
            raise Refusal("an atomic function needs aligned fields; make the dtype with align=True")
        args = [self.cast(as_number(each), dtype) for each in operands]
        word = np.dtype(f"u{dtype.itemsize}") if op == "cmpxchg" and dtype.kind == "f" else dtype
        args = [each if word == dtype else self.reinterpreted(each, word) for each in args]
        to = pointer(STORED[word].qualified(volatile=True, space=place.type.space))
        codes = making.cast(making.address(place), to), *(each.expression for each in args)
        self.effects += 1
        call = ir.Builtin(COMPUTED[word], f"atomic_{op}", codes, self.at)
        old = self.pin(Number(word, False, call), "old")
        return old if word == dtype else self.reinterpreted(old, dtype)


def _form(code: ir.Expression) -> object:
    """Returns a key that is equal for expressions which compute alike from the same variables."""
    match code:
        case ir.Constant():
            return code.type, code.lanes
        case ir.Load(place=ir.Reference(variable=variable)):
            return variable
        case ir.Convert():
            return code.type, _form(code.operand)
        case ir.Binary():
            return code.type, code.op, _form(code.left), _form(code.right)
    return code


def _member(dtype: DType, name: str) -> str:
    """A field may have any name, so its number keeps it apart from the others."""
    return f"{new_variable(name, VOID).name}_{(dtype.names or ()).index(name)}"
