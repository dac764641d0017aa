"""Writes a graph as steps: lines of JSON that each make one thing from the earlier ones."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import IO, Any

from devgraph.backend import LimitError, UnsupportedError
from devgraph.builder import drawing
from devgraph.builder.operators import OPERATORS
from devgraph.builder.stored import archive, programs
from devgraph.builder.stored.describing import describe_graph
from devgraph.builder.stored.memory import ALIGNMENT, Region, Regions
from devgraph.builder.stored.values import Json, from_dtype, from_value
from devgraph.engine.ir.blocks import label, walk
from devgraph.engine.ir.cells import Cell, closure
from devgraph.engine.ir.ops.base import AnyOp, Block, Common, Record
from devgraph.engine.ir.ops.kernel import Kernel
from devgraph.engine.ir.views import Root, View
from devgraph.engine.replay import edits
from devgraph.engine.replay.bindings import Bindings
from devgraph.engine.replay.listing import NodeList
from devgraph.runtime import Buffer, Function, Local, modules
from devgraph.runtime.arguments import ReadOnly, within
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.layout import Span, as_bits
from devgraph.runtime.outlines import Outline

_NAMES = {entry.function: name for name, entry in OPERATORS.items()}
_COMMON = {each.name for each in fields(Record)}
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def save(bindings: Bindings, path: str) -> None:
    """The caller holds the device's lock, so no replay can come between two of the buffers."""
    edits.commit_all(bindings)
    bindings.apply({})  # A graph that could not be replayed could not be loaded either.
    steps = _Steps(bindings)
    with archive.writing(path) as writer:
        with writer.open(archive.STEPS) as member:
            steps.write(member, writer)
        for name, regions in steps.contents.items():
            with writer.open(name, sum(region.nbytes for region in regions)) as member:
                for region in regions:
                    member.writelines(chunk.data for chunk in region.chunks())
        nodes, nbytes = NodeList(bindings), sum(each.nbytes for each in steps.regions.all)
        writer.put(archive.DESCRIPTION, describe_graph(bindings, nodes, nbytes).encode())
        writer.put(archive.DRAWING, drawing.to_dot(nodes).encode())


def _as_bits(item: object) -> object:
    """A kernel takes bfloat16 as uint16, and a load is much quicker with no ml_dtypes to import."""
    if isinstance(item, Buffer | View) and (dtype := as_bits(item.dtype)) != item.dtype:
        return item.view(dtype) if isinstance(item, Buffer) else replace(item, dtype=dtype)
    return item


