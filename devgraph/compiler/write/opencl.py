"""Writes the kernel IR as OpenCL C, which `Device.compile` takes on every backend.

Kernels keep their names, and so do their parameters where that hides nothing. Every other name gets
a trailing `_` and perhaps a number, so it is unique and cannot be a built-in or a driver's macro.
Parentheses appear only where C's precedence needs them, since compilers limit their depth.
Line markers keep each function and statement at the user's file and line.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator

from devgraph.backend import Source
from devgraph.compiler import ir
from devgraph.compiler.ir.builtins import ATOMIC, GROUP_COPIES, NEVER_INLINED
from devgraph.compiler.ir.constants import PRECEDENCE
from devgraph.compiler.ir.types import NAMED, Composite, Type
from devgraph.compiler.read.cursor import KEYWORDS
from devgraph.compiler.read.macros import PORTABLE, predefined
from devgraph.compiler.read.preprocessor import compiler_options
from devgraph.compiler.write.code import POSTFIX, PREFIX, Code
from devgraph.compiler.write.opencl_library import atomic_head, atomic_loop, enable
from devgraph.compiler.write.opencl_spelling import (
    ASSIGNMENT,
    COMMA,
    CONDITIONAL,
    aggregate,
    braces,
    layout,
    listed,
    literal,
    marker,
    member,
    qualifiers,
    swizzle,
    with_fewer_markers,
)

# A kernel that was read from CUDA C++ may have a parameter with one of these names.
_RESERVED = {
    *KEYWORDS, *NAMED, *predefined(()), "read_only", "write_only", "read_write", "generic", "pipe",
}  # fmt: skip
_ENDING = re.compile(r"(?<=.)(_\d*)+$")
# The extensions to enable, and what shows that written text needs each.
_EXTENSIONS = {
    "cl_khr_fp16": re.compile(r"half|\dh\b"),
    "cl_khr_subgroups": re.compile("sub_group"),
    "cl_intel_subgroups": re.compile("intel_sub_group"),
}


def write_source(unit: ir.Unit, origin: Source) -> Source:
    """Returns a unit as a source, with those options of its origin that reading did not apply."""
    options = [word for word in compiler_options(origin) if word != "-cl-single-precision-constant"]
    return Source(write_opencl(unit), name=origin.name, options=tuple(options))


def write_opencl(unit: ir.Unit) -> str:
    """Returns a program that needs no include and no define."""
    return OpenCLWriter(unit).program()


class OpenCLWriter:
    """Writes one unit.

    Units that get different `suffix`es, which start with a letter, can share one program.

    Attributes:
        names: For each variable, record, helper's name and label.
        supplied: The text of each function that stands for a built-in, by its name.
    """

    def __init__(self, unit: ir.Unit, suffix: str = "") -> None:
        self.unit, self._suffix = unit, suffix
        self.builtins = [n for n in ir.walk(*unit.functions.values()) if isinstance(n, ir.Builtin)]
        self.names: dict[Hashable, str] = {kernel.name: kernel.name for kernel in unit.kernels}
        self.supplied: dict[str, str] = {}
        self.serials: Counter[str] = Counter()
        self.taken = {kernel.name for kernel in unit.kernels}
        for kernel in unit.kernels:
            calls = (node for node in ir.walk(kernel) if isinstance(node, (ir.Builtin, ir.Call)))
            hidden, own = {*_RESERVED, "barrier", *(call.name for call in calls)}, set()
            for param in kernel.params:
                if param.name.isidentifier() and not (param.name in hidden or param.name in own):
                    self.names[param] = param.name
                    own.add(param.name)
            self.taken |= own

    def name(self, thing: Hashable, hint: str) -> str:
        while thing not in self.names:
            # Text that is read and written again then keeps its names, and so its place in caches.
            stem = _ENDING.sub("", hint) if hint.isidentifier() else "unnamed"
            name = f"{stem}_{self.serials[stem] or ''}{self._suffix}"
            self.serials[stem] += 1
            if name not in self.taken and name not in _RESERVED:
                self.taken.add(name)
                self.names[thing] = name
        return self.names[thing]

    def program(self) -> str:
        unit = self.unit
        parts = [] if unit.contract else ["#pragma OPENCL FP_CONTRACT OFF\n"]
        if any(ATOMIC.fullmatch(call.name) and call.type.size == 8 for call in self.builtins):
            parts.append(enable("cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"))
        parts += (f"{self.tag(record)};\n" for record in unit.records)
        parts += (self.record(record) for record in unit.records if record.size)
        parts += (self.text(constant) for constant in unit.constants)
        functions = list(self.functions())
        text = "".join((*parts, *self.supplied.values(), *functions))
        extensions = (name for name, sign in _EXTENSIONS.items() if sign.search(text))
        return with_fewer_markers(enable(*extensions) + text)

    def tag(self, record: Composite) -> str:
        return f"{record.keyword} {self.name(record, record.tag)}"

    def record(self, record: Composite) -> str:
        members = "".join(
            f"    {self.spell(field.type, member(name))}{layout(field.aligned, field.packed)};\n"
            for name, field in record.fields.items()
        )
        return f"{self.tag(record)} {{\n{members}}}{layout(record.aligned, record.packed)};\n"

    def spell(self, type: Type, declarator: str = "") -> str:
        """Returns the declaration of `declarator` with a type, or without one, the type's name."""
        while type.inner:
            if type.kind == "array":
                declarator += f"[{'' if type.length is None else type.length}]"
            else:
                declarator = f"*{qualifiers(type)}{declarator}"
                if type.inner.kind == "array":
                    declarator = f"({declarator})"
            type = type.inner
        base = self.tag(type.record) if type.record else str(type.plain)
        return f"{qualifiers(type)}{base} {declarator}".rstrip()

    def declare(self, variable: ir.Variable) -> str:
        return self.spell(variable.type, self.name(variable, variable.name))

    def functions(self) -> Iterator[str]:
        declared = set()
        for function in self.unit.functions.values():
            declared.add(function.name)
            shared = []
            for node in ir.walk(function):
                if isinstance(node, ir.Call) and node.name not in declared:
                    declared.add(node.name)
                    yield f"{self.head(self.unit.functions[node.name])};\n"
                elif isinstance(node, ir.Declare) and node.variable.shared:
                    shared.append(marker(node.at) + self.declaration(node.variable))
            # OpenCL C wants `__local` variables at the top of a kernel, where a rewrite may not
            # have left them.
            body = braces(*shared, self.text(function.body))
            yield f"{marker(function.at)}{self.head(function)} {body}\n"

    def head(self, function: ir.FunctionDef) -> str:
        params = ", ".join(map(self.declare, function.params)) or "void"
        text = self.spell(function.result, f"{self.name(function.name, function.name)}({params})")
        if function.name.startswith(NEVER_INLINED):
            text = f"__attribute__((noinline)) {text}"
        if function.required_block:
            text = f"__attribute__((reqd_work_group_size{function.required_block})) {text}"
        if function.sub_group_size:
            text = f"__attribute__((intel_reqd_sub_group_size({function.sub_group_size}))) {text}"
        return f"__kernel {text}" if function.kernel else text

    def declaration(self, variable: ir.Variable, value: Code | None = None) -> str:
        start = f" = {value.within(ASSIGNMENT)}" if value else ""
        return f"{self.declare(variable)}{layout(variable.align)}{start};\n"

    def text(self, statement: ir.Statement) -> str:
        return ir.bottom_up(statement, self.node).text

    def node(self, node: ir.Node, parts: list[Code]) -> Code:
        if isinstance(node, ir.Expression):
            return self.expression(node, parts)
        assert isinstance(node, ir.Statement)
        text = self.statement(node, parts)
        return Code(marker(node.at) + text if text and type(node) is not ir.Compound else text)

    def statement(self, node: ir.Node, parts: list[Code]) -> str:
        """Returns whole lines. A `Compound` has no braces of its own, since names are unique."""
        codes = [part.text for part in parts]
        match node:
            case ir.Compound():
                return "".join(codes)
            case ir.Declare():
                return "" if node.variable.shared else self.declaration(node.variable, *parts)
            case ir.Evaluate():
                return f"{codes[0]};\n"
            case ir.If():
                start = f"if ({codes[0]}) {braces(codes[1])}"
                match node.otherwise:
                    case ir.Compound(body=[ir.If()]):
                        return f"{start} else\n{codes[2]}"
                    case ir.Compound():
                        return f"{start} else {braces(codes[2])}\n"
                return f"{start}\n"
            case ir.Loop():
                test, step = codes[0] if node.test else "", codes[-2] if node.step else ""
                if node.tests_first:
                    return f"for (; {test}; {step}) {braces(codes[-1])}\n"
                return f"do {braces(codes[-1])} while ({test or 1});\n"
            case ir.Switch():
                return f"switch ({codes[0]}) {braces(codes[1])}\n"
            case ir.Case():
                return f"case {codes[0]}:;\n" if codes else "default:;\n"
            case ir.Label():
                return f"{self.label(node.name)}:;\n"
            case ir.Goto():
                return f"goto {self.label(node.label)};\n"
            case ir.Break():
                return "break;\n"
            case ir.Continue():
                return "continue;\n"
            case ir.Return():
                return f"return {codes[0]};\n" if codes else "return;\n"
        raise TypeError(f"cannot write {type(node).__name__} as OpenCL C")

    def label(self, name: str) -> str:
        return self.name((ir.Label, name), name)

    def expression(self, node: ir.Expression, parts: list[Code]) -> Code:
        match node:
            case ir.Load() | ir.Decay():
                return parts[0]
            case ir.Reference():
                return Code(self.name(node.variable, node.variable.name))
            case ir.Constant() if node.type.kind == "pointer":
                return self.cast(node.type, "0")
            case ir.Constant():
                lanes = [literal(lane, node.type.element) for lane in node.lanes]
                return self.cast(node.type, f"({listed(lanes)})") if lanes[1:] else lanes[0]
            case ir.Binary():
                level = PRECEDENCE[node.op]
                return Code(
                    f"{parts[0].within(level)} {node.op} {parts[1].within(level + 1)}", level
                )
            case ir.Convert():
                # A list in parentheses after a vector type would be a literal, so a comma
                # expression gets two pairs.
                operand = f"({listed(parts)})" if node.type.is_vector else parts[0].within(PREFIX)
                return self.cast(node.type, operand)
            case ir.Element() | ir.Lane():
                return Code(f"{parts[0].within(POSTFIX)}[{parts[1].text}]")
            case ir.Member():
                return Code(f"{parts[0].within(POSTFIX)}.{member(node.name)}")
            case ir.Swizzle():
                return Code(parts[0].within(POSTFIX) + swizzle(node.picks, node.whole.type.lanes))
            case ir.Assign():
                code = f"{parts[0].within(PREFIX)} {node.op}= {parts[1].within(ASSIGNMENT)}"
                return Code(code, ASSIGNMENT)
            case ir.Increment(postfix=True):
                return Code(parts[0].within(POSTFIX) + node.op)
            case ir.Unary() | ir.Increment():
                gap = " " if parts[0].text[0] in "+-" else ""
                return Code(node.op + gap + parts[0].within(PREFIX), PREFIX)
            case ir.AddressOf():
                return Code(f"&{parts[0].within(PREFIX)}", PREFIX)
            case ir.Conditional():
                test, yes, no = parts
                code = f"{test.within(CONDITIONAL + 1)} ? {yes.text} : {no.within(CONDITIONAL)}"
                return Code(code, CONDITIONAL)
            case ir.Comma():
                return Code(", ".join(part.text for part in parts), COMMA)
            case ir.VectorLiteral():
                return self.cast(node.type, f"({listed(parts)})")
            case ir.Call():
                return Code(f"{self.name(node.name, node.name)}({listed(parts)})")
            case ir.Builtin():
                return self.builtin(node, parts)
            case ir.String():
                return Code('"' + "".join(f"\\{char & 255:o}" for char in node.chars[:-1]) + '"')
            case ir.Aggregate():
                return Code(aggregate(node.type, node.positions, parts))
            case ir.CompoundLiteral():
                value = parts[1].within(ASSIGNMENT)
                braced = value if isinstance(node.value, ir.Aggregate) else f"{{{value}}}"
                return self.cast(node.type, braced)
        raise TypeError(f"cannot write {type(node).__name__} as OpenCL C")

    def cast(self, type: Type, operand: str) -> Code:
        return Code(f"({self.spell(type)}){operand}", PREFIX)

    def builtin(self, node: ir.Builtin, parts: list[Code]) -> Code:
        """In the IR an event is an int that means nothing, so a group copy waits for itself."""
        name = node.name
        if name == "assert":
            return Code("(void)0", PREFIX)
        if name == "wait_group_events":
            barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"
            return Code(f"{listed(parts)}, {barrier}", COMMA)
        if name in GROUP_COPIES:
            params = ", ".join(self.spell(arg.type, f"a{at}") for at, arg in enumerate(node.args))
            args = "".join(f"a{at}, " for at in range(len(node.args) - 1))
            body = f"event_t copy = {name}({args}0);\nwait_group_events(1, &copy);\nreturn 0;\n"
            rest = f"({params}) {braces(body)}\n"
            name = self.name(rest, "group_copy")
            self.supplied[name] = f"int {name}{rest}"
        elif atomic := ATOMIC.fullmatch(name):
            name = self.atomic(atomic[1], str(node.type), node.args[0].type.target.space)
        return Code(f"{name}({listed(parts)})")

    def atomic(self, op: str, of: str, space: str) -> str:
        """Returns the name of a function that every driver has, or that this supplies."""
        if of in ("long", "ulong"):
            return f"atom_{op}"
        if of in ("int", "uint") or (op, of) == ("xchg", "float"):
            return f"atomic_{op}"
        name = self.name((op, of, space), f"atomic_{op}_{space}_{of}")
        body = braces(
            f"#ifdef {PORTABLE}\nreturn atomic_{op}(place, value);\n",
            f"#else\n{atomic_loop(op, of, space)}#endif\n",
        )
        self.supplied[name] = f"{atomic_head(name, of, space)} {body}\n"
        return name
