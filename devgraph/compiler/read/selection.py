"""Chooses the declarations that are compiled: the wanted kernels, and what they reach."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from devgraph.backend import ArgumentError
from devgraph.compiler.read.host_code import ON_DEVICE, drives_kernels, host_entities
from devgraph.compiler.read.reach import Reach, local_names
from devgraph.compiler.read.scanner.dialects import TYPE_WORDS, Dialect
from devgraph.compiler.read.scanner.entities import Entity, entities
from devgraph.compiler.read.scanner.structure import Scanner
from devgraph.compiler.read.tokens import Token, tokenize

# Names that some backend may lack. Code that has one is compiled only if a kernel reaches it.
UNUSUAL = re.compile(
    r"""asm | image[123]d\w*_t | (sampler|event|clk_event|queue)_t | pipe | (read|write)_image\w+
      | (tex|surf)(\dD|Cubemap)\w* | cu(da|rand)?[A-Z]\w* | clock(64)?
      | std | cuda | nvcuda | cub | cooperative_groups
      | __(?!(device|host|global|shared|constant|forceinline|noinline|inline|restrict|align
             |attribute|kernel|local|private|syncthreads|half2?|nv_bfloat162?)(__)?$)\w+
    """,
    re.VERBOSE,
)
_BUILT_IN = re.compile(
    r"""(u?(char|short|int|long|longlong)|float|double)[1-4]? | u?int(\d+|ptr)_t | (size|ptrdiff)_t
      | dim3 | (__)?(half|nv_bfloat16)2? | void | bool | auto | true | false | enum | sizeof | using
      | static_assert | alignas | alignof | public | private | protected | final | __align__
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
        """`strict` is as for `host_entities`. A `closed` program has had no header passed over."""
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
        """Whether these are the tokens of the whole file, from which no header was left out."""
        return self._closed and tokens == self._scanner.tokens

    def places(self, kernel: str) -> set[tuple[str, int]]:
        """Returns the files and lines of all that a kernel reaches."""
        tokens, reached = self._scanner.tokens, self._reach.beyond((), self.kernels[kernel])
        places = (at for e in reached if isinstance(e, Entity) for at in e.own_places())
        return {(tokens[at].file, tokens[at].line) for at in places}

    def tokens(self, wanted: Sequence[str] | None, file: str) -> list[Token]:
        """Returns the program with only these kernels, or with all of them for None."""
        kept = self._reach.beyond((), self._roots(wanted, file))
        for entity in self._extras(wanted, kept):
            more = self._reach.beyond(kept, [entity])
            added = (each for each in more if isinstance(each, Entity))
            if all(map(self._is_harmless, added)) or (self._closed and not self.kernels):
                kept |= more
        return list(self._written(kept))

    def _scoped(self, function: Entity) -> str:
        scope = self._scanner.scope(function.declaration.span.start)
        return scope + function.qualifier + "::" * bool(function.qualifier) + function.names[0]

    def _roots(self, wanted: Sequence[str] | None, file: str) -> Iterator[str | Entity]:
        for name in self.kernels if wanted is None else wanted:
            template, bracket, arguments = name.partition("<")
            template = "".join(template.split())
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

    def _extras(self, wanted: Sequence[str] | None, kept: set[str | Entity]) -> Iterator[Entity]:
        """Yields what is compiled although no kernel reaches it, provided that it is harmless.

        Those are device variables, and what may become a template's argument. In a file of device
        code alone, it is all the rest, so that the mistakes in it are still reported.
        """
        is_cxx = self._scanner.dialect.is_cxx
        everything = wanted is None and not self._for_nvcc
        templates = any(wanted is None or name in wanted for name in self.templates)
        host_words = set()
        if templates and self._for_nvcc:
            host_words = {self._scanner.texts[at] for e in self._host for at in e.declaration.span}
        for entity in self._entities:
            if entity in kept or entity in self._host or entity.kind in ("frame", "using"):
                continue
            if entity.kind == "function":
                is_named = not self._for_nvcc or entity.names[0] in host_words
                is_helper = entity.words & ON_DEVICE or not is_cxx or "constexpr" in entity.words
                if is_helper and (everything or (templates and is_named)):
                    yield entity
            elif entity.kind == "other":
                if self._closed or (
                    "static_assert" in entity.words and self._is_about(entity, kept)
                ):
                    yield entity
            elif is_cxx and entity.words & ON_DEVICE:
                if everything or "extern" not in entity.words or "=" in entity.words:
                    yield entity
            elif (everything or templates) and (
                entity.kind == "type" or entity.is_const or not is_cxx
            ):
                yield entity
            if everything and entity in kept:
                yield from (each for each in entity.members if each.words & ON_DEVICE)

    def _is_about(self, entity: Entity, kept: set[str | Entity]) -> bool:
        return self._reach.mentions(entity) & self._declared <= kept

    def _is_harmless(self, entity: Entity) -> bool:
        """Whether an entity would compile on any backend, unless it has a plain mistake."""
        if entity.words & self._marks and entity.declaration.body is not None:
            return False  # Nobody asked for this kernel.
        names = {each[1:] for each in self._reach.mentions(entity) if each[0] == "&"}
        names -= self._declared
        if any(map(UNUSUAL.fullmatch, names)):
            return False
        if self._closed or entity.kind == "function":
            return True
        # A name that nothing declares may be from a header that was passed over.
        dialect, texts = self._scanner.dialect, self._scanner.texts
        names -= dialect.qualifiers | dialect.tags | TYPE_WORDS | local_names(self._scanner, entity)
        names -= {name for member in entity.members for name in member.names}
        listed = (at for at in entity.own_places() if texts[at - 1] in (",", "{"))
        names -= {texts[at] for at in listed if texts[at + 1] in (",", ";", "=", "[")}
        is_variable = bool(entity.words & ON_DEVICE)
        return all(_BUILT_IN.fullmatch(name) or (is_variable and name.isupper()) for name in names)

    def _written(self, kept: set[str | Entity]) -> Iterator[Token]:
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
                    elif "virtual" in member.words:
                        # The class keeps its layout, which starts with a hidden pointer.
                        at, text = tokens[start - 1], f"__device__ virtual void dg_{start}() {{}}"
                        yield from tokenize(text, at.file, at.line)
                yield from self._marked(entity, start)

    def _marked(self, entity: Entity, start: int) -> Iterator[Token]:
        """Yields an entity from `start` on, with what NVRTC wants beyond nvcc.

        That is a mark on a constexpr function, and constexpr on a float that others are made from.
        """
        tokens, words = self._scanner.tokens[start : entity.declaration.span.stop], entity.words
        old, new = "", ""
        if self._strict and words.isdisjoint(ON_DEVICE):
            if entity.kind == "function":
                old, new = "constexpr", "__device__ constexpr"
            elif entity.is_const and "=" in words and words.isdisjoint(("*", "constexpr")):
                old, new = (
                    "const",
                    "const" if words.isdisjoint(("float", "double")) else "constexpr",
                )
        for token in tokens:
            if token.text == old:
                old = ""
                yield from tokenize(new, token.file, token.line)
            else:
                yield token

    def _used_namespace(self, directive: Entity, kept: set[str | Entity]) -> str | None:
        """Returns the first name in a `using namespace`, unless only host code can need it."""
        texts, head = self._scanner.texts, directive.declaration.head
        name = texts[head.start + 2 + (texts[head.start + 2] == "::")]
        if name in self._declared:  # An alias.
            kept |= self._reach.beyond(kept, [name])
            return name
        frames = (each.words for each in self._entities if each.kind == "frame")
        if name == "std" and len(head) == 3:
            return name if any(_FROM_STD.fullmatch(e) for e in kept if isinstance(e, str)) else None
        is_known = name in (*_VENDOR_NAMESPACES, "cooperative_groups")
        return name if is_known or any(name in words for words in frames) else None
