"""Portability: a subject gets their own records, nobody gets another's, and the erased get none."""

import csv
import json
import secrets
import shutil
from unittest import mock

import pytest

from client_faults import command, write_table
from custodians import COLUMNS
from expunge import v1 as pb
from expunge.client import Kit
from expunge.client.exports import ERASED
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence import escrow
from expunge.evidence.signing import Signer
from expunge.vocabulary import Right
from expunge_controller.subjects.record_store import ESCROW
from hospitals import BOTH, Hospitals
from simulations import scenario, trained

ROWS = [[f"p{n % 30}", 20 + n, "=cmd()" if n % 2 else "north", "yes" if n % 3 else "no"] for n in range(40)]
SCHEMA = {
    "classes": ["no", "yes"],
    "columns": [
        {"type": "number", "name": "age", "low": 0, "high": 100},
        {"type": "category", "name": "@town", "values": ["north", "=cmd()"]},
    ],
}


def people(tmp_path, **settings):
    path = write_table(tmp_path / "people.csv", ROWS, "id,age,@town,outcome")
    return scenario(data={"path": path, "label": "outcome", "subject": "id"}, schema=SCHEMA, **settings)


def values(export):
    return [list(record["values"].values()) for record in export.as_dict()["records"]]


def rows_of(subject):
    return [row[1:] for row in ROWS if row[0] == subject]


def exports_logged(client):
    return [entry for entry in client.log() if entry.startswith("export ")]


def test_records_come_from_the_controller_then_from_escrow_and_never_after_an_erasure(tmp_path):
    with trained(tmp_path / "run", people(tmp_path, escrow=True, keep_records=True)) as client:
        made = client.export("p1")
        assert (made.source, values(made), exports_logged(client)) == ("raw", rows_of("p1"), [])
        client.delete_records()
        out, table = tmp_path / "p1.json", tmp_path / "p1.csv"
        said = command("export", client.folder.path, "p1", "--out", out, "--csv", table).out
        assert "with their consents and 2 records" in said and out.stat().st_mode & 0o077 == 0
        found = json.loads(out.read_text())
        assert (found["subject"], found["source"]) == ("p1", "escrow")
        assert found["records"][0]["values"] == {"age": 21, "@town": "=cmd()", "outcome": "yes"}
        assert found["records"][0]["approximate"].keys() == {"age"}
        assert [each["purpose"] for each in found["consents"][0]["purposes"]] == ["training"]
        header, first, _ = csv.reader(table.open(newline=""))
        assert (header, first[:3]) == (["age", "'@town", "outcome", "approximate"], ["21", "'=cmd()", "yes"])
        own = client.as_subject.export(client.folder.kit("p2"), client.folder.terms)
        assert values(own) == rows_of("p2")
        assert len(set(logged := exports_logged(client))) == 2
        assert client.pseudonym("p1") not in "".join(logged)
        assert "never overwritten" in command("export", client.folder.path, "p1", "--out", out, code=2).err
        inside = client.folder.path / "p1.json"
        assert "no erasure would" in command("export", client.folder.path, "p1", "--out", inside, code=2).err
        kit = client.folder.kit("p2")
        client.erase("p2")
        for after in (client.export("p2"), client.as_subject.export(kit, client.folder.terms)):
            assert (after.records, after.notes, after.csv(), len(after.consents)) == ([], [ERASED], "", 1)
        other = client.folder.terms._replace(
            schema=client.folder.schema.model_copy(update={"columns": client.folder.schema.columns[::-1]})
        )
        with pytest.raises(InputError, match="another schema"):
            client.export_of(client.pseudonym("p1"), other)


def test_it_says_so_when_nothing_is_held(tmp_path):
    with trained(tmp_path / "run", people(tmp_path)) as client:
        said = command("export", client.folder.path, "p1", "--csv", table := tmp_path / "p1.csv").out
        assert "No records are held: they were deleted" in said and "own kit" in said and not table.exists()
        assert "no subject 'p99'" in command("export", client.folder.path, "p99", "--json", code=2).err


def test_a_subject_cannot_ask_for_another(tmp_path):
    with trained(tmp_path / "run", people(tmp_path, escrow=True)) as client:
        victim, own = client.folder.kit("p1"), client.folder.kit("p2")

        def ask(request):
            return client.as_subject.ask(lambda stub: stub.ExerciseRight, request)

        forged = pb.Petition(public_key=victim.signer.public_key, sequence=9, right=Right.PORTABILITY)
        named = {"pseudonym": victim.pseudonym, "right": Right.PORTABILITY}
        for request in (pb.RightRequest(petition=own.signer.sign(forged)), pb.RightRequest(**named)):
            with pytest.raises(ExpungeError) as refusal:
                ask(request)
            assert refusal.value.reason is Reason.BAD_SIGNATURE
        signed = own.signer.sign(
            pb.Petition(public_key=own.signer.public_key, sequence=9, right="portability")
        )
        held = ask(pb.RightRequest(petition=signed, **named)).held
        assert held.records == own.opening(client.folder.terms).records
        with pytest.raises(ExpungeError, match="enrolled"):
            client.as_subject.export(Kit.create("nobody", [], []), client.folder.terms)


