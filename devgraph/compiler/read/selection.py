"""Chooses the declarations that are compiled: the wanted kernels, and what they reach."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from devgraph.backend import ArgumentError
from devgraph.compiler.read.host_code import drives_kernels, host_entities
from devgraph.compiler.read.reach import IMPLICIT, Reach, Reached, free_names, local_names
from devgraph.compiler.read.scanner.dialects import OPENCL_OBJECTS, TYPE_WORDS, Dialect
from devgraph.compiler.read.scanner.entities import Entity, entities
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import Token, tokenize

# CUDA C++ names that some backend refuses. Code with one is compiled only if a kernel reaches it.
_REFUSED = re.compile(
    r"""(__)?asm(__)? | (tex|surf)(\dD|Cubemap)\w* | cu(da|rand)?[A-Z]\w* | __managed__ | FILE
      | cuda | nvcuda | cub | thrust
    """,
    re.VERBOSE,
)
# Those, and the names that some backend may lack.
_UNUSUAL = re.compile(
    _REFUSED.pattern
    + r"""| clock(64)? | std | cooperative_groups
      | __(?!(device|host|global|shared|constant|forceinline|noinline|inline|restrict|align
             |attribute|syncthreads)(__)?$)\w+
    """,
    re.VERBOSE,
)
_BUILT_IN = re.compile(
    r"""(u?(char|short|int|long|longlong)|float|double)[1-4]? | u?int(\d+|ptr)_t | (size|ptrdiff)_t
      | dim3 | (__)?(half|nv_bfloat16)2? | void | bool | auto | true | false | nullptr | sizeof
      | using | namespace | static_assert | static_cast | decltype | align(as|of) | __align__
      | public | private | protected | virtual | final | mutable | INFINITY | \w+_(MIN|MAX) | M_\w+
    """,
    re.VERBOSE,
)
_VENDOR_NAMESPACES = ("nvcuda", "cuda", "cub")
# What device code may take from `std` that is not global too.
_FROM_STD = re.compile(r"numeric_limits|swap|clamp|is_\w+|(enable_if|conditional)(_t)?")


class Selection:
    """A preprocessed program, from which kernels are chosen.

    Attributes:
        kernels: The entities of each kernel that is defined, by its name with its namespaces.
        templates: The names of those that are templates.
    """

    def __init__(
        self, tokens: Sequence[Token], dialect: Dialect, strict: bool = False, closed: bool = True
    ) -> None:
        """`strict` makes all unmarked functions and variables the host's, as NVRTC does.

        `closed` says that no header was passed over whose types the program may use. In such a
        file, what no kernel reaches can be compiled anyway, so that its mistakes are reported.
        """
        self._scanner = scanner = Scanner(tokens, dialect)
        self._entities = entities(scanner)
        self._declared = {name for each in self._entities for name in each.names}
        self._for_nvcc = dialect.is_cxx and drives_kernels(scanner, self._declared)
        self._closed = closed and not self._for_nvcc
        self._strict = strict
        self._host: Collection[Entity] = ()
        if dialect.is_cxx:
            self._host = host_entities(scanner, self._entities, strict or self._for_nvcc)
        self._reach = Reach(scanner, self._entities, self._host)
        self._marks = {"__global__"} if dialect.is_cxx else {"kernel", "__kernel"}
        functions = [each for each in self._entities if each.kind == "function"]
        self.kernels: dict[str, list[Entity]] = {
            self._scoped(each): []
            for each in functions
            if each.words & self._marks and each.declaration.body is not None
        }
        last_names = {name.rpartition("::")[2]: name for name in self.kernels}
        for each in functions:
            # After `using namespace`, an explicit instantiation may leave the namespace out.
            if each.names[0] in last_names and each not in self._host:
                name = self._scoped(each)
                if name in self.kernels or "template" in each.words:
                    self.kernels.get(name, self.kernels[last_names[each.names[0]]]).append(each)
        self.templates = [
            name for name, own in self.kernels.items() if any("template" in e.words for e in own)
        ]

    def is_all(self, tokens: Sequence[Token]) -> bool:
        """Whether these are the tokens of the whole file."""
        return tokens == self._scanner.tokens

    def places(self, kernel: str) -> set[tuple[str, int]]:
        """Returns the files and lines of all that a kernel reaches."""
        tokens, reached = self._scanner.tokens, self._reach.beyond((), self.kernels[kernel])
        places = (at for e in reached if isinstance(e, Entity) for at in e.own_places())
        return {(tokens[at].file, tokens[at].line) for at in places}

    def tokens(self, wanted: Sequence[str] | None, file: str) -> list[Token]:
        """Returns the program with only these kernels, or with all of them for None."""
        kept = self._reach.beyond((), self._roots(wanted, file))
        everything = wanted is None and not self._for_nvcc
        templates = any(wanted is None or name in wanted for name in self.templates)
        for entity in self._extras(everything, templates, kept):
            more = self._reach.beyond(kept, [entity])
            # What the user may yet ask for gets the benefit of the doubt.
            doubtful = _REFUSED if templates or entity.kind == "variable" else _UNUSUAL
            doubtful = doubtful if self._scanner.dialect.is_cxx else OPENCL_OBJECTS
            is_harmless = all(self._is_harmless(e, doubtful) for e in more if isinstance(e, Entity))
            if is_harmless or (self._closed and not self.kernels):
                kept |= more
        return list(self._written(kept))

    def _scoped(self, function: Entity) -> str:
        scope = self._scanner.scope(function.declaration.span.start)
        return scope + function.qualifier + "::" * bool(function.qualifier) + function.names[0]

    def _roots(self, wanted: Sequence[str] | None, file: str) -> Iterator[str | Entity]:
        """Yields the wanted kernels, and the names in their template arguments."""
        # A GPU's binary has an `extern "C"` kernel without its namespaces.
        linked = (name for name, own in self.kernels.items() if "extern" in own[0].words)
        unscoped = {name.rpartition("::")[2]: name for name in linked}
        for name in self.kernels if wanted is None else wanted:
            template, bracket, arguments = name.partition("<")
            template = "".join(template.split())
            template = template if template in self.kernels else unscoped.get(template, template)
            if template not in (self.templates if bracket else self.kernels):
                listed = ", ".join(self.kernels) or "none"
                raise ArgumentError(f"{file} has no kernel {name!r}; its kernels: {listed}")
            yield from self.kernels[template]
            yield from (form + w for w in re.findall(r"\w+", arguments) for form in ("", ".", "&"))
        # After a mistake such as a missing `;`, a kernel hides in what came before it.
        for entity in self._entities:
            if entity.kind != "function" or entity.words.isdisjoint(self._marks):
                own = (self._scanner.texts[at] for at in entity.own_places())
                if not self._marks.isdisjoint(own):
                    yield entity

    def _extras(self, everything: bool, templates: bool, kept: Reached) -> Iterator[Entity]:
        """Yields what is compiled although no kernel reaches it, provided that it is harmless.

        Those are the device variables, assertions about what is kept, and the functions that a
        kernel could call without naming them or their types, such as operators. With `templates`,
        so is what may become their argument. With `everything`, so is the other device code, whose
        mistakes are then still reported.
        """
        is_cxx, texts = self._scanner.dialect.is_cxx, self._scanner.texts
        # A file that launches its own kernels shows which functions it gives them.
        places = (at for each in self._host for at in each.declaration.span)
        named = {texts[at] for at in places} if templates and self._for_nvcc else self._declared
        shared = (each for each in self._entities if each.is_const and each not in self._host)
        constants = {name for each in shared for name in each.names}
        for entity in self._entities:
            words = entity.words
            if entity in self._host or entity.kind in ("frame", "using"):
                continue
            if entity.kind == "other":
                subjects = self._reach.mentions(entity) & self._declared
                constant = constants if subjects & kept else set()
                is_extra = self._closed or (
                    "static_assert" in words and subjects - constant <= kept
                )
            elif not is_cxx:
                is_extra = everything
            elif entity.kind == "function":
                name, is_helper = entity.names[0], entity.is_marked or "constexpr" in words
                is_implicit = name in IMPLICIT and not entity.qualifier
                is_argument = templates and name in named
                is_extra = is_helper and (everything or is_implicit or is_argument)
            elif entity.is_marked:
                is_extra = everything or "extern" not in words or "=" in words
            else:
                is_extra = (everything or templates) and (entity.kind == "type" or entity.is_const)
            if is_extra and entity not in kept:
                yield entity
            for member in entity.members if entity in kept else ():
                is_extra = (
                    everything and member.is_marked if member.kind == "function" else templates
                )
                if is_extra and member not in self._host:
                    yield member

    def _is_harmless(self, entity: Entity, doubtful: re.Pattern[str]) -> bool:
        """Whether an entity should compile on any backend, unless it has a plain mistake."""
        if entity.words & self._marks and entity.declaration.body is not None:
            return False  # Nobody asked for this kernel.
        if self._scanner.scope(entity.declaration.span.start) == "std::" and not self._closed:
            return False  # Such as a `hash` for one of the program's types.
        names = free_names(self._scanner, entity) - self._declared
        if any(map(doubtful.fullmatch, names)):
            return False
        if self._closed or entity.kind == "function":
            return True
        # A name that nothing declares may be from a header that was passed over.
        dialect, texts = self._scanner.dialect, self._scanner.texts
        names -= dialect.qualifiers | dialect.tags | TYPE_WORDS | local_names(self._scanner, entity)
        names -= {*entity.names, *(name for member in entity.members for name in member.names)}
        listed = (at for at in entity.own_places() if texts[at - 1] in (",", "{"))
        names -= {texts[at] for at in listed if texts[at + 1] in (",", ";", "=", "[")}
        return all(map(_BUILT_IN.fullmatch, names))

    def _written(self, kept: Reached) -> Iterator[Token]:
        """Yields the tokens of what is kept, in the file's order."""
        tokens = self._scanner.tokens
        used = {e: self._used_namespace(e, kept) for e in self._entities if e.kind == "using"}
        # A backend may lack these, and a directive alone is no reason to refuse a file.
        for name in _VENDOR_NAMESPACES:
            for entity in [each for each in used if used[each] == name][:1]:
                at = tokens[entity.declaration.span.start]
                yield from tokenize(f"namespace {name} {{}}", at.file, at.line)
        for entity in self._entities:
            if entity.kind == "frame" or entity in kept or used.get(entity):
                start = entity.declaration.span.start
                for member in entity.members:
                    yield from tokens[start : member.declaration.span.start]
                    start = member.declaration.span.stop
                    if member in kept:
                        yield from self._marked(member, member.declaration.span.start)
                    else:
                        at, text = tokens[start - 1], self._placeholder(member, entity, kept)
                        yield from tokenize(text, at.file, at.line)
                yield from self._marked(entity, start)

    def _placeholder(self, member: Entity, outer: Entity, kept: Reached) -> str:
        """Returns what must stand for a member that is left out, for its class to stay the same."""
        name, declaration = member.owner, member.declaration
        if "virtual" in member.words:
            return f"__device__ virtual void dg_{declaration.span.start}() {{}}"
        unusable = f"__device__ {name}({name} ***) {{}}"
        # The compiler's own constructor or assignment would silently skip what the host's does.
        if member in self._host and "template" not in member.words:
            head, body = self._scanner.spell(declaration.head), declaration.body
            if re.search(rf"(?<![~\w]){name}\(\)", head) and member.names[:1] == (name,):
                if body is None or body or ":" in member.words:
                    return f"explicit {name}() = delete; {unusable}"
            elif f"operator=(const {name}&" in head:
                return f"void operator=(const {name} &) = delete;"
        # A derived class may use the padding at the end of its base only if that has a constructor.
        own = [each for each in outer.members if each.names[:1] == (name,) and each.owner == name]
        own = [each for each in own if each.kind == "function"]
        if member not in own[:1] or any(each in kept and "~" not in each.words for each in own):
            return ""
        heads = (each.words for each in self._entities if each in kept and each is not outer)
        if any({":", name} <= words for words in heads):
            return f"{name}() = default; {unusable}"
        return ""

    def _marked(self, entity: Entity, start: int) -> Iterator[Token]:
        """Yields an entity from `start` on, with what NVRTC wants beyond nvcc.

        That is a mark on a constexpr function, and constexpr on a float that others are made from.
        """
        tokens, words = self._scanner.tokens[start : entity.declaration.span.stop], entity.words
        old, new = "", ""
        if self._strict and not entity.is_marked:
            if entity.kind == "function" and "constexpr" in words:
                old, new = "constexpr", "__device__ constexpr"
            elif entity.is_const and "=" in words and words & {"float", "double"}:
                old, new = "" if words & {"*", "constexpr"} else "const", "constexpr"
        for token in tokens:
            if token.text == old:
                old = ""
                yield from tokenize(new, token.file, token.line)
            else:
                yield token

    def _used_namespace(self, directive: Entity, kept: Reached) -> str | None:
        """Returns the first name in a `using namespace`, unless only host code can need it."""
        texts, head = self._scanner.texts, directive.declaration.head
        name = texts[head.start + 2 + (texts[head.start + 2] == "::")]
        if name in self._declared:  # An alias.
            kept |= self._reach.beyond(kept, [name])
            return name
        if any(name in each.words for each in self._entities if each.kind == "frame"):
            return name
        if name == "std" and len(head) == 3:
            return name if any(_FROM_STD.fullmatch(e) for e in kept if isinstance(e, str)) else None
        return name if name in (*_VENDOR_NAMESPACES, "cooperative_groups") else None
