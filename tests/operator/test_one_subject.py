"""One person is one subject, through interruptions, concurrent commands, damage and earlier copies."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from client_faults import (
    FAILURES,
    PEOPLE,
    command,
    enrolled,
    files_with,
    interrupted,
    people,
    row,
    write_table,
)
from expunge.client.kits import Kit
from expunge.client.subject import enrollee
from expunge.errors import ExpungeError
from expunge.evidence.signing import peek
from expunge.v1 import controller_pb2 as pb
from expunge.v1.statements_pb2 import Consent, Receipt, Signed
from expunge.vocabulary import Exemption, Right
from expunge_operator import actions
from expunge_operator.report.reading import read_folder_overview
from expunge_sim.client import Client
from simulations import result_in, started, trained

ANN, BOB, CAT = PEOPLE[7:10]


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def put_back(copy, run):
    """Replace all of a folder but the parties' with an earlier copy."""
    for name in ("harness", "subjects", "certificates"):
        shutil.rmtree(run / name)
    shutil.copytree(copy, run, dirs_exist_ok=True)


def copy_of(run):
    return shutil.copytree(run, run.with_name("copy"), ignore=shutil.ignore_patterns("parties"))


@pytest.mark.parametrize("how", FAILURES)
def test_consent_interrupted_at_each_step(run, how):
    with started(run, people(run.parent)) as stage:
        for step in itertools.count(1):
            pair = PEOPLE[2 * step - 2 : 2 * step]
            with Client(run, stage.client.population) as client, interrupted(how, step) as struck:
                client.consent(pair)
            with Client(run, stage.client.population) as client:
                client.consent(pair)
                assert enrolled(client) == 2 * step
            if not struck:
                break
        assert step > 4
        actions.set_up(stage)
        assert stage.client.model("model").subjects == len(PEOPLE)
        erased = command("erase", run, *PEOPLE[: 2 * step], "--json").json["requests"]
        assert {verdict["verdict"] for request in erased for verdict in request["verdicts"]} == {"verified"}
        assert not list(run.glob("subjects/.*"))


@pytest.mark.parametrize("how", FAILURES)
def test_set_up_resumes_from_wherever_it_stopped(run, how, monkeypatch):
    monkeypatch.setattr("expunge_operator.client.enrolment.BATCH_SUBJECTS", 8, raising=False)
    models = [{"name": "model"}, {"name": "second", "audit": "q2"}]
    with started(run, people(run.parent, {"holdout": 0.2}, models=models)) as stage:
        for step in itertools.count(1, 2):
            with interrupted(how, step) as struck:
                command("set-up", run, code=None)
            if not struck:
                break
        result = command("set-up", run, "--json").json
        assert enrolled(stage.client) == len(PEOPLE)
        assert [(model["state"], model["subjects"]) for model in result["models"]] == [("serving", 48)] * 2
        assert (result["raw_records_held"], result["unmet_expectations"]) == (0, [])
        assert all(len(stage.client.folder.kit(subject).receipts) == 1 for subject in PEOPLE)
        command("erase", run, *PEOPLE[:10])


def test_a_finished_set_up_deletes_no_later_records(run):
    with trained(run, people(run.parent, {"late": [ANN]})) as client:
        client.consent([ANN])
        (run.parent / "people.csv").unlink()
        assert command("set-up", run, "--json").json["raw_records_held"] == 1


def test_several_at_once(run):
    with started(run, people(run.parent)) as stage:

        def consent(_):
            with Client(run, stage.client.population) as client:
                client.consent(PEOPLE[:40])

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(consent, range(3)))
        assert enrolled(stage.client) == 40

        def set_up(_):
            with Client(run, stage.client.population) as client:
                actions.set_up(type(stage)(client, stage.out))

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(set_up, range(3)))
        assert stage.client.model("model").subjects == enrolled(stage.client) == len(PEOPLE)
        assert stage.client.erase(ANN).state == "erased"


@pytest.mark.parametrize("folder", ["as it is", "an earlier copy", "no receipt"])
def test_a_resumed_set_up_brings_nobody_back(run, folder):
    with started(run, people(run.parent)) as stage:
        copy = copy_of(run)
        stage.client.consent([ANN, BOB])
        unanswered = stage.client.folder.kit(ANN).model_copy(update={"receipts": [], "unanswered": True})
        command("withdraw", run, ANN)
        if folder == "an earlier copy":
            put_back(copy, run)
        elif folder == "no receipt":
            unanswered.write(stage.client.folder.kit_path(ANN))
        result = command("set-up", run, "--json").json
        assert result["models"][0]["subjects"] == enrolled(stage.client) == len(PEOPLE) - 1
        assert [request["subject"] for request in result["requests"]] == [ANN]
        assert not any(model["present"] for model in command("access", run, ANN, "--json").json["models"])


