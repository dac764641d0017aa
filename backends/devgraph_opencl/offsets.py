"""Rewrites kernels to take views at any offset.

OpenCL passes whole buffers, and sub-buffers start only at multiples of 128 bytes or so. Each kernel
therefore gets a last parameter with the byte offset of every buffer, and adds them first thing in
its own body. A wrapper kernel would be simpler, but PoCL computes wrong results when a kernel that
is called declares a `__local` array.
"""

from __future__ import annotations

from collections.abc import Sequence

from devgraph_cxx import Token
from devgraph_opencl.declarations import Declarations, Header, Scanner

_BEFORE_STATEMENT = frozenset([";", "{", "}", ")", ":", "else", "do"])


def add_offsets(
    tokens: Sequence[Token], scanner: Scanner, found: Declarations
) -> tuple[str, list[Token]]:
    """Returns the types that the rewritten program needs first, and its tokens."""
    texts: dict[int, str] = {}
    headers = [header for header in found.headers if _count(header)]
    for header in headers:
        buffers = [param for param in header.params if param.is_buffer]
        texts[header.close] = f", struct dg_offsets{len(buffers)} dg_offsets)"
        for param in buffers:
            texts.update(dict.fromkeys(param.own_consts, ""))
        if header.body is not None:
            texts[header.body] = "{" + "".join(
                f" {param.name} = (__{param.space} void *)"
                f"((__{param.space} char *){param.name} + dg_offsets.at[{position}]);"
                for position, param in enumerate(buffers)
                if param.name
            )
    for typedef in found.typedefs.values():
        if typedef.is_buffer and "*" in typedef.words:
            texts.update(dict.fromkeys(typedef.own_consts, ""))
    texts.update(_calls(scanner, headers))

    rewritten = list(tokens)
    for at, text in texts.items():
        if at < len(tokens):
            rewritten[at] = tokens[at]._replace(text=text)
    counts = sorted({_count(header) for header in headers})
    types = "".join(f"struct dg_offsets{count} {{ ulong at[{count}]; }};\n" for count in counts)
    return types, rewritten


def _count(header: Header) -> int:
    return sum(param.is_buffer for param in header.params)


def _calls(scanner: Scanner, headers: list[Header]) -> dict[int, str]:
    """A kernel that calls another passes pointers that have their offsets already."""
    texts = scanner.texts
    kernels = {texts[header.name]: header for header in headers}
    edits = {}
    for at, text in enumerate(texts):
        if text in kernels and texts[at + 1] == "(" and texts[at - 1] in _BEFORE_STATEMENT:
            close = scanner.closer[at + 1]
            header = kernels[text]
            # A kernel may share its name with a built-in function, such as `dot`.
            if texts[close + 1] == ";" and len(scanner.split(at + 2, close)) == len(header.params):
                edits[close] = f", (struct dg_offsets{_count(header)}){{{{0}}}})"
    return {at: text for at, text in edits.items() if at not in {h.close for h in headers}}
