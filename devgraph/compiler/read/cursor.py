"""The parser's place in the tokens, and the names in scope there."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from devgraph.compiler import ir
from devgraph.compiler.ir.types import NAMED, Refusal, Type
from devgraph.compiler.locations import Location
from devgraph.compiler.read.macros import CONSTANTS
from devgraph.compiler.read.tokens import Token

KEYWORDS = frozenset(
    """auto break case char const continue default do double else enum extern float for goto if
    inline int long register restrict return short signed sizeof static struct switch typedef union
    unsigned void volatile while bool half kernel global local constant private __kernel __global
    __local __constant __private __attribute__ true false vec_step""".split()  # noqa: SIM905
)
_UNSUPPORTED = {
    ("image1d", "image2d", "image3d", "read_image", "write_image", "get_image_"): "images",
    ("sampler_t", "CLK_NORMALIZED_", "CLK_ADDRESS_", "CLK_FILTER_"): "images and samplers",
    ("__read_only", "__write_only", "__read_write", "read_only", "write_only"): "images",
    ("sub_group_", "get_sub_group_", "intel_sub_group_"): "such sub-group function",
    ("work_group_", "__generic", "enqueue_kernel", "queue_t", "memory_"): "OpenCL C 2.0",
    ("atomic_",): "C11 atomics",
    ("asm", "__asm"): "inline assembly",
    ("_Complex", "_Generic", "_Atomic", "_Static_assert", "__builtin_", "typeof", "__typeof"): (
        "extensions of C"
    ),
}


@dataclass(eq=False, slots=True)
class Signature:
    """A function of the program. `calls` has the first call of each function that it uses.

    It is `pure` if it is known to write only to its own variables.
    """

    name: str
    result: Type
    params: tuple[Type, ...]
    kernel: bool = False
    required_block: tuple[int, int, int] | None = None
    sub_group_size: int | None = None
    pure: bool = False
    has_local_variables: bool = False
    calls: dict[Signature, Token] = field(default_factory=dict)


def unknown(name: str, what: str) -> Refusal:
    """Says why a name that nothing declares cannot be used."""
    for prefixes, feature in _UNSUPPORTED.items():
        if name.startswith(prefixes):
            return Refusal(f"'{name}' is not supported: the portable language has no {feature}")
    return Refusal(f"{what} '{name}'")


class Cursor:
    """`names` maps an identifier to what it means, and "tag T" to the type that T tags."""

    def __init__(self, tokens: list[Token], end: Token) -> None:
        self.tokens = [*tokens, end, end, end]
        self.index = 0
        self.names: ChainMap[str, Type | ir.Expression | Signature] = ChainMap(
            {}, {**NAMED, **CONSTANTS}
        )

    @property
    def token(self) -> Token:
        return self.tokens[self.index]

    @property
    def previous(self) -> Token:
        return self.tokens[max(self.index - 1, 0)]

    def here(self, ahead: int = 0) -> Location:
        """Returns the place of the next token, or with -1 of the one before it."""
        token = self.tokens[self.index + ahead]
        return Location(token.file, token.line)

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.index + ahead].text

    def take(self) -> Token:
        if self.token.kind == "end":
            raise Refusal("unexpected end of the source")
        self.index += 1
        return self.previous

    def accept(self, text: str) -> bool:
        found = self.tokens[self.index].text == text
        self.index += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.expected(f"'{text}'")

    def expected(self, what: str) -> Refusal:
        """The error for the next token. A missing semicolon is blamed on the token before it."""
        if self.token.kind == "end":
            return Refusal(f"expected {what} at the end of the source")
        found = self.peek()
        self.index += what != "';'"
        return Refusal(f"expected {what} before '{found[:40]}'")

    def at_name(self) -> bool:
        return self.token.kind == "name" and self.peek() not in KEYWORDS

    def name(self) -> str:
        if not self.at_name():
            raise self.expected("a name")
        return self.take().text

    def declare(self, name: str, meaning: Type | ir.Expression | Signature) -> None:
        earlier = self.names.maps[0].get(name)
        if earlier is not None and (isinstance(meaning, ir.Expression) or earlier != meaning):
            raise Refusal(f"redefinition of '{name.removeprefix('tag ')}'")
        self.names[name] = meaning

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.names.maps.insert(0, {})
        yield
        del self.names.maps[0]
