"""Turns source into a `GpuProgram`. It needs no device, and loading a binary needs none of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from devgraph.backend import CompileError, Param, Signatures, Source
from devgraph.compiler.locations import Location, line_marker
from devgraph.compiler.params import PARAM_TRAIT, decode_param
from devgraph.compiler.read.preprocessor import compiler_options
from devgraph.compiler.write.cxx.target import Target
from devgraph_gpu.compiler import GpuCompiler
from devgraph_gpu.declarations import CudaDeclarations
from devgraph_gpu.images import Contents
from devgraph_gpu.programs import GpuProgram, kernel_symbols, required_blocks
from devgraph_gpu.variables import is_stateful, mutable_variables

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


def compile_program(
    compiler: GpuCompiler, source: Source, inspect: Callable[[bytes], Contents]
) -> tuple[GpuProgram, Signatures]:
    if source.language == "opencl":
        return _compile_opencl(compiler, source)
    macros, options = _split_macros(source.options)
    options = [*(f"-I{folder}" for folder in source.include_dirs), *options]
    if "NDEBUG" in source.defines or any(line.startswith("#define NDEBUG ") for line in macros):
        # The compiler has defined its own `assert` before it comes to our directives.
        options.append("-DNDEBUG")
    text, binary = _compile_cuda(compiler, source, macros, options)
    contents = inspect(binary)
    symbols = kernel_symbols(contents)
    declarations = CudaDeclarations(text)
    variables = mutable_variables(compiler, contents, declarations, text, options)
    stateful = is_stateful(contents, declarations)
    blocks = required_blocks(contents, symbols)
    program = GpuProgram(
        binary, compiler.target, symbols, blocks, variables, text, options, stateful
    )
    return program, probe(compiler, program, declarations, list(symbols))


def _compile_cuda(
    compiler: GpuCompiler, source: Source, macros: list[str], options: list[str]
) -> tuple[str, bytes]:
    """Returns the text that compiled, and its binary. A file that needs no change gets none."""
    refusal = None
    if source.kernels is None:
        lines = [f"#define {name} {value}\n" for name, value in source.defines.items()]
        text = "".join((*lines, *macros, line_marker(Location(source.name, 1)), source.text))
        try:
            return text, compiler.compile(text, options).image
        except CompileError as error:
            refusal = error
    from devgraph_gpu.whole_files import device_texts

    for text in device_texts(compiler, source, options):
        try:
            return text, compiler.compile(text, options).image
        except CompileError as error:
            refusal = error
    assert refusal is not None
    raise refusal


def probe(
    compiler: GpuCompiler, program: GpuProgram, declarations: CudaDeclarations, names: Sequence[str]
) -> Signatures:
    """Asks the compiler for the parameters of kernels in a CUDA C++ program."""
    if not names:
        return {}
    assert program.text is not None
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


def _compile_opencl(compiler: GpuCompiler, source: Source) -> tuple[GpuProgram, Signatures]:
    # A program in CUDA or HIP C++ should not pay to import the reader.
    from devgraph.compiler.analyses.interfaces import parameters
    from devgraph.compiler.read.parser import read_unit
    from devgraph.compiler.write.cxx.writer import CxxWriter, entry_symbol

    unit = read_unit(source)
    options = [
        option
        for option in compiler_options(source)
        if not option.startswith("-cl-") and option not in ("-w", "-Werror")
    ]
    if not unit.contract:
        options.append(compiler.no_contraction)
    kernels = unit.kernels
    program = GpuProgram(
        compiler.compile(CxxWriter(unit, Target.GPU).program(), options).image,
        compiler.target,
        {kernel.name: entry_symbol(kernel) for kernel in kernels},
        {kernel.name: kernel.required_block for kernel in kernels if kernel.required_block},
    )
    return program, {kernel.name: parameters(kernel) for kernel in kernels}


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
