"""The variants of each family of primitives. A value is the name of its function in `lazy`."""

from enum import Enum, EnumType
from typing import Any

from devgraph.backend import ArgumentError
from devgraph.runtime.layout import describe


class _Family(EnumType):
    def __call__(cls, value: Any) -> Any:  # type: ignore[override]
        """The member for `value`, which is a member or the name of a function."""
        if isinstance(value, cls):
            return value
        members = cls._value2member_map_
        if isinstance(value, str) and value in members:
            return members[value]
        known = ", ".join(map(repr, members))
        raise ArgumentError(f"expected a {cls.__name__} ({known}), got {describe(value)}")


class UnaryOp(Enum, metaclass=_Family):
    """An element-wise function of one operand."""

    ABS = "abs"
    ACOS = "acos"
    ACOSH = "acosh"
    ASIN = "asin"
    ASINH = "asinh"
    ATAN = "atan"
    ATANH = "atanh"
    BITWISE_INVERT = "bitwise_invert"
    CEIL = "ceil"
    COS = "cos"
    COSH = "cosh"
    ERF = "erf"
    EXP = "exp"
    EXPM1 = "expm1"
    FLOOR = "floor"
    ISFINITE = "isfinite"
    ISINF = "isinf"
    ISNAN = "isnan"
    LOG = "log"
    LOG1P = "log1p"
    LOG2 = "log2"
    LOG10 = "log10"
    LOGICAL_NOT = "logical_not"
    NEGATIVE = "negative"
    POSITIVE = "positive"
    RECIPROCAL = "reciprocal"
    ROUND = "round"
    SIGMOID = "sigmoid"
    SIGN = "sign"
    SIGNBIT = "signbit"
    SIN = "sin"
    SINH = "sinh"
    SQRT = "sqrt"
    SQUARE = "square"
    TAN = "tan"
    TANH = "tanh"
    TRUNC = "trunc"


class BinaryOp(Enum, metaclass=_Family):
    """An element-wise function of two operands."""

    ADD = "add"
    ATAN2 = "atan2"
    BITWISE_AND = "bitwise_and"
    BITWISE_LEFT_SHIFT = "bitwise_left_shift"
    BITWISE_OR = "bitwise_or"
    BITWISE_RIGHT_SHIFT = "bitwise_right_shift"
    BITWISE_XOR = "bitwise_xor"
    COPYSIGN = "copysign"
    DIVIDE = "divide"
    EQUAL = "equal"
    FLOOR_DIVIDE = "floor_divide"
    GREATER = "greater"
    GREATER_EQUAL = "greater_equal"
    HYPOT = "hypot"
    LESS = "less"
    LESS_EQUAL = "less_equal"
    LOGADDEXP = "logaddexp"
    LOGICAL_AND = "logical_and"
    LOGICAL_OR = "logical_or"
    LOGICAL_XOR = "logical_xor"
    MAXIMUM = "maximum"
    MINIMUM = "minimum"
    MULTIPLY = "multiply"
    NEXTAFTER = "nextafter"
    NOT_EQUAL = "not_equal"
    POW = "pow"
    REMAINDER = "remainder"
    SUBTRACT = "subtract"


class ReduceOp(Enum, metaclass=_Family):
    """How a reduction combines the elements along its axes."""

    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"
    ALL = "all"
    ANY = "any"


class ArgReduceOp(Enum, metaclass=_Family):
    """Which extreme along an axis to give the position of."""

    ARGMAX = "argmax"
    ARGMIN = "argmin"


class ScanOp(Enum, metaclass=_Family):
    """How a cumulative scan combines elements."""

    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"


class ScatterReduce(Enum, metaclass=_Family):
    """What a scatter does with the value that an update lands on."""

    REPLACE = "replace"
    SUM = "sum"


class FastOp(Enum, metaclass=_Family):
    """A function of whole rows that runs as one kernel."""

    SOFTMAX = "softmax"
    LOGSUMEXP = "logsumexp"
    RMS_NORM = "rms_norm"
    LAYER_NORM = "layer_norm"
