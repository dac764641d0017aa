"""What a translation gives: statements, functions, kernels, and their C++ text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from devgraph.backend import Dims, Param
from devgraph.compiler.read.macros import predefined
from devgraph.compiler.read.tokens import Token, line_marker, untokenize

HOST_OPTIONS = ("-std=c++17", "-fno-strict-aliasing", "-fno-math-errno", "-fno-trapping-math")

StatementKind = Literal[
    "block", "declaration", "expression", "barrier", "if", "for", "while", "do", "switch",
    "case", "label", "goto", "break", "continue", "return",
]  # fmt: skip


class Target(Enum):
    CPU = "cpu"
    GPU = "gpu"


@dataclass(eq=False, slots=True)
class Variable:
    """A parameter or a variable. No two in one function have the same name.

    Attributes:
        type: C++ such that `type name` declares it, arrays too, with no `const`.
        init: The initialiser: an expression, or a list in braces.
        prefix: Storage and alignment, such as "DG_LOCAL ".
        shared: Whether all work-items of a group see one object: it is `__local`.
        addressed: Whether a pointer to it may exist: it holds an array or `&` is applied to it.
        writes: How many expressions assign to it or to a part of it, besides the initialiser.
    """

    name: str
    type: str
    init: str | None = None
    prefix: str = ""
    shared: bool = False
    addressed: bool = False
    writes: int = 0


@dataclass(frozen=True, slots=True)
class Statement:
    """A statement whose expressions are C++ text. Names are unique, so scopes can be flattened.

    Attributes:
        at: Its first token in the user's source.
        code: The expression, condition, returned value, case value or label; or empty.
        body: A block's statements; an `if`'s one or two blocks; the one block of a loop or switch.
            A `for` with a first clause comes as a block of that clause and the loop.
        step: The third clause of a `for`.
        variable: What a declaration declares. Each declares one.
        barrier: Whether running it can reach a barrier, through calls too.
    """

    kind: StatementKind
    at: Token
    code: str = ""
    body: tuple[Statement, ...] = ()
    step: str = ""
    variable: Variable | None = None
    barrier: bool = False


@dataclass(frozen=True, slots=True)
class Function:
    """A defined function. `head` is all the C++ before its body; `params` leave out `dg_ctx`."""

    cxx_name: str
    head: str
    params: tuple[Variable, ...]
    body: Statement


@dataclass(frozen=True, slots=True)
class Kernel:
    """An entry point.

    Attributes:
        name: The user's name for it.
        cxx_name: Its name in C++, and its symbol on a GPU.
        params: Complete, sizes and dtypes too, so the compiler need not be asked.
        barrier: Whether it can reach a barrier.
        local_bytes: The `__local` variables that it declares.
    """

    name: str
    cxx_name: str
    params: tuple[Param, ...]
    required_block: Dims | None
    barrier: bool
    local_bytes: int


@dataclass(frozen=True, slots=True)
class Translation:
    """A translated program.

    Attributes:
        prelude: The built-ins that it uses.
        declarations: Its types, constants and a prototype of each function.
        functions: Its definitions, by C++ name.
        kernels: In source order.
        entries: On a GPU, the `__global__` function that calls each kernel.
        contract: False if the compiler must not fuse a product into a sum: `FP_CONTRACT OFF`.
        pointer_members: Whether a struct or union holds a pointer, and so gives one with no cast.
        tokens: The source after preprocessing.
    """

    prelude: str
    declarations: str
    functions: Mapping[str, Function]
    kernels: tuple[Kernel, ...]
    entries: str
    contract: bool
    pointer_members: bool
    tokens: Sequence[Token] = field(repr=False)

    @property
    def expanded(self) -> str:
        """OpenCL C that translates to the same program with no include and no define."""
        hidden = sorted({token.text for token in self.tokens} & predefined(()).keys())
        return "".join(f"#undef {name}\n" for name in hidden) + untokenize(self.tokens)

    @property
    def text(self) -> str:
        """The whole program, with line markers. It follows from the included files too."""
        bodies = (
            f"{function.head}\n{render(function.body)}" for function in self.functions.values()
        )
        end = f'{self.entries}#line 1 "<devgraph>"\n'
        return "".join((self.prelude, self.declarations, *bodies, end))


def render(statement: Statement) -> str:
    """Returns a statement as lines of C++, with line markers."""
    code = statement.code
    parts = [render(part) for part in statement.body]
    match statement.kind:
        case "block":
            return "{\n" + "".join(parts) + "}\n"
        case "declaration":
            variable = statement.variable
            assert variable is not None
            init = "" if variable.init is None else f" = {variable.init}"
            text = f"{variable.prefix}{variable.type} {variable.name}{init};\n"
        case "expression" | "barrier":
            text = f"{code};\n"
        case "if":
            text = f"if ({code})\n" + "else\n".join(parts)
        case "for":
            text = f"for (; {code}; {statement.step})\n{parts[0]}"
        case "while" | "switch":
            text = f"{statement.kind} ({code})\n{parts[0]}"
        case "do":
            text = f"do\n{parts[0]}while ({code});\n"
        case "case":
            text = f"case {code}:;\n" if code else "default:;\n"
        case "label":
            text = f"{code}:;\n"
        case "goto" | "break" | "continue" | "return":
            text = f"{statement.kind} {code};\n"
    return line_marker(statement.at) + text