def stored_keys(controller, pseudonyms):
    with controller.store.transaction() as tx:
        stored = ESCROW.get(tx, pseudonyms)
    return {p: escrow.parts_of(pb.Envelope.FromString(data))[0].key for p, data in stored.items()}


def release(controller, pseudonym, keys, signer=None):
    order = pb.EscrowOrder(pseudonym=pseudonym, export_id=secrets.token_hex(16))
    request = pb.KeyRequest(
        order=(signer or controller.signer).sign(order), reader=controller.name, keys=keys
    )
    return controller.peers.auditor.bulk(lambda stub: stub.ReleaseKeys, request, pb.ReleasedKeys)


def test_the_auditor_releases_one_subjects_key_for_an_export_and_none_of_the_erased(tmp_path):
    with trained(tmp_path / "run", people(tmp_path, escrow=True)) as client:
        controller = client.fleet.servers["controller"].party
        first, second = map(client.pseudonym, ("p1", "p2"))
        keys = stored_keys(controller, [first, second])
        with pytest.raises(ExpungeError, match="the one subject that it names"):
            release(controller, first, keys)
        with pytest.raises(ExpungeError, match="signature"):
            release(
                controller,
                first,
                {first: keys[first]},
                Signer("controller", client.folder.kit("p1").signer.key),
            )
        client.erase("p1")
        refused = release(controller, first, {first: keys[first]})
        assert (refused.keys, dict(refused.refusals)) == (b"", {first: "ALREADY_ERASED"})
        assert not exports_logged(client) and release(controller, second, {second: keys[second]}).keys


def test_a_restored_controller_exports_nothing_of_someone_erased_since(tmp_path):
    with trained(tmp_path / "run", people(tmp_path, escrow=True, keep_records=True)) as client:
        home, fleet = client.folder.party("controller"), client.fleet
        fleet.stop("controller")
        shutil.copytree(home, tmp_path / "backup")
        fleet.start("controller")
        client.erase("p1")
        fleet.stop("controller", "auditor")
        shutil.rmtree(home)
        shutil.copytree(tmp_path / "backup", home)
        fleet.start("controller")
        with mock.patch.object(client, "retry_seconds", lambda: 1), pytest.raises(ExpungeError) as refusal:
            client.export("p1")
        assert refusal.value.transient
        fleet.start("auditor")
        assert client.export("p1").notes == [ERASED]


def test_under_local_privacy_only_the_report_is_exported_and_is_marked(tmp_path):
    plan = people(tmp_path, keep_records=True, models=[{"name": "model", "kind": "local-tree"}])
    with trained(tmp_path / "run", plan) as client:
        [record] = (made := client.export("p1")).as_dict()["records"]
        assert sorted(record["approximate"].values()) == ["not reported", "randomised", "randomised"]
        assert "randomised report" in made.notes[0]


@pytest.mark.parametrize("source", ["store", "file", "escrow", None])
def test_a_custodian_hands_over_its_own_records_and_an_erasure_destroys_that_file(tmp_path, source):
    files = Hospitals(tmp_path)
    plan = files.scenario(keep_records=source == "store", escrow=source in ("escrow", "file"))
    with trained(tmp_path / "run", plan) as client:
        if source != "file":
            files.path("north").unlink()
        made, pseudonym = client.export(BOTH), client.pseudonym(BOTH)
        assert (made.records, len(made.consents)) == ([], 1)
        assert [(each["site"], each["records"]) for each in made.custodians] == [
            ("north", int(bool(source))),
            ("south", 1),
        ]
        assert len(exports_logged(client)) == (source == "escrow")
        if source is None:
            assert "north is a custodian, and has no records to give" in made.notes[0]
            return
        path = client.folder.party("north") / made.custodians[0]["file"]
        [record] = (written := json.loads(path.read_text()))["records"]
        _, *cells, label = files.rows["north"][0]
        assert (written["subject"], record["values"].pop("diagnosis")) == (BOTH, label)
        assert record["values"] == pytest.approx(dict(zip(COLUMNS, map(float, cells), strict=True)), rel=0.01)
        if source == "escrow":
            controller = client.fleet.servers["controller"].party
            taken = release(controller, pseudonym, stored_keys(controller, [pseudonym]))
            assert (taken.keys, dict(taken.refusals)) == (b"", {pseudonym: "BAD_ENVELOPE"})
        assert len(list(client.folder.path.glob("parties/*/exports/*"))) == 4
        assert client.erase(BOTH).state == "erased"
        assert client.export(BOTH).notes == [ERASED]
        assert not list(client.folder.path.glob("parties/*/exports/*"))


def test_a_correction_reaches_the_export(tmp_path):
    files = Hospitals(tmp_path)
    with trained(tmp_path / "run", files.scenario(escrow=True)) as client:
        path = client.folder.party("north") / client.export("p-001").custodians[0]["file"]
        files.rows["north"][1][1] = "150"
        files.write("north")
        command("rectify", client.folder.path, "p-001")
        assert not path.exists()
        files.path("north").unlink()
        client.export("p-001")
        assert json.loads(path.read_text())["records"][0]["values"][COLUMNS[0]] == 150
