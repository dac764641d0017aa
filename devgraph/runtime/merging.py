"""What merging needs to know of a device and of a kernel, and compiling the merged kernels.

This module loads the compiler, so import it only where it is needed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from devgraph.backend import DeviceInfo, KernelInfo, LimitError, Source
from devgraph.compiler import ir
from devgraph.compiler.analyses.calls import CallGraph
from devgraph.compiler.analyses.footprints import find_footprints
from devgraph.compiler.analyses.interfaces import alignment, shared_variables
from devgraph.compiler.analyses.usage import Usage
from devgraph.compiler.analyses.work import Work
from devgraph.compiler.ir.builtins import (
    BARRIERS,
    NEVER_INLINED,
)
from devgraph.compiler.ir.types import Refusal
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.rewrites.global_ids import with_global_ids
from devgraph.compiler.rewrites.groups import MAX_GROUP, group_function
from devgraph.compiler.rewrites.items import Functions, item_functions
from devgraph.compiler.rewrites.lockstep import in_lockstep
from devgraph.compiler.write.merged import NAME, write_merged
from devgraph.runtime import merge_rules, modules
from devgraph.runtime.buffer_core import PublicDevice
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.merge_rules import Options
from devgraph.runtime.rewriting import kernel_ir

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


class Piece:
    """One kernel, as the steps of merged kernels use it.

    Attributes:
        name: Puts pieces in an order that does not depend on the graph.
        options: None for a fill or a copy, which can join any others.
        by_groups: Whether it has barriers or `__local` memory, and so runs a group at a time.
        locals: The size and alignment of each `__local` variable.
        why_not_on_cpus, why_not_on_gpus: Why a compiler there might give it other bits as a step.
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
        self.why_not_on_cpus = self.why_not_on_gpus = ""
        self._functions: dict[Form, Functions] = {}

    def functions(self, form: Form) -> Functions:
        """Raises `Refusal` if it cannot be a step in this form."""
        if form not in self._functions:
            unit, kernel = self.unit, self.kernel
            if why := self.why_not_on_gpus if form.width > 1 else self.why_not_on_cpus:
                raise Refusal(why)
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
    piece = Piece(read.unit, merge_rules.options_of(read))
    piece.why_not_on_cpus = merge_rules.why_not_on_cpus(read, piece.calls)
    piece.why_not_on_gpus = merge_rules.why_not_on_gpus(read, piece.calls, piece.by_groups)
    return merge_rules.why_never(read, piece.calls, piece.footprints) or piece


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
) -> tuple[KernelInfo, modules.Code, int, int]:
    """Returns the kernel, its program, and its number of pointers and of words.

    Each piece comes with whether all its launches are along x alone.
    """
    if "llvmpipe" in device._core.info.description:
        raise LimitError("Mesa's llvmpipe silently ends a work-item's loops after 65,535 rounds")
    # With few sizes to choose from, more graphs find their kernel in a cache.
    most = most_arguments(device._core.info)
    pointers, words = (min(4 ** math.ceil(math.log(max(count, 2), 4)), most) for count in needed)
    kernels = [(piece.functions(form), is_flat) for piece, is_flat in pieces.items()]
    text = write_merged(kernels, form.width, pointers, words)
    code = _compiled(device, text, options.words)
    return code.module.kernels[NAME], code, pointers, words


@lru_cache(maxsize=32)
def _compiled(device: PublicDevice, text: str, words: tuple[str, ...]) -> modules.Code:
    return modules.compile_code(device, Source(text, name="<merged kernel>", options=words))
