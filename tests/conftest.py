"""What all tests share: one BLAS thread each, and which of them are left out of `make test`."""

import gc
import hashlib
import itertools
import os
import secrets
import sys
import threading
from collections import defaultdict

import pytest

# Tests run side by side, where BLAS threads only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A test is slow if its id, less "tests/", starts with an entry of SLOW and with none of QUICK. Slow tests
# start many processes or simulations, fuzz, drive a browser, train networks, or read a large data set.
SLOW = (
    "auditor/test_overlaps.py",
    "auditor/test_verdicts.py::test_given_centres",
    "auditor/test_verdicts.py::test_nobody_is_said",
    "auditor/test_verdicts.py::test_weights_are_not_adopted",
    "cli/test_dispute.py",
    "cli/test_imports.py::test_an_everyday",
    "cli/test_run.py",
    "cli/test_running_simulation.py",
    "cli/test_several_files.py",
    "cli/test_tables_as_they_come.py::test_a_run",
    "controller/test_drafted_settings.py::test_labels_far_from_zero",
    "controller/test_engine.py",
    "controller/test_penalty.py",
    "controller/test_private_terms.py",
    "controller/test_register.py",
    "expunge/attacks/test_attacks.py",
    "expunge/attacks/test_fitting.py::test_real_",
    "expunge/attacks/test_releases_compared.py",
    "expunge/data/test_real_files.py",
    "expunge/features/test_drafted_values.py::test_one_subject_at_an_edge",
    "expunge/features/test_transformers.py::test_scikit_learns_checks",
    "expunge/flower/",
    "expunge/models/test_downdates.py::test_noise_that_lies",
    "expunge/models/test_downdates.py::test_the_rounding",
    "expunge/models/test_estimators.py::test_scikit_learns_checks",
    "expunge/models/test_imported_estimators.py::test_another_",
    "expunge/models/test_real_data.py",
    "expunge/networks/test_network_kind.py::test_a_step_moves_toward_real_retraining",
    "expunge/privacy/test_audit.py",
    "expunge/privacy/test_estimators.py::test_a_convolutional_backbone",
    "expunge/privacy/test_estimators.py::test_a_private_start",
    "expunge/privacy/test_estimators.py::test_accuracy_on_adult",
    "expunge/runtime/test_server.py::test_a_service_waits",
    "expunge/site_drafts/test_merged_expansions.py::test_a_flag_that",
    "expunge/site_drafts/test_merged_schemas.py::test_a_real_table",
    "expunge/site_drafts/test_merged_schemas.py::test_no_feature_falls",
    "expunge/test_table_model.py::test_scikit_learns_checks",
    "gateway/",
    "operator/report/",
    "operator/test_changed_data.py::test_set_up_does_not_resume",
    "operator/test_damaged_files.py",
    "operator/test_file_consent.py",
    "operator/test_kit_columns.py",
    "operator/test_measuring.py",
    "operator/test_one_subject.py",
    "operator/test_purge.py",
    "operator/test_site_enrolment.py::test_a_consent_that_another",
    "operator/test_site_enrolment.py::test_an_",
    "operator/test_site_enrolment.py::test_consent_takes",
    "operator/test_train_together.py",
    "processor/test_delegation.py::test_a_built_in_scenario",
    "processor/test_delegation.py::test_a_general_authorisation",
    "processor/test_delegation.py::test_a_replica_that_is_down",
    "processor/test_delegation.py::test_each_model_down_the_chain_agrees_with_a_rebuild[q1]",
    "processor/test_delegation.py::test_in_the_diamond",
    "processor/test_rounds.py::test_other_kinds",
    "sim/attacks/",
    "sim/bench/test_accuracy.py",
    "sim/bench/test_checked.py",
    "sim/bench/test_estimator_figures.py",
    "sim/bench/test_exposure.py",
    "sim/bench/test_release_figures.py",
    "sim/bench/test_speed.py",
    "sim/bench/test_trees.py::test_every_csv",
    "sim/bench/test_trees.py::test_real_services",
    "sim/cheats/test_cheats.py::test_a_refused_seal",
    "sim/cheats/test_cheats.py::test_no_cheat_is_certified",
    "sim/cheats/test_leads.py",
    "sim/comparison/",
    "sim/conformance/test_broken_parties.py",
    "sim/conformance/test_command.py",
    "sim/faults/",
    "sim/fleets/",
    "sim/invariants/test_membership.py",
    "sim/report/",
    "sim/test_scenario_files.py::test_an_unknown_cheat",
    "sim/test_scenarios.py",
    "sim/test_site_files.py",
    "system/corrections/",
    "system/custody/",
    "system/deployment/",
    "system/limits/",
    "system/recovery/",
    "system/schemas/",
    "system/test_added_kind.py::test_a_party_without",
    "system/test_added_kind.py::test_an_erasure_from_it",
    "system/test_adoption.py",
    "system/test_any_history.py",
    "system/test_awkward_orders.py",
    "system/test_checked_answers.py::test_a_version_that_changes",
    "system/test_disputes.py",
    "system/test_erasure.py::test_a_class_goes",
    "system/test_erasure.py::test_a_model_past_its_drift_budget",
    "system/test_erasure.py::test_a_thousand_erasures",
    "system/test_erasure.py::test_federated_models",
    "system/test_every_kind.py",
    "system/test_expanded_models.py",
    "system/test_flower_apps.py",
    "system/test_forgetting.py::test_nothing_of_an_erased_subject_can_be_found_or_opened[False]",
    "system/test_imported_estimators.py",
    "system/test_kept_factors.py",
    "system/test_masked_training.py::test_the_operator_is_told",
    "system/test_named_schema.py::test_a_model_from_before",
    "system/test_own_work.py",
    "system/test_portability.py",
    "system/test_probabilities.py",
    "system/test_releases.py::test_a_holder_that_chooses",
    "system/test_releases.py::test_an_auditor_restored",
    "system/test_releases.py::test_the_draws_of_neighbouring",
    "system/test_retraining.py",
    "system/test_retraining_mishaps.py",
    "system/test_retraining_sources.py",
    "system/test_stored_",
    "upgrade/",
)
QUICK = (
    "cli/test_run.py::test_the_demo_shows",
    "gateway/test_config.py",
    "gateway/test_records.py",
    "gateway/test_predictions.py::test_they_are",
    "operator/test_damaged_files.py::test_an_erasure_spares",
    "operator/test_one_subject.py::test_a_resumed_set_up",
    "operator/test_one_subject.py::test_several_at_once",
    "sim/test_site_files.py::test_a_setting",
    "sim/test_site_files.py::test_the_built_in",
    "system/custody/test_erasure_at_sites.py::test_no_record_leaves",
    "system/recovery/test_restores.py::test_a_restored_",
    "upgrade/test_released_names.py",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The test modules import most of a million objects, which every full collection would go through."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        name = item.nodeid.removeprefix("tests/")
        if name.startswith(SLOW) and not name.startswith(QUICK):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Make this process's noise and secrets follow from the test's name, so that luck decides no test.

    The secrets count because they key noise: a model's first draws, the offsets of text, and the pseudonyms
    that put subjects in order. Noise is counted by its size, and a secret by the function that asks for it,
    so one thread's timing seldom moves another's. `EXPUNGE_TEST_SEED` gives others. Services in processes of
    their own use the operating system's, and so does OpenDP.
    """
    from expunge.noise import Noise

    calls, seed = defaultdict(itertools.count), os.environ.get("EXPUNGE_TEST_SEED", "")

    def drawn(stream, count):
        key = stream, count
        return hashlib.shake_256(f"{seed} {item.nodeid} {key} {next(calls[key])}".encode()).digest(count)

    def token_bytes(count=None):
        caller, count = sys._getframe(1), 32 if count is None else count
        caller = caller.f_back if caller.f_globals is vars(secrets) else caller
        module = caller.f_globals.get("__name__", "")
        # A test's own secrets name databases and namespaces, which other runs must not share.
        return (
            drawn((module, caller.f_code.co_name), count)
            if module.startswith("expunge")
            else os.urandom(count)
        )

    Noise.random_bytes = lambda _, count: drawn(threading.current_thread() is threading.main_thread(), count)
    secrets.token_bytes = token_bytes


@pytest.fixture
def without_opendp(monkeypatch):
    """For a test that holds a private model to a figure. OpenDP's sampler takes no seed."""
    from expunge.noise import Noise

    monkeypatch.setattr(Noise, "release", Noise.gaussian)
