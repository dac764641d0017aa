"""The kernel IR: a type-checked OpenCL C program as trees.

`devgraph.compiler.read.parser.read_unit(source: Source) -> Unit` reads a program, or raises
`CompileError` at the user's line. Analyses and rewrites work on the trees, and writers print them.

The trees keep OpenCL C's meaning, and leave nothing implicit:

- Every expression has a type. Each conversion is a `Convert`, each read of an object is a `Load`,
  and each array that serves as a pointer is under a `Decay`.
- Typedefs, enums, `sizeof` and parentheses are gone, and operators on constants are folded.
- Where an operand writes something, temporaries and a `Comma` fix the order from left to right.
- A variable is known by the identity of its `Variable`. Names may repeat, so a writer makes them
  unique, and blocks may be dissolved freely.

A node is never changed once it is in a tree, so trees may share nodes, and nodes compare by
identity. Statements nest about 300 nodes deep at most. An expression may be thousands deep, as a
long sum is, so do not recurse on one: use `walk`, `bottom_up` and `rewrite`.
"""

from devgraph.compiler.ir.expressions import (
    AddressOf,
    Aggregate,
    Assign,
    Binary,
    Builtin,
    Call,
    Comma,
    CompoundLiteral,
    Conditional,
    Constant,
    Convert,
    Decay,
    Element,
    Expression,
    Increment,
    Lane,
    Load,
    Member,
    Node,
    Reference,
    String,
    Swizzle,
    Unary,
    Variable,
    VectorLiteral,
    is_place,
    owner,
    value_of,
    whole_of,
)
from devgraph.compiler.ir.statements import (
    Break,
    Case,
    Compound,
    Continue,
    Declare,
    Evaluate,
    FunctionDef,
    Goto,
    If,
    Label,
    Loop,
    Return,
    Statement,
    Switch,
    Unit,
)
from devgraph.compiler.ir.trees import bottom_up, children, rewrite, statements_of, walk

__all__ = [
    "AddressOf", "Aggregate", "Assign", "Binary", "Break", "Builtin", "Call", "Case", "Comma",
    "Compound", "CompoundLiteral", "Conditional", "Constant", "Continue", "Convert", "Decay",
    "Declare", "Element", "Evaluate", "Expression", "FunctionDef", "Goto", "If", "Increment",
    "Label", "Lane", "Load", "Loop", "Member", "Node", "Reference", "Return", "Statement", "String",
    "Switch", "Swizzle", "Unary", "Unit", "Variable", "VectorLiteral", "bottom_up", "children",
    "is_place", "owner", "rewrite", "statements_of", "value_of", "walk", "whole_of",
]  # fmt: skip
