"""Finds the declarations that a name may mean, without reading any of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from devgraph.compiler.ir.types import Refusal
from devgraph.compiler.read.scanner.declarations import Declaration, outermost_declarations
from devgraph.compiler.read.scanner.declarators import declarators
from devgraph.compiler.read.scanner.dialects import CUDA_CXX
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import Token

COOPERATIVE_GROUPS = "cooperative_groups"
# The name of every member function such as `operator float *()`. The type becomes its result.
CONVERSION = "operator to"


@dataclass(eq=False, slots=True)
class Entry:
    """One declaration in a namespace, or one member function.

    Attributes:
        tokens: Without pragmas. A function's name is one token, also if it is "operator+".
        scope: The namespaces around it, such as "a::b::". None for a built-in.
        position: Orders the entries as the source does.
        params: For a function, the texts of each parameter.
        specialized: For `template <> void f<int>()` or `template <> struct S<int>`, the tokens
            `<int>`, which `tokens` lacks.
    """

    tokens: list[Token]
    scope: str | None
    position: int = 0
    name: str = ""
    params: list[list[str]] | None = None
    specialized: list[Token] = field(default_factory=list)

    @property
    def is_template(self) -> bool:
        return self.tokens[0].text == "template"

    @property
    def is_specialization(self) -> bool:
        return self.is_template and [token.text for token in self.tokens[1:3]] == ["<", ">"]

    @property
    def has_body(self) -> bool:
        return self.tokens[-1].text == "}"


def entry_of(scanner: Scanner, found: Declaration, scope: str | None, position: int) -> Entry:
    tokens, texts, start, stop = scanner.tokens, scanner.texts, found.span.start, found.span.stop
    entry = Entry([], scope, position)
    kept = list(tokens[start:stop])
    if found.name is not None and found.params is not None:
        opener = found.params.start - 1
        name_end = opener if texts[found.name] == "operator" else found.name + 1
        entry.name = "".join(texts[found.name : name_end])
        entry.specialized = list(tokens[name_end:opener])
        result = list(tokens[found.name + 1 : name_end])
        converts = any(token.kind == "name" for token in result)
        entry.name = CONVERSION if converts else entry.name
        name = tokens[found.name]._replace(text=entry.name)
        kept[found.name - start : opener - start] = [*result * converts, name]
        params = (texts[span.start : span.stop] for span in scanner.split(found.params))
        entry.params = [param for param in params if param != ["void"]]
    elif texts[start] == "template":
        tagged = (
            at for tag, at in pairwise(scanner.outer(found.head)) if texts[tag] in CUDA_CXX.tags
        )
        for at in islice(tagged, 1):
            entry.specialized = list(tokens[at + 1 : scanner.after(at)])
            del kept[at + 1 - start : scanner.after(at) - start]
    entry.tokens = [token for token in kept if token.kind != "pragma"]
    return entry


class Catalog:
    """The outermost declarations of a program, by the names that they declare.

    Attributes:
        packs: Whether a `#pragma pack` may change the layout of structs.
        outlined: The names that are defined outside their class or namespace, as in `void a::f()`,
            and those that are both inside and outside an unnamed namespace.
    """

    def __init__(self, tokens: Sequence[Token]) -> None:
        scanner = Scanner(tokens, CUDA_CXX)
        texts = scanner.texts
        self.packs = any(token.kind == "pragma" and "pack" in token.text for token in tokens)
        self.outlined: set[str] = set()
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._namespaces = {name: name for name in (COOPERATIVE_GROUPS, "std")}
        self._opened = self._note_namespaces(scanner)
        unnamed = [
            scanner.inside(at + 1) for at in scanner.find("namespace") if texts[at + 1] == "{"
        ]
        is_unnamed: dict[str, bool] = {}
        for found in outermost_declarations(scanner):
            entry = entry_of(scanner, found, scanner.scope(found.span.start), found.span.start)
            if found.name is not None and texts[found.name - 1] == "::":
                self.outlined.add(entry.name)
            elif (found.name is None and {"template", "::"} <= found.words) or (
                {"using", ","} <= found.words and "=" not in found.words
            ):
                self.outlined |= found.words
            elif entry.tokens:
                inside = any(entry.position in each for each in unnamed)
                for name in {entry.name} if entry.name else set(_declared(scanner, found)):
                    self._entries[name].append(entry)
                    if is_unnamed.setdefault(name, inside) != inside:
                        self.outlined.add(name)

    def _note_namespaces(self, scanner: Scanner) -> set[str]:
        """Notes the namespaces and their aliases, and returns those that a directive opens."""
        texts, opened = scanner.texts, []
        homes: dict[str, set[str]] = defaultdict(set)
        for at in scanner.find("namespace"):
            if texts[at + 2] == "=":
                self._alias(texts[at + 1], texts[at + 3] if texts[at + 4] == ";" else "")
            elif texts[at - 1] in ("using", "inline"):
                opened.append(texts[at + 1])
            while texts[at - 1] != "using" and texts[at + 2] in ("{", "::"):
                self._alias(texts[at + 1], texts[at + 1])
                homes[texts[at + 1]].add(scanner.scope(at))
                at += 2
        for name, target in self._namespaces.items():
            if name != target and len(homes[target]) > 1:
                self._namespaces[name] = ""
        # "" stands for a namespace that is not known, and so for any.
        return {self._namespaces.get(name, "") for name in opened}

    def _alias(self, name: str, target: str) -> None:
        """A name that stands for two namespaces, or for one that is not known, gets ""."""
        target = target if target == name else self._namespaces.get(target, "")
        self._namespaces[name] = target if self._namespaces.get(name, target) == target else ""

    def namespace(self, name: str) -> str | None:
        """Returns a namespace's own name, given that or an alias."""
        if self._namespaces.get(name) == "":
            raise Refusal(f"the namespace '{name}' is unclear")
        return self._namespaces.get(name)

    def declares(self, name: str) -> bool:
        return name in self._entries

    def leaks(self, name: str) -> bool:
        """Whether `using namespace` may make a name visible outside its namespace."""
        scopes = {entry.scope for entry in self._entries.get(name, ())}
        return any(scope and self._opened.intersection(scope.split("::")) for scope in scopes)

    def find(self, qualifier: str, name: str, user: Entry) -> tuple[list[Entry], bool]:
        """Returns the entries for a name in `user`, and whether other namespaces have more.

        `qualifier` is such as "", "::" or "a::". Functions that are declared later are included.
        """
        entries = self._entries.get(name, []) if user.scope is not None else []
        if name in self.outlined:
            raise Refusal(f"'{name}' is defined outside its scope")
        if not entries:
            return [], False
        spread = len({entry.scope for entry in entries}) > 1
        if spread and self.leaks(name):
            raise Refusal(f"'{name}' is in several namespaces")
        path = [] if qualifier.startswith("::") else (user.scope or "").split("::")[:-1]
        for depth in range(len(path), -1, -1):
            scope = "".join(f"{part}::" for part in path[:depth]) + qualifier.removeprefix("::")
            found = [entry for entry in entries if entry.scope == scope]
            if found and (not spread or found[0].position <= user.position):
                return found, spread and not qualifier
        if self.leaks(name) and qualifier.strip(":") not in (COOPERATIVE_GROUPS, "std"):
            return entries, False
        return [], not qualifier


def _declared(scanner: Scanner, found: Declaration) -> Iterator[str]:
    """Yields the names that a declaration declares, unless it is a function's."""
    texts, outer = scanner.texts, list(scanner.outer(found.head))
    if "namespace" in found.words or not outer:
        return
    if "using" in found.words:
        at = texts.index("using", found.head.start)
        yield texts[at + 1] if texts[at + 2] == "=" else texts[found.head.stop - 1]
        return
    tags = [k for k, at in enumerate(outer) if texts[at] in CUDA_CXX.tags]
    brace = next((at for at in outer if texts[at] in ("{", "=")), None)
    tag = None
    if tags and tags[-1] + 1 < len(outer):
        tag = texts[outer[tags[-1] + 1]]
        if brace is not None and texts[brace] == "{":
            yield tag
            if "enum" in found.words and len(tags) == 1:
                inside = scanner.inside(brace)
                yield from (texts[at] for at in inside if texts[at - 1] in ("{", ","))
    for each in declarators(scanner, found):
        # `typedef struct S S;` says nothing new in C++.
        if each.name is not None and texts[each.name] != tag:
            yield texts[each.name]
