"""The types and constants of the C headers and of CUDA's own, which need no `#include`.

They are C++ text, so that the reader and a C++ compiler can take them from one place.
"""

from __future__ import annotations

from devgraph.compiler.read.headers import C_MACROS

_SIZED = {"8": "char", "16": "short", "32": "int", "64": "long", "ptr": "long"}
TYPEDEFS = {
    "size_t": "unsigned long",
    **dict.fromkeys(("ptrdiff_t", "ssize_t", "clock_t"), "long"),
    **{f"u{name}": f"unsigned {name}" for name in ("short", "int", "long")},
    **{f"int{bits}_t": f"signed {name}" for bits, name in _SIZED.items()},
    **{f"uint{bits}_t": f"unsigned {name}" for bits, name in _SIZED.items()},
}

_CUDART = {
    "INF": "INFINITY", "NAN": "NAN", "ZERO": "0", "ONE": "1", "THIRD": "1.0 / 3",
    **{
        name: C_MACROS[f"M_{same}"]
        for name, same in (
            ("PI", "PI"), ("PIO2", "PI_2"), ("PIO4", "PI_4"), ("2_OVER_PI", "2_PI"), ("LN2", "LN2"),
            ("LNT", "LN10"), ("L2E", "LOG2E"), ("LGE", "LOG10E"), ("SQRT_TWO", "SQRT2"),
            ("SQRT_HALF", "SQRT1_2"),
        )
    },
}  # fmt: skip
CONSTANTS = {
    **C_MACROS,
    "RAND_MAX": C_MACROS["INT_MAX"],
    "HUGE_VALF": "INFINITY",
    "HUGE_VAL": "double(INFINITY)",
    "CUDART_MAX_NORMAL_F": C_MACROS["FLT_MAX"],
    **{f"CUDART_{name}": f"double({value})" for name, value in _CUDART.items()},
    **{f"CUDART_{name}_F": f"float({value})" for name, value in _CUDART.items()},
}
