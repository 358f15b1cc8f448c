"""By default a deployment's operator keeps no record and no id, and can still do everything by id."""

import itertools
import shutil
from contextlib import ExitStack
from unittest import mock

import pytest

from client_faults import (
    FAILURES,
    assert_overtaken_consents_count,
    command,
    interrupted,
    overtaken,
    write_table,
)
from desks import ANN, BOB, CAT, DAN, HEADER, IDS, LATE, NEW, ROWS, SCENARIO
from expunge.client import Kit, SubjectClient
from expunge.v1 import Consent
from expunge.vocabulary import Right
from expunge_controller.erasure import admission
from expunge_operator.client.escrow_enrolment import EscrowEnrolment
from expunge_operator.folder.layout import OperatorFolder
from simulations import result_in


def test_everything_works_by_id_and_no_canary_is_left(deploy, hosts):
    desk = deploy(processes=True)
    assert desk.exposed() == set()
    result = desk("set-up", "--json").json
    assert (result["models"][0]["subjects"], result["raw_records_held"], result["damage"]) == (31, 0, [])
    assert result["models"][0]["accuracy_before"] > 0.5
    assert desk("records", "--json").json["escrow_held"] == 39
    assert desk.exposed() == set()

    ranked = desk("purge", "model", "--count", 2, "--open-escrow", "--rank-only", "--json").json["subjects"]
    assert set(ranked) <= set(IDS)
    assert f"did you mean {ANN!r}" in desk("erase", "canary0@exampel.org", code=2).err
    desk("consent", LATE)
    desk("consent", NEW[0], "--data", write_table(hosts.root / "more.csv", [NEW], HEADER))
    assert desk("join", "model", "--json").json["subjects"] == 33
    desk("delete-records")
    desk.data.unlink()

    desk("kit", ANN, "--out", kit := hosts.root / "ann.json")
    [request] = desk("erase", ANN.upper(), "--json").json["requests"]
    assert (request["subject"], request["started_by"]) == (ANN.upper(), "subject")
    command("verify", desk.desk / request["certificate"], "--trust", desk.desk / "auditor.pub", "--kit", kit)
    assert desk("restrict", BOB, "--json").json["restricted"]
    assert "certificate of subject " + BOB in desk("withdraw", BOB).out
    desk("hold", CAT, "--exemption", "archiving", "--reason", "A study", "--id", "study")
    assert "will be" in desk("erase", CAT, code=1).out
    assert desk("access", CAT, "--json").json["escrow_held"]
    desk("lift", "study")
    assert desk.erase(NEW[0], "--by-controller") == [(NEW[0], "verified")]
    result = desk("status", "--json").json
    assert [request["state"] for request in result["requests"]] == ["erased"] * 4
    assert (result["models"][0]["subjects"], result["damage"]) == (29, [])
    assert desk.exposed() == set()


def test_without_escrow_the_folder_keeps_the_kits_and_the_search_finds_them(deploy, hosts):
    (desk := deploy("escrow = false"))("set-up")
    assert desk.exposed() == {"ids", "cells"}
    assert desk("records", "--json").json["escrow_held"] == 0
    assert desk("kit", BOB, "--out", hosts.root / "bob.json", "--json").json["records"] == 1
    assert desk.erase(ANN) == [(ANN, "verified")]


def test_nobody_is_enrolled_while_the_controller_keeps_no_escrow(deploy):
    (desk := deploy()).set_escrow(False)
    assert "keeps no escrow" in desk("set-up", code=2).err
    assert "keeps no escrow" in desk("consent", ANN, code=2).err
    assert desk.enrolled() == 0
    desk.set_escrow(True)
    desk("set-up")


def test_the_secret_is_random_whatever_the_scenarios_seed(hosts):
    for name in ("one", "two"):
        hosts.create(name, "operator")
    one, two = (OperatorFolder(hosts.folder(name)).hashed for name in ("one", "two"))
    assert one.name("17") != two.name("17") and one.tree.nodes != two.tree.nodes
    assert (hosts.folder("one") / "harness" / "key-tree").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("records", [(), ("--records",)])
