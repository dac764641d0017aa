"""Reads from CUDA C++ text what the compilers do not report: names and qualifiers.

Only the vendor's compiler has its headers and its own macros, so the text is not preprocessed. All
branches of an `#if` are read, whose braces need not pair up, so the search starts from keywords and
not from the top. A miss is normal, and costs only a plainer message or a needless edge.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from devgraph.backend import Param
from devgraph.compiler.read.scanner.declarations import (
    Declaration,
    declaration_around,
    declaration_from,
)
from devgraph.compiler.read.scanner.declarators import Declarator, declarators, parameters
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import Token, tokenize_unexpanded


def _tokens(text: str) -> list[Token]:
    """Also gives the tokens inside each directive that may define a kernel as a macro."""
    tokens = []
    for token in tokenize_unexpanded(text):
        tokens += [token] * (not token.text.startswith("#line"))
        if token.kind == "pragma" and "__global__" in token.text:
            tokens += [*tokenize_unexpanded(token.text.replace("#", "@") + "\n;"), token]
    return tokens


class CudaDeclarations:
    def __init__(self, text: str) -> None:
        self._scanner = scanner = Scanner(_tokens(text), CUDA_CXX)
        self._kernels: dict[str, list[Declaration]] = defaultdict(list)
        for at in scanner.find("__global__"):
            kernel = declaration_from(scanner, at)
            # A template's own definition serves for its explicit specializations.
            if kernel.name is not None and scanner.texts[kernel.name + 1] != "<":
                self._kernels[scanner.texts[kernel.name]].append(kernel)

    def qualifiers(self, variable: str) -> set[str]:
        """Returns the qualifiers that all variables of this name have, in any scope."""
        return self._variables.get(variable.rpartition("::")[2], set())

    def scoped(self, kernel: str) -> str:
        """Returns a kernel's name with its namespaces, which `extern "C"` keeps out of a symbol."""
        found = self._kernels[kernel]
        return self._scanner.scope(found[0].span.start) + kernel if found else kernel

    def named(self, kernel: str, params: tuple[Param, ...]) -> tuple[Param, ...]:
        """Returns a kernel's parameters with their declared names and types, if those are plain."""
        name = kernel.partition("<")[0].rpartition("::")[2].strip()
        definitions = [each for each in self._kernels[name] if each.body is not None]
        if len(definitions) != 1:
            return params
        declared = parameters(self._scanner, definitions[0])
        if len(declared) != len(params):
            return params
        # In a template's specialization, the compiler's type says more than "T".
        pairs = zip(params, declared, strict=True)
        return tuple(self._named(*pair, keeps_type="<" in kernel) for pair in pairs)

    def _named(self, param: Param, declared: Declarator, keeps_type: bool) -> Param:
        texts = self._scanner.texts
        if declared.name is None:
            return param
        before = texts[declared.specifiers.start : declared.name]
        directives = [text.replace(" ", "") for text in before if text.startswith("#")]
        # The branches of an `#if` may give it different types, and even different names.
        if directives and directives[-1].startswith("#el") and texts[declared.name] not in before:
            return param
        keeps_type |= bool(directives)
        stars = declared.pointers + len(declared.arrays)
        keeps_type |= "(" in texts[declared.span.start : declared.name] or len(declared.arrays) > 1
        spelt = param.type if keeps_type else " ".join(declared.type) + "*" * stars
        # The compiler knows only the vendor's half, and a program may define its own.
        is_half = spelt.removesuffix("*") in ("half", "__half") and param.size == 2
        dtype = param.dtype or ("float16" if is_half else None)
        return replace(param, name=texts[declared.name], type=spelt, dtype=dtype)

    @cached_property
    def _variables(self) -> dict[str, set[str]]:
        scanner, texts = self._scanner, self._scanner.texts
        found: dict[str, set[str]] = {}
        for at in scanner.find("__constant__", "__device__", "static"):
            declaration = declaration_around(scanner, at)
            for each in declarators(scanner, declaration) if declaration.name is None else ():
                if each.name is None:
                    continue
                # Before a `*`, only `const` is about what is pointed to and not the variable.
                words = {texts[at] for at in each.qualifiers} - {"const"}
                words |= {texts[at] for at in each.own_qualifiers}
                if self._has_directive(range(declaration.span.start, each.name)):
                    words = set()
                name = texts[each.name]
                found[name] = words & found.get(name, words)
        return found

    def _has_directive(self, span: range) -> bool:
        return any(self._scanner.kind(at) == "pragma" for at in span)
