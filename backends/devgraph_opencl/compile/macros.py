"""Preprocesses a source as the driver would, by asking it about the macros that conditions test."""

from __future__ import annotations

from functools import partial

from devgraph.backend import Source
from devgraph.compiler.read.asking import OuterMacros
from devgraph.compiler.read.macros import built_in_header
from devgraph.compiler.read.preprocessor import preprocess
from devgraph.compiler.read.tokens import Token
from devgraph_opencl.api import OpenCLContext
from devgraph_opencl.compile.programs import WITH_PARAMETERS, OpenCLProgram, question_kernel

_BITS = 22
# The driver's own copies of these would hide a kernel from the scanner.
_KERNEL_MACROS = dict.fromkeys(
    ["kernel_exec(X, T)", "__kernel_exec(X, T)"],
    "__kernel __attribute__((work_group_size_hint(X, 1, 1))) __attribute__((vec_type_hint(T)))",
)


class DriverMacros:
    """What a driver predefines under one set of options, learnt as programs ask for it.

    Outside conditions its macros stay as they are, and the driver expands them itself.
    """

    def __init__(self, context: OpenCLContext, options: tuple[str, ...]) -> None:
        self._context = context
        self._options = options
        self._macros = OuterMacros(self._ask)

    def preprocess(self, source: Source) -> list[Token]:
        return self._macros.expand(partial(preprocess, source, _KERNEL_MACROS, built_in_header))

    def _ask(self, questions: list[str]) -> list[int]:
        text = "".join(_kernel(index, question) for index, question in enumerate(questions))
        # Some drivers refuse a program that ends up with no kernel.
        text += question_kernel(len(questions), ("1", "1", "1"))
        program = OpenCLProgram(self._context, text, (*self._options, WITH_PARAMETERS))
        try:
            return [_value(*program.answer(index)) for index in range(len(questions))]
        finally:
            program.close()


def _kernel(index: int, question: str) -> str:
    """Carries a 64-bit value and its sign in three positive constants, if the macro is defined."""
    name = question.removeprefix("defined ")
    value = f"({name})" if name == question else "1"
    low, middle, high = (
        f"1 + ((ulong){value} >> {part * _BITS} & {2**_BITS - 1})" for part in range(3)
    )
    constants = low, middle, f"{high} + (({value} < 0) << {64 - 2 * _BITS})"
    place = f'#line 1 "<the value of {name}, which a condition tests>"'
    return f"#ifdef {name}\n{place}\n{question_kernel(index, constants)}#endif\n"


def _value(low: int, middle: int, high: int) -> int:
    if not low:
        return 0
    bits = (low - 1) | (middle - 1) << _BITS | (high - 1) << 2 * _BITS
    return bits - 2**65 if bits >> 64 else bits
