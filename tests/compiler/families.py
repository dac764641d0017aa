"""Calls of every built-in and operator, and the kernel that evaluates a list of them."""

import re
from typing import NamedTuple

import numpy as np

from devgraph.compiler.params import DTYPES

ITEMS = 512
INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
REALS = ("float", "double")
SIGNED = {"half": "short", "float": "int", "double": "long"} | {
    name: name.lstrip("u") for name in INTEGERS
}
MODES = ("_rte", "_rtz", "_rtp", "_rtn")
# PoCL's versions disagree on what integer a NaN gives.
NO_NAN = "a == a ? a : 0"


class Case(NamedTuple):
    """`code` is over a, b and c, whose types are `args`. `ulps` is how far reals may differ.

    `moderate` keeps reals between -4 and 4, and makes `ulps` relative to 64 at least.
    """

    result: str
    code: str
    args: tuple[str, ...]
    ulps: int = 0
    moderate: bool = False

    def has_half(self):
        return any(name.startswith("half") for name in (self.result, *self.args))

    def __str__(self):
        return f"{self.code} on {', '.join(self.args)}"


def split(name):
    element, lanes = re.fullmatch(r"([a-z]+)(\d*)", name).groups()
    return element, int(lanes or 1)


def retyped(name, element):
    return element + name.lstrip("abcdefghijklmnopqrstuvwxyz")


def signed(name):
    return retyped(name, SIGNED[split(name)[0]])


def truth(name):
    return signed(name) if split(name)[1] > 1 else "int"


def calls(names, result, *args, **how):
    params = ", ".join("abc"[: len(args)])
    return [Case(result, f"{name}({params})", args, **how) for name in names.split()]


def integer_functions(t):
    cases = [
        *calls("abs", "u" + signed(t), t),
        *calls("abs_diff", "u" + signed(t), t, t),
        *calls("clz popcount", t, t),
        *calls("add_sat sub_sat hadd rhadd mul_hi rotate min max", t, t, t),
        *calls("mad_hi mad_sat bitselect", t, t, t, t),
        *calls("select", t, t, t, signed(t)),
        Case(t, "clamp(a, min(b, c), max(b, c))", (t, t, t)),
    ]
    element = split(t)[0]
    if "long" not in element:
        wider = INTEGERS[INTEGERS.index(element) + 2]
        cases += calls("upsample", retyped(t, wider), t, "u" + signed(t))
    if "int" in element:
        cases.append(Case(t, "mad24(a >> 20, b >> 20, mul24(c >> 20, c >> 20))", (t, t, t)))
    if not element.startswith("u"):
        cases += calls("any all", "int", t)
    return cases


def operators(t):
    element, lanes = split(t)
    cases = [Case(truth(t), f"a {op} b", (t, t)) for op in ("<", ">=", "==", "!=", "&&", "||")]
    cases.append(Case(truth(t), "!a", (t,)))
    cases.append(Case(t, "a < b ? b : c", (t, t, t)))
    if element not in INTEGERS:
        return cases + [
            Case(t, code, (t, t)) for code in ("a + b", "a * b", "a / b", "-a", "a -= 2")
        ]
    codes = ["a << b", "a >> b", "a <<= b", "a >>= 67", "a ^ ~b", "a & b | c"]
    if element.startswith("u") or "char" in element or "short" in element:
        codes += ["a + b", "a -= b", "-a", "++a", "a--"]
    if element.startswith("u") and (lanes > 1 or element != "ushort"):
        codes.append("a * b")
    divisor = f"(b & ({element})63 | ({element})1)"
    codes += [f"a / {divisor}", f"a %= {divisor}"]
    return cases + [Case(t, code, (t, t, t)) for code in codes]


