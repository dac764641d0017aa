"""`check` finds each kind of bug in random kernels, and nothing in their correct twins.

Each line of a kernel reaches some memory by a random route, and has one bug, for one work-item.
The argument `bug` names the line whose bug is switched on, so all the twins take one compile.
"""

import random
import re

import numpy as np
import pytest

import devgraph as dg

ITEMS, BLOCK = 16, 8
KINDS = ("view", "view", "local", "private", "read-only", "unwritten", "assert", "nan")
HEAD = "".join(
    f"typedef struct {{ int pad; {space} float *p; }} Held_{space};\n"
    f"{space} float *moved_{space}({space} float *p, long k) {{ return p + k; }}\n"
    for space in ("global", "local", "private")
) + (
    "kernel void k(global float *out, global float *view, global float *fixed, global float *fresh,"
    " int bug) {\nint i = get_global_id(0), l = get_local_id(0); float sum = 0, zero = out[i];\n"
    f"local float tile[{2 * BLOCK}]; float own[6] = {{1, 2, 3, 4, 5, 6}};\n"
    "tile[2 * l] = tile[2 * l + 1] = fresh[2 * i] = fresh[2 * i + 1] = i;\n"
)
# For each: its name, its address space, its length, and the two elements that a work-item owns.
MEMORY = {
    "view": ("view", "global", 2 * ITEMS, "2 * i"),
    "local": ("tile", "local", 2 * BLOCK, "2 * l"),
    "private": ("own", "private", 6, "i % 5"),
    "read-only": ("fixed", "global", 2 * ITEMS, "2 * i"),
    "unwritten": ("fresh", "global", 2 * ITEMS, "2 * i"),
}
READS = ("sum += {p}[{k}];", "sum = sum / 2 - *({p} + {k});", "sum += vload2(0, {p} + {k}).y;")
WRITES = ("{p}[{k}] = {v};", "vstore2((float2)({v}), 0, &{p}[{k}]);", "modf({v}, {p} + {k});")
CHANGES = ("{p}[{k}] += {v};", "sum += {p}[{k}]--;")
AROUND = (
    "{}",
    "if (i >= 0) {{ {} }}",
    "for (int r = 0; r < 1 + i % 3; r++) {{ {} }}",
    "switch (i / 100) {{ case 1: break; default: {{ {} }} }}",
    "do {{ {} }} while (sum > 1e30f);",
    "barrier(CLK_LOCAL_MEM_FENCE); {}",
)


def route(rng, p, space):
    """Returns declarations, and another expression for the same pointer."""
    setup = ""
    for step in range(rng.randrange(4)):
        k, name = rng.randrange(-40, 40), f"p{step}"
        before, p = rng.choice(
            [
                (f"{space} float *{name} = {p} + {k}; {name} -= {k};", name),
                (f"Held_{space} {name} = {{0, {p}}};", f"{name}.p"),
                (f"{space} float *{name}[2] = {{0, {p}}};", f"{name}[i >= 0]"),
                ("", f"(({space} float *)(({space} char *){p} + {4 * k}) - {k})"),
                ("", f"(i < 0 ? 0 : {p})"),
                ("", f"(moved_{space}({p}, {k}) - {k})"),
            ]
        )
        setup += before
    return setup, p


def planted(rng, kind, number):
    """Returns a line, and the words in which its bug is reported."""
    victim = rng.randrange(ITEMS)
    on, who = f"bug == {number} && i == {victim}", rf":{number}: work-item \({victim}, 0, 0\) "
    if kind == "assert":
        return f"assert(!({on}));", who + "fails an assert"
    name, space, length, own = MEMORY[rng.choice(["view", "local"]) if kind == "nan" else kind]
    setup, p = route(rng, name, space)
    if kind == "nan":
        value = f"({on} ? zero / zero : 1.0f)"
        return setup + rng.choice(WRITES).format(p=p, k=own, v=value), who + "stores a NaN"
    if kind == "read-only":
        write = rng.choice(WRITES + CHANGES).format(p=p, k=own, v="1.0f")
        words = rf"writes index {2 * victim} of argument 2 .*read-only"
        return f"{setup} if ({on}) {write} sum += {p}[{own}];", who + words
    if kind == "unwritten":
        index, forms, words = length + rng.randrange(7), READS + CHANGES, "unwritten"
    else:
        beyond = rng.choice([0, 1, rng.randrange(1000), 10**10])
        index = rng.choice([length + beyond, -1 - beyond])
        forms, words = READS + WRITES + CHANGES, f"outside its {length} elements"
    access = rng.choice(forms).format(p=p, k=f"({on} ? {index}L : {own})", v="sum / 8")
    return setup + access, rf"{who}\w+ index {index} of .*{name}.*{words}"


@pytest.mark.slow
@pytest.mark.filterwarnings("error:kernel .* runs unchecked")
@pytest.mark.parametrize("seed", range(2))
def test_every_planted_bug_is_found_at_its_line(device, seed):
    dev, source, expected = device, HEAD, {}
    rng = random.Random(f"{seed} {dev.name}")
    for number, kind in enumerate(rng.sample(KINDS * 2, 2 * len(KINDS)), HEAD.count("\n") + 1):
        line, expected[number] = planted(rng, kind, number)
        source += f"{{ {rng.choice(AROUND).format(line)} }}\n"
    kernel = dev.compile(f"{source}out[i] = sum + own[i % 6] + tile[2 * l];\n}}\n")["k"]
    memory, b = dev.empty(8 * ITEMS), dg.GraphBuilder(dev)
    start = np.arange(-ITEMS, 7 * ITEMS, dtype=np.float32).clip(0)
    out, view, fixed = (memory[k * ITEMS : m * ITEMS] for k, m in ((0, 1), (2, 4), (5, 7)))
    fresh = b.scratch(2 * ITEMS + 8)
    b.add_kernel(kernel, out, view, dg.read_only(fixed), fresh, 0, grid=2, block=BLOCK)
    graph = b.build()

    memory.write(start)
    graph.replay()
    replayed = memory.numpy()
    memory.write(start)
    assert graph.check(nan=True) == []
    assert memory.numpy().tobytes() == replayed.tobytes(), source
    for number, words in expected.items():
        memory.write(start)
        graph.set_val(0, 0, number)
        with pytest.raises(dg.KernelError) as caught:
            graph.check(nan=True)
        assert re.search(words, str(caught.value)), source.splitlines()[number - 1]
        left = memory.numpy()
        for untouched in (slice(ITEMS, 2 * ITEMS), slice(4 * ITEMS, None)):
            np.testing.assert_array_equal(left[untouched], start[untouched])
