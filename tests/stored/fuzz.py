"""Loads seeded variations of a stored graph, with little memory to spare: fuzz PATH ROUNDS.

A *damaged* file must get a `FormatError`, unless only a part with no meaning has changed, such as a
member's date. A *forged* one has odd steps under right checksums, and may get any `dg.Error`.
"""

import json
import random
import resource
import sys
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

import devgraph as dg
from tests.stored import forging

SPARE_BYTES = 256 << 20
ODD = [None, True, -1, 0, 1, 3, 2**31, 2**64, 10**400, 0.5, "", "*", "O", [], {}, [2**40] * 3]
ODD += [{"use": n} for n in (-1, 0, 3, 8, 12, 10**6)] + [{"int": "f" * 10_000}, [[[[[]]]]]]


def original(cpu):
    """Has every kind of step but those of kernels, which a forgery would have to compile."""
    b, table = dg.GraphBuilder(cpu), cpu.asarray(np.arange(12, dtype=np.int32).reshape(4, 3))
    x, n, kept = b.param("x", table[1:]), b.param("n", 1), b.scratch(3, np.int32)
    b.param("pair", np.zeros((), [("a", "f4", 2), ("b", "i1")])[()])

    def body(b):
        b.add_copy(row := b.scratch(3, np.int32), x[n])
        b.add_if(n > 0, lambda b: b.add_copy(kept, row), lambda b: b.add_empty())

    first = b.add_memset(table[n][:1], n * n + x.size)
    b.add_while(table[0][1:2], body, 2, deps=[first], name="loop")
    b.add_repeat(n, lambda b: b.add_copy(cpu.pinned(3, np.int32), kept))
    b.add_output(kept)
    return b.build()


def damage(rng, path, whole):
    data, at = bytearray(whole), rng.randrange(len(whole))
    match rng.randrange(6):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + rng.randint(1, 40)]
        case 2:
            data.insert(rng.choice([0, at, len(data)]), rng.randrange(256))
        case 3:
            data[at] ^= 1 << rng.randrange(8)
        case 4:  # The sizes and the offsets are in the list of members, at the end.
            at = len(data) - rng.randint(4, 400)
            data[at : at + 4] = rng.choice([b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f"])
        case 5:  # As another program would zip it again after an edit.
            members = forging.members_of(path)
            name = rng.choice(sorted(members.keys() - {"manifest.json"}))
            return forging.write(path, members | {name: members[name][1:] + b"?"})
    path.write_bytes(data)


def forge(rng, path):
    def change(steps):
        holder, key = steps, rng.randrange(len(steps))
        while isinstance(inner := holder[key], dict | list) and inner and rng.random() < 0.9:
            holder, key = (
                inner,
                rng.choice(list(inner if type(inner) is dict else range(len(inner)))),
            )
        if rng.random() < 0.1:
            del holder[key]
        else:
            holder[key] = rng.choice(ODD)
        return steps

    forging.rewritten(path, change)


def oversized(path):
    """Yields after making the file each of several that would take more than the spare memory."""
    members, whole = forging.members_of(path), path.read_bytes()
    forging.write(path, members | {"manifest.json": b"[" + b"[]," * (5 << 20) + b"0]"})
    yield
    forging.write(path, members | {"manifest.json": b"[" * 100_000})
    yield
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.json", members["manifest.json"])
        archive.writestr("graph.jsonl", bytes(20 << 20))
    yield
    # A list of a million members, which all are the first one.
    start = whole.index(b"PK\x01\x02")
    entries = whole[start : whole.index(b"PK\x01\x02", start + 1)] * 1_000_000
    end = whole[-22:-10] + len(entries).to_bytes(4, "little") + whole[-6:]
    with path.open("wb") as file:
        file.writelines([whole[:start], entries, end])
    del entries
    yield
    path.write_bytes(whole)
    with path.open("r+b") as file:
        file.truncate(1 << 36)
    yield
    path.write_bytes(whole)
    squares = [{"step": "cell", "operator": "*", "operands": [{"use": n}] * 2} for n in range(60)]
    first = {"step": "param", "name": "n", "value": 3, "resizable": False}
    forging.rewritten(path, lambda _: [first, *squares])
    yield


def main():
    path, rounds, cpu = Path(sys.argv[1]), int(sys.argv[2]), dg.device("cpu")
    original(cpu).save(path)
    dg.load(path, cpu).save(copy := path.with_suffix(".copy"))
    whole, counts = path.read_bytes(), Counter()
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES, resource.RLIM_INFINITY))
    for seed in range(rounds):
        print("seed", seed, file=sys.stderr)
        rng = random.Random(seed)
        path.write_bytes(whole)
        damage(rng, path, whole)
        try:
            dg.load(path, cpu).save(copy)
            assert copy.read_bytes() == whole, "a damaged file gave another graph"
        except dg.FormatError:
            counts["damaged, refused"] += 1
        path.write_bytes(whole)
        forge(rng, path)
        try:
            graph = dg.load(path, cpu)
        except dg.Error:
            counts["forged, refused"] += 1
        else:
            graph.to_dot(), graph.outputs, dict(graph.params)
    path.write_bytes(whole)
    for number, _ in enumerate(oversized(path)):
        with suppress(dg.FormatError):
            dg.load(path, cpu)
            sys.exit(f"oversized file {number} was loaded")
    path.unlink()
    print(json.dumps(counts))
