"""A binary with its table of kernels and variables, and the form in which it is stored."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from devgraph.backend import CompileError, Dims
from devgraph_gpu.images import Contents, source_name

MAGIC = b"devgraph-gpu "
FORMAT = 1


@dataclass(frozen=True, slots=True)
class GpuProgram:
    """A vendor's binary and the names in it.

    Attributes:
        symbols: The symbol of each kernel, by its name.
        required_blocks: The only block that a kernel accepts, by its name.
        variables: The symbol of each variable and whether it is constant, by its name.
        text: CUDA C++, kept with its `options` for compiling template specializations.
        stateful: Whether kernels can write to variables that are not in `variables`.
    """

    binary: bytes
    target: str
    symbols: dict[str, str]
    required_blocks: dict[str, Dims] = field(default_factory=dict)
    variables: dict[str, tuple[str, bool]] = field(default_factory=dict)
    text: str | None = None
    options: Sequence[str] = ()
    stateful: bool = False

    def pack(self) -> bytes:
        table = asdict(self)
        return b"%s%d\n%s\n%s" % (
            MAGIC,
            FORMAT,
            json.dumps(table | {"binary": None}).encode(),
            self.binary,
        )

    @classmethod
    def unpack(cls, image: bytes) -> GpuProgram:
        version, _, rest = image.removeprefix(MAGIC).partition(b"\n")
        if version != b"%d" % FORMAT:
            raise CompileError("the binary is from another version of devgraph; compile it again")
        table, _, binary = rest.partition(b"\n")
        try:
            program = cls(**json.loads(table) | {"binary": binary})
            if _is_sound(program):
                blocks = {name: (x, y, z) for name, (x, y, z) in program.required_blocks.items()}
                return replace(program, required_blocks=blocks)
        except (ValueError, TypeError, AttributeError, RecursionError):
            pass
        raise CompileError("the binary is damaged")


def _is_sound(program: GpuProgram) -> bool:
    """Whether a table read from JSON has the right types. Some wrong ones raise instead."""
    symbols = [*program.symbols.values(), *(symbol for symbol, _ in program.variables.values())]
    blocks = program.required_blocks.values()
    return (
        all(isinstance(text, str) for text in (program.text or "", *program.options))
        and all(symbol.isprintable() for symbol in symbols)
        and all(list(map(type, block)) == [int] * 3 for block in blocks)
    )


def kernel_symbols(contents: Contents) -> dict[str, str]:
    """Returns symbols by C++ name. Overloads and template specializations have no plain name."""
    names = {symbol: source_name(symbol) for symbol in contents.kernels or ()}
    uses = Counter(names.values())
    return {name: symbol for symbol, name in sorted(names.items()) if name and uses[name] == 1}


def required_blocks(contents: Contents, symbols: Mapping[str, str]) -> dict[str, Dims]:
    """Returns the blocks that a binary's kernels require, by the names in `symbols`."""
    blocks = contents.required_blocks
    return {name: blocks[symbol] for name, symbol in symbols.items() if symbol in blocks}


def variable_symbols(contents: Contents) -> dict[str, tuple[str, bool]]:
    """Returns each variable's symbol and whether it is in constant memory, by its C++ name."""
    return {
        name: (symbol, const)
        for symbol, const in contents.variables.items()
        if (name := source_name(symbol))
    }
