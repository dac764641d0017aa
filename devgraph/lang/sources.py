"""Finds the syntax tree of a function, and makes sure that it is the code that Python loaded."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
import threading
import tokenize
import warnings
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import CodeType

_NO_SOURCE = (
    "Python keeps no source for {}, as happens with exec, at the prompt, or without the .py file; "
    "define it in a file or a notebook cell"
)
_EDITED = "the source of {} has changed since Python loaded it; reload its module, or restart"
_WITH_ARGUMENTS = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_OPERATORS = ("BINARY_OP", "UNARY_NEGATIVE", "UNARY_INVERT", "UNARY_NOT", "IS_OP", "CONTAINS_OP")
_NAME_FIELDS: dict[type, str] = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}

_Node = ast.FunctionDef | ast.Lambda

# The last few texts of each file, newest first: one may be edited while its functions are in use.
_texts: defaultdict[str, deque[list[str]]] = defaultdict(lambda: deque(maxlen=4))
# By the id of the code. Equal code can have another source, as it omits its variables' annotations.
_definitions: dict[int, Definition] = {}
_lock = threading.RLock()
# From 3.13 on, Python keeps what was typed at its prompt or after -c, by code and not by file.
_typed: Callable[[CodeType], list[str]] = getattr(linecache, "_getlines_from_code", lambda _: [])


class Definition:
    """A function's statements, with the lines of its whole file. A lambda has one `return`."""

    def __init__(self, body: list[ast.stmt], lines: list[str]) -> None:
        self.body, self.lines = body, lines


def remember(code: CodeType) -> None:
    """Keeps the present text of a function's file."""
    with _lock, suppress(OSError):
        texts = _texts[code.co_filename]
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename) or _typed(code) or inspect.findsource(code)[0]
        if lines in texts:
            texts.remove(lines)
        texts.appendleft(lines)


def definition_of(code: CodeType) -> Definition | str:
    """Returns a function's definition, or the reason why there is none."""
    if found := _definitions.get(id(code)):
        return found
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python has given them once already.
        remember(code)
        texts = tuple(_texts[code.co_filename])
        for lines in texts:
            named = _functions("".join(lines)) or _functions(_block(lines, code.co_firstlineno))
            nodes = named.get(code.co_name, [])
            for node in sorted(nodes, key=lambda n: abs(_first_line(n) - code.co_firstlineno)):
                if _is_source_of(node, code):
                    weakref.finalize(code, _definitions.pop, id(code), None)
                    return _definitions.setdefault(id(code), Definition(_body(node), lines))
    is_file = texts and not code.co_filename.startswith("<")
    return (_EDITED if is_file else _NO_SOURCE).format(code.co_name)


def _body(node: _Node) -> list[ast.stmt]:
    if isinstance(node, ast.FunctionDef):
        return node.body
    return [ast.copy_location(ast.Return(node.body), node.body)]


def _block(lines: list[str], first: int) -> str:
    """Returns the one definition at a line, for a file that is not all Python, as in Markdown."""
    with suppress(IndexError, SyntaxError, tokenize.TokenError):
        block = inspect.getblock(lines[first - 1 :])
        # The padding keeps the line numbers, and an indented function needs something to be in.
        head = "\n" * (first - 2) + "if 1:\n" if block[0][0] in " \t" else "\n" * (first - 1)
        return head + "".join(block)
    return ""


def _first_line(node: _Node) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


@lru_cache(maxsize=16)
def _functions(text: str) -> dict[str, list[_Node]]:
    """Returns a file's functions by name. In a class, `__x` becomes `_Class__x` as in Python."""
    found: dict[str, list[_Node]] = {}
    try:
        todo: list[tuple[ast.AST, str]] = [(ast.parse(text), "")]
    except (SyntaxError, ValueError):
        return found
    while todo:
        node, owner = todo.pop()
        if isinstance(node, _Node):
            found.setdefault(getattr(node, "name", "<lambda>"), []).append(node)
        elif isinstance(node, ast.ClassDef):
            owner = node.name.lstrip("_")
        elif owner and (field := _NAME_FIELDS.get(type(node))):
            name = getattr(node, field)
            if name.startswith("__") and not name.endswith("__"):
                setattr(node, field, f"_{owner}{name}")
        todo += [(child, owner) for child in ast.iter_child_nodes(node)]
    return found


def _is_source_of(node: _Node, code: CodeType) -> bool:
    with suppress(SyntaxError, RecursionError):
        if _compiles_to(node, code):
            return True
        # IPython's autoreload compiles an edited function from the text that `ast.unparse` gives.
        plain = ast.parse(ast.unparse(node)).body[0]
        return isinstance(plain, ast.FunctionDef) and _compiles_to(plain, code)
    return False


def _compiles_to(node: _Node, code: CodeType) -> bool:
    """Compiles it again, and compares. It may have moved up or down its file."""
    module = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    outer = module.body[0]
    assert isinstance(outer, ast.FunctionDef)
    outer.body = [ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node]
    if isinstance(node, ast.FunctionDef) and node.name not in code.co_freevars:
        outer.body.insert(0, ast.copy_location(ast.Global([node.name]), node))
    flags = code.co_flags & __future__.annotations.compiler_flag
    again = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    # Go down to the function, through `outer` and the scope of any type parameters.
    for _ in range(3 if getattr(node, "type_params", None) else 2):
        again = [each for each in again.co_consts if isinstance(each, CodeType)][-1]
    # pytest rewrites each assert, and its variables change which instructions Python pairs up.
    is_rewritten = "@pytest_ar" in code.co_names
    asserts = [n for n in ast.walk(node) if is_rewritten and isinstance(n, ast.Assert)]
    spans = (range(n.lineno, (n.end_lineno or 0) + 1) for n in asserts)
    skipped = {line - again.co_firstlineno for span in spans for line in span}
    columns = all(any(place[3] for place in each.co_positions()) for each in (code, again))
    return _summary(again, skipped, columns) == _summary(code, skipped, columns)


def _summary(code: CodeType, skipped: set[int], columns: bool) -> object:
    """Returns the parameters, and each line's width, names, constants and operators.

    The bytecode itself would not do: it depends on the rest of the module, and on the release of
    Python that wrote the .pyc file. Python also copies some instructions, so that of those with
    the same column only one counts.
    """
    lines: defaultdict[int, dict[object, None]] = defaultdict(dict)
    widths: defaultdict[int, int] = defaultdict(int)
    for op in dis.get_instructions(code):
        line, last, start, end = op.positions or (None,) * 4
        is_one_line = line == last
        if not line or (line := line - code.co_firstlineno) in skipped:
            continue
        if columns and is_one_line and end:
            widths[line] = max(widths[line], end)
        place = start if columns else len(lines[line])
        if op.opname in _OPERATORS:
            lines[line][place, op.opname, op.arg] = None
        elif op.opcode in _WITH_ARGUMENTS or op.opname == "LOAD_SMALL_INT":
            is_local = op.opcode in dis.haslocal
            value = code.co_consts[op.arg or 0] if op.opcode in dis.hasconst else op.argval
            for each in value if is_local and type(value) is tuple else [value]:
                if not isinstance(each, CodeType | None):
                    word = each if isinstance(each, frozenset) else repr(each)
                    lines[line][None if is_local and skipped else place, word] = None
    params = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return params, widths, {line: list(words) for line, words in lines.items() if words}
