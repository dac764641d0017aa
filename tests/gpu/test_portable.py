"""What the portable language adds to OpenCL C 1.2, for which GPUs have code of their own."""
# ruff: noqa: F401

import pytest

from tests.compiler.test_additions import test_float_atomics_lose_no_update
from tests.compiler.test_half import (
    test_each_rounding_mode_is_right_around_every_tie,
    test_every_half_widens_exactly,
    test_every_operation_rounds_to_half,
    test_fma_rounds_once,
)
from tests.compiler.test_printf import test_printf_has_opencl_formats
from tests.compiler.test_sub_groups import (
    control,
    test_each_built_in_at_each_width_and_in_partial_sub_groups,
    test_floats_are_added_in_one_order_everywhere,
    test_ids_count_within_each_group,
    test_sub_groups_may_take_different_paths_between_barriers,
    test_work_items_that_a_guard_has_sent_home_are_left_out,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def translated(gpu):
    return gpu


@pytest.fixture
def device(gpu):
    return gpu
