"""The macros that every OpenCL C compiler defines."""

from __future__ import annotations

import math
from collections.abc import Sequence

from devgraph.compiler import ir
from devgraph.compiler.ir.types import HALF, INT
from devgraph.compiler.read.tokens import Include
from devgraph.compiler.read.values import constant

# Written OpenCL C tests this to use a built-in that drivers lack.
PORTABLE = "__devgraph_portable__"
_EXTENSIONS = (
    "fp64", "byte_addressable_store", "global_int32_base_atomics", "global_int32_extended_atomics",
    "local_int32_base_atomics", "local_int32_extended_atomics", "int64_base_atomics",
    "int64_extended_atomics",
)  # fmt: skip
# The language has these too. But a program that tests them would change its meaning, and perhaps
# its parameters' types, if they were macros.
UNANNOUNCED = (
    "cl_khr_fp16", "cl_khr_subgroups", "cl_khr_subgroup_shuffle",
    "cl_khr_subgroup_shuffle_relative", "cl_intel_subgroups", "cl_intel_required_subgroup_size",
)  # fmt: skip
_MATH = {
    "E": math.e, "LOG2E": 1.4426950408889634, "LOG10E": 0.4342944819032518,
    "LN2": 0.6931471805599453, "LN10": 2.302585092994046,
    "PI": math.pi, "PI_2": math.pi / 2, "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi, "2_PI": 2 / math.pi, "2_SQRTPI": 1.1283791670955126,
    "SQRT2": math.sqrt(2), "SQRT1_2": math.sqrt(0.5),
}  # fmt: skip
_MACROS = {
    "__OPENCL_VERSION__": "120", "__OPENCL_C_VERSION__": "120", "CL_VERSION_1_0": "100",
    "CL_VERSION_1_1": "110", "CL_VERSION_1_2": "120", "__ENDIAN_LITTLE__": "1",
    "CLK_LOCAL_MEM_FENCE": "1", "CLK_GLOBAL_MEM_FENCE": "2", "NULL": "((void*)0)",
    "CHAR_BIT": "8", "CHAR_MAX": "127", "CHAR_MIN": "(-128)", "SCHAR_MAX": "127",
    "SCHAR_MIN": "(-128)", "UCHAR_MAX": "255", "SHRT_MAX": "32767", "SHRT_MIN": "(-32768)",
    "USHRT_MAX": "65535", "INT_MAX": "2147483647", "INT_MIN": "(-2147483647-1)",
    "UINT_MAX": "0xffffffff", "LONG_MAX": "0x7fffffffffffffffL",
    "LONG_MIN": "(-0x7fffffffffffffffL-1)", "ULONG_MAX": "0xffffffffffffffffUL",
    "FLT_DIG": "6", "FLT_MANT_DIG": "24", "FLT_MAX_10_EXP": "38", "FLT_MAX_EXP": "128",
    "FLT_MIN_10_EXP": "(-37)", "FLT_MIN_EXP": "(-125)", "FLT_RADIX": "2",
    "FLT_MAX": "0x1.fffffep127f", "FLT_MIN": "0x1p-126f", "FLT_EPSILON": "0x1p-23f",
    "DBL_DIG": "15", "DBL_MANT_DIG": "53", "DBL_MAX_10_EXP": "308", "DBL_MAX_EXP": "1024",
    "DBL_MIN_10_EXP": "(-307)", "DBL_MIN_EXP": "(-1021)", "DBL_MAX": "0x1.fffffffffffffp1023",
    "DBL_MIN": "0x1p-1022", "DBL_EPSILON": "0x1p-52", "MAXFLOAT": "0x1.fffffep127f",
    "INFINITY": "__builtin_infinity", "HUGE_VALF": "__builtin_infinity",
    "HUGE_VAL": "((double)__builtin_infinity)", "NAN": "__builtin_not_a_number",
    "FP_ILOGB0": "(-2147483647-1)", "FP_ILOGBNAN": "2147483647", PORTABLE: "1",
    **{f"cl_khr_{name}": "1" for name in _EXTENSIONS},
    **{f"M_{name}": repr(value) for name, value in _MATH.items()},
    **{f"M_{name}_F": f"{value!r}f" for name, value in _MATH.items()},
}  # fmt: skip

# The values are clang's.
SCOPES = {"memory_scope_work_group": 1, "memory_scope_sub_group": 4}
# These are names and not macros, so a program may still define them in any way.
CONSTANTS: dict[str, ir.Expression] = {
    **{name: constant(INT, value) for name, value in SCOPES.items()},
    **{f"M_{name}_H": constant(HALF, value) for name, value in _MATH.items()},
    **{
        f"HALF_{name}": constant(HALF if isinstance(value, float) else INT, value)
        for name, value in {
            "DIG": 3, "MANT_DIG": 11, "MAX_10_EXP": 4, "MAX_EXP": 16, "MIN_10_EXP": -4,
            "MIN_EXP": -13, "RADIX": 2, "MAX": 65504.0, "MIN": 2.0**-14, "EPSILON": 2.0**-10,
        }.items()
    },
}  # fmt: skip


def built_in_header(include: Include) -> str | None:
    """Gives an empty text for `assert.h`, unless the user has such a header."""
    return "" if include.name == "assert.h" and include.path is None else None


def predefined(options: Sequence[str]) -> dict[str, str]:
    relaxed = {"__FAST_RELAXED_MATH__": "1"} if "-cl-fast-relaxed-math" in options else {}
    return _MACROS | relaxed
