"""A tape as one graph on a device."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from devgraph.builder import GraphBuilder, apply
from devgraph.lazy import codegen
from devgraph.lazy.cache import Cache
from devgraph.lazy.codegen import Launch, Plan, Target
from devgraph.lazy.custom_calls import Argument, CustomCall
from devgraph.lazy.dtypes import FLOAT32
from devgraph.lazy.storage import Storage
from devgraph.lazy.tape import Input, Literal, Parameter, Sibling, Tape, Use
from devgraph.runtime import Buffer, Device, Program

_FLOAT32_OVERFLOW = float.fromhex("0x1.ffffffp127")
_SMALL_BYTES = 1 << 16

_programs: Cache[Program] = Cache(max_entries=256, max_weight=16 << 20)


def _narrowed(value: float) -> float:
    """As in NumPy, a float too large for float32 becomes infinity. The builder would refuse it."""
    return math.copysign(math.inf, value) if abs(value) >= _FLOAT32_OVERFLOW else value


def _compile(device: Device, tape: Tape, fuse: bool) -> tuple[Plan, Program | None]:
    target = Target.of(device)
    while True:
        plan = codegen.generate(tape, target, fuse)
        if not (source := plan.source):
            return plan, None
        program = _programs.get((device, source))
        if program is None:
            program = device.compile(source)
            _programs.put((device, source), program, len(source))
        # Only the compiled kernel tells how many work-items its registers allow.
        launches = (work for work in plan.work if isinstance(work, Launch))
        if target.group == 1 or all(w.block <= program[w.kernel].max_block for w in launches):
            return plan, program
        target = target._replace(group=target.group // 2)


class Executable:
    """Compiles and records `tape`. `slots` has a Buffer or a number for each of its sources.

    The first `variable` slots become the graph's parameters, and the others stay as they are.
    """

    def __init__(
        self, device: Device, tape: Tape, slots: Sequence[Any], variable: int, fuse: bool = True
    ) -> None:
        self.device = device
        plan, program = _compile(device, tape, fuse)
        self.source = plan.source
        recorder = _Recorder(device, plan, slots, variable)
        self.outputs: list[tuple[str, deque[Buffer], int, Any]] = []
        """The parameter, the spare buffers, the size and the dtype of each distinct output."""
        places = {value: place for place, value in enumerate(dict.fromkeys(tape.outputs))}
        self.places = [places[value] for value in tape.outputs]
        for value, place in places.items():
            size, dtype = plan.types[value].size, plan.types[value].dtype
            first = device.empty(size, dtype)
            pool = deque([first], maxlen=4 if first.nbytes <= _SMALL_BYTES else 1)
            recorder.bound[value] = recorder.builder.param(f"out{place}", first)
            self.outputs.append((f"out{place}", pool, size, dtype))
        for work in plan.work:
            if isinstance(work, Launch):
                assert program is not None
                args = [*map(recorder.argument, work.values), *work.constants]
                kernel = program[work.kernel]
                recorder.builder.add_kernel(kernel, *args, grid=work.grid, block=work.block)
            else:
                recorder.custom_call(work)
        self.graph = recorder.builder.build()
        self.inputs = [(f"in{slot}", slot) for slot in recorder.params]
        held = [value for value in slots if isinstance(value, Buffer)]
        held += [pool[0] for _, pool, _, _ in self.outputs]
        self.nbytes: int = self.graph.stats.scratch_bytes + sum(each.nbytes for each in held)
        """About how much memory the graph keeps alive between runs."""

    def run(self, slots: Sequence[Any]) -> list[Storage]:
        """Replay without waiting. Returns the storage of each of the tape's outputs."""
        values = {name: slots[slot] for name, slot in self.inputs}
        results = []
        for name, pool, size, dtype in self.outputs:
            try:
                buffer = pool.pop()
            except IndexError:
                buffer = self.device.empty(size, dtype)
            values[name] = buffer
            results.append(Storage(buffer, pool))
        self.graph.replay(**values)
        return [results[place] for place in self.places]


class _Recorder:
    """Gives each value of a plan its parameter or scratch buffer, on first use."""

    def __init__(self, device: Device, plan: Plan, slots: Sequence[Any], variable: int) -> None:
        self.builder = GraphBuilder(device)
        self.plan = plan
        self.slots = slots
        self.variable = variable
        self.params: dict[int, Any] = {}
        self.bound: dict[int, Any] = {}

    def argument(self, value: int) -> Any:
        if value not in self.bound:
            self.bound[value] = self._bind(value)
        return self.bound[value]

    def _bind(self, value: int) -> Any:
        steps, type = self.plan.tape.steps, self.plan.types[value]
        match steps[value].primitive if value < len(steps) else None:
            case Parameter(slot) if type.dtype == FLOAT32:
                return apply(_narrowed, self._slot(slot))
            case Input(slot) | Parameter(slot):
                return self._slot(slot)
            case Literal(bits):
                return np.frombuffer(bits, type.dtype).item()
            case _:
                return self.builder.scratch(type.size, type.dtype)

    def _slot(self, slot: int) -> Any:
        if slot >= self.variable:
            return self.slots[slot]
        if slot not in self.params:
            self.params[slot] = self.builder.param(f"in{slot}", self.slots[slot])
        return self.params[slot]

    def custom_call(self, value: int) -> None:
        steps = self.plan.tape.steps
        call, end = steps[value].primitive, value + 1
        assert isinstance(call, CustomCall)
        while end < len(steps) and isinstance(steps[end].primitive, Sibling):
            end += 1
        uses = [*steps[value].inputs, *map(self.plan.dense, range(value, end))]
        call.function.record(self.builder, *map(self._custom_argument, uses))

    def _custom_argument(self, use: Use) -> Any:
        bound = self.argument(use.value)
        if isinstance(self.plan.tape.steps[use.value].primitive, Parameter | Literal):
            return bound
        return Argument(bound, use.shape, use.dtype, use.layout.size)
