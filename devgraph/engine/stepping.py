"""Running a graph one node at a time, to find a fault or to time each node."""

from __future__ import annotations

import time

from devgraph.backend import Error, is_zero_sized
from devgraph.engine.batching import run_eagerly
from devgraph.engine.executable import Executable
from devgraph.runtime.arguments import within


def step_through(executable: Executable) -> list[float]:
    """Waits for each node in recorded order, so that an error names it. Returns their seconds.

    The time is the device's where it has a timer, and the host's elsewhere.
    """
    queue = executable.plan.device._queue
    driver = queue.driver
    queue.synchronize()
    seconds = []
    for index, op in enumerate(executable.plan.ops):
        node = op.lower(executable.values, ())
        if op.kind == "empty" or is_zero_sized(node):
            seconds.append(0.0)
            continue
        try:
            start, began = driver.fence(), time.perf_counter()
            run_eagerly(driver, node)
            end = driver.fence()
            end.wait()
            host = time.perf_counter() - began
            measured = end.seconds_since(start)
        except Error as error:
            within(op.label(index), error)
            raise
        seconds.append(host if measured is None else measured)
    return seconds
