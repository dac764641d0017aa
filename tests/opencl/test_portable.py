"""Intel's CPU runtime is the reference for the portable language's half and sub-groups."""

import pytest

import devgraph as dg
from devgraph.backend import Source
from devgraph.compiler.read.parser import read_unit
from devgraph.compiler.write.opencl import write_opencl
from tests.compiler import families, test_sub_groups

pytestmark = pytest.mark.devgraph_only(
    where=lambda device: "Intel(R) OpenCL" in device.description, needs="Intel's CPU runtime"
)


def written(text):
    return write_opencl(read_unit(Source(text)))


@pytest.mark.parametrize("family", families.HALF)
def test_half_on_cpu_agrees(dev, family):
    cases = families.HALF[family]
    found, expected = (families.evaluate(each, cases) for each in (dg.device("cpu"), dev))
    rows = zip(cases, found, expected, strict=True)
    problems = [problem for row in rows if (problem := families.disagreement(*row))]
    assert not problems, "\n".join(problems)


def test_the_driver_takes_half_as_it_is_written_back(dev):
    cases = families.HALF["half operators"]
    text = families.source(cases)
    for ours, theirs in zip(
        families.evaluate(dev, cases, written(text)), families.evaluate(dev, cases), strict=True
    ):
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("prepared", [str, written])
def test_sub_groups_do_what_the_translation_is_held_to(dev, prepared):
    program = dev.compile(prepared(test_sub_groups.source(8, 32)))
    for width in (8, 32):
        for block in (32, 77, 128):
            test_sub_groups.check_results(dev, program, width, block)
