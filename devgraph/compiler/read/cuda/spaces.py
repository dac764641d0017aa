"""Gives each pointer the address space that OpenCL C wants, and makes a unit of a kernel.

A pointer variable takes the one space of all that is assigned to it, and a helper is copied for
each set of spaces that it is called with. A pointer that lies in memory points to global memory.
Only a kernel can have `__local` variables, so its helpers get theirs as further parameters.
"""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import ATOMIC, COLLECTIVES
from devgraph.compiler.ir.types import HALF, INTEGERS, Refusal, Type, number, pointer
from devgraph.compiler.read import operators
from devgraph.compiler.read.components import element, member
from devgraph.compiler.read.cuda.idioms import idiomatic
from devgraph.compiler.read.cuda.program import Program
from devgraph.compiler.read.cursor import KEYWORDS
from devgraph.compiler.read.macros import predefined
from devgraph.compiler.read.values import convert, is_null

# Names that some compiler of OpenCL C keeps for itself, beside our own keywords and macros.
_RESERVED = re.compile(
    r"_.*|(cl|CL|CLK|M|FP|FLT|DBL|HALF|LLVM|CLANG|POCL)_.*|(read|write)_(only|write)|generic|pipe"
    r"|(image|sampler|queue|clk|ndrange|reserve).*_t|uniform|complex|imaginary|typeof"
    r"|(bool|half|quad|u?(char|short|int|long))\d*|.*[^\0-~].*|"
)


class _Placed(NamedTuple):
    """A copy of a function, and the variables that it has further parameters for."""

    function: ir.FunctionDef
    shared: tuple[ir.Variable, ...]


def placed_unit(program: Program, kernel: ir.FunctionDef) -> ir.Unit:
    for record in program.records:
        record.fields = {n: replace(f, type=_placed(f.type)) for n, f in record.fields.items()}
    copies: dict[object, _Placed] = {}
    placer = _Placer(program, copies, kernel, ("global",) * len(kernel.params))
    main = idiomatic(placer.kernel())
    functions = [*(each.function for each in copies.values()), main]
    called = (node.name for node in ir.walk(*functions) if isinstance(node, ir.Builtin))
    # AMD's GPUs have warps of 64, and only a mask of 32 lanes shows that the code is not for them.
    if program.portable and program.reads_warp_size and COLLECTIVES.isdisjoint(called):
        raise Refusal("the size of a warp depends on the device")
    tables = [each for each in program.statics.values() if each.value]
    if any(isinstance(node, ir.Constant) and node.type.inner for node in ir.walk(*tables)):
        raise Refusal("a table holds pointers")
    return ir.Unit(tuple(program.records), tuple(tables), {f.name: f for f in functions})


def _placed(of: Type, space: str = "global") -> Type:
    """Makes a pointer point into `space`, and any pointer in memory into global memory."""
    if of.kind == "array":
        return replace(of, inner=_placed(of.target))
    if of.kind != "pointer":
        return of
    target = _placed(of.target)
    if target.leaf.volatile and space == "local":
        raise Refusal("volatile __shared__ memory is for warps that move in step")
    return replace(
        of, inner=target if target.leaf.space != "private" else target.qualified(space=space)
    )


def _space(value: ir.Expression) -> str:
    return value.type.target.leaf.space


