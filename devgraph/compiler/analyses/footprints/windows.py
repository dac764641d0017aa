"""Finds where a launch's tiles touch a buffer. A tile is a slab of work-items along one axis."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from devgraph.compiler.analyses.footprints.forms import (
    GLOBAL_ID,
    GROUP_ID,
    LOCAL_ID,
    LOCAL_SIZE,
    Form,
    Interval,
    Limits,
    Symbol,
)
from devgraph.compiler.analyses.footprints.touches import Footprint, Guard, Touch


class Window(NamedTuple):
    """Work-items `a` up to `b` keep to the bytes from `rate * a + low` to `rate * b + high`.

    With `whole_groups`, that holds only where `a` and `b` lie between work-groups.
    """

    rate: Fraction
    low: int
    high: int
    whole_groups: bool


def find_window(footprint: Footprint, limits: Limits, axis: int) -> Window | None:
    """Returns None unless all touches move up the buffer at one rate along the axis."""
    found = [_window(touch, limits, axis) for touch in footprint.under(limits) or ()]
    windows = [each for each in found if each]
    if len(windows) < len(found) or len({each.rate for each in windows}) != 1:
        return None
    rates, lows, highs, groups = zip(*windows, strict=True)
    return Window(rates[0], min(lows), max(highs), any(groups))


def _window(touch: Touch, limits: Limits, axis: int) -> Window | None:
    known = _narrowed(touch, limits, axis)
    by_item = _slope(touch.offset, GLOBAL_ID[axis], known)
    by_group = by_item and _slope(by_item[1], GROUP_ID[axis], known)
    if not (by_item and by_group):
        return None
    (step, _), (group_step, rest), items = by_item, by_group, 1
    if whole_groups := bool(group_step) or LOCAL_ID[axis] in rest.symbols():
        items, _ = limits[LOCAL_SIZE[axis].name]
        step, rest = step * items + group_step, rest + Form.of(LOCAL_ID[axis]) * step
    low, high = rest.bounds(known)
    rate = Fraction(step, items)
    return Window(rate, low, high + touch.size - step, whole_groups) if step > 0 else None


def _slope(form: Form, symbol: Symbol, known: Limits) -> tuple[int, Form] | None:
    """Returns `slope` and `rest` of `slope * symbol + rest`, if the slope is one known number."""
    if parts := form.linear(symbol):
        low, high = parts[0].bounds(known)
        return (low, parts[1]) if low == high else None
    return None


def _narrowed(touch: Touch, limits: Limits, axis: int) -> Limits:
    """Adds what the facts say of loop counters, and of the ids along the other axes."""
    known = dict(limits)
    for fact in touch.facts:
        if not isinstance(fact, Guard):
            known[fact.counter.name] = Interval(0, max(fact.count.bounds(known).high - 1, 0))
            continue
        for symbol in GLOBAL_ID[:axis]:
            if (line := _slope(fact.form, symbol, known)) and abs(line[0]) == 1:
                (low, high), reach = known[symbol.name], line[1].bounds(known).high
                low, high = (max(low, -reach), high) if line[0] > 0 else (low, min(high, reach))
                known[symbol.name] = Interval(low, max(low, high))
    return known
