"""The kernels and typedefs of a preprocessed program. Judging it is left to the driver."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from devgraph.compiler.read.scanner.declarations import (
    Declaration,
    declaration_around,
    outermost_declarations,
)
from devgraph.compiler.read.scanner.declarators import Declarator, declarators, parameters
from devgraph.compiler.read.scanner.dialects import CONST, OPENCL_C
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import Token


class Resolved(NamedTuple):
    """A parameter or a typedef, with the typedefs that it uses looked up.

    Attributes:
        base: The type that it starts from, as written: "struct S", "real".
        stars: How many `*` and `[]` it adds to that.
        type: The words of the type that is left when all typedefs, pointers and arrays are gone.
        space: The address space that a pointer points into: "global", "constant" or "local".
        attributes: The tokens of its attributes and of its typedefs', with spaces between.
        own_consts: The places of the `const` tokens that forbid assigning to it.
    """

    token: Token
    name: str | None
    base: str
    stars: int
    is_pointer: bool
    type: tuple[str, ...]
    space: str | None
    attributes: str
    own_consts: tuple[int, ...]

    @property
    def is_buffer(self) -> bool:
        return self.space in ("global", "constant")


class KernelHeader(NamedTuple):
    """A kernel's definition or prototype. `at` is the place of its name, and `close` of its `)`."""

    name: str
    at: int
    close: int
    params: tuple[Resolved, ...]
    body: range | None


class Outline:
    """What the rewrites and the signatures need to know of a program.

    Attributes:
        bodies: The inside of each function that is defined, by its name.
        complete: The tags, such as "struct S", that the program defines.
    """

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.scanner = Scanner(tokens, OPENCL_C)
        self.headers: list[KernelHeader] = []
        self.bodies: dict[str, range] = {}
        self.typedefs: dict[str, Resolved] = {}
        self.complete: set[str] = set()
        for declaration in outermost_declarations(self.scanner):
            self._add(declaration)

    def declares_local(self, kernel: KernelHeader) -> bool:
        """Whether a kernel has a `__local` variable. Only its outermost scope may declare one."""
        scanner = self.scanner
        types = {name for name, each in self.typedefs.items() if each.space == "local"}
        for at in scanner.outer(kernel.body or range(0)):
            if scanner.texts[at] in ("local", "__local", *types):
                for each in declarators(scanner, declaration_around(scanner, at)):
                    is_local = self._space(each.own_qualifiers) == "local"
                    if is_local or not self._resolve(each).is_pointer:
                        return True
        return False

    def _add(self, declaration: Declaration) -> None:
        scanner, texts = self.scanner, self.scanner.texts
        _, head, words, name, params, body = declaration
        # A tag that is defined among another's members is visible outside it too.
        for at in range(head.start, head.stop if params is None else params.start):
            if texts[at] in OPENCL_C.tags:
                tag = scanner.skip_attributes(at + 1)
                if texts[tag + 1] == "{":
                    self.complete.add(f"{texts[at]} {texts[tag]}")
        if "typedef" in words:
            for typedef in map(self._resolve, declarators(scanner, declaration)):
                if typedef.name:
                    self.typedefs[typedef.name] = typedef
        elif name is not None and params is not None:
            if body is not None:
                self.bodies[texts[name]] = body
            if words & {"kernel", "__kernel"}:
                resolved = tuple(map(self._resolve, parameters(scanner, declaration)))
                self.headers.append(KernelHeader(texts[name], name, params.stop, resolved, body))

    def _resolve(self, declared: Declarator) -> Resolved:
        scanner, texts = self.scanner, self.scanner.texts
        words, space = declared.type, self._space(declared.qualifiers)
        stars = declared.pointers + len(declared.arrays)
        attributes = " ".join(
            " ".join(texts[at : scanner.skip_attributes(at)])
            for at in (*declared.specifiers, *declared.span)
            if texts[at] in OPENCL_C.attributes
        )
        is_pointer = declared.pointers > 0
        if len(words) == 1 and (typedef := self.typedefs.get(*words)):
            words, space = typedef.type, space or typedef.space
            attributes += typedef.attributes
            is_pointer |= typedef.is_pointer
        # An array parameter is a pointer whose own qualifiers are in its first brackets.
        own = declared.arrays[0] if stars and not declared.pointers else declared.own_qualifiers
        return Resolved(
            scanner.tokens[declared.specifiers.start],
            None if declared.name is None else texts[declared.name],
            " ".join(declared.type),
            stars,
            is_pointer,
            words,
            space,
            attributes,
            tuple(at for at in own if texts[at] in CONST),
        )

    def _space(self, qualifiers: Sequence[int]) -> str | None:
        words = (self.scanner.texts[at].removeprefix("__") for at in qualifiers)
        return next((word for word in words if word in ("global", "constant", "local")), None)
