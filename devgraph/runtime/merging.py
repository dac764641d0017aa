"""What merging needs to know of a device and of a kernel, and compiling the merged kernels.

This module loads the compiler, so import it only where it is needed.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from devgraph.backend import DeviceInfo, KernelInfo, LimitError, Source
from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.footprints import find_footprints
from devgraph.compiler.analyses.ids import query_axis
from devgraph.compiler.analyses.interfaces import alignment
from devgraph.compiler.analyses.rounding import (
    has_restrict,
    hides_a_product,
    leaves_a_choice,
    real_operations,
)
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.analyses.work import Work
from devgraph.compiler.ir.builtins import (
    BARRIERS,
    GROUP_COPIES,
    LAUNCH_QUERIES,
    NEVER_INLINED,
    SUB_GROUP,
)
from devgraph.compiler.ir.types import HALF, Refusal
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.read.preprocessor import compiler_options
from devgraph.compiler.read.tokens import Token
from devgraph.compiler.rewrites.global_ids import with_global_ids
from devgraph.compiler.rewrites.groups import MAX_GROUP, group_function, shared_variables
from devgraph.compiler.rewrites.items import Functions, item_functions
from devgraph.compiler.rewrites.lockstep import in_lockstep
from devgraph.compiler.write.merged import NAME, write_merged
from devgraph.runtime import modules
from devgraph.runtime.buffer_core import PublicDevice
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.memory import Lease
from devgraph.runtime.rewriting import KernelIr, kernel_ir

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
_WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


class Form(NamedTuple):
    """How merged kernels run on a kind of device, and what it takes to pay. Times are estimates.

    Attributes:
        width: The work-items in a merged kernel's group.
        unit_ns: The time of one unit of `Work`, for each time that the group goes round.
        scalar: What that is multiplied by for a kernel that a launch may vectorise better.
        step_ns: The time that each step adds.
        small_ns: The longest launch that one group may run alone.
        spread_ns: From this much independent work on, side by side is faster.
        tile: The work-items in a tile.
        tile_work: The most `Work` for a work-item of a launch that is merged in tiles.
        tile_items: The most work-items in such a launch.
    """

    width: int
    unit_ns: float
    scalar: int
    step_ns: int
    small_ns: int
    spread_ns: int
    tile: int
    tile_work: int
    tile_items: int


_LOOPING = 8
_CPU_DRIVER = Form(1, 0.01, _LOOPING, 10, 3000, 20_000, 2048, 256, 2**31)
# A synchronous backend calls a kernel as a function, so there is little to save.
_CPU = _CPU_DRIVER._replace(scalar=256, small_ns=400, spread_ns=4000)
_SCALAR_CPU = _CPU_DRIVER._replace(unit_ns=0.08, scalar=2, small_ns=10_000, tile_work=12)
_GPU = Form(MAX_GROUP, 5.0, 1, 500, 5000, 4000, MAX_GROUP, 2048, 2**20)


def form_for(info: DeviceInfo) -> Form:
    if info.kind != "cpu":
        return _GPU
    return _SCALAR_CPU if not info.vectorizes_loops else _CPU if info.synchronous else _CPU_DRIVER


class Options(NamedTuple):
    """All that decides how a compiler treats floating-point work."""

    words: tuple[str, ...] = ()
    contract: bool = True

    @property
    def is_loose(self) -> bool:
        """Whether a compiler may reorder it, or fuse it from one statement to the next."""
        return any(map(_LOOSE.search, self.words))


class Piece:
    """One kernel, as the steps of merged kernels use it.

    Attributes:
        name: Puts pieces in an order that does not depend on the graph.
        options: None for a fill or a copy, which can join any others.
        by_groups: Whether it has barriers or `__local` memory, and so runs a group at a time.
        locals: The size and alignment of each `__local` variable.
        why_not_on_gpus: Why a GPU's compiler might give it other bits in a merged kernel.
    """

    def __init__(self, unit: ir.Unit, options: Options | None) -> None:
        self.unit = unit = with_global_ids(unit)
        (self.kernel,) = unit.kernels
        self.name = self.kernel.name, *(str(param.type) for param in self.kernel.params)
        self.options = options
        self.calls = CallGraph(unit)
        self.footprints = find_footprints(unit, self.kernel)
        self.work = Work(unit, self.kernel, self.footprints)
        self.locals = [(v.type.size, alignment(v)) for v in shared_variables(self.kernel)]
        self.spaces = [
            param.type.target.leaf.space if param.type.kind == "pointer" else None
            for param in self.kernel.params
        ]
        waits = not BARRIERS.isdisjoint(self.calls.builtins[self.kernel.name])
        self.by_groups = waits or bool(self.locals) or "local" in self.spaces
        self.why_not_on_gpus = ""
        self._functions: dict[Form, Functions] = {}

    def functions(self, form: Form) -> Functions:
        """Raises `Refusal` if it cannot be a step in this form."""
        if form not in self._functions:
            unit, kernel = self.unit, self.kernel
            # Intel's CPU driver computes these one way in vectors, and another way for one value.
            if form.width == 1 and any(map(_ESTIMATED.fullmatch, self.calls.builtins[kernel.name])):
                raise Refusal("it calls a function whose last bits depend on how it is vectorised")
            if form.width > 1 and self.why_not_on_gpus:
                raise Refusal(self.why_not_on_gpus)
            # A GPU's compiler fuses a product into a sum or not by the code around them. Out of
            # line, a work-item is compiled as it is in its own kernel.
            name = f"{NEVER_INLINED * (form.width > 1)}dg_main"
            self._functions[form] = (
                group_function(unit, kernel, name, form.width)
                if self.by_groups
                else item_functions(unit, kernel, name, form.width == 1)
            )
        return self._functions[form]

    def slowdown(self, form: Form) -> int:
        """Returns how many times as long its `work` takes as that of a plain, vectorised kernel."""
        if form.width > 1:
            return 1
        if self.functions(form).fast is None or self._gains_from_lockstep:
            return form.scalar
        return min(_LOOPING, form.scalar) if self.work.has_loops else 1

    @cached_property
    def _gains_from_lockstep(self) -> bool:
        return in_lockstep(self.kernel, Usage(self.kernel), self.calls) is not None


def piece_of(function: FunctionCore) -> Piece:
    """Raises `Refusal`, with the reason, for a kernel that cannot be merged."""
    found = function.derive(_piece_or_reason)
    if isinstance(found, str):
        raise Refusal(found)
    return found


def _piece_or_reason(function: FunctionCore) -> Piece | str:
    if (read := kernel_ir(function)) is None:
        return "its kernel came as a binary, or from a source that devgraph cannot read"
    words = tuple(w for w in compiler_options(read.source) if not _HARMLESS.fullmatch(w))
    options = Options(words, read.unit.contract)
    piece = Piece(read.unit, options)
    called = piece.calls.builtins[read.kernel.name]
    for names, why in _NEVER:
        if not called.isdisjoint(names):
            return why
    if "assert" in called and read.source.language == "cuda":
        return "it has an assert, which a merged kernel would lose"
    if piece.calls.spins(read.kernel.body) and _waits_for_others(piece):
        return "it may wait for other work-items, in a loop with an atomic or a volatile read"
    nodes = list(ir.walk(*read.unit.functions.values()))
    has_constants = read.unit.constants or any(isinstance(node, ir.String) for node in nodes)
    if "constant" in piece.spaces and has_constants:
        return "it has both __constant parameters and __constant variables or strings"
    if any(map(_may_lack_its_axis, nodes)):
        return "it asks for a size along an axis that is not plainly 0, 1 or 2"
    if _has_scoped_pragma(read.tokens):
        return "its program has a floating-point pragma that does not hold throughout"
    if options.is_loose and leaves_a_choice(read.unit):
        return "its options let the compiler reorder its floating-point work"
    piece.why_not_on_gpus = _why_not_on_gpus(read, piece, options, nodes)
    return piece


def _may_lack_its_axis(node: ir.Node) -> bool:
    """Drivers disagree about the size along a fourth axis."""
    is_size = isinstance(node, ir.Builtin) and node.name in LAUNCH_QUERIES
    return is_size and all(query_axis(node, name) not in range(3) for name in LAUNCH_QUERIES)


def _why_not_on_gpus(read: KernelIr, piece: Piece, options: Options, nodes: list[ir.Node]) -> str:
    if read.source.language == "cuda":
        for name in sorted(_READ_AS.keys() & {token.text for token in read.tokens}):
            if _READ_AS[name] in piece.calls.builtins[read.kernel.name]:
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
    if (restricts or piece.by_groups) and hides_a_product(read.unit, read.kernel, piece.by_groups):
        return "it stores a product that might be fused into a later sum only in its own kernel"
    return ""


def _waits_for_others(piece: Piece) -> bool:
    nests = piece.footprints.nests
    return nests is None or any(not n.is_counted and piece.calls.spins(n.loop) for n in nests)


def _has_scoped_pragma(tokens: Iterable[Token]) -> bool:
    """The IR knows only of `FP_CONTRACT OFF`, and takes it to hold for the whole program."""
    begun, previous = False, ""
    for token in tokens:
        matters = token.kind == "pragma" and _FLOAT_PRAGMA.match(token.text)
        if matters and (begun or token.text.split()[-2:] != ["FP_CONTRACT", "OFF"]):
            return True
        begun, previous = begun or (previous, token.text) == (")", "{"), token.text
    return False


@cache
def copy_piece(word: int) -> Piece:
    """Returns the kernel that copies words of that many bytes."""
    of = _WORDS[word]
    return _own_piece("copy", f"global {of} *dest, global const {of} *src", "dest[i] = src[i];")


@cache
def fill_piece(word: int, period: int) -> Piece:
    """Returns the kernel that stores a pattern of `period` bytes, as words of `word` bytes."""
    of, count = _WORDS[word], period // word
    stores = "".join(f"dest[i * {count} + {at}] = value.at[{at}];" for at in range(count))
    head = f"struct pattern {{ {of} at[{count}]; }};"
    return _own_piece("fill", f"global {of} *dest, struct pattern value", stores, head)


def _own_piece(name: str, params: str, work: str, head: str = "") -> Piece:
    text = f"{head} kernel void {name}({params}) {{ size_t i = get_global_id(0); {work} }}\n"
    return Piece(read_unit(Source(text, name=f"<{name}>")), None)


def most_arguments(info: DeviceInfo) -> int:
    """Returns how many pointers a merged kernel can take, with as many words."""
    return min(48, (info.max_param_bytes - 24) // 16)


def compile_merged(
    device: PublicDevice,
    form: Form,
    pieces: Mapping[Piece, bool],
    options: Options,
    needed: Iterable[int],
) -> tuple[KernelInfo, Lease, int, int]:
    """Returns the kernel, what keeps it loaded, and its number of pointers and of words.

    Each piece comes with whether all its launches are along x alone.
    """
    if "llvmpipe" in device._core.info.description:
        raise LimitError("Mesa's llvmpipe silently ends a work-item's loops after 65,535 rounds")
    # With few sizes to choose from, more graphs find their kernel in a cache.
    most = most_arguments(device._core.info)
    pointers, words = (min(4 ** math.ceil(math.log(max(count, 2), 4)), most) for count in needed)
    kernels = [(piece.functions(form), is_flat) for piece, is_flat in pieces.items()]
    text = write_merged(kernels, form.width, pointers, words)
    return *_compiled(device, text, options.words), pointers, words


@lru_cache(maxsize=32)
def _compiled(device: PublicDevice, text: str, words: tuple[str, ...]) -> tuple[KernelInfo, Lease]:
    core, source = device._core, Source(text, name="<merged kernel>", options=words)
    module = modules.compile_module(core.family, core.queue.driver, source)
    return module.kernels[NAME], Lease(core.queue, module.close)
