"""Times each form of merged launch on a GPU beside the unmerged graph, whose bits it must leave.

tests/hardware/run starts this.
"""

from functools import partial

import devgraph as dg
from tests.benchmarks import merged_cases as cases
from tests.benchmarks.merging import checked_pair, compare, heading
from tests.drivers import control


def main():
    gpu, rehearsal = dg.device("cuda"), control.active()
    nodes = 16 if rehearsal else 256
    forms = {
        "one work-group, saxpys": partial(cases.saxpys, nodes=nodes),
        "one work-group, stencils": partial(cases.stencils, nodes=nodes),
        "tiles": partial(cases.saxpys, n=1 << (16 if rehearsal else 20), nodes=nodes),
        "side by side": partial(cases.saxpys, nodes=nodes, outputs=nodes),
        "a loop": partial(cases.countdown, passes=nodes),
    }
    if not rehearsal:
        heading("Merged launches")
    for title, case in forms.items():
        plain, merged = checked_pair(gpu, case)
        assert merged.graph.stats.dispatches < plain.graph.stats.dispatches, f"{title}: not merged"
        if rehearsal:
            print(f"{title}: the same bits. Times on the stand-in mean nothing and are left out.")
        else:
            compare(title, plain, merged)


if __name__ == "__main__":
    main()