class _Steps:
    """A step's number is its line's, from 0, and later steps refer to it as `{"use": number}`.

    Attributes:
        contents: The regions whose bytes each member must hold, in order.
    """

    def __init__(self, bindings: Bindings) -> None:
        self._bindings, self._recording = bindings, bindings.instance.recording
        self._ops = walk(self._recording.block)
        self._numbers = {op: number for number, op in reversed([*enumerate(self._ops)])}
        self._made: dict[Hashable, Json] = {}
        self._cells: dict[int, Json] = {}
        self._count = 0
        self.contents: dict[str, list[Region]] = {archive.BUFFERS: [], archive.VARIABLES: []}
        self._users: dict[modules.Code, list[tuple[AnyOp, FunctionCore]]] = defaultdict(list)
        self._generated: dict[modules.Code, None] = {}
        for op in self._ops:
            if not op.stored_as:
                why = "only a kernel, a copy, a memset, a loop or a branch can be stored"
                raise self._refusal(op, UnsupportedError(f"it needs this process; {why}"))
            if kernels := op.kernels():
                given, launched = kernels
                if given.code:
                    self._users[given.code].append((op, given))
                if launched.code and launched is not given:
                    self._generated[launched.code] = None
        plan = bindings.instance.loaded and bindings.instance.loaded.plan
        self._generated |= dict.fromkeys(plan.needed if plan else ())
        self._roots = [*dict.fromkeys(self._find_roots())]
        self._bound = self._shared_outputs()
        self._roots += self._bound.values()
        self.regions = Regions(root for root in self._roots if isinstance(root, Buffer))

    def _find_roots(self) -> Iterator[Root | Buffer]:
        values = self._bindings.values
        yield from (v for name, v in values.items() if type(v) is Buffer and type(name) is str)
        touched = (operand for op in self._ops for _, operand, _, _ in op.touches())
        for operand in (*touched, *self._recording.outputs):
            yield operand.root if isinstance(operand, View) else operand

    def _shared_outputs(self) -> dict[int, Buffer]:
        """Returns the scratch outputs that the graph has since been given as buffers too."""
        outputs = {key: value for key, value in self._bindings.values.items() if type(key) is int}
        buffers = [root for root in self._roots if outputs and isinstance(root, Buffer)]
        holding = Regions([*buffers, *outputs.values()]).holding
        used = {holding(buffer._core.span) for buffer in buffers} - {None}
        return {key: each for key, each in outputs.items() if holding(each._core.span) in used}

    def _refusal(self, op: AnyOp, error: UnsupportedError) -> UnsupportedError:
        where = label(self._recording.block, self._numbers[op])
        return within(f"cannot save {where}", error)

    def write(self, member: IO[bytes], writer: archive.Writer) -> None:
        self._member, self._writer = member, writer
        self._memory_and_programs()
        self._parameters()
        self._block(self._recording.block)
        for number, output in enumerate(self._recording.outputs):
            try:
                bound = self._bound.get(number)
                rest = {} if bound is None else {"bound": self._buffer(bound)}
                self._step("output", buffer=self._argument(output), **rest)
            except UnsupportedError as error:
                raise within("cannot save an output", error) from None
        recording = self._recording
        self._step(
            "build",
            groups=recording.groups,
            check_races=recording.check_races,
            merge=recording.merge,
        )

    def _step(self, step: str, /, **rest: Json) -> Json:
        line = _encode({"step": step, **rest}).encode() + b"\n"
        if len(line) > archive.MAX_LINE_BYTES:
            raise LimitError(f"a {step} of the graph is too large to be stored")
        self._member.write(line)
        self._count += 1
        return {"use": self._count - 1}

    def _memory_and_programs(self) -> None:
        """Memory comes first, so that damage to it shows before anything is compiled."""
        variables = {
            self.regions.holding(buffer._core.span)
            for (_, function), *_ in self._users.values()
            for _, buffer, _ in function.variables
        }
        buffers = (root for root in self._roots if isinstance(root, Buffer))
        for region in dict.fromkeys(self.regions.holding(each._core.span) for each in buffers):
            if region and region not in variables:
                place = {"bytes": region.nbytes, "skip": region.start % ALIGNMENT}
                self._made[region] = self._step("memory", **place, pinned=region.pinned)
                self.contents[archive.BUFFERS].append(region)
        for code, users in self._users.items():
            try:
                self._program(code, [function for _, function in users])
            except UnsupportedError as error:
                raise self._refusal(users[0][0], error) from None
        family = self._recording.device._core.family
        for code in self._generated:
            with suppress(UnsupportedError):
                assert code.source
                binary = self._writer.add("binary", modules.packed(family, code.module))
                self._step("generated", key=programs.source_key(code.source), binary=binary)

    def _program(self, code: modules.Code, functions: list[FunctionCore]) -> None:
        first, names = functions[0], dict.fromkeys(function.name for function in functions)
        program = self._step("program", **programs.from_program(first, names, self._writer))
        for name in names:
            self._made[code, name] = self._step("function", program=program, name=name)
        stored, function = programs.storable_variables(first), self._made[code, first.name]
        for name, buffer, _ in first.variables:
            if region := self.regions.holding(buffer._core.span):
                about = {"name": name, "bytes": region.nbytes, "stored": name in stored}
                self._made[region] = self._step("variable", function=function, **about)
                self.contents[archive.VARIABLES] += [region] * (name in stored)

    def _parameters(self) -> None:
        for name, (cell, root) in self._recording.params.items():
            if isinstance(name, str):
                value = self._argument(self._bindings.values[name])
                resizable = bool(root and root.resizable)
                step = self._step("param", name=name, value=value, resizable=resizable)
                self._cells[cell.index] = step
        for each in self._roots:
            if isinstance(each, Root) and each.name is None:
                about = {
                    "shape": each.shape,
                    "dtype": from_dtype(as_bits(each.dtype)),
                    "depth": each.depth,
                }
                self._cells[each.cell.index] = self._step("scratch", **about)

    def _block(self, block: Block) -> None:
        """A node's bodies follow it, and it says how many nodes each has."""
        for op in block:
            common = Common(deps=op.deps, name=op.name, check_races=op.checked, _core=op.origin)
            record = op.as_recorded(common)
            if isinstance(record, Kernel):
                record.bufs = tuple(map(_as_bits, record.bufs))
            own = (f.name for f in fields(record) if f.name not in (*_COMMON, *op.body_names))
            try:
                given = {name: self._argument(getattr(record, name)) for name in own}
            except UnsupportedError as error:
                raise self._refusal(op, error) from None
            self._step(
                "node",
                kind=op.stored_as,
                fields=given,
                name=op.name,
                origin=op.origin,
                deps=op.deps,
                infer_before=op.infer_before,
                check_races=op.checked,
                bodies=[len(body) for body in op.blocks],
            )
            for body in op.blocks:
                self._block(body)

    def _argument(self, item: Any) -> Json:
        match item:
            case None | bool():
                return item
            case tuple():
                return [self._argument(each) for each in item]
            case Cell():
                return self._cell(item.index)
            case Buffer():
                return self._buffer(item)
            case View():
                return self._view(item)
            case ReadOnly():
                return {"read_only": self._argument(item.buffer)}
            case Local():
                return {"local": self._argument(item.nbytes)}
            case Function():
                return self._function(item._core)
            case Mapping():
                return {"mapping": dict(item)}
        return from_value(item)

    def _function(self, core: FunctionCore) -> Json:
        if not isinstance(core, Outline):
            return self._made[core.code, core.name]
        if core not in self._made:
            from devgraph.builder.stored.python_kernels import from_outline

            self._made[core] = self._step("python", **from_outline(core, self._writer))
        return self._made[core]

    def _place(self, span: Span) -> Json:
        address, _, _, _ = span
        if (region := self.regions.holding(span)) is None:
            return {"memory": None, "offset": 0}
        return {"memory": self._made[region], "offset": address - region.start}

    def _buffer(self, buffer: Buffer) -> Json:
        address, _, _, _ = span = buffer._core.span
        pinned = buffer._core.memory.pinned and not buffer.nbytes
        if (key := (address, buffer.shape, buffer.dtype, pinned)) not in self._made:
            about = {"shape": buffer.shape, "dtype": from_dtype(buffer.dtype)}
            about |= {"pinned": True} if pinned else {}
            self._made[key] = self._step("buffer", **self._place(span), **about)
        return self._made[key]

    def _view(self, view: View) -> Json:
        root = view.root
        key = root, view.span, view.dtype, view.rows, view.tail, view.low, view.high, view.anchored
        if key not in self._made:
            self._made[key] = self._step(
                "view",
                root=self._buffer(root)
                if isinstance(root, Buffer)
                else self._cells[root.cell.index],
                span=self._cell(view.span.index, "s"),
                dtype=from_dtype(view.dtype),
                rows=self._argument(view.rows),
                tail=view.tail,
                low=view.low,
                high=view.high,
                anchored=view.anchored,
            )
        return self._made[key]

    def _cell(self, wanted: int, kind: str = "n") -> Json:
        """Makes a step of each cell that it needs. A constant stands in the step that uses it."""
        cells, done = self._recording.table.cells, self._cells
        for index in closure([wanted], lambda each: () if each in done else cells[each].inputs):
            if index not in done and (function := cells[index].function):
                if (name := _NAMES.get(function)) is None:
                    raise UnsupportedError(
                        "it uses devgraph.apply, whose Python function cannot be stored; compute "
                        "with operators, or make the result a parameter"
                    )
                inputs, of = enumerate(cells[index].inputs), OPERATORS[name].kind
                operands = [self._operand(each, of(position)) for position, each in inputs]
                done[index] = self._step("cell", operator=name, operands=operands)
        return self._operand(wanted, kind)

    def _operand(self, index: int, kind: str) -> Json:
        if index in self._cells:
            return self._cells[index]
        value = self._recording.table.values[index]
        if kind == "s":
            _, nbytes, _, rows = value
            return {**self._place(value), "bytes": nbytes, "rows": rows}
        return from_dtype(value) if kind == "d" else value if kind == "t" else from_value(value)
