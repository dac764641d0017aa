"""How C++ spells one program's names, types and constants, and its work on a vector's lanes."""

from __future__ import annotations

import math
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from devgraph.compiler import ir
from devgraph.compiler.ir.types import SIZES, Composite, Type
from devgraph.compiler.write.code import PREFIX, Code
from devgraph.compiler.write.cxx.prelude import Prelude
from devgraph.compiler.write.cxx.target import Target

# The loosest level of a `Code` here, since a comma is always written in parentheses.
ASSIGNMENT = 0

_SAME_IN_CXX = ("void", "bool", "short", "int", "float", "double")
_SCALARS = {name: name if name in _SAME_IN_CXX else f"dg_{name}" for name in (*SIZES, "void")}


def cxx_name(name: str) -> str:
    """Returns a name that is no keyword, macro or built-in of any C++ compiler."""
    if not name.isascii():
        name = "dg_x" + name.encode().hex()
    return ("dg_u" if name.startswith(("_", "dg_u")) else "") + name + "_"


def member_name(name: str) -> str:
    return f"dg_{name}" if name[0].isdigit() else cxx_name(name)


def call(function: str, args: Iterable[Code]) -> Code:
    return Code(f"{function}({', '.join([arg.text for arg in args])})")


def quoted(chars: Iterable[int]) -> str:
    """Returns a string literal of these bytes."""
    return '"' + "".join(f"\\{char & 255:03o}" for char in chars) + '"'


class Spelling:
    """Gives each variable and record a name that nothing else in the program has.

    `names` has those given so far. A backend may enter a variable that its own C++ declares.
    `templates` names the helpers that use sub-groups, whose width is their template argument, and
    `sub_group_width` is the C++ for it in the function being written. `loop_depth` counts the
    function's own loops around the present statement.
    """

    def __init__(self, target: Target, function_names: Iterable[str]) -> None:
        self.target = target
        self.prelude = Prelude()
        self.names: dict[ir.Variable | Composite, str] = {}
        self.templates: set[str] = set()
        self.sub_group_width = ""
        self.loop_depth = 0
        self._uses = Counter(function_names)

    def name(self, thing: ir.Variable | Composite) -> str:
        if thing not in self.names:
            hint = (thing.tag if isinstance(thing, Composite) else thing.name) or "unnamed"
            earlier = self._uses.get(hint, 0)
            self.names[thing], self._uses[hint] = f"{cxx_name(hint)}{earlier or ''}", earlier + 1
        return self.names[thing]

    def type(self, of: Type) -> str:
        """Returns C++ that can stand before a name, with no `const`: the reader checks that."""
        if of.kind == "array":
            return f"{self.prelude.use('array')}<{self.type(of.target)}, {of.length or 1}>"
        if of.kind == "pointer":
            text = self.type(of.target) + "*"
        elif of.record:
            text = self.name(of.record)
        else:
            text = self.prelude.use("half") if of.name == "half" else _SCALARS[of.name]
            if of.lanes > 1:
                text = f"{self.prelude.use('vector')}<{text}, {of.lanes}>"
        return text + " volatile" if of.volatile else text

    def constant(self, constant: ir.Constant) -> str:
        of = constant.type
        if of.name == "half":
            self.prelude.use("half")
        if of.kind == "pointer":
            return f"(({self.type(of)})0)"
        return self.gather(of, [_number(lane, of) for lane in constant.lanes])

    def boxed(self, of: Type, initializer: Code) -> str:
        """Returns a struct that holds one value, so that even an array can be passed."""
        return f"{self.prelude.use('box')}<{self.type(of)}>{{{initializer.text}}}"

    def cast(self, to: Type, code: Code) -> Code:
        return Code(f"({self.type(to)}){code.within(PREFIX)}", PREFIX)

    def gather(self, of: Type, lanes: Sequence[str]) -> str:
        """Returns the C++ for a scalar or vector with these lanes."""
        return f"{self.type(of.plain)}{{{{{', '.join(lanes)}}}}}" if of.lanes > 1 else lanes[0]

    def apply(self, result: Type, params: Iterable[Type], args: Iterable[Code], body: str) -> Code:
        """Calls a function made of `body`, in which the arguments are a0, a1 and so on."""
        name = self.prelude.function(self.type(result), [self.type(of) for of in params], body)
        return call(name, args)

    def lanewise(
        self, result: Type, params: Sequence[Type], args: Sequence[Code], lane: Callable[..., str]
    ) -> Code:
        """Evaluates `args` once, and computes each lane of the result from theirs.

        `lane` takes each argument's C++ for one lane. A scalar serves every lane.
        """

        def part(index: int, of: Type, k: int) -> str:
            if of.kind == "pointer":
                return f"&a{index}->s[{k}]"
            return f"a{index}.s[{k}]" if of.is_vector else f"a{index}"

        element = self.type(result.element)
        if not result.is_vector:
            return Code(f"({element})({lane(*[arg.within(PREFIX) for arg in args])})", PREFIX)
        lanes = [
            f"{element}({lane(*[part(index, of, k) for index, of in enumerate(params)])})"
            for k in range(result.lanes)
        ]
        return self.apply(result, params, args, f"return {self.gather(result, lanes)};")


def lanes_of(name: str, of: Type) -> list[str]:
    """Returns the C++ for each lane of a scalar or vector variable."""
    return [f"{name}.s[{k}]" for k in range(of.lanes)] if of.is_vector else [name]


def _number(value: int | float, of: Type) -> str:
    """Returns a constant primary expression with exactly this value, in the type of a lane."""
    if of.name == "half":
        return f"((dg_half){int.from_bytes(struct.pack('>e', value)):#x})"
    if isinstance(value, float):
        if math.isfinite(value):
            text = value.hex() if value == 0 else re.sub(r"\.?0*p", "p", value.hex())
            text += "f" * (of.name == "float")
        else:
            name = "DG_NAN" if math.isnan(value) else "DG_INF"
            text = f"{'-' * (math.copysign(1, value) < 0)}{of.name}({name})"
    elif (bits := of.bits) < 32:
        return f"(({_SCALARS[of.name]}){value})"
    else:
        suffix = "U" * of.is_unsigned + "LL" * (bits == 64)
        text = f"{value + 1}{suffix} - 1" if value == -(1 << bits - 1) else f"{value}{suffix}"
    return text if text[0].isdigit() else f"({text})"
