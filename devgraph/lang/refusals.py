"""What to write in place of the parts of Python that a kernel cannot have."""

from __future__ import annotations

import ast
import math

import numpy as np

from devgraph.compiler.ir.types import Refusal

_LOOP = "write a for loop over range"
_ARRAY = "use a tuple, or lang.private_array"
_OUTSIDE = "define it outside the kernel"
_FLAG = "test with if or assert, and write a flag to a buffer"
_CONSTRUCTS: dict[tuple[type[ast.AST], ...], tuple[str, str]] = {
    (ast.List,): ("a list", _ARRAY),
    (ast.Dict,): ("a dict", _ARRAY),
    (ast.Set,): ("a set", _ARRAY),
    (ast.ListComp, ast.SetComp, ast.DictComp): ("a comprehension", _LOOP),
    (ast.GeneratorExp,): ("a generator expression", _LOOP),
    (ast.Yield, ast.YieldFrom): ("yield", "write the results to an array"),
    (ast.Slice,): ("a slice", "index single elements in a loop, or pass a view of the buffer"),
    (ast.Starred,): ("unpacking with *", "name the items one by one"),
    (ast.Lambda,): ("a lambda inside a kernel", _OUTSIDE),
    (ast.FunctionDef, ast.AsyncFunctionDef): ("a nested function", _OUTSIDE),
    (ast.ClassDef,): ("a class", "use a structured dtype or a tuple"),
    (ast.NamedExpr,): (":=", "assign in a statement of its own"),
    (ast.JoinedStr,): ("an f-string", "give print the text and the numbers as arguments"),
    (ast.MatMult,): ("@", _LOOP),
    (ast.Try, ast.TryStar): ("try", _FLAG),
    (ast.Raise,): ("raise", _FLAG),
    (ast.With,): ("with", "write the block's statements alone"),
    (ast.Match,): ("match", "use if and elif"),
    (ast.Delete,): ("del", "leave it out"),
    (ast.Import, ast.ImportFrom): ("import", "import outside the kernel"),
    (ast.Global,): ("global", "a kernel can read globals without it, and writes only to arrays"),
    (ast.Nonlocal,): ("nonlocal", "a kernel can read without it, and writes only to arrays"),
    (ast.For, ast.While): ("else after a loop", "set a flag before break, and test it afterwards"),
    (ast.Constant,): ("a complex or bytes literal", "use real numbers, or a tuple of them"),
}
_FUNCTIONS: dict[object, str] = {
    **dict.fromkeys((sum, any, all, sorted, map, filter, zip, enumerate, reversed), _LOOP),
    **dict.fromkeys((list, dict, set, np.zeros, np.empty, np.ones, np.array), _ARRAY),
    math.fsum: "add the numbers with +",
    range: "it can only follow `for name in`",
    np.abs: "use abs",
    np.minimum: "use min",
    np.maximum: "use max",
    np.where: "use `x if test else y`",
    np.clip: "use min and max",
    np.power: "use **",
}


def unsupported(node: ast.AST) -> Refusal:
    for kinds, (what, cure) in _CONSTRUCTS.items():
        if isinstance(node, kinds):
            return Refusal(f"{what} is not supported in a kernel; {cure}")
    return Refusal(f"{type(node).__name__} is not supported in a kernel; do it outside the kernel")


def uncallable(function: object, text: str) -> Refusal:
    """`text` is what the source calls the function."""
    cure = next((cure for known, cure in _FUNCTIONS.items() if known is function), None)
    name = getattr(function, "__name__", "").replace("arc", "a")
    if isinstance(function, np.ufunc) and hasattr(math, name):
        cure = cure or f"use math.{name}"
    elif "random" in text:
        cure = cure or "use lang.uniform or lang.normal"
    cure = cure or "call it outside the kernel, or write it as a plain Python function"
    return Refusal(f"a kernel cannot call {text}; {cure}")
