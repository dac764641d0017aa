"""What each thread of soak.py does with lazy arrays, many of which die in reference cycles.

The arrays hold small whole numbers, so that float32 is exact. Each formula is written once, and
takes NumPy arrays too.
"""

from collections import deque
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

import devgraph as dg
from devgraph import lazy
from tests.soak_graphs import SIZE
from tests.soak_interrupts import Interrupt

MODULUS = 31


def mix(x, y, a):
    return (x * a + y + 1) % MODULUS


def loss(x, y):
    return lazy.sum(x * x * y)


def descend(x, y):
    return (x + lazy.grad(loss)(x, y) + 1) % MODULUS


def spin(x, y, *, xp, while_loop):
    """Mixes `y` into `x` as often as the data say."""
    first = xp.sum(y) % 4, x
    return while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, mix(s[1], y, 2.0)), first)[1] + 0


def while_loop_on_host(condition, body, state):
    while condition(state):
        state = body(state)
    return state


class Functions:
    """The compiled functions that the threads of one device share."""

    def __init__(self):
        self.mix, self.update = lazy.compile(mix), lazy.compile(mix, donate="x")
        self.descend = lazy.compile(descend)
        self.spin = lazy.compile(partial(spin, xp=lazy, while_loop=lazy.while_loop), merge=True)


class Known(NamedTuple):
    array: lazy.Array
    model: np.ndarray


class Knot:
    """Holds something in a cycle, and calls `finaliser` when the collector finds that."""

    # Python would discard an interrupt that came in a method.
    __del__ = property(attrgetter("finaliser"))


class Arrays:
    """One thread's arrays.

    Attributes:
        ready: Arrays that have been computed, from which the next ones are made.
        waiting: Views, pending results, and arrays that a finaliser has saved. Each is read later,
            when its inputs may have been donated or collected.
    """

    def __init__(self, device, functions, rng, risk):
        self.device, self.functions, self.rng = device, functions, rng
        self.risk = risk
        self.ready, self.waiting = [], deque(maxlen=16)
        self.weights = {
            self.lazy_upload: 2,
            self.lazy_call: 8,
            self.lazy_donation: 6,
            self.lazy_gradient: 4,
            self.lazy_loop: 3,
            self.lazy_new_function: 0.2,
            self.lazy_pending: 4,
            self.lazy_view: 2,
            self.lazy_read: 10,
        }

    def tie(self, thing, saved=False):
        knot = Knot()
        knot.finaliser = partial(self.waiting.append, thing) if saved else tuple
        knot.thing, knot.itself = thing, knot

    def check(self, known):
        np.testing.assert_array_equal(known.array.numpy(), known.model, self.device.name)

    def keep(self, array, model):
        """Half of the arrays are checked at once, and the rest feed calls with no wait between."""
        known = Known(array, model)
        if self.rng.random() < 0.5:
            self.check(known)
        self.ready.append(known)
        if len(self.ready) > 6:
            self.tie(self.ready.pop(self.rng.randrange(7)), saved=self.rng.random() < 0.3)

    def operands(self):
        """Returns two arrays, which may be the same, and their models."""
        if not self.ready:
            self.lazy_upload()
        return zip(*self.rng.choices(self.ready, k=2), strict=True)

    def lazy_upload(self):
        model = np.float32(self.rng.choices(range(MODULUS), k=SIZE))
        self.keep(self.risk(partial(lazy.asarray, model, device=self.device)), model)

    def lazy_call(self, function=None):
        (arrays, models), a = self.operands(), float(self.rng.randrange(9))
        if self.rng.random() < 0.2:
            arrays = arrays[0], models[1]
        self.keep(self.risk(partial(function or self.functions.mix, *arrays, a)), mix(*models, a))

    def lazy_new_function(self):
        self.lazy_call(function := lazy.compile(mix))
        self.tie(function)

    def lazy_donation(self):
        (x, y), models = self.operands()
        self.ready = [known for known in self.ready if known.array is not x]
        try:
            result = self.risk(partial(self.functions.update, x, y, 3.0))
        except Interrupt:
            # The array may be lost, but it must not have other values.
            with suppress(dg.StateError):
                self.check(Known(x, models[0]))
            raise
        self.keep(result, mix(*models, 3.0))

    def lazy_gradient(self):
        arrays, (x, y) = self.operands()
        function = self.rng.choice([self.functions.descend] * 3 + [descend])
        result = self.risk(partial(function, *arrays))
        self.risk(partial(lazy.eval, result))
        self.keep(result, (x + 2 * x * y + 1) % MODULUS)

    def lazy_loop(self):
        arrays, models = self.operands()
        model = spin(*models, xp=np, while_loop=while_loop_on_host)
        self.keep(self.risk(partial(self.functions.spin, *arrays)), model)

    def lazy_pending(self):
        arrays, models = self.operands()
        self.waiting.append(Known(self.risk(partial(mix, *arrays, 5.0)), mix(*models, 5.0)))

    def lazy_view(self):
        (x, _), (model, _) = self.operands()
        start = self.rng.randrange(SIZE)
        self.waiting.append(Known(self.risk(lambda: x[start:]), model[start:]))

    def lazy_read(self):
        if self.waiting:
            known = self.waiting.popleft()
            with suppress(Interrupt):
                self.risk(known.array.numpy)
            self.check(known)
