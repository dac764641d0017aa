"""Which kernels must not be merged, since their results could change. This loads the compiler."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.footprints.touches import Footprints
from devgraph.compiler.analyses.ids import query_axis
from devgraph.compiler.analyses.rounding import (
    has_restrict,
    hides_a_product,
    leaves_a_choice,
    real_operations,
)
from devgraph.compiler.ir.builtins import (
    GROUP_COPIES,
    LAUNCH_QUERIES,
    SUB_GROUP,
)
from devgraph.compiler.ir.types import HALF
from devgraph.compiler.read.preprocessor import compiler_options
from devgraph.compiler.read.tokens import Token
from devgraph.runtime.rewriting import KernelIr

# Options that reading has applied, or that cannot change a result.
_HARMLESS = re.compile(
    r"-w|-Werror|-g|-lineinfo|--?(cl-)?std=.*|--?restrict"
    r"|-cl-(kernel-arg-info|single-precision-constant|uniform-work-group-size)"
)
_LOOSE = re.compile(r"fast.*math|unsafe|mad-enable|fmad=true|finite|signed-zeros|contract=fast")
_FLOAT_PRAGMA = re.compile(r"#\s*pragma\s+.*\b(FP_CONTRACT|fp|float_control|STDC)\b")
_ESTIMATED = re.compile("rsqrt|normalize|(native|half|fast)_.*")
_UNFUSED = re.compile(r"--?fmad=false|-ffp-contract=off")
# CUDA's functions that the reader holds as another built-in, whose last bits differ on a GPU.
_READ_AS = {
    **{f"__{name}f": name for name in "exp log log2 log10 sin cos tan tanh pow".split()},  # noqa: SIM905
    **dict.fromkeys(("pow", "exp10f", "__exp10f"), "pow"),
    **dict.fromkeys(("sincos", "sincosf", "__sincosf"), "sin"),
    **dict.fromkeys(("rsqrt", "rsqrtf"), "rsqrt"),
    "__fdividef": "native_divide",
}
_NEVER = (
    (SUB_GROUP, "it has a warp or sub-group operation"),
    (GROUP_COPIES, "it has an asynchronous copy"),
    ({"printf"}, "it prints"),
)


class Options(NamedTuple):
    """All that decides how a compiler treats floating-point work."""

    words: tuple[str, ...] = ()
    contract: bool = True

    @property
    def is_loose(self) -> bool:
        """Whether a compiler may reorder it, or fuse it from one statement to the next."""
        return any(map(_LOOSE.search, self.words))


def options_of(read: KernelIr) -> Options:
    words = (word for word in compiler_options(read.source) if not _HARMLESS.fullmatch(word))
    return Options(tuple(words), read.unit.contract)


def why_never(read: KernelIr, calls: CallGraph, footprints: Footprints) -> str:
    """Returns why a kernel cannot be a step in any form, or an empty string."""
    called = calls.builtins[read.kernel.name]
    for names, why in _NEVER:
        if not called.isdisjoint(names):
            return why
    if "assert" in called and read.source.language == "cuda":
        return "it has an assert, which a merged kernel would lose"
    if calls.spins(read.kernel.body) and _waits_for_others(calls, footprints):
        return "it may wait for other work-items, in a loop with an atomic or a volatile read"
    nodes = list(ir.walk(*read.unit.functions.values()))
    has_constants = read.unit.constants or any(isinstance(node, ir.String) for node in nodes)
    pointers = (param.type for param in read.kernel.params if param.type.kind == "pointer")
    if has_constants and any(each.target.leaf.space == "constant" for each in pointers):
        return "it has both __constant parameters and __constant variables or strings"
    if any(map(_may_lack_its_axis, nodes)):
        return "it asks for a size along an axis that is not plainly 0, 1 or 2"
    if _has_scoped_pragma(read.tokens):
        return "its program has a floating-point pragma that does not hold throughout"
    if options_of(read).is_loose and leaves_a_choice(read.unit):
        return "its options let the compiler reorder its floating-point work"
    return ""


def _may_lack_its_axis(node: ir.Node) -> bool:
    """Drivers disagree about the size along a fourth axis."""
    is_size = isinstance(node, ir.Builtin) and node.name in LAUNCH_QUERIES
    return is_size and all(query_axis(node, name) not in range(3) for name in LAUNCH_QUERIES)


def why_not_on_cpus(read: KernelIr, calls: CallGraph) -> str:
    """Intel's CPU driver computes some functions one way in vectors, and another way alone."""
    if any(map(_ESTIMATED.fullmatch, calls.builtins[read.kernel.name])):
        return "it calls a function whose last bits depend on how it is vectorised"
    return ""


def why_not_on_gpus(read: KernelIr, calls: CallGraph, by_groups: bool) -> str:
    """Returns why a GPU's compiler might give a kernel other bits as a step, or an empty string."""
    options, nodes = options_of(read), list(ir.walk(*read.unit.functions.values()))
    if read.source.language == "cuda":
        for name in sorted(_READ_AS.keys() & {token.text for token in read.tokens}):
            if _READ_AS[name] in calls.builtins[read.kernel.name]:
                return f"it may call {name}, which a merged kernel would round differently"
        if any(isinstance(n, ir.Binary | ir.Assign) and n.op and n.type == HALF for n in nodes):
            return "it computes in __half, which a merged kernel would round differently"
    fuses = options.contract and not any(map(_UNFUSED.fullmatch, options.words))
    if not (fuses and {"*", "+"} <= set(real_operations(read.unit))):
        return ""
    unrolled = {
        (loop.file, loop.line)
        for token, loop in pairwise(read.tokens)
        if token.kind == "pragma" and "unroll" in token.text
    }
    if any(isinstance(node, ir.Loop) and node.at in unrolled for node in nodes):
        return "it has a #pragma unroll, without which other products might be fused into sums"
    given = compiler_options(read.source)
    restricts = has_restrict(read.unit) or "--restrict" in given or "-restrict" in given
    if (restricts or by_groups) and hides_a_product(read.unit, read.kernel, by_groups):
        return "it stores a product that might be fused into a later sum only in its own kernel"
    return ""


def _waits_for_others(calls: CallGraph, footprints: Footprints) -> bool:
    nests = footprints.nests
    return nests is None or any(not n.is_counted and calls.spins(n.loop) for n in nests)


def _has_scoped_pragma(tokens: Iterable[Token]) -> bool:
    """The IR knows only of `FP_CONTRACT OFF`, and takes it to hold for the whole program."""
    begun, previous = False, ""
    for token in tokens:
        matters = token.kind == "pragma" and _FLOAT_PRAGMA.match(token.text)
        if matters and (begun or token.text.split()[-2:] != ["FP_CONTRACT", "OFF"]):
            return True
        begun, previous = begun or (previous, token.text) == (")", "{"), token.text
    return False
