"""What the core does about `kernels=`, for a backend that ignores it and for one that does not."""

import pytest

import devgraph as dg
from tests.core import KERNELS


@pytest.mark.parametrize("kernels", ["add", b"add", [], [1], [""], ["a\0"], [["add"]], 3])
def test_kernels_must_be_a_list_of_names(dev, kernels):
    with pytest.raises(dg.ArgumentError, match="kernels"):
        dev.compile(KERNELS, kernels=kernels)


def test_a_backend_that_compiles_everything_still_gives_only_the_wanted_kernels(dev):
    assert len(dev.compile(KERNELS)) > 1
    assert list(dev.compile(KERNELS, kernels=iter(["add", "add"]))) == ["add"]
    with pytest.raises(dg.ArgumentError, match=r"no kernel 'ad'; its kernels: .*add"):
        dev.compile(KERNELS, kernels=["ad"])


def test_the_search_for_kernels_that_work_is_bounded(monkeypatch):
    cpu, tries = dg.device("cpu"), []

    def refuse_the_first(source):
        tries.append(source)
        raise dg.CompileError(f"<source>:{len(tries)}: error: refused")

    monkeypatch.setattr(cpu._core.queue.driver, "compile", refuse_the_first)
    with pytest.raises(dg.CompileError, match=r"^<source>:1: error: refused$"):
        cpu.compile("".join(f"kernel void k{n}() {{}}\n" for n in range(100)))
    assert len(tries) == 9 and tries[-1].kernels[0] == "k8"


def test_an_unreached_helper_is_passed_over_if_it_is_unsupported_but_not_if_it_is_wrong():
    cpu, kernel = dg.device("cpu"), "kernel void k(global int *x) { *x = 1; }"
    assert list(cpu.compile("int f(int n) { return n ? f(n - 1) : 0; }\n" + kernel)) == ["k"]
    with pytest.raises(dg.CompileError, match=r":1: .*undeclared"):
        cpu.compile("int f(int n) { return undeclared; }\n" + kernel)
