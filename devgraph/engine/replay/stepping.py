"""Running a graph one node at a time, to find a fault or to time each node."""

from __future__ import annotations

import time

from devgraph.backend import Empty, Error
from devgraph.engine.passes.lowering import lower
from devgraph.engine.replay.fallbacks import EagerStep
from devgraph.engine.replay.instance import Instance
from devgraph.runtime.arguments import within


def step_through(instance: Instance) -> list[float]:
    """Waits for each node in recorded order, so that an error names it. Returns their seconds.

    The time is the device's where it has a timer, and the host's elsewhere.
    """
    block, queue = instance.recording.block, instance.recording.device._core.queue
    driver = queue.driver
    nodes, site_map = lower(block, instance.schedule, instance.values, keep_zero_sized=False)
    queue.synchronize()
    seconds = []
    for index, op in enumerate(block):
        node = nodes[site_map.places[index]]
        if type(node) is Empty:
            seconds.append(0.0)
            continue
        step = EagerStep(driver, None, node)
        try:
            start, began = driver.fence(), time.perf_counter()
            step.launch(False)
            end = driver.fence()
            end.wait()
            host = time.perf_counter() - began
            measured = end.seconds_since(start)
        except Error as error:
            within(op.label(index), error)
            raise
        seconds.append(host if measured is None else measured)
    return seconds
