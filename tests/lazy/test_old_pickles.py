"""Pickles that devgraph wrote before lazy's modules moved into folders still load."""

import base64
import pickle
import zlib

from devgraph import lazy
from devgraph.lazy.graph import Fused, FusedRef, Primitive, ReduceOp, SliceArg, UnaryOp

# The list that the test unpacks, as the first release pickled it.
OLD = """
eNptU01v00AQjWPHcRBfEhGi4oC4NZecOXApQSDhYqSUHitrbW+7Fo5j7UdpkJDoIS2V5tbhL/G3YHZt0rRiD57RevzmvTfj
H8Gv337PnSPchScFPz2RrBHTin1bTZmUbIUw2HPxGifn+J2qBqlqeI7Cg+DAJu7Ffz6XpuIKIfi8ajgVxf01YdVm0VjMQre3
0C9f4dXPS5zjbuyD9xqTJPnwh457xD2N2QWeI4xvg1dstTQaIdxvk2sUD2NvjXHvkqqTK55BlCq9lOyEY0KcxVJR+VPXf5rm
S8mnC1PpshN5P5U8X9ZKS5M7tEcwrAvWKY97a5x5GbY0PStFjK9mj73Wu16/i0hsTSb81ikRipF4kYCfLhtrV/9T05qVWBvD
sm6MViiCrfqotVI8mIixlS2eTyY3kizYMFU5q5hE8RLCLiW641nk/yNxQSwNuQZDcsb1OEIYNbJclLo85QjPbnu5eUPTCt+U
NZObaUOfqN8d7JeyLqg0akudKIicmU21wjV1VxkMJVd05XoP7MLYTIwYBLpccIw9c4EZhClh8TMymFItWU7DMhns3G7IK77g
tf5aKiLvs6Kwit9DOOeFyflmM8W++AhRe9my8pVZOEIQsDOSZ+dI8Hf0HBvFC2L5zsXNnt+jXUm7IcUeidC8Ubbv4HDbItd1
eHhjhc8y1bkgSogc6pwf3wAH1kDq57BdbC0w2ZpmR6v1tuUpdiA6qMqc78mTrd9PaSa1ZRTQfje03IFlZn3j079ZiX6b
"""


def test_arrays_functions_and_primitives_load():
    data, pending, add, reduce, fused, arg = pickle.loads(zlib.decompress(base64.b64decode(OLD)))
    assert add is lazy.add
    assert add(data, pending).numpy().tolist() == [1 + 3, 2 + 6]
    assert reduce == Primitive.Reduce(ReduceOp.SUM, (0,))
    assert fused == Fused(1, [(UnaryOp.ABS, [FusedRef.Input(0)])], [0])
    assert arg == SliceArg(1)


def test_an_array_that_was_pickled_by_value_loads():
    by_value = b"cdevgraph.lazy.array\nfrom_host\n(cnumpy\narange\n(I3\ntRtR."
    assert pickle.loads(by_value).numpy().tolist() == [0, 1, 2]


def test_a_compiled_function_from_before_merging_loads():
    old = b"cdevgraph.lazy.compiler\nCompiled\n(coperator\nneg\nI01\nI64\ntR."
    assert pickle.loads(old)(lazy.asarray([1, 2])).numpy().tolist() == [-1, -2]