@pytest.mark.parametrize("lost", ["harness/register.jsonl", "subjects/p7%40example.org*"])
@pytest.mark.parametrize("content", [None, b"", b'["p7@exam'])
def test_one_lost_file_gives_no_second_identity(run, lost, content):
    with started(run, people(run.parent)) as stage:
        stage.client.consent([ANN, BOB])
        [path] = run.glob(lost)
        path.unlink() if content is None else path.write_bytes(content)
        command("consent", run, ANN, code=2 if "subjects" in lost else 0)
        assert enrolled(stage.client) == 2
        command("erase", run, ANN)
        assert enrolled(stage.client) == 1


def test_an_earlier_copy_of_the_folder(run):
    with started(run, people(run.parent)) as stage:
        stage.client.consent([ANN])
        copy = copy_of(run)
        stage.client.consent([ANN, BOB, CAT])
        stage.client.consent([ANN])
        stage.client.exercise(ANN, Right.ACCESS)
        put_back(copy, run)
        assert "lost their kit" in command("consent", run, BOB, code=None).err
        assert enrolled(stage.client) == 3
        command("consent", run, ANN)
        assert command("restrict", run, ANN, "--json").json["restricted"]
        command("erase", run, BOB, CAT)
        assert enrolled(stage.client) == 1


def test_nothing_in_the_folder_gives_an_erased_persons_salt(run):
    with started(run, people(run.parent)) as stage:
        client = stage.client
        client.consent([ANN])
        salt = json.loads(client.folder.kit_path(ANN).read_text())["salt"]
        client.erase(ANN)
        client.consent([ANN])
        assert files_with(run, salt) == []


def enrol_again(client, subject, spelling):
    """As the release did: a new key and salt, another line in the register, and a kit of format 1."""
    kit = client.folder.kit(subject).model_copy(
        update={"subject": spelling, "key": b"k" * 32, "salt": b"s" * 32}
    )
    kit = Kit.model_validate_json(kit.model_dump_json())
    entry = enrollee(kit, client.kits.opening(kit), [Consent(purpose="training", notice_version="1")])
    client.subject.controller.call(lambda stub: stub.Enrol, pb.EnrolRequest(enrollees=[entry]))
    client.folder.kit_path(spelling).write_text(json.dumps(json.loads(kit.model_dump_json()) | {"format": 1}))
    with (client.folder.harness / "register.jsonl").open("a") as register:
        print(json.dumps([spelling, kit.pseudonym]), file=register)


def train(stage):
    stage.client.grant(stage.client.folder.scenario.all_grants()[0])
    stage.client.create_model(stage.client.folder.scenario.models[0])
    stage.client.settle()
    stage.client.delete_records()


def test_someone_enrolled_twice_is_not_erased_while_a_copy_stays(run):
    with started(run, people(run.parent)) as stage:
        actions.enrol(stage)
        enrol_again(stage.client, ANN, ANN)
        train(stage)
        requests = command("erase", run, ANN, "--json", code=1).json["requests"]
        assert [(r["state"], r["certificate"]) for r in requests] == [("waiting", None)] * 2
        assert any("more than once" in request["reason"] for request in requests)
        assert stage.client.erase(ANN).state == "waiting"
        (person,) = read_folder_overview(stage.client).people
        assert (person.status, len(person.pseudonyms)) == ("waiting", 2)
        assert not any(request.certificate for request in person.requests)
        command("advance", run, "--days", 40)
        assert [person.status for person in read_folder_overview(stage.client).people] == ["forgotten"]
        assert stage.client.model("model").state == "retired"
        assert [request["state"] for request in result_in(run)["requests"][:2]] == ["erased"] * 2
        assert not stage.client.folder.kit(ANN).records


def test_two_spellings_that_are_both_enrolled_are_one_person(run):
    other = ANN.upper()
    with started(run, people(run.parent)) as stage:
        actions.enrol(stage)
        enrol_again(stage.client, ANN, other)
        train(stage)
        with Client(run) as client:
            hold = client.hold(ANN, Exemption.ARCHIVING, "A study")
            assert client.erase(other).state == "refused"
            assert client.model("model").subjects == len(PEOPLE) + 1
            client.lift(hold.hold_id)
            client.settle()
            assert client.model("model").subjects == len(PEOPLE) - 1
        assert {(r["subject"], r["state"]) for r in command("status", run, "--json").json["requests"]} == {
            (ANN, "erased"),
            (other, "erased"),
        }
        assert [stage.client.folder.kit(subject).records for subject in (ANN, other)] == [[], []]


