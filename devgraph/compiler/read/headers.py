"""The headers that a CUDA C++ file includes and that are not the user's own."""

from __future__ import annotations

import os
import re

from devgraph.compiler.locations import Located, error_at
from devgraph.compiler.read.macros import predefined
from devgraph.compiler.read.tokens import Include

# The headers of C, C++ and OpenGL and CUDA's main ones. In <>, they are never looked for.
_STANDARD = re.compile(
    r"""(assert|ctype|errno|fenv|float|inttypes|limits|locale|math|setjmp|signal|stdarg|stdbool
      |stddef|stdint|stdio|stdlib|string|time|wchar|cuda|cuda_runtime|device_launch_parameters)\.h
      | c(assert|float|limits|math|stddef|stdint|stdio|stdlib|string) | GL/.*
    """,
    re.VERBOSE,
)
# Those of C++, the system, the CUDA toolkit and well-known libraries, unless the user has a copy.
_LIBRARIES = re.compile(
    r"""[a-z_]+
      | (alloca|complex|conio|direct|dirent|dlfcn|endian|execinfo|fcntl|getopt|glob|io|libgen|malloc
        |memory|netdb|poll|process|pthread|sched|semaphore|stdalign|stdatomic|strings|syslog|termios
        |tgmath|threads|unistd|values|wctype|[Ww]indows|winsock2|\w*intrin|omp|mpi|cblas|zlib|png
        |(builtin|device|driver|library|surface|texture|vector)_(types|\w*functions)
        |math_(constants|functions)|channel_descriptor|host_defines|sm_\d+_\w+|mma
        |cooperative_groups|cuda_(runtime_api|device_runtime_api|\w+_interop|profiler_api|occupancy
          |[bt]?fp?\d+|pipeline\w*|awbarrier\w*)|cuda(E?GL|Profiler|Typedefs)|cuComplex
        |cu(blas|dla|dnn|fft|file|pti|rand|solver|sparse|tensor)\w*|npp\w*|nccl
        |nv(ml|rtc|jpeg|sci\w+|ToolsExt\w*|JitLink))\.h
      | (sys|arpa|net|netinet|linux|mach|bits|X11|GL\w*|EGL|OpenGL|CL|vulkan|boost|opencv2|nvtx3
        |thrust|cub|cuda|nv|crt|cooperative_groups|hip)/.*
    """,
    re.VERBOSE,
)
# Next to no type or constant of these is the host's alone.
_HARMLESS = re.compile(
    r"c?(math|std(int|def|io)|float|limits)(\.h)?|(cuda(_runtime)?|device_launch_parameters)\.h"
)
_LANDMARKS = ("cuda_runtime_api.h", "stdc-predef.h")
# Macros with which a program configures the vendor's headers.
_SWITCH = re.compile(r"(__(CUDA|HIP)_NO|CUDA_NO|_CG|CUB|CCCL|HIP_ENABLE|HIP_DISABLE)_\w+")
# A header of the user's would not define these: reserved names, systems and include guards.
_NO_SETTING = re.compile(
    r"_\w+|WIN(32|64)|CUDA(RT)?_VERSION|NDEBUG|(?!HAVE_|USE_)\w+_(H|HPP|CUH|INCLUDED)_*"
)

_INTEGER = re.compile(r"\(?(-?\d+)U?L*( - 1)?\)?")
# What is read in place of a header. `<cname>` counts as `<name.h>`.
_TEXTS = {
    "assert.h": "#ifdef NDEBUG\n#define assert(...) ((void)0)\n#else\n#undef assert\n#endif\n",
    "endian.h": "".join(
        f"#define {prefix}{name} {value}\n"
        for prefix in ("", "__")
        for name, value in (("LITTLE_ENDIAN", 1234), ("BIG_ENDIAN", 4321), ("BYTE_ORDER", 1234))
    ),
    # Host code often ends in `#error` if it finds no system, and a run-time compiler names none.
    **dict.fromkeys(
        ["stdlib.h", "string.h", "unistd.h", "iostream", "vector"], "#define __linux__ 1\n"
    ),
    "stdint.h": "#define INT64_C(x) x##L\n#define UINT64_C(x) x##UL\n"
    "#define INT32_C(x) x\n#define UINT32_C(x) x##U\n",
}