class _Placer:
    """Copies one function for pointer parameters that point into `spaces`."""

    def __init__(
        self,
        program: Program,
        copies: dict[object, _Placed],
        function: ir.FunctionDef,
        spaces: tuple[str, ...],
    ) -> None:
        self._program, self._copies, self._function = program, copies, function
        self._spaces = dict(zip(function.params, spaces, strict=True))
        self._variables: dict[ir.Variable, ir.Variable] = {}
        self._shared: dict[ir.Variable, ir.Variable] = {}
        if program.dynamic:
            self._spaces[program.dynamic] = "local"
        self._result = _placed(function.result, self._infer() or "global")

    def helper(self) -> _Placed:
        function = self._copied()
        name = f"{function.name}_{len(self._copies)}"
        params = (*function.params, *self._shared.values())
        return _Placed(idiomatic(replace(function, name=name, params=params)), tuple(self._shared))

    def kernel(self) -> ir.FunctionDef:
        function, program = self._copied(), self._program
        first, params, last, start = [], [], [], []
        for index, param in enumerate(function.params):
            if program.portable:
                _check_parameter(param.type)
            if param.type.name == "bool":
                byte = replace(param, type=number("uchar"))
                start.append(ir.Declare(function.at, param, convert(ir.value_of(byte), param.type)))
                param = byte
            if (
                param.name in KEYWORDS
                or param.name in predefined(())
                or _RESERVED.fullmatch(param.name)
            ):
                param.name = f"argument{index}"
            params.append(param)
        for old, new in self._shared.items():
            if old is program.dynamic:
                last.append(new)
            elif old.shared:
                start.append(replace(program.statics[old], variable=new))
            else:
                first.append(new)
        stem = re.sub(r"\W|^_", "x", function.name.rpartition("_")[0], flags=re.ASCII)
        return replace(
            function,
            name=f"{stem}_kernel",
            params=(*first, *params, *last),
            body=replace(function.body, body=(*start, *function.body.body)),
            takes_shared=bool(last),
        )

    def _copied(self) -> ir.FunctionDef:
        function = self._function
        params = tuple(map(self._variable, function.params))
        body = ir.rewrite(function.body, self._node)
        return replace(function, result=self._result, params=params, body=body)

    def _infer(self) -> str | None:
        """Finds the spaces of the pointer variables, and returns that of the result."""
        flows, results = [], []
        for node in ir.walk(self._function.body):
            match node:
                case (
                    ir.Declare(variable=variable, value=ir.Expression() as value)
                    | ir.Assign(op="", target=ir.Reference(variable=variable), value=value)
                ) if variable.type.kind == "pointer":
                    flows.append((variable, value))
                case ir.Return(value=ir.Expression() as value) if value.type.kind == "pointer":
                    results.append(value)
        known = -1
        while known < len(self._spaces):
            known = len(self._spaces)
            for variable, value in flows:
                if variable not in self._spaces and (space := self._points_into(value)):
                    self._spaces[variable] = space
        return next(filter(None, map(self._points_into, results)), None)

    def _points_into(self, value: ir.Expression) -> str | None:
        """Returns the space of a pointer in the original tree, or None if that is still open."""
        statics = self._program.statics
        match value:
            case ir.Load(place=ir.Reference(variable=variable)) if variable not in statics:
                return self._spaces.get(variable)
            case ir.Load(place=place) | ir.Assign(target=place) | ir.Increment(target=place):
                own = isinstance(place, ir.Reference) and place.variable not in statics
                return self._points_into(ir.Load(value.type, place)) if own else "global"
            case ir.Decay(array=place) | ir.AddressOf(place=place):
                whole = ir.whole_of(place)
                if isinstance(whole, ir.Element):
                    return self._points_into(whole.pointer)
                return (
                    whole.variable if isinstance(whole, ir.Reference) else whole
                ).type.leaf.space
            case ir.Binary(left=inner) | ir.Convert(operand=inner) | ir.Comma(value=inner):
                return self._points_into(inner) if inner.type.kind == "pointer" else None
            case ir.Conditional():
                return self._points_into(value.yes) or self._points_into(value.no)
            case ir.Call():
                spaces = [
                    self._points_into(arg) if arg.type.inner and not is_null(arg) else "global"
                    for arg in value.args
                ]
                if None not in spaces:
                    callee = self._callee(value.name, tuple(filter(None, spaces)))
                    return callee.function.result.target.leaf.space
            case ir.Member():
                return "global"
        return None

    def _callee(self, name: str, spaces: tuple[str, ...]) -> _Placed:
        if (name, spaces) not in self._copies:
            placer = _Placer(self._program, self._copies, self._program.functions[name], spaces)
            self._copies[name, spaces] = placer.helper()
        return self._copies[name, spaces]

    def _variable(self, old: ir.Variable) -> ir.Variable:
        if old not in self._variables:
            self._variables[old] = replace(
                old, type=_placed(old.type, self._spaces.get(old, "global"))
            )
        return self._variables[old]

    def _place(self, old: ir.Variable) -> ir.Expression:
        """Returns what stands for a variable in the copy."""
        if old.type.leaf.space == "constant":
            return ir.Reference(old.type, old)
        new = self._variable(old)
        if old in self._program.statics and not (old.shared and self._function.kernel):
            passed = ir.Variable(old.name, pointer(new.type), spelling=old.spelling)
            passed = self._shared.setdefault(old, passed)
            return element(ir.value_of(passed), self._program.statics[old].at)
        if old.shared or old is self._program.dynamic:
            self._shared[old] = new
        return ir.Reference(new.type, new)

    def _node(self, node: ir.Node) -> ir.Node:
        """Returns a node with the types that follow from its children's."""
        match node:
            case ir.Reference():
                return self._place(node.variable)
            case ir.Declare(value=value):
                variable = self._variable(node.variable)
                if value and value.type.kind == "pointer":
                    value = convert(value, variable.type)
                return replace(node, variable=variable, value=value)
            case ir.Return(value=ir.Expression() as value):
                return replace(node, value=convert(value, self._result))
            case ir.Element():
                return replace(node, type=node.pointer.type.target)
            case ir.Member():
                return member(node.whole, node.name)
            case ir.Call():
                return self._call(node)
            case ir.Builtin() if ATOMIC.fullmatch(node.name):
                if _space(node.args[0]) not in ("global", "local"):
                    raise Refusal("an atomic operation on private memory")
            case ir.Aggregate():
                parts = (
                    convert(p, _placed(p.type) if is_null(p) else pointer(p.type.target))
                    if p.type.kind == "pointer"
                    else p
                    for p in node.parts
                )
                node = replace(node, type=_placed(node.type), parts=tuple(parts))
                if any(p.type.kind == "pointer" and _space(p) != "global" for p in node.parts):
                    raise Refusal("a pointer in memory points to memory that is not global")
            case ir.Convert() if node.operand.type is HALF and node.type.name in INTEGERS:
                raise Refusal("CUDA's conversion of a __half to an integer saturates")
            case ir.Binary() if node.left.type.kind == "pointer":
                return operators.binary(node.op, node.left, node.right, self._function.at)
            case ir.Expression() if node.type.inner:
                return _pointer(node)
        return node

    def _call(self, call: ir.Call) -> ir.Call:
        spaces = tuple(_space(arg) if arg.type.inner else "global" for arg in call.args)
        callee, shared = self._callee(call.name, spaces)
        args = list(call.args)
        for variable in shared:
            place = self._place(variable)
            by_value = variable is self._program.dynamic
            args.append(place if by_value else ir.AddressOf(pointer(place.type), place))
        converted = (
            convert(arg, param.type) for arg, param in zip(args, callee.params, strict=True)
        )
        return ir.Call(callee.result, callee.name, tuple(converted), call.at)


