"""Random Python kernels that must give exactly what Python gives on NumPy's scalars.

A kind is one of NumPy's scalar types, or `bool`, `int` or `float` for a weak value. NumPy itself
says which kind an operator gives. The programs keep clear of the differences that the manual lists,
which `tables.py` covers:

- A weak integer fits an int8 wherever it meets another kind.
- A float32 kernel never reaches float64, and its weak floats are rounded after each operation.
- Where different kinds join, the result is cast to the kind of their sum.
"""

import math
import random
from functools import cache, cached_property
from itertools import product
from types import SimpleNamespace

import numpy as np

from tests.lang.tables import (
    ARITHMETIC,
    COMPARISONS,
    INTEGERS,
    TOLERANCE,
    WEAK,
    agree,
    corners,
    is_float,
    kinds_of,
    name_of,
    spelled,
)

ITEMS, COLUMNS = 48, 4
INNER = np.dtype([("low", np.uint8), ("pair", np.int16, 2)], align=True)
FIELDS = [("on", np.bool_), ("big", np.int64), ("inner", INNER), ("part", np.float32)]
RECORD = np.dtype([*FIELDS, ("word", np.uint32)], align=True)
MEMBERS = {np.bool_: ".on", np.int64: ".big", np.float32: "['part']", np.uint32: ".word"}
MEMBERS |= {np.uint8: ".inner.low", np.int16: ".inner['pair'][{} % 2]"}
WIDE = ["{} + {}", "{1} - {0}", "{} * {}", "{} * {}", "{} & {}", "{} | {}", "{} ^ {}", "-{}", "~{}"]
WIDE += ["{} // ({} or 5)", "{} % ({} or -5)", "{} // (abs({}) + 1)", "{} % ({} % 9 + 1)", "{} % 8"]
WIDE += ["{} // 4", "{} // -3", "{} >> ({} & 63)", "{} << ({} & 7)", "min({}, {})", "max({}, {})"]
# Every program calls `search`, since a short one seldom depends on these things by chance.
PRELUDE = """
def note(log, mark, value):
    log[0] = log[0] * 31 + mark
    return value

def search(log, a, b):
    for j in range(3):
        for k in range(2):
            log[0] = log[0] ^ note(log, j, a) + log[0]
            log[0] += note(log, k, b)
            if log[0] % 5 == 0:
                return a
        a, b = b, a
    return b
"""


@cache
def signatures(real):
    """For each kind, the operators that give it, each with the pairs of kinds that it takes."""
    found = {kind: {} for kind in kinds_of(real)}
    for op, a, b in product(ARITHMETIC + COMPARISONS, found, found):
        try:
            kind = type(eval(f"a {op} b", {"a": a(1), "b": b(1)}))
        except TypeError:
            continue
        floats = is_float(a) or is_float(b)
        if kind not in found or (floats and (op == "**" or type(a(1) + b(1)) not in found)):
            continue
        if not (kind is float and real is np.float32 and op in ("//", "%")):
            found[kind].setdefault(op, []).append((a, b))
    return found