def math_functions(t):
    ints = retyped(t, "int")
    # In PoCL 3.0, a huge angle in one lane spoils the other lanes.
    angles = {"ulps": 10, "moderate": split(t)[1] > 1}
    return [
        *calls("ceil floor rint round trunc fabs logb", t, t),
        *calls("copysign fdim fmod remainder nextafter", t, t, t),
        *calls("fma", t, t, t, t),
        *calls("sqrt rsqrt cbrt exp exp2 exp10 expm1 log log2 log10 log1p", t, t, ulps=6),
        *calls("sin cos tan", t, t, **angles),
        *[Case(t, code, (t, t), **angles) for code in ("sincos(a, &b)", "(sincos(a, &b), b)")],
        *calls("asin acos atan sinh cosh tanh asinh acosh atanh", t, t, ulps=10),
        *calls("asinpi acospi", t, t, ulps=12),
        *calls("erf erfc tgamma lgamma", t, t, ulps=32, moderate=True),
        *calls("atan2 atan2pi hypot pow powr", t, t, t, ulps=32),
        *[Case(t, f"{f}(a, b % 9)", (t, ints), ulps=32) for f in ("pown", "rootn", "ldexp")],
        # Adding zero hides a zero's sign, which OpenCL leaves open here or PoCL gets wrong.
        *[Case(t, f"{f}(a, b) + 0", (t, t)) for f in ("fmin", "fmax", "maxmag", "minmag")],
        *[Case(t, f"{f}(a) + 0", (t,), ulps=12) for f in ("sinpi", "cospi", "tanpi", "atanpi")],
        Case(t, "fract(a, &b) + 0", (t, t)),
        Case(ints, f"ilogb({NO_NAN})", (t,)),
        Case(t, "modf(a, &b)", (t, t)),
        *[Case(t, f"({f}(a, &b), b)", (t, t)) for f in ("fract", "modf")],
        Case(t, "frexp(a, &b)", (t, ints)),
        Case(ints, "(frexp(a, &b), b)", (t, ints)),
        Case(t, "remquo(a, b, &c)", (t, t, ints), moderate=True),
        Case(ints, "(remquo(a * 8, b, &c), c)", (t, t, ints), moderate=True),
        Case(ints, "(lgamma_r(a, &b), b)", (t, ints), moderate=True),
        Case(t, "nan(a)", ("u" + signed(t),)),
    ]


def common_functions(t):
    element, lanes = split(t)
    cases = [
        *calls("degrees radians", t, t, ulps=4),
        *calls("sign", t, t),
        *calls("step min max", t, t, t, moderate=True),
        *calls("mad", t, t, t, t, ulps=4, moderate=True),
        Case(t, "mix(a, b, fabs(c) / 4)", (t, t, element), ulps=4, moderate=True),
        Case(t, "smoothstep(a, a + 3, b)", (element, t), ulps=4, moderate=True),
        Case(t, "clamp(a, b, b + 2)", (t, element), moderate=True),
        *calls("isfinite isinf isnan isnormal signbit", truth(t), t),
        *calls("isequal isnotequal isgreater isgreaterequal isless islessequal", truth(t), t, t),
        *calls("islessgreater isordered isunordered", truth(t), t, t),
        *calls("bitselect", t, t, t, t),
        *calls("select", t, t, t, "u" + signed(t)),
    ]
    close = {"ulps": 16, "moderate": True}
    if lanes <= 4:
        cases += calls("dot distance", element, t, t, **close)
        cases += calls("length", element, t, **close) + calls("normalize", t, t, **close)
    if lanes in (3, 4):
        cases += calls("cross", t, t, t, **close)
    return cases


def fast_functions(t):
    loose = {"ulps": 8192, "moderate": True}
    cases = calls("fast_length", "float", t, **loose) + calls("fast_normalize", t, t, **loose)
    cases += calls("fast_distance", "float", t, t, **loose)
    for prefix in ("native_", "half_"):
        for name in ("cos", "sin", "tan", "exp", "exp2", "exp10", "recip"):
            cases += calls(prefix + name, t, t, **loose)
        for name in ("log", "log2", "log10", "sqrt", "rsqrt"):
            cases.append(Case(t, f"{prefix}{name}(fabs(a))", (t,), **loose))
        for name in ("divide", "powr"):
            cases.append(Case(t, f"{prefix}{name}(fabs(a), b)", (t, t), **loose))
    return cases


