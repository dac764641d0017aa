from itertools import pairwise

import numpy as np
import pytest

from devgraph.backend import DeviceError


@pytest.fixture
def rig(open_rig):
    return open_rig("loop")


def test_addresses_are_aligned_never_reused_and_above_host_memory(rig):
    seen = []
    for nbytes in (1, 128, 129, 1, 4096):
        seen.append((rig.device.allocate(nbytes), nbytes))
        rig.device.free(seen[-1][0])
    assert all(start % 128 == 0 and 2**57 < start < 2**62 for start, _ in seen)
    assert all(a + size < b for (a, size), (b, _) in pairwise(seen))
    assert rig.pinned(3)[0] % 128 == 0


@pytest.mark.parametrize("period", [1, 2, 3, 8, 12, 128, 129, 256, 1000])
@pytest.mark.parametrize("offset", [0, 1, 4, 128])
def test_a_fill_takes_any_pattern_at_any_offset(rig, period, offset):
    pattern = bytes(1 + at % 251 for at in range(period))
    y = rig.zeros(offset + 3 * period + 5)
    rig.device.fill(y + offset, pattern, 3)
    assert rig.read(y, offset + 3 * period + 5).tobytes() == bytes(offset) + 3 * pattern + bytes(5)


def test_pinned_copies_run_in_queue_order_in_every_direction(rig):
    y, z = rig.buffer(np.arange(16, dtype=np.uint8)), rig.zeros(16)
    (first, _), (second, view) = rig.pinned(16), rig.pinned(32)
    rig.device.launch(rig.spin(rig.zeros(4), 1000))
    rig.device.copy(first + 1, y + 2, 8)
    rig.device.copy(second + 3, first + 2, 6)
    rig.device.copy(second + 20, second + 4, 5)
    rig.device.copy(z + 1, second + 20, 4)
    assert list(rig.read(z, 6)) == [0, 4, 5, 6, 7, 0]
    assert list(view[3:9]) == [3, 4, 5, 6, 7, 8]


def test_a_driver_failure_carries_the_drivers_name(rig):
    with pytest.raises(DeviceError, match="clCreateBuffer failed with CL_INVALID_BUFFER_SIZE"):
        rig.device.allocate(0)
    with pytest.raises(DeviceError, match=r"mix_in failed with CL_INVALID_WORK_(GROUP|ITEM)_SIZE"):
        rig.device.launch(rig.mix_in(rig.zeros(1), 0, 0, 1)._replace(block=(1 << 20, 1, 1)))
