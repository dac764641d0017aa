"""Random expressions with few parentheses: precedence, promotion and folding agree with PoCL."""

from random import Random

import numpy as np
import pytest

VARIABLES = {
    "char c": -77, "uchar uc": 201, "short s": -3, "ushort us": 40000, "int i": 35,
    "uint u": 4000000000, "long l": -9, "ulong ul": 2**63 + 5, "bool b": 1,
}  # fmt: skip
LEAVES = [name.split()[1] for name in VARIABLES] + ["0", "2u", "7L", "'a'", "sizeof(s)", "true"]
# No form can overflow a signed type or divide by zero, however its neighbours regroup it.
FORMS = [
    *(f"@ {op} @" for op in ("+", "-", "&", "|", "^", ">>", "<", ">=", "==", "!=", "&&", "||")),
    *(f"({name})@" for name in ("char", "uchar", "short", "uint", "ulong", "bool")),
    *("- @", "~@", "!@", "(@)", "@ * 3", "@ / (@ & 7 | 1)", "@ % -5", "(@ << @ & 1023)"),
    *("@ ? @ : @", "(@, @)", "abs(+(@))", "clz(+(@))", "((@) / 2.0f > 1)", "sizeof(@)"),
]


def expression(random, depth):
    if not depth:
        return random.choice(LEAVES)
    first, *rest = random.choice(FORMS).split("@")
    return first + "".join(expression(random, random.randrange(depth)) + part for part in rest)


def evaluate(device, expressions):
    read = "".join(f"{name} = in[{k}]; " for k, name in enumerate(VARIABLES))
    folded = "".join(f"const {name} = {value % 2**64}UL; " for name, value in VARIABLES.items())
    stores = "".join(f"*out++ = {text};\n" for text in expressions)
    source = f"""kernel void all_of(global ulong *out, global const ulong *in) {{
        {{ {read} {stores} }} {{ {folded} {stores} }} }}"""
    given = device.asarray(np.array([value % 2**64 for value in VARIABLES.values()], np.uint64))
    out = device.zeros((2, len(expressions)), np.uint64)
    device.launch(device.compile(source, options=["-w"])["all_of"], out, given, grid=1, block=1)
    return dict(zip(expressions, out.numpy().T.tolist(), strict=True))


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 3))])
def test_random_expressions_agree_with_pocl(translated, pocl, seed):
    random = Random(seed)
    expressions = [expression(random, 5) for _ in range(250 if seed else 80)]
    assert evaluate(translated, expressions) == evaluate(pocl, expressions)
