"""Rewrites kernels to take views at any offset.

OpenCL passes whole buffers, and sub-buffers start only at multiples of 128 bytes or so. Each kernel
therefore gets a last parameter with the byte offset of every buffer, and adds them first thing in
its own body. A wrapper kernel would be simpler, but PoCL computes wrong results when a kernel that
is called declares a `__local` array.
"""

from __future__ import annotations

import re

from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import Token
from devgraph_opencl.compile.outline import KernelHeader, Outline

_BEFORE_STATEMENT = frozenset([";", "{", "}", ")", ":", "else", "do"])
# These must come before any statement within their braces.
_LEADING_PRAGMA = re.compile(r"#\s*pragma\s+(OPENCL|STDC|clang\s+fp|float_control)\b")


def add_offsets(outline: Outline) -> tuple[str, list[Token]]:
    """Returns the types that the rewritten program needs first, and its tokens."""
    scanner, tokens = outline.scanner, outline.scanner.tokens
    texts: dict[int, str] = {}
    headers = [header for header in outline.headers if _count(header)]
    for header in headers:
        buffers = [param for param in header.params if param.is_buffer]
        texts[header.close] = f", struct dg_offsets{len(buffers)} dg_offsets)"
        for param in buffers:
            texts.update(dict.fromkeys(param.own_consts, ""))
        if header.body is not None:
            top, opening = top_of_body(scanner, header.body)
            texts[top] = opening + "".join(
                f" {param.name} = (__{param.space} void *)"
                f"((__{param.space} char *){param.name} + dg_offsets.at[{position}]);"
                for position, param in enumerate(buffers)
                if param.name
            )
    for typedef in outline.typedefs.values():
        if typedef.is_buffer and typedef.is_pointer:
            texts.update(dict.fromkeys(typedef.own_consts, ""))
    # A kernel that calls another passes pointers that have their offsets already.
    for close, header in find_calls(scanner, headers).items():
        texts[close] = f", (struct dg_offsets{_count(header)}){{{{0}}}})"

    rewritten = list(tokens)
    for at, text in texts.items():
        if at < len(tokens):
            rewritten[at] = tokens[at]._replace(text=text)
    counts = sorted({_count(header) for header in headers})
    types = "".join(f"struct dg_offsets{count} {{ ulong at[{count}]; }};\n" for count in counts)
    return types, rewritten


def top_of_body(scanner: Scanner, body: range) -> tuple[int, str]:
    """Returns the token after which a new first statement can go, and the text to put before it."""
    top = brace = body.start - 1
    while _LEADING_PRAGMA.match(scanner.texts[top + 1]):
        top += 1
    return top, "{" if top == brace else scanner.texts[top] + "\n"


def _count(header: KernelHeader) -> int:
    return sum(param.is_buffer for param in header.params)


def find_calls(scanner: Scanner, headers: list[KernelHeader]) -> dict[int, KernelHeader]:
    """Returns the statements that call one of these kernels, by the place of their `)`."""
    texts = scanner.texts
    kernels = {header.name: header for header in headers if header.body is not None}
    names = {header.at for header in headers}
    calls = {}
    for at, text in enumerate(texts):
        if text not in kernels or at in names or texts[at + 1] != "(":
            continue
        # A kernel may share its name with a built-in function, such as `dot`.
        close = scanner.closer[at + 1]
        begins = texts[at - 1] in _BEFORE_STATEMENT or texts[at - 1].startswith("#")
        count = len(scanner.split(scanner.inside(at + 1)))
        if begins and texts[close + 1] == ";" and count == len(kernels[text].params):
            calls[close] = kernels[text]
    return calls
