import numpy as np
import pytest

import devgraph as dg
from devgraph.backend import Param
from devgraph.runtime.scalars import element_packer, param_packer
from devgraph.runtime.signatures import parse_signatures

PAIR = np.dtype([("a", "i1"), ("b", "f4")], align=True)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_an_integer_fits_its_type_or_is_refused(dtype):
    pack, limits = element_packer(np.dtype(dtype)), np.iinfo(dtype)
    for value in (limits.min, limits.max, True, np.uint8(3), np.array(3)):
        assert pack(value) == np.array(value, dtype).tobytes()
    for value in (limits.min - 1, limits.max + 1, 10**5000, 1.0, np.float32(1), "1", None, [1]):
        with pytest.raises(dg.ArgumentError, match=f"{limits.min} to {limits.max}"):
            pack(value)


@pytest.mark.parametrize(("dtype", "large"), [("f2", 1e6), ("f4", 1e39), ("f8", 10**400)])
def test_a_float_never_overflows_in_silence(dtype, large):
    pack = element_packer(np.dtype(dtype))
    assert pack(-np.inf) + pack(-0.0) + pack(3) == np.array([-np.inf, -0.0, 3], dtype).tobytes()
    for value in (large, 1j, np.ones(1)):
        with pytest.raises(dg.ArgumentError, match="real number"):
            pack(value)


def test_a_struct_is_packed_in_native_order_with_zero_padding():
    pack = param_packer(Param("value", "pair", None, 8, 4))
    value = np.full(8, 0xFF, np.uint8).view(PAIR.newbyteorder(">"))
    value["a"], value["b"] = 1, 2
    assert pack(value[0]) == b"\1\0\0\0" + np.float32(2).tobytes()
    with pytest.raises(dg.ArgumentError, match="8 bytes, got one of 5"):
        pack(np.zeros((), [("a", "i1"), ("b", "f4")])[()])


def test_a_vector_of_three_is_padded():
    pack = param_packer(Param("value", "int3", "int32", 16, 16, lanes=3))
    assert pack([1, 2, 3]) == pack(np.arange(1, 4)) == np.int32([1, 2, 3, 0]).tobytes()
    with pytest.raises(dg.ArgumentError, match="3 numbers"):
        pack((1, 2))


def test_signatures_are_read_as_c():
    text = "const float4 *__restrict__ x, void* const p, unsigned long long int, unsigned n"
    parsed = parse_signatures({"f": text, "g": [PAIR, "double a"], "h": "void"})
    assert [(p.kind, p.dtype, p.size, p.const, p.name) for p in parsed["f"] + parsed["g"]] == [
        ("buffer", "float32", 16, True, "x"),
        ("buffer", None, 0, False, "p"),
        ("value", "uint64", 8, False, None),
        ("value", "uint32", 4, False, "n"),
        ("value", None, 8, False, None),
        ("value", "float64", 8, False, "a"),
    ]
    assert parsed["h"] == ()
    for bad in ("real x", "float **x", "int a,", "long double"):
        with pytest.raises(dg.ArgumentError, match="cannot read"):
            parse_signatures({"f": bad})
