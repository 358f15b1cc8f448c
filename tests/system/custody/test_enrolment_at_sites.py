"""What a site commits to, what it refuses, and what the controller takes from it."""

import pytest

from custodians import BOTH, SITES, custodians
from expunge import v1 as pb
from expunge.client.kits import Kit
from expunge.client.subject import site_enrollee
from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import peek
from expunge.features.schema import Schema
from expunge_controller.config import ControllerConfig

PERSON = "person-007"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with custodians(tmp_path_factory.mktemp("sites"), escrow=True) as sites:
        yield sites


def refusal(call):
    with pytest.raises(ExpungeError) as refused:
        call()
    return refused.value


def enrol(sites, *enrollees):
    return sites.client.as_subject.enrol(pb.EnrolRequest(enrollees=enrollees))


def test_a_repeat_gets_the_same_commitment_and_an_id_has_one_pseudonym(shared):
    first, second = (peek(shared.commit("north", [PERSON])[0].custody, pb.Custody) for _ in range(2))
    assert (first.commitment, first.rows) == (second.commitment, 1)
    bindings = [
        pb.Binding(id=PERSON.upper(), pseudonym="a" * 32, sequence=1),
        pb.Binding(id="person-008", pseudonym=first.pseudonym, sequence=1),
        pb.Binding(id="nobody", pseudonym="b" * 32, sequence=1),
    ]
    answers = shared.calls("north").commit(shared.schema, bindings)
    assert [answer.reason for answer in answers] == ["ALREADY_EXISTS", "ALREADY_EXISTS", "NOT_FOUND"]
    listed = {each.id: each.pseudonym for each in shared.calls("north").subjects().subjects}
    assert (listed[PERSON], listed["person-008"], len(listed)) == (first.pseudonym, "", 30)


def test_a_site_encodes_with_no_schema_but_the_controllers(shared):
    probe = Schema.model_validate(
        {"columns": [{"type": "number", "name": "mean radius", "low": 0, "high": 9}]}
    )
    binding = pb.Binding(id="person-009", pseudonym="c" * 32, sequence=1)
    assert refusal(lambda: shared.calls("north").commit(probe, [binding])).reason is Reason.NOT_ALLOWED
    assert "lead has no [data]" in refusal(shared.calls("lead").subjects).message


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("mean area", "secret", "north's file people.csv: there is no column 'mean area'"),
        (",label", ",secret", "north's file people.csv: there is no column 'label'"),
        ("person-010,", "person-010,secret", "north's file people.csv, row 12, column 'mean radius' cannot"),
        ("person-010,", "person-010,secret,", "north's file people.csv, row 12 cannot"),
        ("person-011,", "PERSON-010,", "north's file people.csv, row 13, column 'id' cannot"),
    ],
)
def test_a_bad_file_is_named_and_never_quoted(shared, old, new, said):
    path = shared.home("north") / "people.csv"
    path.write_text(path.read_text().replace(old, new))
    try:
        message = refusal(lambda: shared.commit("north", ["person-010"])).message
    finally:
        shared.write("north")
    assert message.startswith(said) and "secret" not in message and "person-0" not in message.lower()


def test_the_controller_takes_only_the_parts_that_subject_and_sites_both_signed_for(shared):
    whole, other = shared.enrollees([BOTH, "person-012"])
    forged = pb.Signed(payload_type=whole.custodies[0].payload_type, payload=whole.custodies[0].payload)
    forged.signer, forged.signature = "north", whole.custodies[1].signature
    for custodies, reason in [
        (whole.custodies[:1], Reason.RECORDS_MISMATCH),
        ([whole.custodies[0], whole.custodies[0]], Reason.BAD_INPUT),
        ([forged, whole.custodies[1]], Reason.BAD_SIGNATURE),
    ]:
        bad = pb.Enrollee(enrolment=whole.enrolment, custodies=custodies)
        assert refusal(lambda bad=bad: enrol(shared, bad)).reason is reason
    thief, consents = Kit.create("thief", [], []), peek(other.enrolment, pb.Enrolment).consents
    stolen = site_enrollee(thief, other.custodies, consents)
    assert refusal(lambda: enrol(shared, stolen)).reason is Reason.RECORDS_MISMATCH
    assert enrol(shared, whole) == enrol(shared, whole)


def test_someone_erased_returns_only_when_they_ask(shared):
    shared.enrol([person := "person-013"])
    (renewal,) = shared.enrollees([person])
    assert shared.erase(person).state == "erased"
    assert "have been erased" in refusal(lambda: enrol(shared, renewal)).message
    assert [each.id for each in shared.calls("north").subjects().subjects if each.erased] == [person]
    old = shared.kits.pop(person)
    assert shared.commit("north", [person])[0].reason == "ALREADY_ERASED"
    shared.kits[person], old.enrolments = old, 1
    assert shared.commit("north", [person], again=True)[0].reason == "ALREADY_ERASED"
    assert not shared.kit_file("north", person).exists()
    shared.enrol([person], again=True)
    assert shared.client.access(old.pseudonym).custodians[0].records_held == 1


def test_someone_who_turns_up_at_a_second_site_is_erased_first(shared):
    shared.enrol([person := "person-014"])
    shared.rows["south"].append([person, *shared.rows["south"][1][1:]])
    shared.write("south")
    shared.kit(person).enrolments += 1
    (answer,) = shared.commit("south", [person])
    assert answer.reason == "RECORDS_MISMATCH" and not shared.kit_file("south", person).exists()
    shared.erase(person)
    shared.enrol([person], again=True)
    assert [each.site for each in shared.client.access(shared.pseudonym(person)).custodians] == list(SITES)


def test_a_consent_is_not_renewed_for_rows_that_have_changed(shared):
    shared.enrol([person := "person-015"])
    shared.rows["north"][15][1] = "77"
    shared.write("north")
    assert shared.commit("north", [person])[0].HasField("custody")
    shared.kit(person).enrolments += 1
    assert shared.commit("north", [person])[0].reason == "RECORDS_MISMATCH"


def test_a_site_refuses_terms_under_which_it_cannot_be_a_custodian(tmp_path):
    with custodians(tmp_path, data={"kits": None}) as sites:
        path = sites.home("controller") / "party.toml"
        for change, said in [
            ({}, "nobody would have what an erasure needs"),
            ({"schema_digest": None}, "has no schema_digest"),
            ({"local_epsilon": 1.0}, "under local privacy"),
        ]:
            with sites.down("controller"):
                path.write_text(ControllerConfig.load(path).model_copy(update=change).toml())
            assert said in refusal(lambda: sites.commit("north", [PERSON])).message