def _limits(*types: tuple[str, str, int, str]) -> dict[str, str]:
    """Each type has its macros' prefix for signed and for unsigned, its bits, and its suffix."""
    macros = {}
    for signed, unsigned, bits, suffix in types:
        top = 2 ** (bits - 1) - 1
        macros[f"{signed}_MAX"] = f"{top}{suffix}"
        macros[f"{signed}_MIN"] = f"(-{top}{suffix} - 1)"
        macros[f"{unsigned}_MAX"] = f"{2 * top + 1}{'U' * (bits >= 32)}{suffix}"
    return macros


def _as_in_opencl(pattern: str) -> dict[str, str]:
    return {name: text for name, text in predefined(()).items() if re.fullmatch(pattern, name)}


# These are not defined as the headers are read, so that a program may declare the names itself.
_MACROS_OF = {
    "float.h": _as_in_opencl(r"(FLT|DBL)_\w+"),
    "math.h": _as_in_opencl(r"M_\w+(?<!_F)|MAXFLOAT"),
    "stdlib.h": {"RAND_MAX": "2147483647"},
    "limits.h": {"CHAR_BIT": "8"} | _limits(
        ("SCHAR", "UCHAR", 8, ""), ("CHAR", "UCHAR", 8, ""), ("SHRT", "USHRT", 16, ""),
        ("INT", "UINT", 32, ""), ("LONG", "ULONG", 64, "L"), ("LLONG", "ULLONG", 64, "LL"),
    ),
    "stdint.h": _limits(
        ("INTPTR", "UINTPTR", 64, "L"), ("PTRDIFF", "SIZE", 64, "L"),
        *((f"INT{bits}", f"UINT{bits}", bits, "L" * (bits == 64)) for bits in (8, 16, 32, 64)),
    ),
}  # fmt: skip
C_MACROS = {name: text for macros in _MACROS_OF.values() for name, text in macros.items()}
"""The text of the C headers' constants."""


def is_toolkit(folder: str) -> bool:
    """Whether a folder of headers belongs to a CUDA toolkit or to the C library."""
    return any(os.path.exists(os.path.join(folder, landmark)) for landmark in _LANDMARKS)


def _in_c(header: str) -> str:
    return re.sub(r"^c([a-z]+)$", r"\1.h", header)


class Headers:
    """Decides which headers are passed over while one source is preprocessed.

    A header in <> that is neither found nor known is passed over too, since most are some library's
    and serve only host code.

    Attributes:
        known: The known headers that were passed over, in order.
        missing: The others, each with the place that includes it.
        switches: The macros that were defined to configure a known header.
        promised: The text of each of `C_MACROS` that a condition has found defined.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.known: list[str] = []
        self.missing: dict[str, Located] = {}
        self.switches: set[str] = set()
        self.promised: dict[str, str] = {}

    @property
    def closed(self) -> bool:
        """Whether the source's types can be expected to compile without what was passed over."""
        return not self.missing and all(map(_HARMLESS.fullmatch, self.known))

    def stand_in(self, include: Include) -> str | None:
        """Returns the text to read in place of a header, or None if it is the user's own."""
        name, path = include.name, include.path
        is_standard = _STANDARD.fullmatch(name)
        if not is_standard and not _LIBRARIES.fullmatch(name):
            if path or include.quoted:
                return None
            self.missing.setdefault(name, include.at)
            return ""
        if path and (include.quoted or not is_standard) and not is_toolkit(path.removesuffix(name)):
            return None
        self.known += [name] * (name not in self.known)
        self.switches.update(filter(_SWITCH.fullmatch, include.macros))
        return _TEXTS.get(_in_c(name), "")

    def answer(self, question: str) -> int:
        """Answers a condition about a macro that neither the source nor the compiler defines.

        It refuses to choose a branch by one that a missing header may be meant to set.
        """
        macro = question.removeprefix("defined ")
        if macro != question and any(macro in _MACROS_OF.get(_in_c(h), ()) for h in self.known):
            self.promised[macro] = C_MACROS[macro]
            return 1
        if self.known and (whole := _INTEGER.fullmatch(C_MACROS.get(question, ""))):
            return int(whole[1]) - bool(whole[2])
        if self.missing and not _NO_SETTING.fullmatch(macro):
            name, at = next(iter(self.missing.items()))
            raise error_at(
                at,
                f"cannot find the header '{name}', and a later condition tests {macro}, which it "
                "may define; pass its folder in include_dirs",
            )
        return 0
