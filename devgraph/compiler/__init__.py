"""OpenCL C to C++17, shared by the cpu, cuda and hip backends. Private to devgraph.

`translate` preprocesses, parses and type-checks a program, and writes C++ that includes no header.

For `Target.GPU` the text is complete device code for NVRTC and hiprtc. Kernels are
`extern "C" __global__`, and a `__local` pointer parameter is an unsigned 32-bit byte offset into
dynamic shared memory, whose base is aligned to 128 bytes.

For `Target.CPU`, compile with `HOST_OPTIONS`, after defining:

- `DG_CONTEXT`, a type. Every function takes `DG_CONTEXT dg_ctx` first and hands it on. It has
  `barrier()` and, each taking an `unsigned` axis of any value, `global_id`,
  `local_id`, `group_id`, `global_size`, `local_size` and `num_groups`. They may return any integer.
- `DG_KERNEL` and `DG_HELPER`, which precede a function's return type, such as `static inline`.
- `DG_LOCAL`, which precedes a `__local` variable, such as `static thread_local`.

There, `__local` pointer parameters are plain pointers, and atomics on `__local` memory take it that
one thread runs a whole group. The translation's own names start with `dg_`, and the user's end in
`_` and perhaps a number.
"""

from devgraph.compiler.output import (
    HOST_OPTIONS,
    Function,
    Kernel,
    Statement,
    Target,
    Translation,
    Variable,
    render,
)
from devgraph.compiler.params import PARAM_TRAIT, decode_param
from devgraph.compiler.read.preprocessor import compiler_options, preprocess
from devgraph.compiler.read.tokens import Token, error_at, tokenize, too_deep, untokenize
from devgraph.compiler.translator import translate

__all__ = [
    "HOST_OPTIONS",
    "PARAM_TRAIT",
    "Function",
    "Kernel",
    "Statement",
    "Target",
    "Token",
    "Translation",
    "Variable",
    "compiler_options",
    "decode_param",
    "error_at",
    "preprocess",
    "render",
    "tokenize",
    "too_deep",
    "translate",
    "untokenize",
]
