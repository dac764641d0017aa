"""Finds the syntax tree of a function, and makes sure that it is the code that Python loaded."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import tokenize
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_NO_SOURCE = (
    "Python keeps no source for {}, as happens with exec, at the prompt, or without the .py file; "
    "define it in a file or a notebook cell"
)
_EDITED = "the source of {} has changed since Python loaded it; reload its module, or restart"
_WITH_ARGUMENTS = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_OPERATORS = ("BINARY_OP", "UNARY_NEGATIVE", "UNARY_INVERT", "UNARY_NOT", "IS_OP", "CONTAINS_OP")

# The last few texts of each file, since one may be edited while its functions are in use.
_texts: defaultdict[str, deque[list[str]]] = defaultdict(lambda: deque(maxlen=4))


class Definition(NamedTuple):
    """A function's statements, with the lines of its whole file. A lambda has one `return`."""

    body: list[ast.stmt]
    lines: list[str]


def remember(code: CodeType) -> None:
    """Keeps the present text of a function's file."""
    texts = _texts[code.co_filename]
    with suppress(OSError):
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename) or inspect.findsource(code)[0]
        if lines not in texts:
            texts.appendleft(lines)


def definition_of(code: CodeType) -> Definition | str:
    """Returns a function's definition, or the reason why there is none."""
    try:
        return _definition(code, code.co_filename)
    except LookupError:
        return (_EDITED if _texts[code.co_filename] else _NO_SOURCE).format(code.co_name)


@lru_cache(maxsize=1024)
def _definition(code: CodeType, file: str) -> Definition:
    """The file is a part of the key, since equal code objects may come from different ones."""
    remember(code)
    for lines in tuple(_texts[file]):
        with suppress(SyntaxError, ValueError, tokenize.TokenError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has given them once already.
            for node in _candidates(code, lines):
                if _is_source_of(node, code):
                    return Definition(_body(node), lines)
    raise LookupError


def _body(node: ast.FunctionDef | ast.Lambda) -> list[ast.stmt]:
    if isinstance(node, ast.FunctionDef):
        return node.body
    return [ast.copy_location(ast.Return(node.body), node.body)]


def _candidates(code: CodeType, lines: list[str]) -> Iterator[ast.FunctionDef | ast.Lambda]:
    first = code.co_firstlineno
    if code.co_name == "<lambda>":
        nodes = ast.walk(ast.parse("".join(lines)))
        yield from (n for n in nodes if isinstance(n, ast.Lambda) and n.lineno == first)
    elif block := inspect.getblock(lines[first - 1 :]) if lines[first - 1 :] else []:
        # The padding keeps the line numbers, and an indented function needs something to be in.
        head = "\n" * (first - 2) + "if 1:\n" if block[0][0] in " \t" else "\n" * (first - 1)
        nodes = ast.walk(ast.parse(head + "".join(block)))
        yield from [n for n in nodes if isinstance(n, ast.FunctionDef)][:1]


def _is_source_of(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    """Compiles it again, and compares. Lines with an `assert` are left out: pytest changes them."""
    module = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    outer = module.body[0]
    assert isinstance(outer, ast.FunctionDef)
    outer.body = [ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node]
    again = compile(module, code.co_filename, "exec", dont_inherit=True)
    for name in ("outer", code.co_name):
        inner = [c for c in again.co_consts if isinstance(c, CodeType) and c.co_name == name]
        if not inner:
            return False
        again = inner[-1]
    asserts = [n for n in ast.walk(node) if isinstance(n, ast.Assert)]
    skipped = {line for n in asserts for line in range(n.lineno, (n.end_lineno or 0) + 1)}
    return _outline(again, skipped) == _outline(code, skipped)


def _outline(code: CodeType, skipped: set[int]) -> object:
    """Returns the parameters, and for each line its names, constants and operators in order."""
    lines: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for op in dis.get_instructions(code):
        line = op.positions and op.positions.lineno
        if not line or line in skipped:
            continue
        if op.opname in _OPERATORS:
            lines[line][f"{op.opname} {op.arg}"] = None
        elif op.opcode in _WITH_ARGUMENTS or op.opname == "LOAD_SMALL_INT":
            # One instruction may stand for two, depending on the number of variables.
            pair = op.opcode in dis.haslocal and type(op.argval) is tuple
            for each in op.argval if pair else [op.argval]:
                if not isinstance(each, CodeType | frozenset | None):
                    lines[line][repr(each)] = None
    params = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return params, {line: list(words) for line, words in lines.items()}
