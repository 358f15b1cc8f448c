"""A case that nothing can fail checks nothing."""

from importlib import import_module

import pytest

from broken_parties.breaking import BREAKAGES, Broken
from expunge_sim.conformance.cases import ALL
from expunge_sim.conformance.runner import CaseStatus, run

for role in (
    "transport",
    "processors",
    "sites",
    "auditors",
    "controllers",
    "custody",
    "site_seal",
    "expansions",
    "retraining",
    "escrow",
):
    import_module(f"broken_parties.{role}")


def test_every_case_has_a_broken_party_and_every_broken_party_a_case():
    assert sorted(BREAKAGES) == sorted(case.id for case in ALL)


@pytest.mark.parametrize("case", ALL, ids=lambda case: case.id)
def test_a_broken_party_fails(case, monkeypatch):
    breakage = BREAKAGES[case.id]
    (result,) = run([case], Broken.launcher(breakage, monkeypatch))
    assert result.outcome is CaseStatus.FAIL, result.detail
    assert breakage.caught_by in result.detail
    assert "INTERNAL" not in result.detail
