"""Writes statements, functions and whole programs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.interfaces import alignment
from devgraph.compiler.ir.builtins import NEVER_INLINED, SUB_GROUP, SUB_GROUP_WIDTH, UNORDERED
from devgraph.compiler.ir.types import Composite
from devgraph.compiler.locations import line_marker, too_deep
from devgraph.compiler.write.code import Code
from devgraph.compiler.write.cxx.expressions import write_expression
from devgraph.compiler.write.cxx.spelling import ASSIGNMENT, Spelling, cxx_name, member_name
from devgraph.compiler.write.cxx.target import Target

OWN_LINES = '#line 1 "<devgraph>"\n'
_UNORDERED_LOOP = "#ifndef __clang__\n#pragma GCC ivdep\n#pragma GCC unroll 4\n#endif\n"

# Tables past CUDA's 64 KiB of constant memory go to global memory.
_CONSTANT_BYTES = 48 << 10


def entry_symbol(kernel: ir.FunctionDef) -> str:
    """Returns the name of the `__global__` function that runs a kernel on a GPU."""
    return f"{cxx_name(kernel.name)}kernel"


class CxxWriter(Spelling):
    """Writes one unit. Statements come as whole lines, with markers that give the user's line.

    A backend may write further functions from the unit's trees. It does so before it asks for
    `program()`, which holds only the parts of the library that have been used by then.
    """

    def __init__(self, unit: ir.Unit, target: Target) -> None:
        super().__init__(target, unit.functions.keys())
        self.unit, self.calls = unit, CallGraph(unit)
        self._after_goto = self._in_switch = False
        # The cpu backend writes most expressions twice: for one work-item, and for a group.
        self._written = cache(lambda expression, _width: write_expression(self, expression))
        self.templates = {
            name
            for name, called in self.calls.builtins.items()
            if called & SUB_GROUP and not unit.functions[name].kernel
        }

    def _code(self, expression: ir.Expression) -> Code:
        return self._written(expression, self.sub_group_width)

    def program(self) -> str:
        unit, gpu = self.unit, self.target is Target.GPU
        declarations = [self._record(record) for record in unit.records if record.size]
        declarations += self._constants()
        definitions = []
        for function in unit.functions.values():
            try:
                head = self.start_function(function, cxx_name(function.name))
                body = self.statement(function.body)
            except RecursionError:
                raise too_deep(function.at) from None
            if function.result.kind != "void":
                # C lets a function run off its end if the result goes unused. C++ does not.
                body = f"{{\n{body}return {{}};\n}}\n"
            declarations.append(f"{head};\n")
            definitions.append(f"{head}\n{body}")
        entries = [self._entry(kernel) for kernel in unit.kernels if gpu]
        start = f"{OWN_LINES}#define DG_GPU {int(gpu)}\n{self.prelude.library_text()}"
        records = [f"{record.keyword} {self.name(record)};\n" for record in unit.records]
        made = self.prelude.functions_text()
        return "".join((start, *records, made, *declarations, *definitions, *entries, OWN_LINES))

    def start_function(self, function: ir.FunctionDef, name: str) -> str:
        """Returns all the C++ that comes before a function's body."""
        self._after_goto = False
        params = ["DG_CONTEXT dg_ctx"] if self.target is Target.CPU else []
        for param in function.params:
            # To C++, `restrict` would also promise that no other work-item writes during a barrier.
            restrict = param.type.restrict and function.name not in self.calls.waiting
            params.append(f"{self.type(param.type)} {'__restrict__ ' * restrict}{self.name(param)}")
        kind, result = "DG_KERNEL" if function.kernel else "DG_HELPER", self.type(function.result)
        if function.name.startswith(NEVER_INLINED):
            kind = f"__attribute__((noinline)) {kind}"
        self.sub_group_width = str(function.sub_group_size or SUB_GROUP_WIDTH)
        if function.name in self.templates:
            kind, self.sub_group_width = f"template <dg_uint dg_width> {kind}", "dg_width"
        return f"{line_marker(function.at)}{kind} {result} {name}({', '.join(params)})"

    def expression(self, expression: ir.Expression | None) -> str:
        return self._code(expression).text if expression else ""

    def test(self, expression: ir.Expression | None) -> str:
        """Returns a condition. Compilers warn of an assignment there without parentheses."""
        return self._code(expression).within(ASSIGNMENT + 1) if expression else ""

    def statement(self, statement: ir.Statement) -> str:
        match statement:
            case ir.Evaluate():
                text = f"{self.expression(statement.value)};\n"
            case ir.Declare():
                text = self._declaration(statement.variable, statement.value)
            case ir.Compound():
                return "".join(("{\n", *map(self.statement, statement.body), "}\n"))
            case ir.If():
                text = f"if ({self.test(statement.test)})\n{self.statement(statement.then)}"
                if statement.otherwise:
                    text += f"else\n{self.statement(statement.otherwise)}"
            case ir.Loop():
                self.loop_depth += 1
                text = self.loop(
                    statement, self.expression(statement.step), self.statement(statement.body)
                )
                self.loop_depth -= 1
            case ir.Switch():
                outer, self._in_switch = self._in_switch, True
                text = f"switch ({self.test(statement.value)})\n{self.statement(statement.body)}"
                self._in_switch = outer
            case ir.Case():
                text = (
                    f"case {self.constant(statement.value)}:;\n"
                    if statement.value
                    else "default:;\n"
                )
            case ir.Label():
                text = f"{cxx_name(statement.name)}:;\n"
            case ir.Goto():
                text, self._after_goto = f"goto {cxx_name(statement.label)};\n", True
            case ir.Return():
                text = f"return {self.expression(statement.value)};\n"
            case ir.Break():
                text = "break;\n"
            case ir.Continue():
                text = "continue;\n"
            case _:
                raise TypeError(f"no C++ for a {type(statement).__name__}")
        return line_marker(statement.at) + text

    def loop(self, loop: ir.Loop, step: str, body: str) -> str:
        """Returns a loop around a step and a body that are already written."""
        test = self.test(loop.test)
        if not loop.tests_first:
            return f"do\n{body}while ({test});\n"
        match loop.body.body:
            case [ir.Evaluate(value=ir.Call(name=name))] if name.startswith(UNORDERED):
                return f"{_UNORDERED_LOOP}for (; {test}; {step})\n{body}"
        return f"for (; {test}; {step})\n{body}"

    def _declaration(self, variable: ir.Variable, value: ir.Expression | None) -> str:
        name, of = self.name(variable), variable.type
        prefix = "DG_LOCAL " * variable.shared + _attributes(alignment(variable))
        declared = f"{prefix}{self.type(of)} {name}"
        if value is None:
            return f"{declared};\n"
        code = self._code(value)
        if not (self._after_goto or self._in_switch):
            return f"{declared} = {code.text};\n"
        # C++ lets no jump pass an initialiser.
        if of.is_scalar or of.kind == "pointer":
            return f"{declared}; {name} = {code.text};\n"
        of = of if of.kind == "array" else of.plain
        place = f"const_cast<{self.type(of)}&>({name})"
        return f"{declared}; {self.prelude.use('initialize')}({place}, {self.boxed(of, code)});\n"

    def _record(self, record: Composite) -> str:
        name = self.name(record)
        fields = " ".join(
            f"{self.type(part.type)} {member_name(own)} {_attributes(part.aligned, part.packed)};"
            for own, part in record.fields.items()
        )
        return (
            f"{line_marker(record.at)}{record.keyword} {_attributes(record.aligned, record.packed)}"
            f"{name} {{ {fields} }}; static_assert(sizeof({name}) == {record.size} && "
            f'alignof({name}) == {record.align}, "this compiler lays the type out differently");\n'
        )

    def _constants(self) -> Iterator[str]:
        size = 0
        for constant in self.unit.constants:
            variable, storage = constant.variable, "static"
            size += variable.type.size
            if self.target is Target.GPU:
                storage += " __constant__" if size <= _CONSTANT_BYTES else " __device__"
            yield (
                f"{line_marker(constant.at)}{storage} {_attributes(variable.align)}"
                f"{self.type(variable.type)} const {self.name(variable)} = "
                f"{self.expression(constant.value)};\n"
            )

    def _entry(self, kernel: ir.FunctionDef) -> str:
        """Returns the GPU entry point, which turns offsets into `__local` pointers."""
        params, args = [], []
        for index, param in enumerate(kernel.params):
            of, arg = self.type(param.type.plain), f"a{index}"
            if param.type.kind == "pointer" and param.type.target.leaf.space == "local":
                of, arg = "unsigned", f"({of})({self.prelude.use('shared')} + {arg})"
            params.append(f"{of} a{index}")
            args.append(arg)
        block = kernel.required_block
        bounds = f"__launch_bounds__({math.prod(block)}) " if block else ""
        return (
            f'{line_marker(kernel.at)}extern "C" __global__ void {bounds}{entry_symbol(kernel)}'
            f"({', '.join(params)}) {{ {cxx_name(kernel.name)}({', '.join(args)}); }}\n"
        )


def _attributes(aligned: int, packed: bool = False) -> str:
    text = f"__attribute__((aligned({aligned}))) " if aligned else ""
    return text + "__attribute__((packed)) " * packed