def test_a_kit_that_is_handed_out_serves_on_its_owners_device(desk, hosts, records):
    assert "is inside" in desk("kit", ANN, "--out", desk.desk / "ann.json", code=2).err
    desk("kit", ANN, "--out", path := hosts.root / "ann.json", *records)
    assert "never overwritten" in desk("kit", BOB, "--out", path, code=2).err
    kit = Kit.read(path)
    assert path.stat().st_mode & 0o777 == 0o600 and len(kit.receipts) == 1
    assert kit.records == [{"a": ROWS[0][2], "b": ROWS[0][3]}] * len(records)
    hosts.create("phone", "subject")
    hosts.certify("phone")
    hosts.install("phone")
    with SubjectClient.from_keys(hosts.folder("phone")) as phone, desk.client() as client:
        assert phone.exercise(kit, Right.RESTRICT).restricted
        if records:
            phone.consent(kit, desk.terms, [Consent(purpose="training", notice_version="1")])
        asked = phone.request_erasure(kit, desk.terms)
        client.settle()
        request = phone.request(asked.request_id)
    assert ([finding.verdict for finding in request.findings], request.bad_records) == (["verified"], "")
    assert [request["subject"] for request in desk("status", "--json").json["requests"]] == [ANN]
    assert "no longer knows" in desk("kit", ANN, "--out", hosts.root / "again.json", code=1).err
    assert desk.exposed() == set()


def test_an_erasure_cuts_the_id_from_the_pseudonym(desk):
    with desk.client() as client:
        held_out = client.population.held_out[0]
        before = {
            subject: (client.folder.hashed.name(subject), client.pseudonym(subject))
            for subject in (ANN, held_out)
        }
    desk.erase(ANN, held_out)
    files = b"".join(path.read_bytes() for path in (desk.desk / "harness").rglob("*") if path.is_file())
    hashed = OperatorFolder(desk.desk).hashed
    for subject, (name, pseudonym) in before.items():
        assert hashed.kit(subject, name) is None
        assert name.encode() not in files and pseudonym.encode() not in files
    assert desk("access", ANN, "--json").json["bases"] == []
    done = desk("erase", ANN, BOB, code=1)
    assert "was erased" in done.err and f"certificate of subject {BOB} is" in done.out

    desk("consent", ANN)
    assert desk("join", "model", "--json").json["subjects"] == 30
    with desk.client() as client:
        assert client.pseudonym(ANN) != before[ANN][1]
        pseudonym = client.pseudonym(CAT)
    assert desk.erase(ANN, pseudonym) == [(ANN, "verified"), (CAT, "verified")]


def test_someone_forgotten_is_not_called_erased_while_their_certificate_may_be_revoked(desk):
    desk.erase(ANN)
    auditor = desk.servers["auditor"].servicer
    with auditor.registry.locked(auditor.registry.get("model").spec):
        assert auditor.rechecks.lapse(auditor.registry.get("model"), "it serves the old model") == 1
    desk.settle()
    assert "revoked and not yet replaced" in desk("access", ANN, code=1).err
    done = desk("erase", ANN, BOB, code=1)
    assert "revoked and not yet replaced" in done.err and f"certificate of subject {BOB} will be" in done.out
    desk("retire", "model")
    assert "was erased" in desk("access", ANN).out


def test_the_first_backup_of_the_folder_reaches_everyone(deploy, hosts):
    desk = deploy()
    backup = shutil.copytree(desk.desk, hosts.root / "backup")

    def restore():
        shutil.rmtree(desk.desk)
        shutil.copytree(backup, desk.desk)

    desk("consent", ANN, BOB, CAT)
    desk("consent", BOB)
    desk("withdraw", ANN, BOB, CAT)
    desk("consent", CAT)
    restore()
    assert desk("set-up", "--json").json["models"][0]["subjects"] == 29
    restore()
    desk("consent", DAN)
    assert desk.enrolled() == 37
    assert desk.erase(CAT, DAN) == [(CAT, "verified"), (DAN, "verified")]