def conversions(t):
    element, lanes = split(t)
    cases = []
    for to in (retyped(t, name) for name in INTEGERS):
        modes = ("", *MODES) if element not in INTEGERS else ("",)
        given = NO_NAN if element not in INTEGERS else "a"
        cases += [Case(to, f"convert_{to}_sat{mode}({given})", (t,)) for mode in modes]
        if element in INTEGERS:
            cases += calls(f"convert_{to}", to, t)
    for to in (retyped(t, name) for name in REALS):
        cases += [Case(to, f"convert_{to}{mode}(a)", (t,)) for mode in ("", *MODES)]
    if element in REALS:
        to = retyped(t, "int")
        cases += [Case(to, f"convert_{to}{m}(a)", (t,), moderate=True) for m in ("", *MODES)]
    size = np.dtype(DTYPES[element]).itemsize * lanes
    if lanes != 3 and 1 < size <= 16:
        cases += calls(f"as_uchar{size}", f"uchar{size}", t)
    return cases


def vector_data():
    cases = [
        Case("float4", "shuffle(a, b)", ("float8", "uint4")),
        Case("char16", "shuffle2(a, b, c)", ("char4", "char4", "uchar16")),
        Case("int3", "vload3(2, (int *)&a)", ("int16",)),
        Case("short8", "vload8(0, (short *)&a + 3)", ("short16",)),
        Case("int16", "(vstore3(b, 2, (int *)&a + 1), a)", ("int16", "int3")),
        Case("double4", "(vstore2(b, 1, (double *)&a), a)", ("double4", "double2")),
        Case("float", "vload_half(1, (half *)&a)", ("ushort4",)),
        Case("float3", "vload_half3(1, (half *)&a)", ("ushort8",)),
        Case("float3", "vloada_half3(1, (half *)&a)", ("ushort8",)),
        Case("float8", "vload_half8(0, (half *)&a)", ("ushort8",)),
    ]
    for mode in ("", *MODES):
        stored = f"(vstore_half4{mode}(a, 0, (half *)&b), vload_half4(0, (half *)&b))"
        cases.append(Case("float4", stored, ("float4", "ushort4")))
    return cases


def half_conversions(t):
    cases = conversions(t)
    for given in (retyped(t, name) for name in ("char", "uint", "long", *REALS)):
        cases += [Case(t, f"convert_{t}{mode}(a)", (given,)) for mode in ("", *MODES)]
    return cases


def half_functions(t):
    """Half has few digits, so the bounds are tighter, and the moderate ones are relative to 64."""
    cases = [*math_functions(t), *common_functions(t)]
    # Intel's runtime cannot link the first four, and breaks OpenCL's rules for the others.
    left_out = r"dot|distance|length|normalize|fract|\(remquo|\(lgamma_r"
    cases = [case for case in cases if not re.match(left_out, case.code)]
    return [case._replace(ulps=min(case.ulps, 2)) for case in cases]


def over(make, *types):
    return [case for t in types for case in make(t)]


QUICK = {
    "integer": over(integer_functions, "char", "uint", "long", "short4"),
    "operators": over(operators, "char", "int", "ulong", "char4", "ushort2", "int3", "float4"),
    "math": over(math_functions, "float"),
    "common": over(common_functions, "float", "float3", "double2") + fast_functions("float"),
    "conversions": over(conversions, "float", "long", "uint2") + vector_data(),
}
THOROUGH = {
    "integer scalars": over(integer_functions, "uchar", "short", "ushort", "int", "ulong"),
    "integer vectors": over(integer_functions, "uchar16", "int3", "uint8", "long2", "ulong4"),
    "more operators": over(operators, "uchar", "short", "uint", "long4", "uchar16", "double8"),
    "double math": over(math_functions, "double"),
    "vector math": over(math_functions, "float4", "double2"),
    "more common": over(common_functions, "double", "float4", "float8") + fast_functions("float4"),
    "more conversions": over(conversions, "double", "ulong", "int", "char8", "float3", "double2"),
}
# Only Intel's runtime is a reference for these.
HALF = {
    "half operators": over(operators, "half", "half2", "half3", "half4", "half16"),
    "half conversions": over(half_conversions, "half", "half4", "half8"),
    "half functions": over(half_functions, "half", "half4"),
}


