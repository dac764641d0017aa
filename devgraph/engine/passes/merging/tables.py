"""Gets the merged kernels for some runs, and writes the tables that `write/merged.py` describes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from devgraph.backend import UnsupportedError
from devgraph.engine.passes.merging.arguments import Argument
from devgraph.engine.passes.merging.runs import MAX_PIECES, Run
from devgraph.engine.passes.merging.steps import Step
from devgraph.runtime import Device
from devgraph.runtime.merge_rules import Options
from devgraph.runtime.merging import Form, Piece, compile_merged
from devgraph.runtime.modules import Code
from devgraph.runtime.rewriting import REFUSALS


class Merged(NamedTuple):
    """A compiled kernel, with its number for each piece and its count of pointers and of words."""

    handle: Any
    numbers: dict[Piece, int]
    pointers: int
    words: int


class Kernels:
    """Runs with equal options share a kernel, since a compile costs much more than a case in it."""

    def __init__(self, device: Device, form: Form) -> None:
        self._device, self._form = device, form
        self._made: dict[int, Merged | str] = {}
        self.programs: list[Code] = []

    def compile(self, runs: Sequence[Run]) -> None:
        waiting: dict[Options | None, tuple[dict[Piece, None], list[Run]]] = {}
        usual = next((run.options for run in runs if run.options), None)
        for run in runs:
            options = run.options or usual
            own = dict.fromkeys(step.shape.piece for step in run.steps.values())
            if options in waiting and len(waiting[options][0] | own) > MAX_PIECES:
                self._compile(options, *waiting.pop(options))
            pieces, sharers = waiting.setdefault(options, ({}, []))
            pieces |= own
            sharers.append(run)
        for options, (pieces, sharers) in waiting.items():
            self._compile(options, pieces, sharers)

    def _compile(self, options: Options | None, wanted: Iterable[Piece], runs: list[Run]) -> None:
        shapes = {step.shape for run in runs for step in run.steps.values()}
        deep = {shape.piece for shape in shapes if shape.most[1:] != (1, 1)}
        pieces = {piece: piece not in deep for piece in sorted(wanted, key=attrgetter("name"))}
        counts = [Counter(argument.field for argument in run.arguments) for run in runs]
        needed = [max(count[field] for count in counts) for field in ("buf", "val")]
        made: Merged | str
        try:
            if "opencl" not in self._device.languages:
                raise UnsupportedError(f"{self._device.name} does not take OpenCL C")
            info, code, pointers, words = compile_merged(
                self._device, self._form, pieces, options or Options(), needed
            )
        except REFUSALS as error:
            made = f"the merged kernel does not compile: {error}"
        else:
            self.programs.append(code)
            made = Merged(info.handle, {p: n for n, p in enumerate(pieces, 1)}, pointers, words)
            limits, width = self._device._core.info, self._form.width
            if min(info.max_block, limits.max_block[0]) < width:
                made = f"the device cannot run the merged kernel in groups of {width}"
            elif info.local_bytes > limits.max_local_bytes:
                made = "the device has too little local memory for the merged kernel"
        self._made.update(dict.fromkeys(map(id, runs), made))

    def refusal(self, run: Run) -> str | None:
        made = self._made[id(run)]
        return made if isinstance(made, str) else None

    def of(self, run: Run) -> Merged:
        made = self._made[id(run)]
        assert isinstance(made, Merged)
        return made


def argument_numbers(run: Run) -> dict[Argument, int]:
    """Numbers the pointers from 0, and the words from 0."""
    by_field = ([a for a in run.arguments if a.field == field] for field in ("buf", "val"))
    return {argument: number for some in by_field for number, argument in enumerate(some)}


def write_table(
    run: Run,
    strands: Sequence[Sequence[int]],
    pieces: Mapping[Piece, int],
    numbers: Mapping[Argument, int],
    flag_bytes: int,
    width: int,
) -> list[int]:
    cuts = dict(zip(run.steps, run.tiling.cuts, strict=True)) if run.tiling else {}

    @lru_cache(maxsize=256)
    def row(step: Step, cut: tuple[int, int]) -> list[int]:
        words = [pieces[step.shape.piece], 1, *cut, *step.shape.block]
        for argument, constant in step.entries:
            words += numbers[argument] + (argument.field == "val") if argument else 0, constant
        return words

    # Equal rows become one that runs many times. A compiler can then see one time follow another.
    repeats = width == 1 and not (run.options and run.options.is_loose)
    table = [flag_bytes] + [0] * len(strands)
    for strand, indices in enumerate(strands, 1):
        table[strand] = len(table)
        rows = (row(run.steps[index], cuts.get(index, (0, 0))) for index in indices)
        for (number, _, *rest), equal in groupby(rows):
            times = len(list(equal))
            table += (number, times, *rest) if repeats else (number, 1, *rest) * times
        table.append(0)
    return table