def test_damage_loses_nobody_and_never_gives_a_new_secret(desk):
    harness = desk.desk / "harness"
    for name, subject in (("key-tree", ANN), ("pseudonyms.jsonl", BOB), ("parts.json", CAT)):
        (harness / name).write_bytes(b"\xff")
        assert name in desk("erase", subject).err
    trees = {path: path.read_bytes() for path in harness.rglob("key-tree")}
    for path in trees:
        path.unlink()
    assert "from any backup" in desk("consent", DAN, code=2).err
    (harness / "key-tree").write_bytes(trees[harness / "key-tree"])
    assert desk.erase(DAN) == [(DAN, "verified")]


@pytest.mark.parametrize("how", FAILURES)
def test_consent_and_erasure_interrupted_at_each_step(deploy, how):
    desk = deploy()
    for step in itertools.count(1):
        with desk.client() as client, interrupted(how, step) as struck:
            client.consent([ANN])
            client.erase(ANN)
        assert desk.exposed() == set()
        # The controller goes on with a request that reached it, and refuses a consent until it is done.
        desk.settle()
        desk("consent", ANN)
        assert desk.enrolled() == 1
        desk("erase", ANN)
        assert desk.enrolled() == 0 and OperatorFolder(desk.desk).hashed.pseudonyms == {}
        if not struck or step > 200:
            break
    assert not struck and step > 10


def test_a_consent_is_refused_until_the_erasure_has_ended_and_then_gets_a_new_pseudonym(deploy):
    (desk := deploy())("consent", ANN)
    with desk.client() as client, ExitStack() as unadmitted:
        unadmitted.enter_context(mock.patch.object(admission, "admit", return_value=False))
        client.settle()
        erased = client.request_erasure(ANN).pseudonym
        assert "still under way" in desk("consent", ANN, code=1).err
        with overtaken(EscrowEnrolment, "_send_all", lambda: (unadmitted.close(), client.settle())):
            assert "has just been erased" in desk("consent", ANN, code=1).err
        assert desk.enrolled() == 0
        desk("consent", ANN)
        assert client.pseudonym(ANN) != erased


def test_a_consent_that_another_overtakes_still_counts(deploy):
    with deploy().client() as client:
        assert_overtaken_consents_count(client, ANN, EscrowEnrolment, "_send_all")


def test_when_escrow_is_lost_the_data_file_still_erases(desk, hosts):
    desk.running["controller"].close()
    for path in (hosts.folder("controller") / "keys").iterdir():
        path.unlink()
    desk.start("controller")
    assert desk.erase(ANN) == [(ANN, "verified")]
    moved = desk.data.rename(hosts.root / "moved.csv")
    assert desk("erase", BOB, "--json", code=1).json["requests"][0]["state"] == "waiting"
    changed = write_table(hosts.root / "changed.csv", [[*ROWS[1][:3], "1", "yes"]], HEADER)
    assert "are not those" in desk("erase", BOB, "--data", changed, code=2).err
    desk("erase", BOB, "--data", moved)
    result = desk("status", "--json").json
    assert [request["state"] for request in result["requests"]] == ["erased"] * 3
    assert (result["models"][0]["state"], result["models"][0]["subjects"]) == ("serving", 29)


def test_when_the_auditor_cannot_decrypt_escrow_a_second_erase_sends_the_records(desk, hosts):
    desk.running["auditor"].close()
    hosts.run("keys", "rotate", hosts.folder("auditor"), "--envelope")
    hosts.certify("auditor", command="rotate")
    hosts.publish(*hosts.names)
    hosts.install("auditor")
    desk.start("auditor")
    for name in ("controller", "north", "south"):
        desk.running[name].close()
        desk.start(name)
    assert "records are not available" in desk("erase", ANN, code=1).out
    assert desk.erase(ANN) == [(ANN, "verified")]


