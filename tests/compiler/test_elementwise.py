"""Which kernels count as element-wise, so that a backend may run them tile by tile."""

import pytest

from devgraph.backend import Source
from devgraph.compiler.analyses.elementwise import find_shares
from devgraph.compiler.read.parser import read_unit

OWN, READ, UNUSED = (4, 0, True), (4, 0, False), (0, 0, False)
HELPERS = """
typedef struct { int cells[2]; } Pair;
constant int odd[] = {1, 3}, even[] = {0, 2};
int after(global const int *at) { return at[1]; }
int forged(ulong address) { return *(global int *)address; }
"""


def shares(body, params="global int *y, global const int *x"):
    text = f"{HELPERS} kernel void k({params}, int n) {{ int i = get_global_id(0); {body} }}"
    unit = read_unit(Source(text))
    return find_shares(unit, unit.functions["k"], max_items=2**31 - 1)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if (i < n) y[i] += x[i];", (OWN, READ)),
        ("*(y + i) = after(x + i - 1);", (OWN, READ)),
        ("y += i; y[0] = after(x);", (OWN, (0, 8, False))),
        ("y[i] = vload2(i, x).y;", (OWN, (8, 0, False))),
        ("y[2L * i] = y[2L * i + 1];", ((8, 0, True), UNUSED)),
        ("n = y[i];", (READ, UNUSED)),
        ("y[i] = x[i & 15];", (OWN, (0, 64, False))),
        ("{ int j = i; unused: y[j] = 1; }", (OWN, UNUSED)),
        ("constant int *tables[] = {odd, even}; y[i] = tables[n][1];", (OWN, UNUSED)),
        ("int a[4] = {1}, *p = a; switch (n) { case 1: y[i] = p[n]; }", (OWN, UNUSED)),
    ],
)
def test_kernels_that_keep_to_their_bytes_are_element_wise(body, expected):
    assert shares(body) == expected


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[i + 1];",
        "y[i] = x[i - 1];",
        "y[i] = x[n];",
        "y[i] = x[i] + x[0];",
        "y[i] = x[i] + x[2L * i];",
        "y[i] = x[(long)i * n];",
        "y[0] = x[i];",
        "y[i & 15] = 1;",
        "y[4u * i] = 1;",
        "y[i] = x[(short)i];",
        "y[i] = after(&x[i]);",
        "y[i] = forged(n);",
        "global int *both[] = {y, y + 1}; both[n][i] = 1;",
        "union { ulong bits; global int *at; } u; u.bits = n; y[i] = *u.at;",
        "ulong bits[1] = {n}; void *any = bits; global int **at = any; y[i] = **at;",
        "global int *at[1]; *(ulong *)at = n; y[i] = *at[0];",
    ],
)
def test_no_other_kernel_is(body):
    assert shares(body) is None


def test_an_array_in_an_element_is_followed_only_where_its_index_is_known():
    assert shares("y[i].cells[n & 1] = 1;", "global Pair *y") == ((8, 0, True),)
    assert shares("y[i].cells[n] = 1;", "global Pair *y") is None
