"""Skips, on other systems, the tests of restores that only Linux can run."""

import sys

import pytest

_OWN_REDUCE = "needs a fork: an inline snapshot does not run a class's own __reduce__"
_REMOVES = "removes a file that is open, which Windows refuses"
ONLY_LINUX = {
    "test_file_is_read_on_from_where_it_was": _REMOVES,
    "test_maps_and_hdf5_files_are_opened_again_unless_they_have_changed": _REMOVES,
    "test_variable_that_ruins_its_trial_is_named_before_any_death": _OWN_REDUCE,
    "test_reports_of_a_restore_outlast_a_stopped_server": _OWN_REDUCE,
    "test_writer_that_hangs_inside_the_fork_does_not_hold_up_recovery": "needs a fork",
}


def pytest_collection_modifyitems(items):
    for item in items if sys.platform != "linux" else ():
        if why := ONLY_LINUX.get(item.name.partition("[")[0]):
            item.add_marker(pytest.mark.skip(reason=why))
