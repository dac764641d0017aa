"""Makes integer division safe in x86-64 assembly, so that no signal handler is needed.

A GPU and Arm let a division by zero pass, and so the most negative number over -1, but x86 traps
on both. OpenCL C is translated to a division that checks. CUDA C++ is not parsed, and only the
compiler knows which of its divisions are of integers, so the checks go into the compiler's output.
"""

from __future__ import annotations

import re

# These make the compiler write plain assembly, and leave the bytes below the stack pointer to us.
FLAGS = ("-fno-lto", "-masm=att", "-mno-red-zone")

_INSTRUCTION = re.compile(r"^[ \t]+(i?)div([bwlq])[ \t]+([^#\n]+).*", re.MULTILINE)
# The support library divides 128-bit integers, and takes the divisor in %rdx and %rcx.
_WIDE_CALL = re.compile(r"^(?=[ \t]+(?:call|jmp)q?[ \t]+\*?_+u?(?:div|mod)+ti[34]\b)", re.MULTILINE)
_WIDE_CHECK = "\tmovq %rdx, %rax; orq %rcx, %rax; jnz 1f; incl %edx; 1:\n"

# For each size of operand: the quotient, the remainder, and a register to borrow.
_REGISTERS = {
    "b": ("%al", "%ah", "%r11b"),
    "w": ("%ax", "%dx", "%r11w"),
    "l": ("%eax", "%edx", "%r11d"),
    "q": ("%rax", "%rdx", "%r11"),
}


def with_checked_division(assembly: str) -> str:
    """Returns assembly in which a division that would trap gives some value instead."""
    return _WIDE_CALL.sub(_WIDE_CHECK, _INSTRUCTION.sub(_checked, assembly))


def _checked(instruction: re.Match[str]) -> str:
    signed, size, divisor = instruction.groups()
    quotient, remainder, borrowed = _REGISTERS[size]
    before = after = ""
    if "(" in divisor or ":" in divisor:
        # The divisor is in memory. It is read once, since another thread may be changing it.
        before = f"movq %r11, -8(%rsp); mov{size} {divisor}, {borrowed}; "
        divisor, after = borrowed, "movq -8(%rsp), %r11"
    # Negating is right for a divisor of -1, and as good as anything else for 0.
    minus_one = f"cmp{size} $-1, {divisor}; je 1f; " if signed else ""
    return (
        f"\t{before}{minus_one}test{size} {divisor}, {divisor}; jnz 2f\n"
        f"1:\tneg{size} {quotient}; mov{size} $0, {remainder}; jmp 3f\n"
        f"2:\t{signed}div{size} {divisor}\n"
        f"3:\t{after}"
    )
