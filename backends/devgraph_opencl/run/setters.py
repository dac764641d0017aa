"""Functions that write one value to many nodes, with Python work only for each kind of site.

A driver copies a kernel's arguments when it is queued, so a write never reaches an earlier launch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from devgraph.backend import SKIP, Dims, Setter, Site, Tape, UpdateRefused, address_of, scatterer
from devgraph_opencl import api
from devgraph_opencl.run import fills
from devgraph_opencl.run.commands import Commands
from devgraph_opencl.run.functions import DIMS_BYTES, OpenCLFunction, local_size, pack_dims
from devgraph_opencl.run.memory import is_pinned

# A row, and a position among its kernel's bufs or vals.
Place = tuple[int, int]


class _Writer(NamedTuple):
    """A way to write a value. One setter, `make(commands, places, *extra)`, serves its places."""

    make: Callable[..., Setter]
    extra: tuple[int, ...] = ()


def make_setter(commands: Commands, sites: Sequence[Site]) -> Setter:
    groups: dict[_Writer, list[Place]] = defaultdict(list)
    for node, field, position in sites:
        rows = commands.rows(node)
        for row in rows:
            if node in commands.periods:
                key, place = _fill_site(commands, node, row, field, position)
            elif isinstance(kind := commands.kinds[row], OpenCLFunction):
                key, place = _kernel_site(kind, field, position), position
            elif field == "val":
                key, place = _Writer(_copy_size, (kind,)), 0
            else:
                key, place = _Writer(_copy_end, (kind, position == 0, len(rows) == 2)), 0
            groups[key].append((row, place))
    setters: list[Setter] = [
        make(commands, places, *extra) for (make, extra), places in groups.items()
    ]
    if len(setters) == 1:
        return setters[0]

    def set_all(value: object) -> None:
        for setter in setters:
            setter(value)

    return set_all


def _kernel_site(function: OpenCLFunction, field: str, position: int) -> _Writer:
    if field != "val":
        return _Writer(_dims if field == "dims" else _buffer)
    param = function.params[function.val_args[position]]
    return _Writer(_local) if param.kind == "local" else _Writer(_value, (param.size,))


def _fill_site(
    commands: Commands, node: int, row: int, field: str, position: int
) -> tuple[_Writer, int]:
    period = commands.periods[node]
    if commands.kinds[row] == api.FILL:
        make = _fill_dest if field == "buf" else _fill_repeats if position else _fill_pattern
        return _Writer(make, (period,)), 0
    if field == "buf":
        return _Writer(_buffer), 0
    if position:
        return _Writer(_kernel_repeats), fills.REPEATS_VAL
    start = (row - commands.first[node]) * fills.PIECE_BYTES
    return _Writer(_kernel_piece, (period, start)), fills.PIECE_VAL


def _function(commands: Commands, row: int) -> OpenCLFunction:
    function = commands.kinds[row]
    assert isinstance(function, OpenCLFunction)
    return function


def _arguments(commands: Commands, places: list[Place], position: int) -> Callable[[int], None]:
    return scatterer(commands.tape.argument_address(row, position) for row, _ in places)


def _functions(commands: Commands, places: list[Place]) -> Callable[[int], None]:
    return scatterer(commands.tape.function_address(row) for row, _ in places)


def _value_calls(commands: Commands, places: list[Place], size: int, argument: int) -> Tape:
    tape = Tape(len(places))
    for at, (row, position) in enumerate(places):
        index = _function(commands, row).val_args[position]
        tape.set(at, api.SET_ARG, commands.kernels[row], index, size, argument)
    return tape


def _value(commands: Commands, places: list[Place], size: int) -> Setter:
    argument = memoryview(bytearray(size))
    run = _value_calls(commands, places, size, address_of(argument)).runner()

    def set_value(value: bytes) -> None:
        argument[:] = value
        if failed := run():
            raise api.tape_failure(failed, "clSetKernelArg")

    return set_value


def _local(commands: Commands, places: list[Place]) -> Setter:
    tape = _value_calls(commands, places, 0, 0)
    set_sizes = scatterer(tape.argument_address(at, 2) for at in range(len(tape)))
    run = tape.runner()

    def set_local(nbytes: int) -> None:
        set_sizes(local_size(nbytes))
        if failed := run():
            raise api.tape_failure(failed, "clSetKernelArg")

    return set_local


def _buffer(commands: Commands, places: list[Place]) -> Setter:
    argument = memoryview(bytearray(8)).cast("Q")
    tape = Tape(2 * len(places))
    for at, (row, position) in enumerate(places):
        function, kernel = _function(commands, row), commands.kernels[row]
        tape.set(2 * at, api.SET_ARG, kernel, function.buf_args[position], 8, address_of(argument))
        offsets = 8 * len(function.buf_args), commands.states[row] + DIMS_BYTES
        tape.set(2 * at + 1, api.SET_ARG, kernel, len(function.params), *offsets)
    set_offsets = scatterer(
        commands.states[row] + DIMS_BYTES + 8 * position for row, position in places
    )
    run, locate = tape.runner(), commands.memory.locate

    def set_buffer(address: int) -> None:
        argument[0], offset = locate(address)
        set_offsets(offset)
        if failed := run():
            raise api.tape_failure(failed, "clSetKernelArg")

    return set_buffer


def _dims(commands: Commands, places: list[Place]) -> Setter:
    set_sizes = scatterer(commands.states[row] for row, _ in places)
    set_functions = _functions(commands, places)

    def set_dims(dims: tuple[Dims, Dims]) -> None:
        grid, block = dims
        set_sizes(pack_dims(grid, block))
        set_functions(SKIP if 0 in grid else api.LAUNCH)

    return set_dims


def _size(commands: Commands, places: list[Place], call: int, position: int, unit: int) -> Setter:
    set_sizes, set_functions = _arguments(commands, places, position), _functions(commands, places)

    def set_size(count: int) -> None:
        set_sizes(count * unit)
        set_functions(call if count else SKIP)

    return set_size


def _copy_size(commands: Commands, places: list[Place], call: int) -> Setter:
    return _size(commands, places, call, 5 if call == api.COPY else 4, 1)


def _copy_end(
    commands: Commands, places: list[Place], call: int, is_dest: bool, is_staged: bool
) -> Setter:
    on_host = call == (api.READ if is_dest else api.WRITE)
    on_device = is_dest if is_staged else not on_host
    pinned = on_host or is_staged
    mem, offset = (2, 4) if call == api.COPY and is_dest else (1, 3)
    set_mems, set_offsets = _arguments(commands, places, mem), _arguments(commands, places, offset)
    set_pointers = _arguments(commands, places, 5)

    def set_end(address: int) -> None:
        if address and is_pinned(address) != pinned:
            raise UpdateRefused("a copy changed between pinned and device memory")
        if on_host:
            set_pointers(address)
        if on_device:
            mem, offset = commands.memory.staging(address)
            set_mems(mem)
            set_offsets(offset)

    return set_end


def _fill_dest(commands: Commands, places: list[Place], period: int) -> Setter:
    set_mems, set_offsets = _arguments(commands, places, 1), _arguments(commands, places, 4)

    def set_dest(address: int) -> None:
        if not fills.is_native(address, period):
            raise UpdateRefused("a memset moved to an address that its pattern does not divide")
        mem, offset = commands.memory.locate(address)
        set_mems(mem)
        set_offsets(offset)

    return set_dest


def _fill_repeats(commands: Commands, places: list[Place], period: int) -> Setter:
    return _size(commands, places, api.FILL, 5, period)


def _of_period(pattern: bytes, period: int) -> bytes:
    if len(pattern) != period:
        raise UpdateRefused("a memset's pattern changed its length")
    return pattern


def _fill_pattern(commands: Commands, places: list[Place], period: int) -> Setter:
    set_patterns = scatterer(commands.states[row] for row, _ in places)
    return lambda pattern: set_patterns(_of_period(pattern, period))


def _kernel_repeats(commands: Commands, places: list[Place]) -> Setter:
    set_value = _value(commands, places, 8)
    return lambda repeats: set_value(fills.pack_count(repeats))


def _kernel_piece(commands: Commands, places: list[Place], period: int, start: int) -> Setter:
    set_value = _value(commands, places, fills.PIECE_BYTES)
    return lambda pattern: set_value(fills.piece(_of_period(pattern, period), start))
