"""`expunge consent DIR --data FILE` enrols everyone new in a file, and undoes nobody's erasure."""

from unittest import mock

import pytest

from client_faults import PEOPLE, command, people, row, write_table
from expunge.client import SubjectClient
from expunge_operator.client import enrolment
from hospitals import Hospitals
from simulations import trained

NEW = [[f"new{number}@example.org", 30 + number, "yes"] for number in range(7)]
PURPOSES = [{"name": "training"}, {"name": "research"}]


def consent(client, path, *options):
    """By outcome, the ids of those who had it."""
    found = command("consent", client.folder.path, "--data", path, "--json", *options).json
    return {outcome: whose for outcome, whose in found.items() if whose}


def subjects_by_purpose(client):
    return {purpose.name: purpose.subjects for purpose in client.register().purposes}


def test_only_the_new_are_enrolled_and_a_repeat_changes_nothing(tmp_path):
    with trained(tmp_path / "run", people(tmp_path, {"holdout": 0.2})) as client:
        erased, changed, respelt = client.population.members[:3]
        client.erase(erased)
        rows = {each[0]: each for each in map(row, range(len(PEOPLE)))}
        rows[changed][1] += 1
        rows[respelt][0] = respelt.upper()
        path = write_table(tmp_path / "all.csv", [*rows.values(), *NEW])
        before = subjects_by_purpose(client)
        real, calls = SubjectClient.enrol, []

        def interrupted(self, request):
            calls.append(request)
            if len(calls) == 2:
                raise KeyboardInterrupt
            return real(self, request)

        with mock.patch.object(enrolment, "BATCH_SUBJECTS", 3):
            with mock.patch.object(SubjectClient, "enrol", interrupted):
                command("consent", client.folder.path, "--data", path, code=130)
            found = consent(client, path)
        assert (found["erased"], found["other_records"]) == ([erased], [changed])
        assert (len(found["enrolled"]), len(found["unchanged"])) == (4, len(PEOPLE) - 2 + 3)
        after = before | {"training": before["training"] + len(NEW)}
        assert subjects_by_purpose(client) == after
        with mock.patch.object(SubjectClient, "enrol") as enrol:
            said = command("consent", client.folder.path, "--data", path, "--purpose", "training").out
        assert not enrol.called
        assert "Consent from 0 new of the 67 in all.csv." in said
        assert f"erased or are being erased: 1 ({erased})" in said
        assert f"other records: 1 ({changed}). `expunge rectify`" in said
        command("consent", client.folder.path, erased, "--data", path)
        assert "erased" not in consent(client, path)


def test_a_named_purpose_is_added_unless_it_was_withdrawn(tmp_path):
    with trained(tmp_path / "run", people(tmp_path, purposes=PURPOSES)) as client:
        client.erase(PEOPLE[0], purposes=["research"])
        path = write_table(tmp_path / "more.csv", [row(0), *NEW])
        assert len(consent(client, path, "--purpose", "training", "--expires-days", "9")["enrolled"]) == 7
        assert client.access(client.pseudonym(NEW[0][0])).bases[0].HasField("expires")
        assert consent(client, path).keys() == {"unchanged"}
        found = consent(client, path, "--purpose", "research")
        assert found == {"extended": [each[0] for each in NEW], "withdrawn": [PEOPLE[0]]}
        assert subjects_by_purpose(client) == {"training": 67, "research": 66, "evaluation": 0}


def test_a_site_says_who_is_in_its_file(tmp_path):
    files = Hospitals(tmp_path)
    with trained(tmp_path / "run", files.scenario()) as client:
        client.erase("p-001")
        north = files.rows["north"]
        north[2][1] = "1.5"
        north += [["p-900", *north[5][1:]], ["p-200", *north[6][1:]]]
        files.rows["west"].append(["p-901", *north[5][1:]])
        files.write("north")
        files.write("west")
        found = consent(client, files.path("north"))
        assert len(found.pop("unchanged")) == 38
        assert found == {"enrolled": ["p-900"], "erased": ["p-001"], "other_records": ["p-002", "p-200"]}
        assert consent(client, "west.csv")["enrolled"] == ["p-901"]
        assert "enrolled" not in consent(client, "north.csv")
        refused = command("consent", client.folder.path, "--data", tmp_path / "old" / "north.csv", code=2)
        assert "is no site's file" in refused.err


@pytest.mark.parametrize("arguments", [(), ("--purpose", "training")])
def test_it_needs_ids_or_a_file(tmp_path, arguments):
    assert "give --data FILE" in command("consent", tmp_path, *arguments, code=2).err
