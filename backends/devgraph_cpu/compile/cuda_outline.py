"""The kernels and variables of preprocessed CUDA C++, and edits to its tokens."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.compiler.locations import error_at
from devgraph.compiler.read.scanner.declarations import Declaration, outermost_declarations
from devgraph.compiler.read.scanner.declarators import declarators, parameters
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import Token


class CudaOutline:
    """A program, cut into its outermost declarations.

    Attributes:
        edited: The tokens to compile. An edit changes only a token's text, so places stay valid.
        kernels: The first definition of each kernel, by its name with its namespaces.
    """

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.scanner = Scanner(tokens, CUDA_CXX)
        self.edited = list(tokens)
        self.declarations = list(outermost_declarations(self.scanner))
        self.kernels: dict[str, Declaration] = {}
        for each in self.declarations:
            if (name := self.kernel_name(each)) and each.body is not None:
                if name in self.kernels and "template" not in each.words:
                    message = f"cpu does not support overloading the kernel '{name}'"
                    raise error_at(tokens[each.span.start], message)
                self.kernels.setdefault(name, each)

    def edit(self, at: int, template: str) -> None:
        """Replaces a token's text with `template`, in which "@" stands for the present text."""
        token = self.edited[at]
        self.edited[at] = token._replace(text=template.replace("@", token.text))

    def texts(self, span: range) -> list[str]:
        return self.scanner.texts[span.start : span.stop]

    def scoped(self, name: int) -> str:
        return self.scanner.scope(name) + self.scanner.texts[name]

    def kernel_name(self, declaration: Declaration) -> str | None:
        """Returns None if the declaration is not a kernel's."""
        if "__global__" not in declaration.words:
            return None
        if declaration.name is None:
            first = self.scanner.tokens[declaration.span.start]
            raise error_at(first, "'__global__' must be on a function")
        return self.scoped(declaration.name)

    def parameter_names(self, function: Declaration) -> tuple[str | None, ...]:
        places = (each.name for each in parameters(self.scanner, function))
        return tuple(None if at is None else self.scanner.texts[at] for at in places)

    def declared_names(self, declaration: Declaration) -> list[int]:
        """Returns the places of the names of the variables or typedefs in a declaration."""
        found = declarators(self.scanner, declaration)
        return [each.name for each in found if each.name is not None]

    def variables(self, declaration: Declaration) -> list[int]:
        """Returns `declared_names` if they are `__device__` or `__constant__` variables."""
        words, start = declaration.words, declaration.span.start
        if not words & {"__device__", "__constant__"} or declaration.name is not None:
            return []
        if words & {"template", "constexpr", "__shared__"} or declaration.body is not None:
            return []
        if self.scanner.texts[start] == "extern" and self.scanner.kind(start + 1) != "string":
            return []
        return self.declared_names(declaration)
