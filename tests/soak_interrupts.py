"""Interrupts the main thread of soak.py at random moments, as Ctrl-C would."""

import random
import signal
from collections import Counter


class Interrupt(KeyboardInterrupt):
    """A class of its own, so that a real Ctrl-C still ends the run."""


class Interrupter:
    """Makes calls, and sets a timer for some, whose signal raises `Interrupt` inside the call.

    Attributes:
        places: How many interrupts came at each line.
    """

    def __init__(self, seed):
        self.places, self._rng = Counter(), random.Random(seed)
        self._armed, self._place = False, None
        signal.signal(signal.SIGALRM, self._interrupt)

    def _interrupt(self, number, frame):
        if self._armed:
            self._armed = False
            self._place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            self.places[self._place] += 1
            raise Interrupt(self._place)

    def __call__(self, call):
        if self._rng.random() < 0.5:
            return call()
        # From 3 microseconds to 30 milliseconds, to reach into both replays and builds.
        delay = 3e-6 * 10 ** self._rng.uniform(0, 4)
        try:
            self._armed, self._place = True, None
            signal.setitimer(signal.ITIMER_REAL, delay)
            result = call()
        finally:
            self._armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
        assert self._place is None, f"the interrupt at {self._place} was lost"
        return result
