"""A subset of CUDA C++ as C++. include/cuda.hpp defines its keywords and built-ins."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from devgraph.backend import Source
from devgraph.compiler import PARAM_TRAIT, Token, error_at, preprocess, tokenize, untokenize
from devgraph_cpu.compile.compiler import header
from devgraph_cpu.compile.cuda_habits import with_final_return, with_ordered_components
from devgraph_cpu.compile.cuda_indexing import lift_guard, with_global_ids
from devgraph_cpu.compile.cuda_outline import (
    Declaration,
    declarations,
    declared_names,
    parameter_list,
    parameter_names,
)
from devgraph_cpu.compile.program import Entry, Program
from devgraph_cpu.run.library import LOCAL_BYTES

_HEADERS = ("include/abi.hpp", "include/kernel.hpp", "include/math.hpp", "include/cuda.hpp")
_PREDEFINED = {"__CUDACC__": "1", "__CUDACC_RTC__": "1", "__cplusplus": "201703L"}
_SUPPLIED = (
    "cuda.h", "cuda_runtime.h", "device_launch_parameters.h", "math.h", "cmath", "stdint.h",
    "cstdint", "stddef.h", "cstddef", "stdio.h", "cstdio", "float.h", "cfloat", "limits.h",
    "climits",
)  # fmt: skip
_TYPEDEFS = {
    "size_t": "__SIZE_TYPE__",
    "ptrdiff_t": "__PTRDIFF_TYPE__",
    **{
        f"{family}{bits}_t": f"__{family}{bits}_TYPE__".upper()
        for family in ("int", "uint")
        for bits in (8, 16, 32, 64, "ptr")
    },
}
_UNSUPPORTED = re.compile(
    r"""(?P<warps>warpSize|__syncwarp|__activemask|__(shfl|ballot|match|reduce)\w*|__(all|any)_sync)
      | (?P<inline_assembly>asm|__asm|__asm__)
      | (?P<half_precision>__half2?|__nv_bfloat162?)
      | (?P<textures>cuda(Texture|Surface)Object_t|(tex|surf)[123]D\w*)
      | (?P<cooperative_groups>cooperative_groups|__cluster_dims__)
      | (?P<managed_memory>__managed__)
    """,
    re.VERBOSE,
)
_BARRIERS = {"__syncthreads", "__syncthreads_count", "__syncthreads_and", "__syncthreads_or"}
_LOOPS = {"for", "while", "goto"}
_GROUP_WORDS = {"threadIdx", "blockIdx", "__shared__"}


def generate(source: Source, instance: str | None = None) -> Program:
    """Returns a program with the source's kernels, or else with one instance of a template."""
    tokens = preprocess(source, _PREDEFINED, _SUPPLIED)
    _refuse_unsupported(tokens)
    parts = list(declarations(with_global_ids(with_ordered_components(tokens))))
    kernels = _kernels(parts)
    # Any kernel is taken to call every other function.
    helpers = {token.text for part in parts if not _is_kernel(part) for token in part.tokens}
    chosen = {name: part for name, part in kernels.items() if not _is_template(part)}
    if instance is not None:
        chosen = {instance: kernels[_template_name(instance)]}

    text = [f"#define DG_SHARED_BYTES {LOCAL_BYTES}\n", *map(header, _HEADERS), PARAM_TRAIT]
    text += [header("include/cuda_entry.hpp"), *_missing_typedefs(tokens)]
    variables: list[tuple[str, bool]] = []
    guards = {}
    for part in parts:
        names = _variable_names(part)
        rewritten = with_final_return(_with_dynamic_shared(part.tokens))
        for name in (name for name, kernel in chosen.items() if kernel is part):
            rewritten, guards[name] = lift_guard(rewritten)
            rewritten = _as_inline(rewritten)
        if instance is not None and names:
            rewritten = _as_references(part.tokens, names, len(variables))
        text.append(untokenize(rewritten))
        const = any(token.text == "__constant__" for token in part.tokens)
        variables += [(part.scope + part.tokens[at].text, const) for at in names]

    entries = []
    for index, (name, part) in enumerate(chosen.items()):
        own = _template_name(name)
        # A template's explicit specialisations are definitions of the same name.
        same = (other for other in parts if _is_kernel(other) and _kernel_name(other) == own)
        words = helpers.union(token.text for other in same for token in other.tokens)
        _refuse_calls(part, kernels)
        mode = "FIBERS" if words & _BARRIERS else "GROUPS" if words & _GROUP_WORDS else "MERGED"
        place = part.tokens[0]
        line = f"DG_EXPORT_KERNEL({index}, dg::{mode}, dg::Guard<{guards[name]}>, &{name})"
        text.append(untokenize(tokenize(line, place.file, place.line)))
        loops = bool(words & (_LOOPS | _BARRIERS))
        entries.append(Entry(name, None, loops, param_names=parameter_names(part.tokens)))
    if variables and instance is None:
        rows = ", ".join(f"dg::describe({name})" for name, _ in variables)
        text.append(f"DG_TABLE dg::Variable dg_variables[] = {{{rows}}};\n")
    return Program(
        "".join(text),
        untokenize(tokens),
        tuple(entries),
        tuple(variables),
        unchecked_division=any(
            t.kind != "string" and ("/" in t.text or "%" in t.text) for t in tokens
        ),
    )


