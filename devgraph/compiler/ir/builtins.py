"""The names of built-ins that readers, analyses and writers all need to tell apart."""

from __future__ import annotations

import re

# `wait_group_events` counts, because each work-item does its share of a group's copy at once.
BARRIERS = frozenset(("barrier", "work_group_barrier", "wait_group_events"))
# The flags that a barrier takes: for local memory, and for local and global memory.
LOCAL_FENCE, BOTH_FENCES = 1, 3
FENCES = frozenset(("mem_fence", "read_mem_fence", "write_mem_fence"))
GROUP_COPIES = frozenset(("async_work_group_copy", "async_work_group_strided_copy"))

# The queries that take an axis, by what their answers differ between.
ITEM_QUERIES = frozenset(("get_global_id", "get_local_id"))
LAUNCH_QUERIES = frozenset(("get_global_size", "get_local_size", "get_num_groups"))
QUERIES = ITEM_QUERIES | LAUNCH_QUERIES | {"get_group_id", "get_global_offset"}

# These take no argument. The first three differ between the work-items of a group.
SUB_GROUP_ITEM_QUERIES = frozenset(
    ("get_sub_group_local_id", "get_sub_group_id", "get_sub_group_size")
)
SUB_GROUP_QUERIES = SUB_GROUP_ITEM_QUERIES | {
    "get_max_sub_group_size", "get_num_sub_groups", "get_enqueued_num_sub_groups",
}  # fmt: skip
SUB_GROUP_FOLDS = frozenset(
    f"sub_group_{kind}_{op}"
    for kind in ("reduce", "scan_inclusive", "scan_exclusive")
    for op in ("add", "min", "max")
)
SUB_GROUP_SHUFFLES = frozenset(
    f"{vendor}sub_group_shuffle{how}"
    for vendor in ("", "intel_")
    for how in ("", "_xor", "_up", "_down")
) | {"sub_group_broadcast"}
# A *collective* is a call that the work-items of a sub-group make together.
COLLECTIVES = SUB_GROUP_FOLDS | SUB_GROUP_SHUFFLES | {
    "sub_group_barrier", "sub_group_all", "sub_group_any",
}  # fmt: skip
# The size of a sub-group, unless its kernel asks for less.
SUB_GROUP_WIDTH = 32
# How the names begin of the built-ins that `rewrites.staging` makes. No source can call one.
STAGED = "staged "
SUB_GROUP = SUB_GROUP_QUERIES | COLLECTIVES

_WIDTH = "2|3|4|8|16"
_ROUNDING = "(?:_(?P<rounding>rte|rtz|rtp|rtn))?"
CONVERT = re.compile(
    f"convert_(?P<element>u?(?:char|short|int|long)|half|float|double)(?P<width>{_WIDTH})?"
    f"(?P<saturate>_sat)?{_ROUNDING}"
)
# `vloadN(offset, pointer)` and `vstoreN(value, offset, pointer)`, and their forms for half.
TRANSFER = re.compile(
    f"v(?P<direction>load|store)"
    f"(?:(?P<width>{_WIDTH})|(?P<aligned>a?)_half(?P<half_width>{_WIDTH})?{_ROUNDING})"
)
ATOMIC = re.compile("atom(?:ic)?_(add|sub|xchg|inc|dec|cmpxchg|min|max|and|or|xor)")
# The atomic operations that also take a float or a double.
REAL_ATOMICS = frozenset(("add", "sub", "xchg", "min", "max"))
GEOMETRIC = re.compile("dot|cross|(?:fast_)?(?:length|distance|normalize)")

# The functions that C's math library has too. `read.lanewise.Family` explains the letters.
LIBM = {
    **dict.fromkeys(
        """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor
        lgamma log log10 log1p log2 logb rint round sin sinh sqrt tan tanh tgamma trunc""".split(),  # noqa: SIM905
        "gg",
    ),
    **dict.fromkeys(
        ("atan2", "copysign", "fdim", "fmod", "hypot", "nextafter", "pow", "remainder"), "ggg"
    ),
    "fma": "gggg",
    "ldexp": "ggi",
}
RELATIONS = {
    "isequal": "==", "isnotequal": "!=", "isgreater": ">", "isgreaterequal": ">=", "isless": "<",
    "islessequal": "<=",
}  # fmt: skip
# How the name of a helper begins that a rewrite wants kept out of line.
NEVER_INLINED = "dg_apart_"
# The same for a helper whose calls cannot affect each other, in a loop that only calls it.
UNORDERED = "dg_unordered_"
# How the name begins of a test that only a checked Python kernel has. The rest names an axis. It
# takes an index, the axis's length and whether the access writes, and gives whether it is inside.
AXIS_CHECK = "within "
