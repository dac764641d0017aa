"""The suite passes sound backends, whatever they lack, and fails faulty ones."""

import pytest

from tests.testing.check_variants import check
from tests.testing.faults import FAULTY, FAULTY_CONTROL
from tests.testing.variants import SOUND

CAUGHT_BY = {
    "ignores_edges": "test_edges_follow_byte_ranges",
    "ignores_empty_edges": "test_many_consumers_wait_for_a_slow_producer",
    "loses_a_patch": "test_patches_take_effect_and_persist",
    "shares_arguments": "test_nodes_and_graphs_of_one_kernel_keep_their_own_arguments",
    "truncates_a_scalar": "test_scalars_of_mixed_widths_are_patched_exactly",
    "rounds_an_offset": "test_a_kernel_takes_views_that_start_at_any_element",
    "rounds_an_odd_byte": "test_a_kernel_takes_views_at_odd_byte_offsets",
    "forbids_aliasing": "test_a_const_and_a_writable_argument_may_alias",
    "patches_in_flight": "test_a_patch_never_reaches_launches_in_flight",
    "finishes_early": "test_all_earlier_work_is_done_after_a_wait",
    "reads_one_byte": "test_a_flag_is_all_of_its_own_bytes_and_no_others",
    "reads_a_word": "test_a_flag_is_all_of_its_own_bytes_and_no_others",
    "tests_after_the_pass": "test_a_loop_tests_its_flag_before_each_pass",
    "keeps_an_inner_count": "test_inner_limits_and_counts_start_again_at_each_entry",
    "truncates_a_limit": "test_a_limit_ends_a_loop_and_starts_again_at_each_replay",
    "reads_a_flag_again": "test_a_branch_reads_its_flag_once",
    "loses_a_patch_in_a_body": "test_patches_reach_every_body_with_no_new_instantiation",
    "keeps_the_first_flag": "test_a_flag_can_be_rebound",
    "ignores_edges_into_loops": "test_edges_lead_into_and_out_of_a_body",
    "ignores_edges_in_bodies": "test_a_pass_waits_for_every_branch_of_the_one_before",
}

PASSED_BY_ALL = "test_a_host_step_writes_back_its_own_views_and_no_more"

EXCUSES = {
    "needs DLPack",
    "needs clusters",
    "needs dynamic shared memory",
    "needs OpenCL C",
}


@pytest.fixture(scope="module")
def faulty():
    cases = " or ".join(f"({test} and {name}:0)" for name, test in CAUGHT_BY.items())
    return check(FAULTY, ["--tb=no", "-k", f"{cases} or {PASSED_BY_ALL}"])[0]


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_backend_fails_the_test_for_its_fault(faulty, name):
    assert faulty[name].failed == {CAUGHT_BY[name]}
    assert faulty[name].passed


@pytest.mark.slow
def test_the_random_graphs_alone_catch_faults_in_graphs():
    names = ["ignores_edges", "ignores_empty_edges", "loses_a_patch", "shares_arguments"]
    names += ["rounds_an_offset", "patches_in_flight"]
    # No random limit is large enough to be cut short, and a flag read twice seldom shows.
    names += sorted(FAULTY_CONTROL.keys() - {"truncates_a_limit", "reads_a_flag_again"})
    outcomes, _ = check(names, ["--tb=no", "--until-each-fails", "-k", "test_law"])
    assert [name for name in names if not outcomes[name].failed] == []


def assert_sound(outcomes, output):
    for outcome in outcomes.values():
        assert not outcome.failed, output
        assert outcome.passed
        assert outcome.skipped <= EXCUSES


def test_graphs_are_right_through_every_fallback():
    assert_sound(*check(SOUND, ["--own-seeds", "-m", "not heavy", "-k", "test_law"], scale=4))


@pytest.mark.slow
def test_the_suite_passes_through_every_fallback():
    assert_sound(*check(SOUND, ["--own-seeds", "-m", "not heavy"], scale=15))


@pytest.mark.slow
def test_memory_stays_flat_through_every_way_to_launch_and_patch_a_kernel():
    """The other heavy tests start a new process, which would not find a variant."""
    names = ["no_graphs", "no_bind", "no_zero_size", "no_updates", "late"]
    assert_sound(*check(names, ["-m", "heavy", "-k", "not test_failure"]))