def has_template(source: Source, instance: str) -> bool:
    """Whether `instance`, such as "scale<float>", starts with the name of a kernel template."""
    parts = list(declarations(preprocess(source, _PREDEFINED, _SUPPLIED)))
    kernel = _kernels(parts).get(_template_name(instance))
    return kernel is not None and _is_template(kernel) and "<" in instance


def _refuse_unsupported(tokens: Sequence[Token]) -> None:
    for token in tokens:
        if token.kind == "name" and (match := _UNSUPPORTED.fullmatch(token.text)):
            feature = str(match.lastgroup).replace("_", " ")
            raise error_at(token, f"cpu does not support {feature} in CUDA C++: '{token.text}'")


def _refuse_calls(kernel: Declaration, kernels: dict[str, Declaration]) -> None:
    """The C++ compiler would let a kernel call another, whose barriers then have no fibers."""
    tokens = kernel.tokens
    body = (parameter_list(tokens) or (0, 0))[1]
    for at in range(body + 1, len(tokens) - 1):
        called = tokens[at + 1].text in ("(", "<<") and tokens[at - 1].text in (";", "{", "}", ")")
        if called and kernel.scope + tokens[at].text in kernels:
            message = f"cpu does not support calling or launching the kernel '{tokens[at].text}'"
            raise error_at(tokens[at], message)


def _is_kernel(part: Declaration) -> bool:
    return any(token.text == "__global__" for token in part.tokens)


def _is_template(part: Declaration) -> bool:
    return part.tokens[0].text == "template"


def _template_name(instance: str) -> str:
    return "".join(instance.partition("<")[0].split())


def _kernel_name(part: Declaration) -> str:
    head = part.tokens[: (parameter_list(part.tokens) or (0, 0))[0]]
    at = declared_names(head)[-1]
    if at is None:
        raise error_at(part.tokens[0], "'__global__' must be on a function")
    return part.scope + head[at].text


def _kernels(parts: Sequence[Declaration]) -> dict[str, Declaration]:
    kernels: dict[str, Declaration] = {}
    for part in parts:
        if _is_kernel(part) and part.tokens[-1].text == "}":
            name = _kernel_name(part)
            if name in kernels and not _is_template(part):
                raise error_at(
                    part.tokens[0], f"cpu does not support overloading the kernel '{name}'"
                )
            kernels.setdefault(name, part)
    return kernels


def _variable_names(part: Declaration) -> list[int]:
    """Returns where a declaration of `__device__` or `__constant__` variables names them."""
    tokens = part.tokens
    head = []
    for token in tokens:
        if token.text in ("=", "{"):
            break
        head.append(token.text)
    if not {"__device__", "__constant__"}.intersection(head) or parameter_list(tokens):
        return []
    if {"template", "constexpr", "__shared__"}.intersection(head):
        return []
    if head[0] == "extern" and tokens[1].kind != "string":
        return []
    return [at for at in declared_names(tokens) if at is not None]


def _beside(place: Token, text: str) -> list[Token]:
    return tokenize(text, place.file, place.line)


def _as_inline(kernel: list[Token]) -> list[Token]:
    """With no copy outside its entry point, a kernel's indices need never be stored."""
    if any(token.text in ("inline", "__forceinline__") for token in kernel):
        return kernel
    return [t._replace(text="inline") if t.text == "__global__" else t for t in kernel]


def _as_references(tokens: list[Token], names: Sequence[int], first: int) -> list[Token]:
    """Makes each variable a reference, which the loader points at another library's."""
    result = list(tokens)
    for index, at in enumerate(names, first):
        name = tokens[at].text
        result[at] = tokens[at]._replace(text=f"dg_own_{name}")
        result += _beside(tokens[at], f'DG_REFERENCE({name}, "dg_reference_{index}")')
    return result


def _with_dynamic_shared(tokens: list[Token]) -> list[Token]:
    """Turns `extern __shared__ T name[];` into a reference to the group's dynamic memory."""
    result: list[Token] = []
    statement: list[Token] = []
    for token in tokens:
        statement.append(token)
        if token.text not in (";", "{", "}"):
            continue
        if token.text == ";" and {"extern", "__shared__"} <= {word.text for word in statement}:
            outermost = not result
            words = [word for word in statement if word.text not in ("extern", "__shared__")]
            names = [at for at in declared_names(words) if at is not None]
            statement = [*_beside(token, "typedef"), *words]
            for at in names:
                name = words[at].text
                statement[1 + at] = words[at]._replace(text=f"dg_type_{name}")
                storage = "static thread_local" * outermost
                statement += _beside(token, f"{storage} DG_DYNAMIC_SHARED({name})")
        result += statement
        statement = []
    return result + statement


def _missing_typedefs(tokens: Sequence[Token]) -> Iterator[str]:
    """NVRTC has no <stdint.h>, so many programs define its names for themselves."""
    defined, typedef = set(), False
    for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        typedef = before.text == "typedef" or (typedef and before.text != ";")
        if (typedef and after.text == ";") or (before.text, after.text) == ("using", "="):
            defined.add(token.text)
    for name, builtin in _TYPEDEFS.items():
        if name not in defined:
            yield f"typedef {builtin} {name};\n"
