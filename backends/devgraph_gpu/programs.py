"""Turns source into a binary with its table of kernels and variables. No device is needed."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from devgraph.backend import CompileError, Dims, Param, Signatures, Source
from devgraph.compiler import PARAM_TRAIT, Target, compiler_options, decode_param, translate
from devgraph_gpu.compiler import GpuCompiler
from devgraph_gpu.declarations import Declarations
from devgraph_gpu.images import Contents, source_name
from devgraph_gpu.variables import is_stateful, mutable_variables

MAGIC = b"devgraph-gpu "
FORMAT = 1

# The lowered name of a `dg_probe` specialization spells out the code of each parameter of a kernel.
_PROBE = """
template <unsigned long long...> struct dg_codes {};
template <class> struct dg_signature;
template <class... P> struct dg_signature<void (*)(P...)> {
    typedef dg_codes<dg_param<P>::code...> dg_type;
};
template <class... P> struct dg_signature<void (*)(P...) noexcept>
    : dg_signature<void (*)(P...)> {};
template <int, class> __global__ void dg_probe() {}
struct dg_float16 { static constexpr unsigned kind = 4, count = 1, size = 2; };
"""
# To the compiler `__half` is a struct like any other. This follows the program, which may lack it.
_HALF_PROBE = """
#if defined(__CUDA_FP16_TYPES_EXIST__) || defined(__HIPCC_RTC__)
struct __half;
template <> struct dg_lanes<__half> : dg_float16 {};
#endif
"""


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


def compile_program(
    compiler: GpuCompiler, source: Source, inspect: Callable[[bytes], Contents]
) -> tuple[GpuProgram, Signatures]:
    if source.language == "opencl":
        return _compile_opencl(compiler, source)
    macros, options = _split_macros(source.options)
    lines = [f"#define {name} {value}\n" for name, value in source.defines.items()]
    name = re.sub(r'["\\\x00-\x1f]', "_", source.name)
    text = "".join((*lines, *macros, f'#line 1 "{name}"\n', source.text))
    options = [*(f"-I{folder}" for folder in source.include_dirs), *options]
    binary = compiler.compile(text, options).image
    contents = inspect(binary)
    symbols = kernel_symbols(contents)
    variables = mutable_variables(compiler, contents, text, options)
    stateful = is_stateful(contents, text)
    blocks = required_blocks(contents, symbols)
    program = GpuProgram(
        binary, compiler.target, symbols, blocks, variables, text, options, stateful
    )
    return program, probe(compiler, program, list(symbols))


def probe(compiler: GpuCompiler, program: GpuProgram, names: Sequence[str]) -> Signatures:
    """Asks the compiler for the parameters of kernels in a CUDA C++ program."""
    if not names:
        return {}
    assert program.text is not None
    declarations = Declarations(program.text)
    scoped = [declarations.scoped(n) if program.symbols.get(n) == n else n for n in names]
    expressions = [
        f"dg_probe<{index}, dg_signature<decltype(&{name})>::dg_type>"
        for index, name in enumerate(scoped)
    ]
    # The traits come first, out of the reach of the program's macros.
    text = PARAM_TRAIT + _PROBE + program.text + _HALF_PROBE
    lowered = compiler.compile(text, program.options, expressions).symbols
    return {
        name: declarations.named(name, tuple(_decode(symbol)))
        for name, symbol in zip(names, lowered, strict=True)
    }


def kernel_symbols(contents: Contents) -> dict[str, str]:
    """Returns symbols by C++ name. Overloads and template specializations have no plain name."""
    names = {symbol: source_name(symbol) for symbol in contents.kernels or ()}
    uses = Counter(names.values())
    return {name: symbol for symbol, name in sorted(names.items()) if name and uses[name] == 1}


def required_blocks(contents: Contents, symbols: Mapping[str, str]) -> dict[str, Dims]:
    """Returns the blocks that a binary's kernels require, by the names in `symbols`."""
    blocks = contents.required_blocks
    return {name: blocks[symbol] for name, symbol in symbols.items() if symbol in blocks}


def _compile_opencl(compiler: GpuCompiler, source: Source) -> tuple[GpuProgram, Signatures]:
    translation = translate(source, Target.GPU)
    options = [
        option
        for option in compiler_options(source)
        if not option.startswith("-cl-") and option not in ("-w", "-Werror")
    ]
    if not translation.contract:
        options.append(compiler.no_contraction)
    kernels = translation.kernels
    program = GpuProgram(
        compiler.compile(translation.text, options).image,
        compiler.target,
        {kernel.name: kernel.cxx_name for kernel in kernels},
        {kernel.name: kernel.required_block for kernel in kernels if kernel.required_block},
    )
    return program, {kernel.name: kernel.params for kernel in kernels}


def _joined(options: Sequence[str]) -> Iterator[str]:
    """Yields options with "-D", "X" as "-DX"."""
    rest = iter(options)
    for option in rest:
        yield option + next(rest, "") if option in ("-D", "-U", "-I") else option


def _split_macros(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the -D and -U options as directives, and the other options."""
    macros, others = [], []
    for option in _joined(options):
        name, equals, value = option[2:].strip().partition("=")
        if option.startswith("-D"):
            macros.append(f"#define {name} {value if equals else 1}\n")
        elif option.startswith("-U"):
            macros.append(f"#undef {name}\n")
        else:
            others.append(option)
    return macros, others


def _decode(symbol: str) -> Iterator[Param]:
    return (decode_param(int(code)) for code in re.findall(r"Ly(\d+)E", symbol))
