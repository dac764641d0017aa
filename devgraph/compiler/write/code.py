"""Written code that knows when it needs parentheses. C++ and OpenCL C share these levels."""

from typing import NamedTuple

# How tightly an expression binds. `ir.constants.PRECEDENCE` has the lower levels.
PREFIX, POSTFIX = 11, 12


class Code(NamedTuple):
    """Some code, and for an expression how tightly it binds."""

    text: str
    level: int = POSTFIX

    def within(self, level: int) -> str:
        """Returns the text, in parentheses unless it binds at least as tightly as `level`."""
        return self.text if self.level >= level else f"({self.text})"
