"""Records a stored graph again, step by step, through the checks that a builder's calls get."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from devgraph import runtime
from devgraph.backend import Error, Source
from devgraph.builder.operators import MAX_INT_BITS, OPERATORS
from devgraph.builder.recorder import Recorder
from devgraph.builder.stored import archive, memory, programs
from devgraph.builder.stored.values import Json, expect, to_dtype, to_shape, to_value
from devgraph.engine.ir import blocks
from devgraph.engine.ir.cells import Cell, values_of
from devgraph.engine.ir.ops.base import Block, stored_kinds
from devgraph.engine.ir.recording import Bound, Group, Recording, check_device
from devgraph.engine.ir.views import Root, View, span_of, usable
from devgraph.engine.replay.bindings import check_like
from devgraph.runtime import Buffer, Device, Function, Local, Program, modules
from devgraph.runtime.arguments import ReadOnly, within
from devgraph.runtime.layout import Span

_T = TypeVar("_T")
# Memory that a graph only measures is not stored. It gets an address past all real ones.
_NOWHERE = 1 << 61
# Each product can double an int's length, so a few hundred bytes could ask for all memory.
_MAX_CELL_BITS = 16 * MAX_INT_BITS


def load(path: str, device: Device | None, build: Callable[[Recording, Bound], _T]) -> _T:
    if device is not None:
        check_device(device)
    with archive.reading(path) as reader:
        loader = _Loader(reader, device or runtime.device())
        token = modules.supplied.set(loader.binary_for)
        try:
            return build(*loader.run())
        except Error as error:
            raise within(f"cannot load {path}", error) from error.__cause__
        finally:
            modules.supplied.reset(token)


def _lines(member: IO[bytes]) -> Iterator[Json]:
    while line := member.readline(archive.MAX_LINE_BYTES):
        yield expect(dict, json.loads(line))


class _Loader:
    """Has a method for each kind of step, which returns the thing that the step makes."""

    def __init__(self, reader: archive.Reader, device: Device) -> None:
        self._reader, self._device, self._recorder = reader, device, Recorder(device)
        self._table, self._kinds = self._recorder.scope.table, stored_kinds()
        self._steps = _lines(reader.open(archive.STEPS))
        self._buffers, self._variables = map(reader.open, (archive.BUFFERS, archive.VARIABLES))
        self._unread = reader.sizes[archive.BUFFERS] + reader.sizes[archive.VARIABLES]
        self._things: list[object] = []
        self._generated: dict[str, str] = {}
        self._nowhere, self._nodes = _NOWHERE, 0

    def binary_for(self, source: Source) -> bytes | None:
        member = self._generated.get(programs.source_key(source))
        return self._reader.read(member) if member else None

    def run(self) -> tuple[Recording, Bound]:
        recorder = self._recorder
        while (step := self._next())["step"] == "node":
            self._node(step, recorder.block, 0)
        if self._unread or next(self._steps, None):
            raise ValueError("it holds more than its graph uses")
        recorder.recording.groups = {k: self._group(v) for k, v in step["groups"].items()}
        options = expect(bool, step["check_races"]), expect(bool, step["merge"])
        recording = recorder.finished(*options)
        if not recorder.values.keys() <= recording.params.keys():
            raise ValueError("an output that is not scratch is bound to a buffer")
        return recording, recorder.values

    def _next(self) -> Json:
        """Makes things up to the next step that is a node or the last, and returns that."""
        for step in self._steps:
            if step["step"] in ("node", "build"):
                self._things.append(None)
                return step
            self._things.append(_MAKERS[step["step"]](self, step))
        raise ValueError("its steps end too soon")

    def _thing(self, reference: Json, *kinds: type) -> Any:
        thing = self._things[expect(int, reference["use"])]
        if not isinstance(thing, kinds):
            raise ValueError(f"step {reference['use']} is used as a {kinds[0].__name__}")
        return thing

    def _group(self, group: Json) -> Group:
        if isinstance(group, list):
            return [self._group(each) for each in group]
        if group is not None and group not in self._recorder.values:
            raise ValueError("a list of buffers names a parameter that it does not have")
        return None if group is None else str(group)

    # Memory and programs.

    def _fill(self, flat: Buffer, member: IO[bytes]) -> Buffer:
        self._unread -= flat.nbytes
        memory.fill(flat, member)
        return flat

    def _allocate(self, nbytes: int, skip: int, pinned: bool, stored: bool = True) -> Buffer:
        if skip >= memory.ALIGNMENT or (stored and nbytes > self._unread):
            raise ValueError("a buffer is larger than the contents that are left")
        allocate = self._device.pinned if pinned else self._device.empty
        return memory.part_of(allocate(skip + nbytes, memory.BYTE), skip, (nbytes,), memory.BYTE)

    def region(self, step: Json) -> Buffer:
        size = expect(int, step["bytes"]), expect(int, step["skip"])
        return self._fill(self._allocate(*size, expect(bool, step["pinned"])), self._buffers)

    def variable(self, step: Json) -> Buffer:
        """Another compiler may have dropped a variable that no kernel uses."""
        function, nbytes = self._thing(step["function"], Function), expect(int, step["bytes"])
        found = (each.buffer for each in function._core.variables if each.name == step["name"])
        flat = next(found, None) or self._allocate(nbytes, 0, False, step["stored"])
        if flat.nbytes != nbytes:
            raise ValueError(f"the variable {step['name']} does not have the size that it had")
        return self._fill(flat, self._variables) if step["stored"] else flat

    def buffer(self, step: Json) -> Buffer:
        shape, dtype = to_shape(step["shape"]), to_dtype(step["dtype"])
        if 0 in shape:
            return (self._device.pinned if step.get("pinned") else self._device.empty)(shape, dtype)
        base = self._thing(step["memory"], Buffer)
        return memory.part_of(base, expect(int, step["offset"]), shape, dtype)

    def program(self, step: Json) -> Program:
        return programs.to_program(step, self._device, self._reader)

    def function(self, step: Json) -> Function:
        function: Function = self._thing(step["program"], Program)[expect(str, step["name"])]
        return function

    def python(self, step: Json) -> Function:
        from devgraph.builder.stored.python_kernels import to_outline

        return to_outline(step, self._device, self._reader)

    def generated(self, step: Json) -> None:
        self._generated[step["key"]] = expect(str, step["binary"])

    # Parameters and what is computed from them.

    def param(self, step: Json) -> Cell | View:
        value, resizable = self._argument(step["value"]), expect(bool, step["resizable"])
        return self._recorder.param(step["name"], value, resizable)._core

    def scratch(self, step: Json) -> View:
        blocks.check_depth(depth := expect(int, step["depth"]))
        return self._recorder.scratch(to_shape(step["shape"]), to_dtype(step["dtype"]), depth)

    def cell(self, step: Json) -> Cell:
        entry = OPERATORS[step["operator"]]
        operands = [self._operand(each, entry.kind(at)) for at, each in enumerate(step["operands"])]
        cell = self._table.cell(entry.function, tuple(operands))
        value = self._table.values[cell.index]
        if not operands or (isinstance(value, int) and value.bit_length() > _MAX_CELL_BITS):
            raise ValueError("an expression is empty or too large")
        return cell

    def _operand(self, data: Json, kind: str) -> object:
        if kind == "d":
            return to_dtype(data)
        if kind == "t":
            return expect(str, data)
        if isinstance(data, dict) and "use" in data:
            thing = self._thing(data, Cell, View)
            return thing.span if isinstance(thing, View) else thing
        return self._span(data) if kind == "s" else to_value(data)

    def _span(self, data: Json) -> Span:
        nbytes, rows = expect(int, data["bytes"]), expect(int, data["rows"])
        if data["memory"] is None:
            self._nowhere += nbytes
            return self._nowhere - nbytes if nbytes else 0, nbytes, 0, rows
        base, offset = self._thing(data["memory"], Buffer), expect(int, data["offset"])
        address, _, serial, _ = memory.part_of(base, offset, (nbytes,), memory.BYTE)._core.span
        return address, nbytes, serial, rows

    def view(self, step: Json) -> View:
        whole, span = self._thing(step["root"], View, Buffer), self._operand(step["span"], "s")
        view = View(
            whole.root if isinstance(whole, View) else whole,
            span if isinstance(span, Cell) else self._table.constant(span),
            to_dtype(step["dtype"]),
            self._argument(step["rows"]),
            to_shape(step["tail"]),
            expect(int, step["low"]),
            step["high"] and expect(int, step["high"]),
            expect(bool, step["anchored"]),
        )
        spans = view.span, span_of(whole)
        (address, nbytes, _, _), (start, room, _, _) = values_of(self._table.values, spans)
        end = start + (room if view.high is None else min(view.high, room))
        shape = to_shape([*values_of(self._table.values, view.shape)])
        if math.prod(shape) * view.dtype.itemsize != nbytes or (
            nbytes and not start + view.low <= address <= end - nbytes
        ):
            raise ValueError("a view does not lie where it says")
        return view

    # Nodes.

    def _argument(self, data: Json) -> Any:
        match data:
            case list():
                return tuple([self._argument(each) for each in data])
            case {"use": _}:
                return self._thing(data, Buffer, View, Cell, Function)
            case {"read_only": buffer}:
                return ReadOnly(self._thing(buffer, Buffer, View))
            case {"local": nbytes}:
                return Local(self._argument(nbytes))
            case {"mapping": dict(mapping)}:
                return mapping
        return to_value(data)

    def output(self, step: Json) -> None:
        output = usable(self._thing(step["buffer"], Buffer, View), self._recorder.queue, True)
        if isinstance(output, View) and isinstance(output.root, Root) and output.root.depth:
            raise ValueError("the scratch of a body is an output")
        outputs = self._recorder.recording.outputs
        if "bound" in step:
            root = expect(Root, expect(View, output).root)
            bound = self._thing(step["bound"], Buffer).view(root.dtype)
            check_like(root, bound)
            self._recorder.values[len(outputs)] = bound
        outputs.append(output)

    def _node(self, step: Json, block: Block, depth: int) -> None:
        self._nodes += 1
        blocks.check_node_count(self._nodes)
        blocks.check_depth(depth)
        kind, index, (file, line) = self._kinds[step["kind"]], len(block), step["origin"]
        fields = {name: self._argument(data) for name, data in step["fields"].items()}
        fields |= dict.fromkeys(kind.body_names, ())
        origin = expect(str, file), expect(int, line)
        record = kind.record_type(**fields, name=step["name"], _core=origin)
        deps, infer_before = tuple(step["deps"]), expect(int, step["infer_before"])
        if infer_before > index or not all(expect(int, dep) < index for dep in deps):
            raise ValueError("a node follows one that comes after it")
        op = kind.blank(record, self._device)
        try:
            op.read(record, self._table, self._device)
            for _, count in zip(kind.body_names, step["bodies"], strict=True):
                op.blocks += ([],)
                for _ in range(count):
                    self._node(self._next(), op.blocks[-1], depth + 1)
            blocks.append(block, op, deps, infer_before, expect(bool, step["check_races"]))
        except Error as error:
            raise within(op.label(index), error) from error.__cause__
        for operand in op.bufs:
            if type(operand) is View and type(operand.root) is Root and operand.root.depth > depth:
                raise ValueError("the scratch of a body is used outside it")


_MAKERS: dict[str, Callable[[_Loader, Json], object]] = {
    "memory": _Loader.region,
    "variable": _Loader.variable,
    "buffer": _Loader.buffer,
    "program": _Loader.program,
    "function": _Loader.function,
    "python": _Loader.python,
    "generated": _Loader.generated,
    "param": _Loader.param,
    "scratch": _Loader.scratch,
    "cell": _Loader.cell,
    "view": _Loader.view,
    "output": _Loader.output,
}