def test_under_local_privacy_escrow_holds_the_report(deploy, hosts):
    (desk := deploy('models = [{ name = "model", kind = "local-tree" }]'))("set-up")
    desk("consent", ANN)
    desk("kit", BOB, "--out", hosts.root / "bob.json", "--records")
    assert Kit.read(hosts.root / "bob.json").report
    desk("delete-records")
    desk.data.unlink()
    desk.erase(ANN)
    assert (result_in(desk.desk)["models"][0]["state"], desk.exposed()) == ("serving", set())


def test_rows_that_have_moved_are_refused_where_subjects_are_row_numbers(deploy):
    numbered = SCENARIO.replace('subject = "email"', "").replace(LATE, "6").replace(str(IDS[:5]), "[1, 2]")
    (desk := deploy(scenario=numbered))("set-up")
    desk.erase(1)
    write_table(desk.data, [*ROWS[1:], NEW], HEADER)
    assert "has changed" in desk("consent", 6, code=2).err
    write_table(desk.data, [NEW, *ROWS[1:]], HEADER)
    desk("consent", 6)


def test_a_correction_writes_no_record_and_escrow_then_has_the_new_ones(desk, tmp_path):
    fixed = write_table(tmp_path / "fixed.csv", [[ANN, *NEW[1:]]], HEADER)
    added = [desk("rectify", ANN, "--data", fixed, "--add", "--json").json["corrections"] for _ in range(2)]
    assert added[0] == added[1] and (added[0][0]["subject"], added[0][0]["state"]) == (ANN, "rectified")
    other = write_table(tmp_path / "other.csv", [[ANN, *ROWS[9][1:]]], HEADER)
    assert "without --add" in desk("rectify", ANN, "--data", other, "--add", code=2).err
    desk("rectify", ANN, "--data", fixed)
    assert desk.exposed() == set()
    assert "expunge rectify" in desk("consent", ANN, code=2).err
    desk("consent", ANN, "--data", fixed)
    assert desk.erase(ANN) == [(ANN, "verified")]


def test_consent_for_a_whole_file_brings_back_nobody_who_was_forgotten(desk, hosts):
    desk.erase(ANN)
    rows = [*ROWS, NEW]
    rows[1] = [BOB, "CanaryName1x", "1", "2", "no"]
    path = write_table(hosts.root / "all.csv", rows, HEADER)
    found = desk("consent", "--data", path, "--json").json
    assert (found["enrolled"], found["erased"], found["other_records"]) == ([LATE, NEW[0]], [ANN], [BOB])
    assert len(found["unchanged"]) == 37
    desk("consent", ANN, "--data", path)
    again = desk("consent", "--data", path, "--json").json
    assert (again["enrolled"], again["erased"], len(again["unchanged"])) == ([], [], 40)
    assert desk.exposed() == set()


@pytest.mark.parametrize(("settings", "source"), [("", "escrow"), ("escrow = false", "kit")])
def test_an_export_has_the_records_until_the_erasure(deploy, settings, source):
    (desk := deploy(settings))("set-up")
    found, (_, _, a, b, label) = desk("export", ANN, "--json").json, ROWS[0]
    [values] = [record["values"] for record in found["records"]]
    assert (found["source"], values.pop("outcome")) == (source, label)
    assert values == (
        {"a": a, "b": b} if settings else pytest.approx({"a": float(a), "b": float(b)}, abs=0.1)
    )
    assert settings or desk.exposed() == set()
    desk.erase(ANN)
    found = desk("export", ANN, "--json").json
    assert (found["records"], found["notes"]) == ([], ["No records are held: the subject was erased."])
