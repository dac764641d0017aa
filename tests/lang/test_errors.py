"""What a kernel cannot have is a `CompileError` that shows the line and what to write instead."""

import runpy

import numpy as np
import pytest

import devgraph as dg

HEAD = """import math, random, numpy as np
from devgraph import lang
TABLE, HOST, ERROR = [1, 2], np.zeros(2), SystemExit(1)
def even(n):
    return n == 0 or not even(n - 1)  # recursion
def sometimes(n):
    if n:
        return 1
def outer():
    count = 0
    @lang.kernel
    def k(x, u, n):
"""
# The faulty line ends in `#`, if it is not the last.
CASES = {
    "a = [1, 2]": "a list is not supported in a kernel; use a tuple",
    "a = {1: 2}": "a dict .*; use a tuple",
    "a = {1}": "a set .*; use a tuple",
    "a = [k for k in range(n)]": "a comprehension .*; write a for loop",
    "a = max(k for k in range(n))": "a generator expression .*; write a for loop",
    "yield 1": "yield .*; write the results",
    "x[0] = x[1:2]": "a slice .*; index single elements",
    "a, *b = 1, 2": r"unpacking with \* .*; name the items",
    "x[0] = max(**n)": r"unpacking with \*",
    "f = lambda: 1": "a lambda .*; define it outside",
    "def f(): pass": "a nested function .*; define it outside",
    "class A: pass": "a class .*; use a structured dtype",
    "x[0] = (a := 1)": ":= .*; assign in a statement",
    "print(f'{n}')": "an f-string .*; give print",
    "x[0] = n @ n": "@ .*; write a for loop",
    "try:  #\n pass\nfinally: pass": "try .*; test with if",
    "raise ValueError": "raise .*; test with if",
    "with n: pass": "with .*; write the block",
    "match n:  #\n case 1: pass": "match .*; use if",
    "del n": "del .*; leave it out",
    "import os": "import .*; import outside",
    "global TABLE": "global .*; .*writes only to arrays",
    "nonlocal count": "nonlocal .*; .*writes only to arrays",
    "while n:  #\n pass\nelse: pass": "else after a loop .*; set a flag",
    "x[0] = 1j": "a complex .*; use real numbers",
    "for a in x: pass": r"must go over range.*; write `for k in range\(len\(x\)\)`",
    "for a in range(x[0]): pass": r"range must be an integer, got np.float32; convert it with int",
    "for a in range(1, n, 0): pass": "step of range must not be zero",
    "return 1": "cannot return a value; write it to an array",
    "x[0] = sum(x)": "cannot call sum; write a for loop",
    "x[0] = np.arcsin(n)": "cannot call np.arcsin; use math.asin",
    "x[0] = random.random()": "cannot call random.random; use lang.uniform",
    "x[0] = x.sum()": "no attribute 'sum' .* write a loop",
    "x[0] = TABLE[n]": "a list on the host; .* tuple",
    "x[0] = HOST[0]": "ndarray on the host; upload it",
    "x[0] = unknown": "name 'unknown' is not defined",
    "x[0] = lang.thread_id()": "has no attribute 'thread_id'",
    "math.pi = 3": "cannot assign to math.pi; only arrays",
    "x[0] = x": "expected a number, got an array .*; index it",
    "x[0] = u[0]": "expected a number, got an array with 1 axis",
    "u[0] = 1": "cannot store a Python int in an array .*; assign to its elements",
    "x[0, 1] = 1": r"too many indices \(2\)",
    "x[n / 2] = 1": "an index must be an integer.*divide with //",
    "x[-1] = 1": "indices do not wrap around; write the axis's length - 1",
    "u[0, 0] += 300": "300 does not fit uint8; cast",
    "x[0] = x[0] << 1": "<< does not work on np.float32 .*; cast",
    "x[0] = -(x[0] > 0)": "- does not work on np.bool; use `not`",
    "x[0] = lang.global_id(n)": "an axis must be a constant",
    "a = lang.local_array(n, np.float32)": "must be constant",
    "a = lang.local_array(2**30, np.float32)": "and the limit is",
    "a = lang.private_array(2, np.complex64)": "no numbers of dtype complex64",
    "lang.atomic_add(u, (0, 0), 1)": "needs numbers of 32 or 64 bits",
    "lang.barrier(1)": r"lang.barrier\(\): too many",
    "x[0] = even()": r"even\(\): missing a required argument: 'n'",
    "x[0] = sometimes(n)": "the result of sometimes is a Python int on one path and None",
    "if n: a = 1\nx[0] = a": "variable 'a' may be unset here; give it a value",
    "for a in range(n): pass\nx[0] = a": "variable 'a' may be unset",
    "while n:\n x[0] = a  #\n a = 1": "variable 'a' may be unset",
    "a = x, x\na[0] = 1, 2": "a tuple cannot be changed; make a new one",
    "a = (1, 2) + (3, 4)": "got a tuple of 2; compute with its items",
    "a, b = lang.private_array(3, int)": "cannot unpack an array .* into 2 targets",
    "a = lang.private_array(2**17, int)\nb = lang.private_array(1, int)": "1,048,584 bytes with",
    "a = lang.local_array(2, 'f4,,')": "expected a dtype",
    "x[0] = ERROR": "expected a number, got .*SystemExit",
    "x[0] = math.gcd(n, 0.5)": "an argument of gcd must be an integer",
    "a = None\nif n: a = 1\nx[0] = a": "and None on another; use a number, such as -1",
    "a += 1": "variable 'a' may be unset",
    "a = x[0]\na = u[0, 0]": r"'a' would change its type from np.float32 to np.uint8; cast .* np.f",
    "a = u[0, 0]\nwhile n:\n a /= 2": "'a' would change its type from np.uint8 to np.float32",
    "a = 0.5\nif n: a = u[0, 0]": "would change its type from a Python float to np.uint8",
    "a = 1\na = 1, 2": "from a Python int to a tuple of 2; use another name",
    "a = x\nif n: a = u[0]\na[0] = 1": "on one path and .* on another; use it inside each branch",
}


def error_in(path, body):
    indented = "".join(f"        {line}\n" for line in body.splitlines())
    path.write_text(f"{HEAD}{indented}    return k\n")
    kernel = runpy.run_path(str(path))["outer"]()
    with pytest.raises(dg.CompileError) as caught:
        kernel.source(np.zeros(1, np.float32), np.zeros((1, 1), np.uint8), 1)
    return caught


@pytest.mark.parametrize("body", CASES)
def test_a_refusal_shows_the_line_and_the_cure(tmp_path, body):
    lines, caught = body.splitlines(), error_in(path := tmp_path / "user.py", body)
    at = next((k for k, line in enumerate(lines) if line.endswith("#")), len(lines) - 1)
    first, shown = str(caught.value).splitlines()
    assert first.startswith(f"{path}:{HEAD.count(chr(10)) + 1 + at}: error: ")
    assert shown.strip() == lines[at].strip()
    caught.match(CASES[body])


def test_recursion_shows_each_call_on_the_way(tmp_path):
    assert str(error_in(path := tmp_path / "user.py", "x[0] = even(3)").value).splitlines() == [
        f"{path}:5: error: recursion is not supported in a kernel; write even with a loop",
        "    return n == 0 or not even(n - 1)  # recursion",
        f"{path}:13: note: called from here",
        "    x[0] = even(3)",
    ]
