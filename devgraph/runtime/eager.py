"""Eager launches and fills."""

from __future__ import annotations

import os

from devgraph import backend
from devgraph.backend import Error, LaunchOptions
from devgraph.runtime import arguments, launch, sizing
from devgraph.runtime.arguments import ReadOnly, within
from devgraph.runtime.function import FunctionCore
from devgraph.runtime.queue import Queue
from devgraph.runtime.scalars import element_packer
from devgraph.runtime.specializations import assumed_address


def debug_mode() -> str:
    """Returns "check", "steps" or "", as `$DEVGRAPH_DEBUG` asks."""
    asked = os.environ.get("DEVGRAPH_DEBUG", "").lower()
    return asked if asked == "check" else "steps" * (asked in ("1", "true", "yes", "on"))


def kernel_record(
    function: FunctionCore,
    args: tuple[object, ...],
    grid: object,
    block: object,
    size: object,
    options: LaunchOptions,
) -> backend.Kernel:
    """Checks and lowers a launch. The caller holds the queue's lock, so no buffer can close."""
    if function.spreads_tuples:
        args = launch.flattened(args)
    function.check_count(len(args))
    queue = function.queue
    bufs: list[int] = []
    vals: list[bytes | int] = []
    sizes = []
    try:
        for place, dtypes, align, _, item_bytes, assumed in function.pointers:
            value = args[place]
            if value is None:
                bufs.append(0)
                continue
            if type(value) is ReadOnly:
                value = value.buffer
            buffer = arguments.check_buffer(value, queue)._core
            if buffer.memory.pinned:
                raise arguments.pinned_error()
            arguments.check_dtype(dtypes, buffer.dtype)
            if item_bytes:
                function.check_items(place, buffer.dtype, buffer.shape)
            if assumed:
                bufs.append(assumed_address(assumed, buffer.span))
            else:
                bufs.append(arguments.aligned_address(align, buffer.span))
        for place, pack in function.values:
            if pack is None:
                sizes.append(arguments.local_bytes(arguments.local_size(args[place])))
                vals.append(sizes[-1])
            else:
                vals.append(pack(args[place]))
    except Error as error:
        raise within(function.argument(place), error) from None
    if function.may_exceed_local or options.shared_bytes:
        fixed = function.info.local_bytes + options.shared_bytes
        limit = function.max_local_bytes
        launch.check_local_total(limit, fixed, function.local_aligns, *sizes)
    handle, blocks = function.info.handle, launch.three(block, "block")
    if size is None:
        limits = function.dim_limits(options)
        groups, items = launch.launch_dims(limits, *launch.three(grid, "grid"), *blocks)
    else:
        how, entries = sizing.sizing_of(function), launch.three(size, "size")
        limits = how.limits(function, options)
        blocks = how.block(limits, entries) if block is None else blocks
        groups, items = sizing.sized_dims(limits, how.why_not, *entries, *blocks)
        if how.masked:
            vals += (*how.shared_vals(options), *map(sizing.packed_size, entries))
            handle, options = how.masked.info.handle, how.options(options)
    if function.specialization:
        options = function.specialization.complete(options)
    return backend.Kernel(handle, groups, items, tuple(bufs), tuple(vals), (), options)


def fill(queue: Queue, dest: object, value: object) -> None:
    with queue.lock:
        queue.check()
        buffer = arguments.check_buffer(dest, queue)._core
        if buffer.memory.pinned:
            raise arguments.pinned_error()
        pattern = element_packer(buffer.dtype)(value)
        address, nbytes, _, _ = buffer.span
        if nbytes:
            queue.driver.fill(address, pattern, nbytes // buffer.dtype.itemsize)
