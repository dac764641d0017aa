"""The random graphs of soak.py, and their NumPy model."""

from functools import partial
from typing import NamedTuple

import numpy as np

import devgraph as dg
from devgraph import lang

SOURCE = """
__kernel void stir(__global uint *dest, __global const uint *src, uint salt, int n) {
    int i = get_global_id(0);
    if (i < n) dest[i] = dest[i] * 3 + src[i] + salt;
}"""
SIZE, BLOCK = 96, 32
NAMES = ("x", "y", "z")


class Step(NamedTuple):
    """`control` is the loop or branch that holds the step, if there is one."""

    kind: str
    dest: str
    src: str
    control: str | None = None


KINDS = {"stir": 5, "python": 2, "copy": 1, "fill": 1, "staged": 2}
CALLS = {"host": 1, "external": 1}
# Merged graphs begin with these, so that few different merged kernels have to be compiled.
EACH_KERNEL = (
    Step("fill", "z", "z"),
    Step("copy", "y", "x"),
    Step("python", "x", "z"),
    Step("stir", "z", "y"),
)
# How often each control runs its step, given `n`.
PASSES = {
    None: lambda n: 1,
    "repeat": lambda n: n % 3,
    "if": lambda n: int(n > 40),
    "while": lambda n: min(n, 2),
}


def random_steps(rng, plain=False):
    """A plain graph has no loop, branch, host step or external step."""
    kinds = KINDS if plain else KINDS | CALLS
    controls = [None] if plain else [None, None, *PASSES]
    return tuple(
        Step(kind, rng.choice(NAMES), rng.choice(NAMES), rng.choice(controls))
        for kind in rng.choices(list(kinds), list(kinds.values()), k=rng.randint(1, 10))
    )


def has_calls(steps):
    return any(step.kind in CALLS for step in steps)


class StepError(Exception):
    """What host and external steps raise for some salts, once they have done their work."""


def raises(salt):
    return salt % 8 == 1


def stir_arrays(dest, src, salt):
    dest[:] = dest * 3 + src + np.uint32(salt)


def stir_on_host(dest, src, salt):
    stir_arrays(dest, src, salt)
    if raises(salt):
        raise StepError


def stir_on_stream(stream, stir, dest, src, salt, n):
    dest.device.launch(stir, dest, src, salt, n, grid=SIZE // BLOCK, block=BLOCK)
    if raises(salt):
        raise StepError


@lang.kernel
def stir_in_python(dest, src, salt):
    i = lang.global_id(0)
    dest[i] = dest[i] * 3 + src[i] + np.uint32(salt)


def record(b, x, y, z, stir, steps):
    buffers = {"x": x, "y": y, "z": z}
    salt, n = b.param("salt", 0), b.param("n", SIZE)

    def work(step, flag, b):
        dest, src = buffers[step.dest], buffers[step.src]
        if step.kind == "staged":
            scratch = b.scratch(SIZE, np.uint32)
            b.add_copy(scratch, src)
            src = scratch
        if step.kind == "copy":
            b.add_copy(dest[:n], src[:n])
        elif step.kind == "fill":
            b.add_memset(dest[: n // 4], salt)
        elif step.kind == "python":
            b.add_kernel(stir_in_python, dest, src, salt, size=n, block=BLOCK)
        elif step.kind == "external" and b.device._core.info.dlpack:
            b.add_external(stir_on_stream, stir, dest, dg.read_only(src), salt, n)
        elif step.kind in CALLS:
            b.add_host(stir_on_host, dest[:n], dg.read_only(src[:n]), salt)
        else:
            b.add_kernel(stir, dest, src, salt, n, grid=(n + BLOCK - 1) // BLOCK, block=BLOCK)
        if flag is not None:
            # This multiplies the flag by 4, which clears it in two passes.
            b.add_kernel(stir, flag, flag, 0, 1, grid=1, block=BLOCK)

    for step in steps:
        flag = b.scratch(1, np.uint32) if step.control == "while" else None
        body = partial(work, step, flag)
        if step.control == "while":
            b.add_memset(flag, 2**28)
            b.add_while(flag, body, max_iterations=n)
        elif step.control == "repeat":
            b.add_repeat(n % 3, body)
        elif step.control == "if":
            b.add_if(n > 40, body)
        else:
            body(b)


def build(device, buffers, stir, steps, merge=False):
    b = dg.GraphBuilder(device)
    record(b, *map(b.param, NAMES, buffers), stir, steps)
    return b.build(merge=merge)


def modelled(rows, steps, values):
    """Returns the rows before a replay and after each step that runs, and whether the last raises.

    `values` gives the buffers as row numbers.
    """
    states, salt, n = [rows], values["salt"], values["n"]
    for step in steps:
        for _ in range(PASSES[step.control](n)):
            states.append(rows := rows.copy())
            dest, src = rows[values[step.dest]], rows[values[step.src]]
            if step.kind == "copy":
                dest[:n] = src[:n]
            elif step.kind == "fill":
                dest[: n // 4] = salt
            else:
                stir_arrays(dest[:n], src[:n], salt)
            if step.kind in CALLS and raises(salt):
                return states, True
    return states, False
