"""Finding a `jvp` rule that is not linear in its tangents, whose transpose would be wrong."""

from __future__ import annotations

from devgraph.lazy.ops.attention import Attention
from devgraph.lazy.ops.bodies import Extractor, Operation
from devgraph.lazy.ops.elementwise import Binary, Unary
from devgraph.lazy.ops.linalg import Fast, Matmul
from devgraph.lazy.ops.reductions import Reduce, Scan
from devgraph.lazy.trace.array import operand, placeholder
from devgraph.lazy.trace.dtypes import kind_of
from devgraph.lazy.trace.primitive import Arrays, Marks, Primitive
from devgraph.lazy.trace.tracing import Trace

_ARITHMETIC = (Unary, Binary, Reduce, Scan, Matmul, Fast, Attention)


def _keeps_linear(primitive: Primitive, marks: Marks) -> bool:
    """`marks` says which inputs depend on a tangent. What is not arithmetic is trusted."""
    if not isinstance(primitive, _ARITHMETIC):
        return True
    match primitive.name:
        case "add" | "subtract" | "negative" | "positive" | "sum":
            return True
        case "multiply" | "matmul":
            return not all(marks)
        case "divide":
            return not marks[1]
        case "rms_norm" | "layer_norm":
            return not any(marks[:2])  # Only the weight and the bias.
        case "attention":
            return [*marks] == [False, False, True, False, False]  # Only the values.
    return False


def fault(primitive: Primitive, primals: Arrays, outputs: Arrays) -> str | None:
    """What `primitive.jvp` does that a linear function would not, if anything is found."""
    trace = Trace(f"the jvp rule of {primitive.name}", 0, operand)
    tangents = [
        placeholder(a._core.spec, trace) if kind_of(a.dtype) == "f" else None for a in primals
    ]
    found = trace.run(lambda: primitive.jvp(primals, tangents, outputs))
    assert isinstance(found, list)
    extractor, culprits = Extractor(trace), []
    (body,) = extractor.bodies([each for each in found if each is not None])

    def among(arrays: Arrays) -> Marks:
        return [any(each is array for array in arrays) for each in extractor.inputs]

    def step(operation: Operation, marks: Marks) -> Marks:
        carried = operation.primitive.carries(marks, operation.types)
        if any(carried) and not _keeps_linear(operation.primitive, marks):
            culprits.append(operation.primitive.name)
        return carried

    moving = body.follow(among(tangents), step)
    if culprits:
        return f"passes a tangent through {culprits[0]} in a way that is not linear"
    computed = body.follow(among([*primals, *outputs]), lambda op, of: [any(of)] * len(op.types))
    if any(computed) and not any(moving):
        return "does not use the tangents"
    return None
