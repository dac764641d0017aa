import ctypes
import random
import sys

import numpy as np
import pytest

from devgraph.backend import (
    Copy,
    DeviceError,
    Empty,
    Kernel,
    Memset,
    Site,
    UpdateRefused,
    patched,
)
from tests.opencl.rig import ONE, RUNS_LONG, driven_by, has_timer, only, submitters_of, uint

SLOT = 300
PERIODS = [1, 2, 3, 4, 12, 16, 130]


class Model:
    """Random nodes on slots of one device buffer and one pinned buffer, mirrored in NumPy.

    A node keeps its slots when it is patched, so its edges stay sufficient.
    """

    def __init__(self, rig, seed, use_pinned):
        self.rig, self.random = rig, random.Random(seed)
        self.memory = np.frombuffer(self.random.randbytes(8 * 1024), np.uint8).copy()
        self.device = rig.buffer(self.memory[:6144])
        self.host, self.view = rig.pinned(2048)
        self.view[:] = self.memory[6144:]
        self.slots = [self.device + 512 * at for at in range(12)]
        self.copy_slots = self.slots + [self.host + 512 * at for at in range(4)] * 2 * use_pinned
        self.nodes, uses = [], []
        for _ in range(self.random.randint(1, 24)):
            node, used = self.new_node()
            deps = [
                at for at, other in enumerate(uses) if other & used or self.random.random() < 0.05
            ]
            self.nodes.append(node._replace(deps=tuple(deps)))
            uses.append(used)

    def new_node(self):
        pick = self.random
        kind = pick.choice([Kernel, Kernel, Copy, Memset, Empty])
        dest, src = pick.sample(self.copy_slots if kind is Copy else self.slots, 2)
        if kind is Kernel:
            x = pick.choice([0, self.within(src)])
            return self.rig.mix_in(self.within(dest), x, pick.randrange(256), self.size(9)), {
                dest,
                src,
            }
        if kind is Copy and dest != src:
            return Copy(self.within(dest), self.within(src), self.size(SLOT)), {dest, src}
        if kind is Memset:
            pattern = pick.randbytes(pick.choice(PERIODS))
            return Memset(self.within(dest), pattern, self.size(SLOT // len(pattern))), {dest}
        return Empty(), set()

    def within(self, slot):
        return slot + self.random.choice([0, 1, 4, 16, 37])

    def size(self, most):
        return self.random.choice([0, 1, most, self.random.randint(1, most)])

    def patch(self):
        """Returns a site and a new value for it, or None."""
        at = self.random.randrange(len(self.nodes))
        node, pick = self.nodes[at], self.random

        def moved(address):
            base = self.device if address >= self.device else self.host
            return (
                address
                and address
                - (address - base) % 512
                + (address - base + 16) % 48 // 16 * 16
                + address % 16
            )

        if isinstance(node, Kernel):
            options = [
                ("buf", 0, moved(node.bufs[0])),
                ("buf", 1, moved(node.bufs[1])),
                ("val", 0, uint(pick.randrange(256))),
                ("val", 1, self.size(64)),
                ("dims", 0, ((self.size(9), 1, 1), ONE)),
            ]
        elif isinstance(node, Copy):
            options = [("buf", 0, moved(node.dest)), ("buf", 1, moved(node.src))]
            options.append(("val", 0, self.size(SLOT)))
        elif isinstance(node, Memset):
            options = [("buf", 0, moved(node.dest)), ("val", 0, pick.randbytes(len(node.pattern)))]
            options.append(("val", 1, self.size(SLOT // len(node.pattern))))
        else:
            return None
        field, position, value = pick.choice(options)
        self.nodes[at] = patched(node, field, position, value)
        return Site(at, field, position), value

    def at(self, address, nbytes):
        start = address - self.device if address >= self.device else address - self.host + 6144
        return self.memory[start : start + nbytes]

    def run(self):
        for node in self.nodes:
            if isinstance(node, Kernel):
                y, x = (self.at(buf, node.grid[0]) if buf else 7 for buf in node.bufs)
                y[:] = y * 3 + x + node.vals[0][0]
            elif isinstance(node, Copy):
                self.at(node.dest, node.nbytes)[:] = self.at(node.src, node.nbytes)
            elif isinstance(node, Memset):
                data = list(node.pattern * node.repeats)
                self.at(node.dest, len(data))[:] = data

    def check(self):
        actual = np.concatenate([self.rig.read(self.device, 6144), self.view])
        np.testing.assert_array_equal(actual, self.memory)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_and_patches_match_a_model(rig, seed):
    model = Model(rig, seed, use_pinned=seed % 2)
    graph = rig.build(model.nodes)
    for step in range(30):
        if step > 10 * (seed % 3) and (patch := model.patch()):
            site, value = patch
            if step % 2:
                graph.bind([site])(value)
                graph.commit()
            else:
                if site.field == "dims":
                    graph.set_launch_dims(site.node, *value)
                else:
                    getattr(graph, f"set_{site.field}")(site.node, site.position, value)
                graph.set_params(site.node)
        graph.launch(wait=step % 7 == 0)
        model.run()
        if step % 5 == 4:
            model.check()


def test_one_setter_serves_sites_of_every_kind(rig):
    old, new, out = rig.zeros(64), rig.zeros(64), rig.zeros(16)
    host, view = rig.pinned(16)
    graph = rig.build(
        [
            Memset(old, b"\1\2\3", 2),
            Memset(old, b"\5", 2, (0,)),
            rig.mix_in(old, 0, 1, 4, (1,)),
            Copy(out, old, 2, (2,)),
            Copy(host, old, 2, (2,)),
        ]
    )
    graph.bind([Site(at, "buf", int(at > 2)) for at in range(5)])(new + 5)
    graph.bind([Site(0, "val", 1), Site(1, "val", 1), Site(3, "val", 0), Site(4, "val", 0)])(3)
    graph.commit()
    graph.launch(wait=True)
    assert not rig.read(old, 64).any()
    assert list(rig.read(new + 4, 11)) == [0, 23, 23, 23, 11, 2, 3, 1, 2, 3, 0]
    assert list(rig.read(out, 4)) == [23, 23, 23, 0]
    assert list(view[:3]) == [23, 23, 23]


def test_a_graph_with_nothing_to_do_can_be_launched(rig):
    for nodes in [Empty(), Copy(0, 0, 0), Memset(0, b"\1", 0)], [Empty()]:
        seconds = rig.build(nodes).launch(wait=True)
        assert seconds is None or 0 < seconds < 60


@driven_by("PoCL 7.1", "Intel(R) OpenCL 2026")
def test_drivers_that_are_known_to_have_command_buffers_use_them(open_rig):
    rig = open_rig("command_buffer")
    y = rig.zeros(4)
    graph = rig.build([Memset(y, b"\1", 1), rig.mix_in(y, 0, 1, 2, (0,)), Copy(y + 2, y, 1, (1,))])
    graph.launch(wait=True)
    rig.device.fill(y, b"\0", 4)
    for _ in range(200):
        graph.launch(wait=False)
    graph.set_val(1, 0, uint(2))
    graph.set_params(1)
    graph.launch(wait=False)
    value = 0
    for k in [1] * 200 + [2]:
        value = (3 * value + 7 + k) % 256
    assert graph.submitter_name == "command_buffer"
    assert list(rig.read(y, 4)) == [12, value, 12, 0]


def test_branches_follow_a_slow_producer_and_precede_later_work(rig):
    y, out = rig.zeros(4), rig.zeros(64)
    rounds = 1000 if "Oclgrind" in rig.device.info.description else 1_000_000
    consumers = [Copy(out + 4 * at, y, 4, (1,)) for at in range(16)]
    graph = rig.build([rig.spin(y, rounds), rig.mix_in(y, 0, 0, 0, (0,)), *consumers])
    rig.device.launch(rig.spin(y, rounds))
    graph.launch(wait=False)
    rig.device.copy(y, out + 60, 4)
    (value,) = rig.read(y, 1, np.uint32)
    assert value
    assert list(rig.read(out, 16, np.uint32)) == [value] * 16


@RUNS_LONG
@only(where=lambda device: "lanes" in submitters_of(device), needs="a CPU driver with two cores")
def test_independent_branches_really_run_side_by_side(open_rig):
    rig = open_rig("lanes")
    y = rig.zeros(2)
    waiter = Kernel(rig.kernels["await_flag"].handle, ONE, ONE, (y, y + 1), ())
    rig.build([waiter, Memset(y + 1, b"\7", 1)]).launch(wait=True)
    assert list(rig.read(y, 2)) == [7, 7]


@only(where=lambda device: has_timer(device))
def test_the_device_time_covers_the_work(rig):
    y = rig.zeros(4)
    rounds = 2000 if "Oclgrind" in rig.device.info.description else 5_000_000
    graph = rig.build([rig.spin(y, rounds), rig.spin(y, rounds, (0,))])
    before = rig.device.fence()
    seconds = graph.launch(wait=True)
    after = rig.device.fence()
    after.wait()
    # Each round needs a multiplication's result, and no processor does ten of them a nanosecond.
    assert 2 * rounds * 1e-10 < seconds <= after.seconds_since(before)


@only(where=lambda rig: rig != "command_buffer")  # It refuses the node when that is recorded.
def test_a_refused_launch_names_its_node_and_leaves_the_device_working(rig):
    y = rig.zeros(8)
    nodes = [rig.mix_in(y + at, 0, 1, 1) for at in range(4)]
    graph = rig.build([*nodes[:3], nodes[3]._replace(block=(1 << 20, 1, 1))])
    for wait in (True, False):
        with pytest.raises(DeviceError, match=r"node 3 \(mix_in\).*CL_INVALID_WORK_(GROUP|ITEM)"):
            graph.launch(wait)
    graph.set_launch_dims(3, ONE, ONE)
    graph.set_params(3)
    graph.launch(wait=True)
    assert list(rig.read(y, 4)) == [104, 104, 104, 8]


def test_updates_that_change_the_kind_of_command_are_refused(open_rig):
    rig = open_rig("loop")
    y, (host, _) = rig.zeros(64), rig.pinned(8)
    graph = rig.build([Copy(y, y + 8, 8), Memset(y + 16, b"abcd", 2)])
    for change in (
        lambda: graph.set_buf(0, 0, host),
        lambda: graph.set_buf(1, 0, y + 17),
        lambda: graph.set_val(1, 0, b"ab"),
    ):
        with pytest.raises(UpdateRefused):
            change()


def count_python_calls(function):
    events = []
    sys.setprofile(lambda frame, event, arg: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(events)


def test_patching_and_replaying_make_no_python_call_per_node(open_rig):
    rig = open_rig("loop")
    y = rig.zeros(64)

    def calls(count):
        kinds = [rig.mix_in(y, 0, 1, 1), Copy(y + 8, y, 4), Memset(y, b"ab", 1)]
        graph = rig.build([node for node in kinds for _ in range(count)])
        patches = [
            (0, "val", 0, uint(2)),
            (0, "val", 1, 16),
            (0, "buf", 0, y + 1),
            (0, "dims", 0, ((2, 1, 1), ONE)),
            (1, "val", 0, 2),
            (1, "buf", 1, y + 1),
            (2, "val", 1, 2),
        ]
        setters = [
            (graph.bind([Site(kind * count + at, field, position) for at in range(count)]), value)
            for kind, field, position, value in patches
        ]
        # A kernel's first launch is watched for failure, and the next launch ends the watch.
        graph.launch(wait=True)
        graph.launch(wait=True)

        def replay():
            for setter, value in setters:
                setter(value)
            graph.commit()
            graph.launch(wait=False)

        return count_python_calls(replay)

    pytest.importorskip("devgraph.backend._calls", reason="the extension is not built")
    assert calls(2) == calls(200)


@pytest.mark.parametrize("eager", [True, False])
def test_unwaited_work_is_held_to_a_bounded_backlog(open_rig, eager):
    rig = open_rig("loop")
    y, (host, view) = rig.zeros(4), rig.pinned(4)
    slow = 100 if "Oclgrind" in rig.device.info.description else 100_000_000
    graph = rig.build([Memset(y, b"\0", 1)] * 100)
    rig.device.launch(rig.spin(y, slow))
    rig.device.fill(y, b"\1", 4)
    rig.device.copy(host, y, 4)
    view[:] = 0
    for _ in range(7000 if eager else 70):
        rig.device.fill(y, b"\0", 1) if eager else graph.launch(wait=False)
    assert ctypes.string_at(host, 4) == b"\1" * 4


def test_tuning_ends_and_a_patch_drops_the_command_buffer(dev, open_rig):
    rig = open_rig("auto")
    y = rig.zeros(8)
    graph = rig.build([rig.mix_in(y + at, 0, 1, 1) for at in range(4)])
    names = []
    for _ in range(40):
        graph.launch(wait=True)
        names.append(graph.submitter_name)
    assert set(names) == (submitters_of(dev) if has_timer(dev) else {"loop"})
    assert len(set(names[25:])) == 1
    graph.set_val(0, 0, uint(2))
    graph.set_params(0)
    graph.launch(wait=True)
    assert graph.submitter_name != "command_buffer"