def test_a_certificate_for_one_copy_is_set_aside_while_another_stays(run):
    with started(run, people(run.parent)) as stage:
        actions.enrol(stage)
        register = {path: path.read_bytes() for path in run.rglob("register.jsonl")}
        enrol_again(stage.client, ANN, ANN.upper())
        train(stage)
        # The release took the two spellings for two people.
        both = (run / "harness/register.jsonl").read_bytes()
        kit = stage.client.folder.kit_path(ANN.upper())
        away = kit.rename(run.parent / "kit")
        for path, content in register.items():
            path.write_bytes(content)
        certificate = run / command("erase", run, ANN, "--json").json["requests"][0]["certificate"]
        whole = certificate.read_bytes()
        away.rename(kit)
        (run / "harness/register.jsonl").write_bytes(both)

        assert command("status", run, "--json").json["requests"][0]["state"] == "waiting"
        assert not list(run.glob("certificates/*.json"))
        command("erase", run, ANN)
        assert certificate.read_bytes() == whole
        assert len(list(run.glob("certificates/*"))) == 2


def test_another_spelling_is_refused_and_an_unknown_id_names_its_match(run):
    with trained(run, people(run.parent)) as client:
        more = write_table(
            run.parent / "more.csv", [["new@example.org", 30, "no"], ["P7@Example.org", 79, "no"]]
        )
        said = command("consent", run, "new@example.org", "P7@Example.org", "--data", more, code=2).err
        assert repr(ANN) in said and "'P7@Example.org'" in said
        assert enrolled(client) == len(PEOPLE)
        for typed in ("P7@Example.org", "p7@exampel.org"):
            assert f"did you mean {ANN!r}" in command("erase", run, typed, code=2).err


@pytest.mark.parametrize(
    ("rows", "cause"),
    [([[ANN, 28, "yes"]], "value"), ([[ANN, 27, "no"]], "value"), ([row(7), row(7)], "2, not 1")],
)
def test_changed_or_added_rows_are_refused_before_anyone_is_enrolled(run, rows, cause):
    with started(run, people(run.parent)) as stage:
        stage.client.consent([ANN])
        more = write_table(run.parent / "more.csv", [row(8), *rows])
        said = command("consent", run, BOB, ANN, "--data", more, code=2).err
        assert cause in said and ANN in said
        assert enrolled(stage.client) == 1
        command("erase", run, ANN)
        command("consent", run, BOB, ANN, "--data", more)
        assert stage.client.folder.kit(ANN).labels == [cells[2] for cells in rows]


def test_the_same_rows_written_another_way_are_taken(run):
    with trained(run, people(run.parent, {"late": [BOB]})) as client:
        rows = [["YES", "27.0", ANN], ["yes", "28", BOB]]
        command(
            "consent", run, ANN, BOB, "--data", write_table(run.parent / "m.csv", rows, "Outcome,AGE,Email")
        )
        command("join", run, "model")
        client.delete_records()
        command("erase", run, ANN, BOB)


def test_a_kit_keeps_every_receipt_from_format_1_on(run):
    with started(run, people(run.parent, purposes=[{"name": "care"}, {"name": "study"}])) as stage:
        client, path = stage.client, stage.client.folder.kit_path(ANN)
        client.consent([ANN], ["care"])
        kit = json.loads(path.read_text())
        first = kit.get("receipt") or kit.pop("receipts")[0]
        path.write_text(json.dumps(kit | {"format": 1, "receipt": first}))
        client.consent([ANN], ["study"])
        client.erase(ANN)
        assert first in path.read_text()
        receipts = [peek(Signed.FromString(data), Receipt) for data in client.folder.kit(ANN).receipts]
        assert [receipt.consents[0].purpose for receipt in receipts] == ["care", "study"]


def test_a_refused_consent_leaves_no_kit(run):
    with started(run, people(run.parent, {"limit": None})) as stage:
        with pytest.raises(ExpungeError, match="no purpose"):
            stage.client.consent([ANN], ["unheard-of"])
        assert files_with(run, ANN) == []


def test_a_renewal_that_never_arrived_does_not_keep_the_records(run):
    with trained(run, people(run.parent)) as client:
        kit = client.folder.kit(ANN).model_copy(update={"enrolments": 2, "unanswered": True})
        kit.write(client.folder.kit_path(ANN))
        assert client.erase(ANN).state == "erased"
        assert client.folder.kit(ANN).records == []
