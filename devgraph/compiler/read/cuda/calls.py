"""Resolves calls and overloaded operators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from devgraph.compiler import ir
from devgraph.compiler.ir.types import Refusal
from devgraph.compiler.read.components import element
from devgraph.compiler.read.cuda import intrinsics, library, overloads
from devgraph.compiler.read.cuda.functions import Functions
from devgraph.compiler.read.cuda.program import Head, Overloads, Parameter
from devgraph.compiler.read.overloads import Arguments
from devgraph.compiler.read.values import after, convert, load

_COMPUTED = (ir.Call, ir.Comma)


class Reader(Functions):
    def call(
        self,
        found: Overloads,
        args: Sequence[ir.Expression],
        effects: int,
        this: ir.Expression | None = None,
    ) -> ir.Expression:
        if self.function is None:
            raise Refusal(f"a call of '{found.name}' is not a constant")
        own = [] if found.owner else library.entries(found.name, self.here(-1))
        builtin = None if found.owner else intrinsics.FUNCTIONS.get(found.name)
        chosen = self._choose(found, args, this)
        rivalled = not found.owner and intrinsics.is_built_in(found.name)
        if chosen and chosen[0].entry.scope is not None and rivalled:
            # Compilers differ in how they declare their built-ins, so the user's must surely win.
            head = chosen[0]
            exact = all(
                overloads.fit(a, p) == overloads.EXACT
                for a, p in zip(args, head.params, strict=False)
            )
            numbers = all(arg.type.is_scalar or arg.type.inner for arg in args)
            blurred = overloads.is_blurred(self.program, *(arg.type for arg in args))
            if numbers and (head.entry.is_template or blurred or not exact):
                raise Refusal(f"the user's '{found.name}' competes with the built-in")
        if not chosen and any(entry.scope for entry in found.entries):
            raise Refusal(f"a namespace hides the built-in '{found.name}'")
        if not chosen and own:
            found = replace(found, entries=tuple(own))
            chosen = self._choose(found, args, None)
        if chosen:
            return self._apply(found, chosen, args, effects, this)
        if not builtin or found.given is not None:
            raise Refusal(f"no function '{found.name}' fits")
        steps: list[ir.Expression] = []
        values = self._in_order([load(arg) for arg in args], effects, steps)
        result = builtin(Arguments(found.name, values, self.here(-1)))
        reads = isinstance(result, ir.Load)
        if result.type.kind == "void" or (any(each.type.inner for each in values) and not reads):
            self._wrote()
        return after(steps, result)

    def operator(self, op: str, effects: int, *operands: ir.Expression) -> ir.Expression | None:
        name, program, first = f"operator{op}", self.program, operands[0]
        records = any(operand.type.record for operand in operands)
        if not records and not (program.has_enum and program.catalog.declares(name)):
            return None
        entries, spread = program.catalog.find("", name, self.entry)
        found = Overloads(name, tuple(entries), spread=spread)
        chosen = self._choose(found, operands, None)
        if not records:
            if chosen:
                raise Refusal(f"'{name}' may be an enum's")
            return None
        methods = (
            program.members.get(first.type.record, {}).get(name) if first.type.record else None
        )
        if isinstance(methods, Overloads) and (
            method := self._choose(methods, operands[1:], first)
        ):
            if chosen:
                raise Refusal(f"'{name}' is both a member and not one")
            return self._apply(methods, method, operands[1:], effects, first)
        return self._apply(found, chosen, operands, effects, None) if chosen else None

    def _choose(
        self, found: Overloads, args: Sequence[ir.Expression], this: ir.Expression | None
    ) -> list[Head]:
        """Returns the declarations of the function that the arguments choose, if any fits."""
        plain = all(overloads.innermost(arg.type).is_scalar for arg in args)
        if found.spread and (self.program.has_enum or not plain):
            raise Refusal(f"an argument may bring another '{found.name}'")
        groups, unread = self.candidates(found, args)
        fits, declarations = {}, {}
        for group in groups:
            head = group[0]
            costs = list(map(overloads.fit, args, head.params))
            if head.this and this:
                # Of two member functions, the one that is not const is the better.
                costs.append(int(head.this.const) if this.type.const <= head.this.const else None)
            elif found.owner:
                costs.append(None if head.this else overloads.EXACT)
            missing = range(len(args), len(head.params))
            if None not in costs and all(any(h.params[k].default for h in group) for k in missing):
                fits[head], declarations[head] = [cost or 0 for cost in costs], group
        if not fits and not unread:
            return []
        # An overload that cannot be read might win, unless a plain function fits exactly.
        if unread and all(any(costs) or each.entry.is_template for each, costs in fits.items()):
            raise Refusal(f"an overload of '{found.name}' cannot be read")
        # The IR's values are never const, and a choice between two objects is a value.
        if isinstance(this, ir.Conditional) or (len(fits) > 1 and isinstance(this, _COMPUTED)):
            raise Refusal(f"it is unclear what object '{found.name}' is called on")
        head = overloads.best(self.program, fits, args)
        # A template finds later functions too, through its arguments' types.
        found_late = self.entry.is_template and len(fits) == 1 and not plain
        if head.entry.position > self.entry.position and not found_late:
            raise Refusal(f"'{found.name}' is declared later")
        return declarations[head]

    def _apply(
        self,
        found: Overloads,
        declarations: list[Head],
        args: Sequence[ir.Expression],
        effects: int,
        this: ir.Expression | None,
    ) -> ir.Expression:
        at, head = self.here(-1), self.definition(found, declarations)
        if head.kernel or self.function is None:
            raise Refusal(f"'{found.name}' cannot be called here")
        signature = self.instance(head)
        values = [
            *args,
            *(self._default(declarations, k) for k in range(len(args), len(head.params))),
        ]
        params = head.params
        if this and head.this:
            values, params = [this, *values], [Parameter("", head.this, True), *params]
        elif this and not ir.is_place(this):
            raise Refusal("the object of a static function may have effects")
        passed = [
            self.address(value, param.type) if param.by_reference else convert(value, param.type)
            for value, param in zip(values, params, strict=True)
        ]
        steps: list[ir.Expression] = []
        passed = self._in_order(passed, effects, steps)
        if not signature.pure:
            self._wrote()
        result = after(steps, ir.Call(signature.result, signature.name, tuple(passed), at))
        return element(result, at) if head.result and head.result.by_reference else result

    def _default(self, declarations: list[Head], index: int) -> ir.Expression:
        head = next(head for head in declarations if head.params[index].default)
        reader = self.reader(head.entry, head.names)
        reader.index = head.params[index].default
        value = load(reader.assignment())
        if not isinstance(value, ir.Constant):
            raise Refusal("a default argument is not a constant")
        return value
