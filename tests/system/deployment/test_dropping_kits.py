"""An operator's folder gives up its kits only once escrow has every record."""

import itertools
import shutil

import pytest

from client_faults import (
    FAILURES,
    interrupted,
)
from desks import ANN, BOB, CAT, IDS, LATE, SCENARIO
from expunge.vocabulary import Right


def test_dropping_the_kits_waits_for_escrow(deploy):
    (desk := deploy("escrow = false"))("set-up")
    assert "keeps no escrow" in desk("drop-kits", code=2).err
    desk.set_escrow(True)
    desk.erase(ANN)
    desk("consent", BOB)
    waiting = desk("drop-kits", "--json", code=1).json["outside_escrow"]
    assert set(waiting) == set(IDS) - {ANN, BOB, LATE}
    assert desk.erase(CAT) == [(CAT, "verified")]


def test_filling_escrow_changes_nobodys_terms(deploy):
    (desk := deploy('escrow = false\npurposes = [{ name = "training" }, { name = "study" }]'))("set-up")
    desk("withdraw", ANN, "--purpose", "training")
    desk("consent", BOB, "--expires-days", 30)
    desk("hold", CAT, "--exemption", "archiving", "--reason", "A study", "--id", "study")
    desk("withdraw", CAT, code=1)
    desk.set_escrow(True)

    def terms():
        with desk.client() as client:
            held = {subject: client.exercise(subject, Right.ACCESS) for subject in set(IDS) - {CAT, LATE}}
        return {(s, b.purpose, b.expires.seconds, b.ended.seconds) for s in held for b in held[s].bases}

    before = terms()
    assert desk("drop-kits", "--fill-escrow", "--json", code=1).json["outside_escrow"] == [CAT]
    desk("lift", "study")
    desk("erase", CAT, code=None)
    desk("drop-kits", "--fill-escrow")
    assert terms() == before and desk.exposed() == set()


@pytest.mark.parametrize("how", FAILURES)
def test_dropping_the_kits_interrupted_at_each_step(deploy, hosts, how):
    desk = deploy("escrow = false", SCENARIO.replace("late =", "limit = 10\nlate ="))
    desk.set_escrow(True)
    desk("set-up")
    desk.erase(ANN)
    before = shutil.copytree(desk.desk, hosts.root / "before")
    with desk.client() as client:
        pseudonym, held_out = client.pseudonym(BOB), client.population.held_out
    for step in itertools.count(1, 3):
        shutil.rmtree(desk.desk)
        shutil.copytree(before, desk.desk)
        with interrupted(how, step) as struck:
            desk("drop-kits", code=None)
        with desk.client() as client:
            assert client.pseudonym(BOB) == pseudonym
        desk("drop-kits")
        assert desk.exposed() == set()
        if not struck:
            break
    assert step > 30
    with desk.client() as client:
        assert client.population.held_out == held_out and LATE not in client.population.members
    assert "was erased" in desk("erase", ANN, code=1).err
    desk("consent", BOB, LATE)
    assert desk.erase(BOB, CAT) == [(BOB, "verified"), (CAT, "verified")]