def values(element, moderate):
    """Three rows of ITEMS * 16 values. At any width, early items meet each pair of edge cases."""
    dtype = np.dtype(DTYPES[element])
    random = np.random.default_rng(list(element.encode()))
    shape = (3, ITEMS, 16)
    if element in INTEGERS:
        info = np.iinfo(dtype)
        data = random.integers(info.min, info.max, shape, dtype, endpoint=True)
        data >>= random.integers(0, info.bits, shape, dtype) * random.integers(0, 2, shape, dtype)
        edges = [0, 1, 2, 7, info.bits, info.max, info.max - 1, info.max // 2 + 1, info.min]
        edges += [-1, -2, info.min + 1] if info.min else []
    elif moderate:
        return random.uniform(-4, 4, shape).astype(dtype)
    else:
        info = np.finfo(dtype)
        scale = random.choice([0, 0, 0, 1, 3, 6, 15, 31, 63, -3, -14, -24], shape)
        data = random.uniform(-2, 2, shape) * 2.0**scale
        edges = [0.0, -0.0, 1, -1, 0.5, -1.5, 2, 2.5, -3, 2.0**31, 2.0**63, 65520]
        if element == "half":
            data, edges[-3:] = data / 2.0 ** np.maximum(scale - 14, 0), [2048, 2**-24, -(2**-20)]
        data = data.astype(dtype)
        edges += [np.inf, -np.inf, np.nan, info.max, info.tiny]
    edges = np.array(edges, dtype)
    count = len(edges) ** 2
    data[0, :count, 0], data[1, :count, 0] = (
        np.repeat(edges, len(edges)),
        np.tile(edges, len(edges)),
    )
    data[2, :count, 0] = random.choice(edges, count)
    return data


def inputs(cases):
    return sorted({(split(t)[0], case.moderate) for case in cases for t in case.args})


def source(cases):
    """Gives each case of each item 128 bytes of `out`."""
    params = "".join(f", __global const {t} *{t}_{int(moderate)}" for t, moderate in inputs(cases))
    lines = [
        *["#pragma OPENCL EXTENSION cl_khr_fp16 : enable"] * any(map(Case.has_half, cases)),
        f"__kernel void evaluate(__global uchar *out{params}) {{",
        "size_t i = get_global_id(0);",
    ]
    for index, case in enumerate(cases):
        loads = "".join(
            f"{t} {'abc'[k]} = *(__global const {t} *)"
            f"({split(t)[0]}_{int(case.moderate)} + (i + {k * ITEMS}) * 16); "
            for k, t in enumerate(case.args)
        )
        place = f"*(__global {case.result} *)(out + (i + {index * ITEMS}) * 128)"
        lines.append(f"{{ {loads}{place} = {case.code}; }}")
    return "\n".join([*lines, "}"])


def evaluate(device, cases, text=None):
    """Returns an array of items by lanes for each case."""
    out = device.zeros((len(cases), ITEMS, 128), np.uint8)
    buffers = [device.asarray(values(*key)) for key in inputs(cases)]
    kernel = device.compile(text or source(cases))["evaluate"]
    device.launch(kernel, out, *buffers, grid=ITEMS // 32, block=32)
    return [
        rows.view(DTYPES[split(case.result)[0]])[:, : split(case.result)[1]]
        for case, rows in zip(cases, out.numpy(), strict=True)
    ]


def arguments(case):
    return [
        values(split(t)[0], case.moderate)[k, :, : split(t)[1]] for k, t in enumerate(case.args)
    ]


def disagreement(case, got, expected):
    """Describes the first item that differs, or returns None."""
    same = got == expected
    if got.dtype.kind == "f":
        with np.errstate(all="ignore"):
            unit = np.spacing(np.maximum(np.abs(expected), 64 * case.moderate) / 2) * 2
            same |= np.abs(got - expected) <= case.ulps * unit
        same &= (np.signbit(got) == np.signbit(expected)) | (got != 0) | (expected != 0)
        same |= np.isnan(got) & np.isnan(expected)
    wrong = np.flatnonzero(~same.all(axis=1))
    if not wrong.size:
        return None
    k = wrong[0]
    given = ", ".join(str(arg[k]) for arg in arguments(case))
    return f"{case}: {wrong.size} items differ; {given} gave {got[k]}, not {expected[k]}"