def _pointer(node: ir.Expression) -> ir.Expression:
    """Returns a pointer or an array with the type that follows from its children's."""
    match node:
        case ir.Load(place=place) | ir.Increment(target=place):
            return replace(node, type=place.type.plain)
        case ir.Decay():
            return replace(node, type=pointer(node.array.type.target))
        case ir.AddressOf():
            return replace(node, type=pointer(node.place.type))
        case ir.Assign():
            of = node.target.type.plain
            return replace(node, type=of, value=node.value if node.op else convert(node.value, of))
        case ir.Comma():
            return replace(node, type=node.value.type)
        case ir.Conditional():
            return operators.conditional(node.test, node.yes, node.no)
        case ir.Convert() if node.operand.type.kind != "pointer":
            raise Refusal("an integer does not say where it points")
        case ir.Convert():
            return convert(node.operand, _placed(node.type, _space(node.operand)))
    return replace(node, type=_placed(node.type))


def _check_parameter(of: Type, outermost: bool = True) -> None:
    """Declines what OpenCL C does not let a kernel take."""
    leaf = of.leaf
    if leaf.is_vector or (leaf.kind == "pointer" and (leaf.target.leaf.inner or not outermost)):
        raise Refusal("a kernel takes a pointer inside another argument")
    if leaf.name == "bool" and not outermost:
        raise Refusal("a kernel takes a bool inside a struct")
    for part in leaf.record.fields.values() if leaf.record else ():
        _check_parameter(part.type, outermost=False)
