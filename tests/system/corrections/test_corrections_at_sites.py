"""A custodian corrects a subject from its own file, and the controller sees no record."""

import pytest

from corrections import NARROW, SETTINGS, assert_erasable, encoded, holders_of, outsiders, rectified
from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.evidence.signing import peek
from expunge.v1 import Destruction
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_sim.site_files import site_kits
from hospitals import BOTH, Hospitals
from mishaps import assert_serves, back_up, eventually, restore
from oracles import assert_trained_on, without
from simulations import started, trained, verdicts

AT_SITES = NARROW | {"at_sites": True, "limit": 120}


@pytest.mark.parametrize("keep_records", [False, True])
def test_a_custodian_corrects_from_its_own_file(tmp_path, keep_records):
    with trained(tmp_path, keep_records=keep_records, **SETTINGS | {"data": AT_SITES}) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        old = encoded(client, ann)
        request = rectified(client, ann, x)
        assert (request.state, verdicts(request)["model"]) == ("rectified", "verified")
        assert holders_of(client, old) == []
        holders = {where.split()[0] for where in holders_of(client, encoded(client, ann))}
        assert holders == {each.site for each in client.access(request.pseudonym).custodians if keep_records}
        assert client.rectify(ann).request_id == request.request_id
        if keep_records:
            client.create_model(ModelPlan(name="later"))
            client.settle()
            assert client.model("later").subjects == client.model("model").subjects
            client.change_model("later", "retire")
        assert_serves(client, without(client))
        assert verdicts(client.erase(ann))["model"] == "verified"
        assert_trained_on(client, "model", without(client, ann))


@pytest.mark.parametrize("party", ["controller", "site"])
def test_a_restore_brings_no_custodians_old_part_back(tmp_path, party):
    with trained(tmp_path / "run", keep_records=True, **SETTINGS | {"data": AT_SITES}) as client:
        ann, x = client.population.members[0], outsiders(client)[0]
        party = client.access(client.pseudonym(ann)).custodians[0].site if party == "site" else party
        old, backup = encoded(client, ann), back_up(client, party, tmp_path / "backup")
        rectified(client, ann, x)
        restore(client, party, backup)
        eventually(lambda: client.settle() or holders_of(client, old) == [])
        eventually(lambda: client.settle() or [each.state for each in client.corrections()] == ["rectified"])
        assert_erasable(client, ann)


def test_a_subject_at_two_sites_is_corrected_at_one_and_gains_a_row_at_the_other(tmp_path):
    files = Hospitals(tmp_path, count=12)
    with started(tmp_path / "run", files.scenario()) as session:
        actions.set_up(session)
        client = session.client
        with pytest.raises(ExpungeError, match="nothing is corrected"):
            client.rectify(BOTH)
        files.rows["north"][0][1] = "19.25"
        files.rows["south"].append([BOTH, *files.rows["west"][3][1:]])
        for site in ("north", "south"):
            files.write(site)
            request = client.rectify(BOTH)
            assert verdicts(request) == {"model": "verified"}
        said = certificates.verify_any(request.certificate, client.folder.directory.auditor.signing_keys)
        statements = peek(said.predicate.destruction, Destruction).statements
        assert [each.signer for each in statements] == [
            "north",
            "south",
        ]
        files.assert_trained_on(client, files.without())
        assert client.erase(BOTH).state == "erased"
        files.assert_trained_on(client, files.without(BOTH))


def test_a_site_whose_file_was_the_only_copy_has_its_model_retrained(tmp_path):
    files = Hospitals(tmp_path, count=12)
    with started(tmp_path / "run", files.scenario(each={"system_of_record": True})) as session:
        actions.set_up(session)
        client, subject = session.client, files.rows["west"][2][0]
        for path in site_kits(client.folder.path, client.pseudonym(subject)):
            path.unlink()
        files.rows["west"][2][1] = "19.25"
        files.write("west")
        assert verdicts(client.rectify(subject)) == {"model": "retrained"}
        files.assert_trained_on(client, files.without())
        assert verdicts(client.erase(subject)) == {"model": "verified"}


def test_a_site_no_longer_measures_on_a_held_out_subject_who_is_corrected(tmp_path):
    files = Hospitals(tmp_path, count=100)
    with started(tmp_path / "run", files.scenario({"holdout": 0.3})) as session:
        actions.set_up(session)
        client, before = session.client, session.client.evaluate("model", "west", "evaluation").subjects
        row = next(row for row in files.rows["west"] if row[0] in client.people.held_out)
        row[-1] = {"benign": "malignant", "malignant": "benign"}[row[-1]]
        files.write("west")
        assert client.rectify(row[0]).state == "rectified"
        assert client.evaluate("model", "west", "evaluation").subjects <= before - 10
