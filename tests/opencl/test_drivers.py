"""What other vendors' drivers do differently, taught to the driver at hand."""

import ctypes
import struct

import pytest

pytest.importorskip("pyopencl")

import pyopencl as cl

import devgraph as dg
from devgraph.backend import Source
from devgraph_opencl import OpenCLBackend, api
from tests.opencl.rig import Rig, has_timer, index_of, only

REQUIRED_SIZE = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
WIDE_ANSWERS = """
typedef struct __attribute__((aligned(2048))) { int values[17000]; } Large;
#if INT_MAX == 2147483647 && LONG_MIN == -9223372036854775807 - 1 && USHRT_MAX == 65535
kernel void right(global Large *y) {}
#else
kernel void wrong(void) {}
#endif
"""


def check_wide_answers(dev):
    device = OpenCLBackend().devices()[index_of(dev)]
    kernels = device.compile(Source(WIDE_ANSWERS)).kernels
    assert list(kernels) == ["right"]
    assert [(param.size, param.align) for param in kernels["right"].params] == [(69632, 2048)]


def test_answers_survive_a_driver_that_keeps_work_group_sizes_in_16_bits(dev, monkeypatch):
    """Intel's GPU driver does."""
    group_info = api.group_info

    def narrow(kernel, device, name, size, answer, length):
        group_info(kernel, device, name, size, answer, length)
        if name == REQUIRED_SIZE and size:
            sizes = struct.unpack("3Q", answer.raw)
            answer.raw = struct.pack("3Q", *(each & 0xFFFF for each in sizes))

    monkeypatch.setattr(api, "group_info", narrow)
    check_wide_answers(dev)


def test_answers_survive_a_compiler_that_refuses_large_work_groups(dev, monkeypatch):
    """Some of AMD's compilers do."""
    build = api.build_program

    def strict(handle, *args):
        if status := build(handle, *args):
            return status
        program = cl._cl._Program.from_int_ptr(handle)
        (device,) = program.get_info(cl.program_info.DEVICES)
        sizes = [k.get_work_group_info(REQUIRED_SIZE, device) for k in program.all_kernels()]
        return cl.status_code.BUILD_PROGRAM_FAILURE * any(x * y * z > 256 for x, y, z in sizes)

    monkeypatch.setattr(api, "build_program", strict)
    check_wide_answers(dev)


def test_an_answer_that_cannot_be_read_is_an_error_and_no_guess(dev, monkeypatch):
    param_info = api.param_info

    def vague(kernel, index, name, size, answer, length):
        param_info(kernel, index, name, size, answer, length)
        if name == cl.kernel_arg_info.TYPE_NAME and size:
            answer.raw = b"char*".ljust(size, b"\0")

    monkeypatch.setattr(api, "param_info", vague)
    with pytest.raises(dg.CompileError, match=r"cannot read .*'char\*'"):
        check_wide_answers(dev)


@pytest.fixture
def fake_clock(monkeypatch):
    """Makes the driver report a function's results as the times of events. None is a refusal."""

    def fake_clock(read):
        @ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 5)
        def profiling_info(event, name, size, answer, length):
            if (nanoseconds := read(event)) is None:
                return cl.status_code.PROFILING_INFO_NOT_AVAILABLE
            ctypes.c_uint64.from_address(answer).value = nanoseconds
            return 0

        address = ctypes.cast(profiling_info, ctypes.c_void_p).value
        monkeypatch.setattr(api, "EVENT_TIME", address)
        monkeypatch.setattr(api, "event_time", profiling_info)

    return fake_clock


def every_time(rig):
    """Returns the times of a first replay, of later ones, and between two fences."""
    graph = rig.build([rig.spin(rig.zeros(4), 1000)])
    before = rig.device.fence()
    times = [graph.launch(wait=True) for _ in range(3)]
    (after := rig.device.fence()).wait()
    return [*times, after.seconds_since(before)]


@pytest.mark.parametrize(
    "stamps",
    [(0, 0), (0, 10**12), (7, 7), (2000, 1000), (None, None)],
    ids=["zero, as on Apple", "one zero", "constant", "reversed, as on Intel GPUs", "refused"],
)
def test_timestamps_that_mean_nothing_give_no_time(open_rig, fake_clock, stamps):
    rig, asked = open_rig("loop"), []

    def read(event):
        asked.append(event)
        return stamps[(len(asked) - 1) % 2]

    fake_clock(read)
    assert every_time(rig) == [None] * 4


def test_a_device_with_no_timer_gives_no_time(dev, fake_clock, monkeypatch):
    """Mesa's rusticl 22.3 says that its timer has a resolution of 0, and makes stamps up."""
    monkeypatch.setattr(cl.Device, "profiling_timer_resolution", 0)
    ticks = iter(range(1, 100))
    fake_clock(lambda event: next(ticks))
    rig = Rig(index_of(dev), "loop")
    assert every_time(rig) == [None] * 4
    rig.release()


@only(where=lambda device: has_timer(device))
def test_a_submitter_whose_times_mean_nothing_does_not_win(open_rig, fake_clock):
    rig, ticks = open_rig("auto"), iter(range(1, 1000))
    y, times = rig.zeros(8), {}
    graph = rig.build([rig.mix_in(y + at, 0, 1, 1) for at in range(4)])
    fence = rig.device._parts.queue.fence

    def noting_the_submitter():
        marker = fence()
        times[marker._event] = next(ticks) if graph.submitter_name == "loop" else 0
        return marker

    fake_clock(lambda event: times.get(event, 0))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rig.device._parts.queue, "fence", noting_the_submitter)
        for _ in range(30):
            graph.launch(wait=True)
    assert graph.submitter_name == "loop"


def test_merging_makes_no_loop_that_the_driver_cuts_short(dev):
    """Mesa's llvmpipe ends a work-item's loops after 65,535 rounds in all."""
    bump = dev.compile("kernel void bump(global int *x) { x[get_global_id(0)]++; }")["bump"]
    x, b = dev.zeros(1024, "int32"), dg.GraphBuilder(dev)
    b.add_repeat(70, lambda b: b.add_kernel(bump, x, grid=128, block=8))
    b.build(merge=True).replay()
    assert x.numpy().tolist() == [70] * 1024
