"""The stencil of stencil_devices.py over MPI ranks, which may be on different machines.

Run it as `mpiexec -n 2 python stencil_mpi.py`. It needs mpi4py. $DEVGRAPH_DEVICE picks the device.
"""

import numpy as np
from mpi4py import MPI
from stencil_devices import HALO, ROUNDS, Strip, check, make_plate

import devgraph as dg


def main():
    world, dev = MPI.COMM_WORLD, dg.device()
    strip = Strip(dev, make_plate(), world.rank, world.size)
    sides = [
        (world.rank - 1, strip.owned[:HALO], strip.upper_halo),
        (world.rank + 1, strip.owned[-HALO:], strip.lower_halo),
    ]
    links = [
        (rank, edge, halo, dev.pinned(edge.shape, edge.dtype))
        for rank, edge, halo in sides
        if 0 <= rank < world.size
    ]

    # One graph a round: take in the halos, take the steps, and hand out the new edges.
    b = dg.GraphBuilder(dev)
    for _, _, halo, message in links:
        dev.copy(message, halo)
        b.add_copy(halo, message)
    b.add_graph(strip.graph)
    for _, edge, _, message in links:
        b.add_copy(message, edge)
    graph = b.build()

    for _ in range(ROUNDS):
        graph.replay(wait=True)
        for rank, _, _, message in links:
            world.Sendrecv_replace(np.asarray(message), rank, source=rank)

    parts = world.gather(strip.owned.numpy())
    if world.rank == 0:
        check(np.concatenate(parts))
        print(f"{ROUNDS * HALO} steps on {world.size} ranks of {dev.name}; the results match NumPy")


if __name__ == "__main__":
    main()
