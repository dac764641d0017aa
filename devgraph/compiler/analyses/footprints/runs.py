"""Runs through functions and their statements for the footprint analysis."""

from __future__ import annotations

from collections.abc import Sequence

from devgraph.compiler import ir
from devgraph.compiler.analyses.footprints import indices
from devgraph.compiler.analyses.footprints.expressions import Evaluator, Task
from devgraph.compiler.analyses.footprints.findings import Findings
from devgraph.compiler.analyses.footprints.forms import Form, Symbol
from devgraph.compiler.analyses.footprints.indices import Integer, Value
from devgraph.compiler.analyses.footprints.states import State, inductions
from devgraph.compiler.analyses.footprints.touches import ANY_PASS, Fact, Nest, Passes
from devgraph.compiler.ir.types import LONG


class Run(Evaluator):
    """One run through one function.

    Attributes:
        at_case: What is known at every case of the innermost switch.
        returned: What is known after the returns so far, with the result in the variable `result`.
    """

    def __init__(self, findings: Findings, function: ir.FunctionDef, facts: tuple[Fact, ...]):
        super().__init__(findings, function, facts)
        self.at_case = self.state
        self.returned: State | None = None
        self.result = ir.Variable("result", function.result)

    def call(self, args: Sequence[Value]) -> Task:
        for param, arg in zip(self.function.params, args, strict=True):
            self.set(param, arg)
        yield self.execute(self.function.body)
        self.state = self.returned or self.state
        return self.get(self.result)

    def helper(self, function: ir.FunctionDef, args: Sequence[Value]) -> Task:
        types = (function.result, *(param.type for param in function.params))
        # One run is enough for a helper that takes no pointer, and gives no pointer or index.
        if not indices.is_index(function.result) and all(type.kind != "pointer" for type in types):
            if function in self.findings.visited:
                return None
            self.findings.visited.add(function)
        return (yield Run(self.findings, function, self.state.facts).call(args))

    def execute(self, statement: ir.Statement) -> Task:
        match statement:
            case ir.Compound():
                for part in statement.body:
                    yield self.execute(part)
            case ir.Declare():
                self.set(statement.variable, (yield self.evaluate(statement.value)))
            case ir.Evaluate():
                yield self.evaluate(statement.value)
            case ir.If():
                yield from self.branch(statement)
            case ir.Loop():
                yield from self.loop(statement)
            case ir.Switch():
                yield self.evaluate(statement.value)
                outer, live, self.at_case = self.at_case, self.live, self.state.during(statement)
                yield self.execute(statement.body)
                self.state, self.live, self.at_case = self.at_case, live, outer
            case ir.Case():
                self.state, self.live = self.at_case.given(()), True
            case ir.Return():
                self.set(self.result, (yield self.evaluate(statement.value)))
                if self.live:
                    end = State(self.state.facts, {self.result: self.get(self.result)})
                    self.returned = self.returned.join(end) if self.returned else end
                self.live = False
            case ir.Label() | ir.Goto():
                pass
            case ir.Break() | ir.Continue():
                # Where these lead, only that is taken as known which no path there can change.
                self.live = False
            case _:
                raise TypeError(f"no rule for the footprint of {type(statement).__name__}")
        return None

    def branch(self, statement: ir.If) -> Task:
        test = indices.truth((yield self.evaluate(statement.test)), statement.test.type)
        before, live, ends = self.state, self.live, []
        for guards, body in ((test.yes, statement.then), (test.no, statement.otherwise)):
            self.state, self.live = before.given(guards), live
            if body:
                yield self.execute(body)
            if self.live:
                ends.append(self.state)
        if ends:
            self.state, self.live = ends[0].join(ends[-1]), True
        return None

    def loop(self, loop: ir.Loop) -> Task:
        live, steady = self.live, self.state.during(loop)
        counter = Symbol(f"pass({next(self.findings.loops)})", ANY_PASS)
        starts = {each: self.get(each.variable) for each in inductions(loop)}
        # A variable that moves by the same stride in each pass is a form of the counter.
        moving: dict[ir.Variable, Value] = {}
        for (variable, op, stride), start in starts.items():
            self.state = steady.given(())
            type = LONG if variable.type.kind == "pointer" else variable.type
            step = indices.convert((yield self.evaluate(stride)), stride.type, type)
            distance = indices.binary("*", step, Integer(Form.of(counter)), type)
            moving[variable] = indices.operate(op, start, variable.type, distance, type)
        self.state = State(steady.facts, steady.values | moving)
        if loop.test and loop.tests_first:
            guards = indices.truth((yield self.evaluate(loop.test)), loop.test.type).yes
            counts = filter(None, (indices.count_passes(guard, counter) for guard in guards))
            limits = [Passes(counter, each.form, each.assumes) for each in counts]
            self.state = self.state.given((*limits[:1], *guards))
        passes = tuple(fact for fact in self.state.facts if isinstance(fact, Passes))
        self.findings.nests.append(Nest(loop, passes, any(p.counter is counter for p in passes)))
        after_body = self.state.during(loop.body)
        yield self.execute(loop.body)
        self.state, self.live = after_body, live
        yield self.evaluate(loop.step if loop.tests_first else loop.test)
        self.state = steady
        return None
