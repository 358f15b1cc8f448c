"""What all tests share: one BLAS thread each, and which of them are left out of `make test`."""

import os

import pytest

# Tests run side by side, where BLAS threads only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A test is slow if its id, less "tests/", starts with an entry of SLOW and with none of QUICK. Slow tests
# start many processes or simulations, fuzz, drive a browser, train networks, or read a large data set.
SLOW = (
    "attack_runs/",
    "attacks/test_attacks.py",
    "cli/test_bench_speed.py",
    "cli/test_run.py",
    "cli/test_running_simulation.py",
    "client/test_damaged_files.py::test_each_file_in_turn",
    "client/test_damaged_files.py::test_no_copy_of_a_kit",
    "client/test_damaged_files.py::test_no_record_of_an_erased_person",
    "client/test_damaged_files.py::test_starting_and_stopping",
    "client/test_one_subject.py::test_set_up_resumes",
    "conformance/test_broken_parties.py",
    "conformance/test_command.py",
    "data/test_real_files.py",
    "deployment/",
    "families/test_adoption.py",
    "families/test_bench_accuracy.py",
    "families/test_every_kind.py",
    "families/test_purge.py",
    "families/test_scenarios.py",
    "faults/",
    "limits/",
    "models/test_estimators.py::test_scikit_learns_checks",
    "models/test_real_data.py",
    "networks/test_network_kind.py::test_a_step_moves_toward_real_retraining",
    "privacy/test_audit.py",
    "privacy/test_estimators.py::test_a_convolutional_backbone",
    "privacy/test_estimators.py::test_a_private_start",
    "privacy/test_estimators.py::test_accuracy_on_adult",
    "recovery/",
    "report/",
    "services/test_any_history.py",
    "services/test_awkward_orders.py",
    "services/test_cheats.py::test_no_cheat_is_certified",
    "services/test_delegation.py::test_a_built_in_scenario",
    "services/test_erasure.py::test_a_thousand_erasures",
    "upgrade/",
)
QUICK = (
    "cli/test_run.py::test_the_demo_shows",
    "faults/test_census.py",
    "recovery/test_damage.py::test_one_bad_envelope",
    "recovery/test_restores.py::test_a_restored_",
    "report/test_facts.py",
    "upgrade/test_released_folders.py::test_a_stopped_simulation",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        name = item.nodeid.removeprefix("tests/")
        if name.startswith(SLOW) and not name.startswith(QUICK):
            item.add_marker(pytest.mark.slow)
