"""A subset of CUDA C++ as C++. include/cuda.hpp defines its keywords and built-ins.

A kernel that the IR holds runs as OpenCL C does, from the C++ that is written for its trees. The
others run from the user's own text. That text is always compiled, for its errors and signatures.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from devgraph.backend import Source
from devgraph.compiler.locations import error_at
from devgraph.compiler.read.cuda import read_kernels
from devgraph.compiler.read.device_code import device_tokens
from devgraph.compiler.read.scanner.declarations import Declaration, declaration_around
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.selection import Selection
from devgraph.compiler.read.tokens import untokenize
from devgraph_cpu.compile.cuda_habits import add_final_return, with_ordered_components
from devgraph_cpu.compile.cuda_indexing import lift_guard, with_global_ids
from devgraph_cpu.compile.cuda_library import (
    GROUP_WORDS,
    PREDEFINED,
    prelude,
    refuse_unsupported,
    waits,
)
from devgraph_cpu.compile.cuda_outline import CudaOutline
from devgraph_cpu.compile.cuda_trees import translate
from devgraph_cpu.compile.program import EntryPoint, Translation

_LOOPS = {"for", "while", "goto"}


def generate(source: Source, specialization: str | None = None) -> Translation:
    """Returns a program with the source's kernels, or else with one such as "scale<float>"."""
    tokens = device_tokens(source, PREDEFINED)
    refuse_unsupported(tokens)
    outline = CudaOutline(with_global_ids(with_ordered_components(tokens)))
    chosen = {name: each for name, each in outline.kernels.items() if "template" not in each.words}
    if specialization is not None:
        chosen = {specialization: outline.kernels[_template_name(specialization)]}

    _bind_dynamic_shared(outline)
    variables: list[tuple[str, bool]] = []
    # The words in all definitions of each kernel, as a template may have several. None has the
    # words outside kernels.
    words_in: dict[str | None, set[str]] = defaultdict(set)
    for declaration in outline.declarations:
        words_in[outline.kernel_name(declaration)].update(outline.texts(declaration.span))
        add_final_return(outline, declaration)
        for at in outline.variables(declaration):
            if specialization is not None:
                _make_reference(outline, declaration, at, len(variables))
            variables.append((outline.scoped(at), "__constant__" in declaration.words))

    entries, exports, translated = [], [], []
    selection: Selection | None = None
    units = read_kernels(tokens, list(chosen), portable=False)
    for index, (name, kernel) in enumerate(chosen.items()):
        _refuse_calls(outline, kernel)
        _make_inline(outline, kernel)
        if from_trees := translate(name, units[name], index, len(chosen) + index):
            code, line, entry = from_trees
            translated.append(code)
        else:
            # A kernel is taken to call every function that is not a kernel.
            words = words_in[None] | words_in[_template_name(name)]
            if waits(words):
                # Fibers are slow enough to be worth finding out what it really calls.
                selection = selection or Selection(tokens, CUDA_CXX)
                words = {token.text for token in selection.tokens([name], source.name)}
            mode = "FIBERS" if waits(words) else "GROUPS" if words & GROUP_WORDS else "MERGED"
            guard = lift_guard(outline, kernel)
            line = f"DG_EXPORT_ENTRY({index}, dg::{mode}, dg::Guard<{guard}>, &{name})"
            entry = EntryPoint(name, None, bool(words & _LOOPS) or waits(words))
        line = f"DG_EXPORT_SIGNATURE({index}, &{name}) {line}"
        exports.append(outline.edited[kernel.span.start]._replace(text=line))
        entries.append(replace(entry, param_names=outline.parameter_names(kernel)))

    text = [prelude(outline, specialization or ""), *translated]
    text.append(untokenize([*outline.edited, *exports]))
    if variables and specialization is None:
        rows = ", ".join(f"dg::describe({name})" for name, _ in variables)
        text.append(f"DG_TABLE dg::Variable dg_variables[] = {{{rows}}};\n")
    return Translation(
        "".join(text),
        untokenize(tokens),
        tuple(entries),
        tuple(variables),
        unchecked_division=len(translated) < len(entries)
        and any(t.kind != "string" and ("/" in t.text or "%" in t.text) for t in tokens),
    )


def has_template(source: Source, specialization: str) -> bool:
    """Whether a name such as "scale<float>" starts with the name of a kernel template."""
    kernels = CudaOutline(device_tokens(source, PREDEFINED)).kernels
    kernel = kernels.get(_template_name(specialization))
    return kernel is not None and "template" in kernel.words and "<" in specialization


def _refuse_calls(outline: CudaOutline, kernel: Declaration) -> None:
    """The C++ compiler would let a kernel call another, whose barriers then have no fibers."""
    scanner, texts = outline.scanner, outline.scanner.texts
    scope = scanner.scope(kernel.span.start)
    for at in kernel.body or ():
        called = texts[at + 1] in ("(", "<<") and texts[at - 1] in (";", "{", "}", ")")
        if called and scope + texts[at] in outline.kernels:
            message = f"cpu does not support calling or launching the kernel '{texts[at]}'"
            raise error_at(scanner.tokens[at], message)


def _template_name(specialization: str) -> str:
    return "".join(specialization.partition("<")[0].split())


def _make_inline(outline: CudaOutline, kernel: Declaration) -> None:
    """If a kernel exists only inside its entry point, its indices can stay in registers."""
    if not kernel.words & {"inline", "__forceinline__"}:
        outline.edit(outline.scanner.texts.index("__global__", kernel.span.start), "inline")


def _make_reference(outline: CudaOutline, declaration: Declaration, name: int, index: int) -> None:
    """Makes a variable a reference, which the loader points at the program's own variable."""
    text = outline.scanner.texts[name]
    outline.edit(name, "dg_own_@")
    outline.edit(declaration.span[-1], f'@ DG_REFERENCE({text}, "dg_reference_{index}")')


def _bind_dynamic_shared(outline: CudaOutline) -> None:
    """Turns `extern __shared__ T name[];` into a reference to the group's dynamic memory."""
    scanner, texts = outline.scanner, outline.scanner.texts
    outermost = {declaration.span.start for declaration in outline.declarations}
    for at in scanner.find("__shared__"):
        declaration = declaration_around(scanner, at)
        start = declaration.span.start
        if "extern" not in declaration.words:
            continue
        outline.edit(at, "")
        outline.edit(texts.index("extern", start), "")
        outline.edit(start, "typedef @")
        storage = "static thread_local" * (start in outermost)
        for name in outline.declared_names(declaration):
            outline.edit(name, "dg_type_@")
            outline.edit(declaration.span[-1], f"@ {storage} DG_DYNAMIC_SHARED({texts[name]})")
