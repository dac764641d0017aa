"""Every release loads the files that `version_1.py` saved. Do not change what is expected here."""

from pathlib import Path

import numpy as np
import pytest

import devgraph as dg
from devgraph.cli import main
from devgraph.testing.conformance.support import assert_holds, raises_naming
from tests.stored import forging

PORTABLE = Path(__file__).with_name("version-1.dgraph")
CUDA = Path(__file__).with_name("version-1-cuda.dgraph")


def test_the_portable_file_loads_and_replays(devgraph_device):
    graph = dg.load(PORTABLE, devgraph_device)
    params = graph.params
    scalars = [params[name] for name in ("n", "big", "endless", "z", "v")]
    assert scalars == [2, 2**70, np.inf, 1 + 2j, (True, 2.5)]
    graph.replay()
    memory, kept, pinned, small = graph.outputs
    assert_holds(memory, [29, 33, 13, 17, 21, 25, 29, 33, 8, 9, 10, 5])
    assert kept.numpy().tolist() == np.asarray(pinned).tolist() == [107, 108, 109, 106]
    assert (small.dtype.name, small.numpy().tolist()) == ("bfloat16", [1.5])
    assert params["pair[0]"].numpy().tolist() == params["half"].numpy().tolist() == [1, 3]
    params["left"].write([1])
    graph.replay(
        n=3, factor=-1, window=memory[8:10], rate=7.0, pair=[params["pair[0]"], params["pair[1]"]]
    )
    assert_holds(memory, [29, 33, -7, -8, 21, 25, 29, 33, -7, -8, 10, -1])
    assert_holds(graph.outputs[1], [127, 131, 135, 123])
    assert_holds(params["pair[0]"], [0, 0])


@pytest.mark.slow
def test_its_python_kernels_are_still_checked(cpu):
    graph = dg.load(PORTABLE, cpu)
    graph.replay(factor=13)
    graph.params["left"].write([1])
    with raises_naming(dg.KernelError, "version_1.py:", "assert"):
        graph.check()


@pytest.mark.devgraph_only(where=lambda device: "cuda" in device.languages)
def test_the_file_with_variables_loads_and_replays(devgraph_device):
    graph = dg.load(CUDA, devgraph_device)
    graph.replay()
    assert_holds(graph.params["y"], [40])


def test_show_describes_a_file_and_run_replays_it(cpu, path, capsys):
    assert main(["show", str(PORTABLE)]) == 0
    out = capsys.readouterr().out
    assert all(part in out for part in ("format 1", "window = int32[6]", "while, at most 10"))
    assert main(["show", str(PORTABLE), "--dot"]) == 0
    assert capsys.readouterr().out.startswith("digraph devgraph {\n")
    b = dg.GraphBuilder(cpu)
    x = b.param("x\x1b", cpu.asarray(np.arange(10, dtype=np.int32)))
    b.add_copy(x[:2], x[2:4], name="down")
    b.add_copy(x[2:4], x[4:6])
    b.build().save(path)
    for options, words in [([], ["replayed"]), (["--check", "--profile"], ["no fault", "down"])]:
        assert main(["run", str(path), "cpu", *options]) == 0
        out = capsys.readouterr().out
        assert all(part in out for part in [*words, "x\\x1b = int32[10]: 2 3 4 5 4 5 6 7 ..."])
    forging.write(path, forging.members_of(path) | {"buffers": bytes(40)})
    for command in ("show", "run"):
        assert main([command, str(path)]) == 1
        assert "damaged" in capsys.readouterr().err