class Function:
    """The body of a kernel or a helper, as it is being written.

    Attributes:
        names: The kind of each variable that is set at this point.
        rows: Expressions for arrays of `COLUMNS` elements, each with its kind.
        records: Expressions for structs.
        pairs: The variables that hold two numbers, each with the kind of both.
        returns: The kinds that a helper may return, or None in the kernel.
    """

    def __init__(self, program, names, rows, records, returns=None):
        self.program, self.rng, self.real = program, program.rng, program.real
        self.names, self.rows, self.records, self.returns = names, rows, records, returns
        self.kinds, self.pick, self.loops = kinds_of(self.real), self.rng.choice, 0
        self.pairs = []

    def chance(self, share):
        return self.rng.random() < share

    def kind(self):
        return self.pick([*self.kinds, *self.names.values(), int, int, self.real])

    def index(self, depth=0):
        if self.chance(0.6):
            return str(self.rng.randrange(COLUMNS))
        return f"{self.value(self.pick([int, int, *INTEGERS]), depth)} % {COLUMNS}"

    def place(self, kind, depth=0):
        """Returns something of this kind that can be read and assigned, or None."""
        found = [name for name, each in self.names.items() if each is kind] * 2
        found += [row + "[{}]" for row, each in self.rows if each is kind]
        found += [record + MEMBERS[kind] for record in self.records if kind in MEMBERS]
        if not found:
            return None
        text = self.pick(found).replace("[i][", self.pick(["[i][", "[i, "]))
        return text.format(*(self.index(depth) for _ in range(text.count("{}"))))

    def literal(self, kind):
        if kind is int:
            return f"({self.pick([0, 1, 1, 2, 2, 3, 4, 7, 8, 16, 32, 33, 64, 99, -1, -2, -3, -8])})"
        if kind is float:
            return f"({self.pick([0.0, -0.0, 0.5, 1.0, 2.0, -1.5, 3.0, 1024.25])})"
        return spelled(self.pick(corners(kind)))

    def value(self, kind, depth):
        if depth > 0:
            forms = [self.binary] * 6 + [self.cast, self.cast, self.unary, self.join, self.join]
            forms += [self.call, self.call, self.noted, self.selected, self.library]
            if kind in (bool, np.bool_):
                forms += [lambda kind, depth: f"{name_of(kind)}({self.test(depth + 1)})"] * 4
            while not (text := self.pick(forms)(kind, depth - 1)):
                pass
            return text
        if kind is int and self.chance(0.3):
            return self.pick(["lang.global_id(0)", "lang.global_size()", "len(log)"])
        if pairs := [name for name, each in self.pairs if each is kind and self.chance(0.5)]:
            return f"{self.pick(pairs)}[{self.pick([0, 1, -1])}]"
        if self.chance(0.85) and (place := self.place(kind)):
            return place
        return self.cast(kind, 0) if self.chance(0.6) else self.literal(kind)

    def operand(self, kind, other, depth):
        """Returns a value that NumPy can convert to the kind `other`."""
        text = self.value(kind, self.rng.randint(0, depth))
        if kind is int and np.dtype(other).kind == "u":
            return f"({text} & 127)"
        if kind is float and other not in WEAK and self.chance(0.3):
            return self.pick(["0.1", "1e-3", "(-2.7)", "math.pi"])
        return text

    def right(self, op, a, b, depth):
        """Returns a right operand for which Python does not raise."""
        text, weak = self.operand(b, a, depth), a in WEAK and b in WEAK
        if op == "**" and self.program.mergeable:
            return spelled(b(1 if weak else 3))
        if b in (bool, np.bool_):
            return "True" if weak and op in ("/", "//", "%") else text
        if op == "**":
            return f"({text} & {1 if weak else 7})"
        if op in ("<<", ">>") and (weak or self.chance(0.6)):
            return f"({text} & {self.pick([7, 15, 31])})"
        return f"({text} or {b(-3)})" if weak and op in ("/", "//", "%") else text

    def tamed(self, kind, text):
        """Brings a weak result back to where Python and a kernel agree."""
        if kind is int:
            return self.pick(
                ["({} % 199 - 99)", "({} % -77)", "int(np.int8(np.int64({})))"]
            ).format(text)
        return f"float(np.float32({text}))" if (kind, self.real) == (float, np.float32) else text

    def binary(self, kind, depth):
        op, pairs = self.pick(list(signatures(self.real)[kind].items()))
        a, b = self.pick(pairs)
        left, right = self.operand(a, b, depth), self.right(op, a, b, depth)
        if kind is int and self.chance(0.3):
            left = self.wide(32)
        if op in ("//", "%") and self.chance(0.2):
            return self.tamed(kind, f"divmod({left}, {right})[{int(op == '%')}]")
        return self.tamed(kind, f"({left} {op} {right})")

    def wide(self, bits):
        """Returns a weak integer of at most `bits` bits, whose span the compiler can often tell."""
        if bits < 16 or self.chance(0.15):
            narrow = [kind for kind in INTEGERS[:6] if np.iinfo(kind).bits <= bits]
            if self.chance(0.5):
                return f"int({self.value(self.pick(narrow), 0)})"
            return self.value(int, 0) if self.chance(0.6) else str(2 ** self.rng.randrange(bits))
        form = self.pick(WIDE)
        inner = max(8, bits // 2 if "*" in form or "<<" in form else bits - 4)
        return f"({form.format(self.wide(inner), self.wide(min(inner, 15)))})"

    def unary(self, kind, depth):
        if kind is bool:
            return f"(not {self.value(self.kind(), depth)})"
        forms = ["(-{})", "(+{})"] * (kind is not np.bool_) + ["abs({})"]
        forms += ["(~{})"] * (not is_float(kind))
        text = self.pick(forms).format(self.value(kind, depth))
        return self.tamed(kind, text) if kind is int else text

    def bounded(self, kind, depth):
        """Returns a float from 0 to 100. `max` keeps its first operand if the other is NaN."""
        return f"min(max({name_of(kind)}(0), {self.value(kind, depth)}), {name_of(kind)}(100))"

    def cast(self, kind, depth):
        source = self.kind()
        if np.dtype(kind).kind in "iu" and is_float(source):
            return f"{name_of(kind)}({self.bounded(source, depth)})"
        if kind is int and source in (np.uint64, np.int64):
            return f"int({self.value(source, depth)} % 100)"
        if (kind, self.real) == (float, np.float32):
            return f"float(np.float32({self.value(source, depth)}))"
        text = self.operand(source, kind, depth) if source is int else self.value(source, depth)
        return self.tamed(kind, f"{name_of(kind)}({text})")

    def joining(self, kind):
        """Returns two kinds that join to `kind`, and the cast that makes Python agree."""
        if kind in WEAK or self.chance(0.5):
            return kind, kind, ""
        return *self.pick(signatures(self.real)[kind]["+"]), name_of(kind)

    def join(self, kind, depth):
        a, b, cast = self.joining(kind)
        form = self.pick(["min({}, {})", "max({}, {})", "{} and {}", "{} or {}", "", ""])
        form = form or "{0} if {2} else {1}"
        x, y = (self.operand(each, kind if each is int else int, depth) for each in (a, b))
        return f"{cast}({form.format(x, y, '{2}' in form and self.test(depth))})"

    def selected(self, kind, depth):
        items = ", ".join(self.value(kind, self.rng.randint(0, depth)) for _ in range(COLUMNS))
        return f"({items})[{self.index(depth)}]"

    def noted(self, kind, depth):
        return f"note(log, {self.rng.randrange(1, 99)}, {self.value(kind, depth)})"

    def library(self, kind, depth):
        source = self.pick([np.float16, np.float32, self.real, float])
        if kind is int:
            function = self.pick(["round", "math.floor", "math.ceil", "int"])
            return f"{function}({self.pick(['-', ''])}{self.bounded(source, depth)})"
        if kind is bool:
            return f"math.{self.pick(['isnan', 'isinf', 'isfinite'])}({self.value(source, depth)})"
        if kind is float:
            form = self.pick(["math.fabs({})", "math.sqrt(abs({}))", "math.copysign({}, -1)"])
            return self.tamed(kind, form.format(self.value(source, depth)))
        return None

    def call(self, kind, depth):
        rows = {each: row for row, each in self.rng.sample(self.rows, len(self.rows))}
        found = [each for each in self.program.helpers if each[1] is kind and each[2] in rows]
        if not found:
            return None
        form, _, row, kinds = self.pick(found)
        x, y = (self.value(each, depth) for each in kinds)
        rest = self.pick([f"{x}, {y}", x, f"y={y}, x={x}"])
        record = self.pick(self.records).format(self.index())
        return form.format(f"log, {rows[row]}, {record}, {rest}")

    def test(self, depth):
        """Returns a condition, whose kind does not matter."""
        form = self.pick(["compare"] * 3 + ["chain", "in", "value"] + ["and", "or", "not"] * depth)
        if form in ("and", "or"):
            return f"({self.test(depth - 1)} {form} {self.test(depth - 1)})"
        if form == "not":
            return f"(not {self.test(depth - 1)})"
        if form == "value":
            return self.value(self.kind(), depth)
        pairs = signatures(self.real)[np.bool_]["<"] + [(int, int)] * 40
        kinds = [*self.pick(pairs)]
        kinds += [self.pick([b for a, b in pairs if a is kinds[1]])] * (form != "compare")
        a, b, *rest = (self.value(kind, self.rng.randint(0, min(depth, 1))) for kind in kinds)
        if form == "in":
            return f"({b} {self.pick(['in', 'not in'])} ({a}, {rest[0]}))"
        return f"({a}{''.join(f' {self.pick(COMPARISONS)} {each}' for each in (b, *rest))})"

    def block(self, count, depth, leaves=False):
        """Returns indented lines. What they define is forgotten afterwards."""
        outer = dict(self.names), [*self.rows], [*self.records], [*self.pairs]
        lines = [line for _ in range(count) for line in self.statement(depth)]
        if leaves:
            lines.append(self.leave())
        self.names, self.rows, self.records, self.pairs = outer
        return ["    " + line for line in lines or ["pass"]]

    def statement(self, depth):
        forms = [self.define, self.assign, self.update, self.update, self.swap, self.view]
        forms += [self.pair]
        forms += [self.show] * 3 * (self.returns is None) + [self.guard] * bool(self.loops)
        forms += [self.branch, self.branch, self.count, self.count, self.repeat] * (depth > 0)
        return self.pick(forms)(depth)

    def fresh(self, kind=None):
        name = f"v{self.program.number()}"
        if kind:
            self.names[name] = kind
        return name

    def define(self, depth):
        text = self.value(kind := self.kind(), 2)
        return [f"{self.fresh(kind)} = {text}"]

    def assign(self, depth):
        if not (place := self.place(kind := self.kind(), 1)):
            return self.define(depth)
        # An element converts what is stored in it, and a variable keeps its kind.
        if "[" in place and np.dtype(kind).kind in "bf" and self.chance(0.5):
            return [f"{place} = {self.value(self.kind(), 2)}"]
        other = f" = {self.place(kind)}" * self.chance(0.2)
        return [f"{place}{other} = {self.value(kind, 2)}"]

    def update(self, depth):
        kind = self.pick([each for each in self.kinds if each not in WEAK])
        options = signatures(self.real)[kind].items()
        op, b = self.pick([(op, b) for op, pairs in options for a, b in pairs if a is kind])
        if op in COMPARISONS or not (place := self.place(kind, 1)):
            return self.define(depth)
        return [f"{place} {op}= {self.right(op, kind, b, 2)}"]

    def swap(self, depth):
        a, b = self.place(kind := self.kind()), self.place(kind)
        return [f"{a}, {b} = {b}, {a}"] if a else self.unpack(depth)

    def unpack(self, depth):
        kinds = [self.kind() for _ in range(3)]
        x, y, z = (self.value(kind, 1) for kind in kinds)
        pair = self.fresh()
        targets = (self.place(kind) or self.fresh() for kind in kinds)
        return [f"{pair} = {y}, {z}", "{}, ({}, {}) = ".format(*targets) + f"{x}, {pair}"]

    def pair(self, depth):
        if not self.pairs or self.chance(0.3):
            name, kind = self.fresh(), self.kind()
            line = f"{name} = {self.value(kind, 1)}, {self.value(kind, 0)}"
            self.pairs.append((name, kind))
            return [line]
        name, kind = self.pick(self.pairs)
        turned = f"({name}[1], {self.pick([f'{name}[0]', self.value(kind, 1)])})"
        return [f"{name} = {turned}" + f" if {self.test(0)} else {name}" * self.chance(0.3)]

    def view(self, depth):
        name, form = self.fresh(), self.rng.randrange(5)
        if form == 0:
            kind = self.pick([each for each in self.kinds if each not in WEAK])
            items = ", ".join(self.value(kind, 0) for _ in range(COLUMNS))
            self.rows.append((name, kind))
            targets = ", ".join(f"{name}[{k}]" for k in range(COLUMNS))
            return [
                f"{name} = lang.private_array({COLUMNS}, {name_of(kind)})",
                f"{targets} = {items}",
            ]
        if form == 1:
            row, kind = self.pick(self.rows)
            self.rows.append((name, kind))
            return [f"{name} = {row}"]
        if form == 2:
            return self.unpack(depth)
        record = self.pick(self.records).format(self.index(1))
        if form == 3 and not self.returns:
            return [f"records[i, {self.index()}] = {record}"]
        name = self.pick([name, *filter(str.isidentifier, self.records)])
        self.records.append(name)
        return [f"{name} = {record}"]

    def show(self, depth):
        if self.chance(0.15):
            function = self.pick(["sin", "cos", "tanh", "atan", "log1p", "erf", "asinh"])
            text = f"math.{function}({self.bounded(self.pick([np.float32, float]), 1)})"
            return [self.program.output("near", text)]
        if self.chance(0.25):
            form = self.pick(
                ["{}", "{}", "{} < {}", f"{{}} >= {self.value(self.pick(INTEGERS), 0)}"]
            )
            return [self.shown(form.format(self.wide(56), self.wide(32)), int)]
        return [self.shown(self.value(kind := self.kind(), 3), kind)]

    def shown(self, text, kind):
        """The outputs are wide, so that a result of too wide a kind shows."""
        if is_float(kind):
            return self.program.output("reals", text)
        return self.program.output("wholes", f"np.int64({text})")

    def leave(self):
        if self.loops and self.chance(0.7):
            return self.pick(["break", "continue"])
        if self.returns:
            a, b = self.returns
            return f"return {self.operand(*self.pick([(a, b), (b, a)]), 1)}"
        return f"if lang.global_id(0) == {self.rng.randrange(ITEMS)}: return"

    def guard(self, depth):
        return [f"if {self.test(1)}:", *self.block(self.rng.randrange(2), 0, leaves=True)]

    def branch(self, depth):
        """Each side that goes on sets a new variable."""
        lines, name, kind = [], self.fresh(), self.kind()
        words = self.pick([["if"], ["if", "else"], ["if", "elif", "else"], ["if", "elif"]])
        for word in words:
            lines.append(
                "else:" if word == "else" else f"{word} {self.test(self.pick([0, 1, 2]))}:"
            )
            lines.append(f"    {name} = {self.value(kind, 1)}")
            lines += self.block(self.rng.randrange(3), depth - 1, self.chance(0.3) and word == "if")
        if "else" in words:
            self.names[name] = kind
        return lines

    def loop(self, head, depth, inside):
        """The loop also adds up a total that starts weak."""
        total, kind = self.fresh(), self.pick([*INTEGERS, np.float16, self.real])
        start = self.pick(["1", "0.5" if is_float(kind) else "3"])
        outer, self.names = self.names, self.names | inside
        self.loops += 1
        first = f"    {total} {self.pick(['+=', '-=', '*='])} {self.value(kind, 1)}"
        body = self.block(self.rng.randint(1, 3), depth - 1, leaves=self.chance(0.05))
        self.loops -= 1
        self.names = outer | {total: kind}
        return [f"{total} = {start}", *head, first, *body, f"{total} = {name_of(kind)}({total})"]

    def count(self, depth):
        def bound():
            kind = self.pick([int, int, np.int8, np.uint8, np.int64])
            return f"{self.value(kind, 1)} % 7" if self.chance(0.7) else str(self.rng.randrange(7))

        name, form = self.fresh(), 0 if self.program.mergeable else self.rng.randrange(5)
        if form == 0:
            bounds = self.pick(["3", "1", "-2, 1", "4, -3, -3"][: 4 - self.program.mergeable])
        elif form < 3:
            bounds = ", ".join(bound() for _ in range(form))
        else:
            step = self.pick(["-1", "-2", "3", f"{self.value(int, 0)} % 5 - 2 or 3"])
            bounds = f"{bound()}, {bound()}, {step}"
        before = [f"{name} = {self.value(int, 0)}"] * (form > 0 and self.chance(0.6))
        lines = self.loop([f"for {name} in range({bounds}):"], depth, {name: int})
        if before or form == 0:
            self.names[name] = int
        return before + lines

    def repeat(self, depth):
        if self.program.mergeable:
            return self.count(depth)
        fuel, test = self.fresh(), self.test(1)
        head = [f"while {fuel} < 3 and {test}:", f"    {fuel} += 1"]
        if self.chance(0.3):
            head = ["while True:", head[1], f"    if {fuel} > 3 or {test}: break"]
        lines = [f"{fuel} = 0", *self.loop(head, depth, {})]
        self.names[fuel] = int
        return lines


def leaves(name, got, expected):
    if not got.dtype.names:
        yield name, got, expected
    for field in got.dtype.names or ():
        yield from leaves(f"{name}.{field}", got[field], expected[field])


class Program:
    """A module with the kernel `generated`, and its arrays. Work-item i keeps to row i.

    With `mergeable`, each loop counts up to a constant.
    """

    size = ITEMS

    def __init__(self, seed, real, statements, helpers=3, mergeable=False):
        self.rng, self.real, self.mergeable = random.Random(seed), real, mergeable
        self.helpers, self._numbers, self._outputs = [], 0, {"wholes": 0, "reals": 0, "near": 0}
        kinds = [kind for kind in kinds_of(real) if kind not in WEAK]
        self.arrays = {f"m_{kind.__name__}": self._random(kind) for kind in kinds}
        rows = [(f"{name}[i]", array.dtype.type) for name, array in self.arrays.items()]
        names = {"count": int, "share": real, "flag": bool, "weak": float}
        body = Function(self, names, rows, ["records[i][{}]"])
        self.scalars = [self.rng.randrange(-99, 99), real(self.rng.uniform(-9, 9)), seed % 2 == 0]
        lines = [line for _ in range(helpers) for line in self._helper(body)]
        inner = ["i = lang.global_id(0)", "log = logs[i]", "weak = float(m_float32[i, 0])"]
        inner.append(body.shown("search(log, m_uint8[i, 0], m_uint8[i, 1])", np.uint8))
        # Each helper is called, and each variable is looked at.
        inner += [body.shown(body.call(kind, 1), kind) for _, kind, *_ in self.helpers]
        inner += [line for _ in range(statements) for line in body.statement(2)]
        inner += [body.shown(name, kind) for name, kind in body.names.items()]
        self.arrays["records"] = self._random(RECORD)
        self.arrays["logs"] = np.zeros((ITEMS, 1), np.uint32)
        for name, count in self._outputs.items():
            self.arrays[name] = np.zeros((ITEMS, count + 1), np.int64 if name == "wholes" else real)
        lines.append(f"def generated({', '.join(self.arrays)}, count, share, flag):")
        self.text = "\n".join([PRELUDE, *lines, *("    " + line for line in inner), ""])

    @cached_property
    def expected(self):
        """The arrays after Python has run the function for each work-item."""
        lang = SimpleNamespace(global_size=lambda: ITEMS, private_array=np.empty)
        names = {"np": np, "math": math, "lang": lang}
        exec(self.text, names)
        arrays = {name: array.copy() for name, array in self.arrays.items()}
        arrays["records"] = arrays["records"].view(np.recarray)
        for item in range(ITEMS):
            lang.global_id = lambda axis, item=item: item
            with np.errstate(all="ignore"):
                names["generated"](*arrays.values(), *self.scalars)
        return arrays

    def differences(self, arrays):
        """Yields a line for each column that is not what Python left."""
        for name, array in arrays.items():
            tolerance = TOLERANCE[self.real] * (name == "near")
            for field, got, expected in leaves(name, array, self.expected[name]):
                wrong = np.argwhere(~agree(got, expected, tolerance))
                for at in {at[1]: tuple(at.tolist()) for at in wrong[::-1]}.values():
                    yield f"{field}{list(at)} is {got[at]}, and in Python {expected[at]}"

    def number(self):
        self._numbers += 1
        return self._numbers

    def output(self, array, text):
        self._outputs[array] += 1
        return f"{array}[i, {self._outputs[array]}] = {text}"

    def _helper(self, caller):
        name, kind, x, y = f"helper{self.number()}", caller.kind(), caller.kind(), caller.kind()
        row, (a, b, cast) = self.rng.choice(caller.rows)[1], caller.joining(kind)
        returns = (a, b) if float not in (a, b) and np.uint64 not in (a, b) else (kind, kind)
        body = Function(self, {"x": x, "y": y}, [("row", row)], ["record"], returns)
        lines = [f"def {name}(log, row, record, x, y={body.literal(y)}):", *body.block(2, 2)]
        lines.append(f"    row[{body.index()}] = {body.value(row, 1)}")
        lines.append(f"    return {body.operand(*returns, 1)}")
        self.helpers.append((f"{cast}({name}({{}}))", kind, row, (x, y)))
        return [*lines, ""]

    def _random(self, dtype, shape=(ITEMS, COLUMNS)):
        """A mixture of corner values, small ones and any."""
        array, rng = np.zeros(shape, dtype), np.random.default_rng(self.rng.getrandbits(32))
        if array.dtype.names:
            for name in array.dtype.names:
                array[name] = self._random(array[name].dtype, array[name].shape)
            return array
        wild = (
            rng.normal(0, 30, shape)
            if array.dtype.kind == "f"
            else rng.integers(0, 2**63, shape) * 2 + 1
        )
        options = [rng.choice(corners(array.dtype.type), shape), rng.integers(-3, 9, shape), wild]
        array[:] = np.choose(rng.integers(0, 3, shape), [each.astype(dtype) for each in options])
        return array & (rng.random(shape) < 0.6) if array.dtype == bool else array
