"""Every model is retrained on newly encoded records, and nobody's consent or right to erasure changes."""

import json
from unittest import mock

import pytest

from client_faults import command, files_with
from expunge import v1 as pb
from expunge.client import Kit
from expunge.client.terms import Terms
from expunge.errors import ExpungeError, Reason
from expunge.features.schema import Schema
from expunge.vocabulary import Exemption, Right
from expunge_operator.client.file_consent import Outcome, consent_for_everyone
from expunge_operator.plan import ModelPlan
from expunge_operator.retraining_plan import RetrainingPlan
from expunge_sim import harness
from expunge_sim.invariants.rebuilding import differences
from mishaps import assert_nobody_is_blamed, eventually
from oracles import everything_at
from schema_changes import FOLDERS, FRAME, IDS, MODELS, NAMES, running, schema_with, write_rows
from simulations import bundled, scenario, started, verdicts

ANN, BOB, CAT, DAN, EVE = IDS[0], IDS[1], IDS[2], IDS[25], IDS[26]


def records_held(client):
    client.settle()
    register = client.register()
    return register.raw_records_held + sum(site.records_held for site in register.custodians)


def terms_of(client, subject):
    access = client.access(client.pseudonym(subject))
    return list(access.bases), list(access.consents)


def refusal(run, reason, *given, **choices):
    """The message with which a change is refused. Nothing has changed."""
    before = run.client.register().schema, run.client.enrolled(), run.columns_in_scenario()
    with pytest.raises(ExpungeError) as refused:
        run.change(*given, **choices)
    assert refused.value.reason is reason, refused.value
    register = run.client.register()
    assert (register.schema, run.client.enrolled(), run.columns_in_scenario()) == before
    assert not (register.proposed_change or (run.client.folder.harness / "schemas.json").exists())
    return refused.value.message


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_new_column(tmp_path, folder):
    with running(tmp_path, folder) as run:
        client = run.client
        client.folder.damage.clear()
        client.erase(ANN)
        client.consent([BOB], expires_days=30)
        client.delete_records()
        terms = terms_of(client, BOB)
        run.change()
        # The file still has the erased subject's row.
        run.assert_serves("abc", ANN)
        assert (terms_of(client, BOB), records_held(client)) == (terms, 0)
        assert client.register().escrow_held == 39 * client.register().escrow
        for subject in (BOB, DAN):
            assert verdicts(client.erase(subject)) == dict.fromkeys(NAMES, "verified")
        run.assert_serves("abc", ANN, BOB, DAN)
        assert (run.columns_in_scenario(), list(client.folder.harness.rglob("schemas.json"))) == ("abc", [])
        client.consent([ANN])
        client.change_model("model", "join")
        client.settle()
        run.assert_serves("abc", BOB, DAN, names=NAMES[:2])
        assert_nobody_is_blamed(client)
        assert client.folder.damage == {}


@pytest.mark.parametrize("folder", ["kits", "no-kits", "sites"])
def test_the_missing_the_changed_and_the_restricted(tmp_path, folder):
    with running(tmp_path, folder) as run:
        client, edited = run.client, FRAME.copy()
        edited.loc[BOB, "a"] = 95
        client.exercise(CAT, Right.RESTRICT)
        assert "subjects who have a basis, 1 " in refusal(run, Reason.NOT_FOUND, FRAME.drop([ANN, CAT]))
        assert "--accept-changes" in refusal(run, Reason.RECORDS_MISMATCH, edited)
        run.assert_serves("ab")
        run.change(edited.drop([ANN, DAN]), without_missing=True, accept_changes=True)
        run.assert_serves("abc", ANN, CAT, DAN, frame=edited)
        assert verdicts(client.erase(ANN)) == dict.fromkeys(NAMES, "retrained")
        # An export reads nobody's records by a schema that they were not encoded with.
        assert not client.export(DAN).records and "erased" not in client.export(DAN).notes[0]
        assert not client.export(CAT).records
        # Those who were left out come back by consenting again, with rows that have the new column.
        client.exercise(CAT, Right.UNRESTRICT)
        run.files(edited.drop([ANN]))
        with run.reopened() as run.client:
            outcomes = consent_for_everyone(run.client, [BOB, CAT, DAN])
            assert (outcomes[Outcome.UNCHANGED], outcomes[Outcome.NO_RECORDS]) == ([BOB], [CAT, DAN])
            run.client.consent([CAT, DAN])
            run.client.change_model("other", "join")
            run.client.settle()
            run.assert_serves("abc", ANN, frame=edited, names=["other"])
            assert verdicts(run.client.erase(DAN))["other"] == "verified"
            assert_nobody_is_blamed(run.client)


@pytest.mark.parametrize("folder", ["kits", "sites"])
def test_an_old_model_serves_under_its_own_schema_until_it_is_replaced(tmp_path, folder):
    with running(tmp_path, folder, data={"holdout": 0}) as run:
        client, fleet = run.client, run.simulation.fleet
        retrainings = fleet.servers["controller"].servicer.engine.retrainings
        advance = retrainings.advance

        def wait_with_other(model, asked):
            if model.name == "other":
                raise ExpungeError(Reason.UNAVAILABLE, "it has to wait")
            advance(model, asked)

        retrainings.advance, client.wait_seconds = wait_with_other, 0.2
        # Both schemas have the same number of features.
        run.change(columns="ac")
        run.assert_serves("ac", names=NAMES[:2])
        run.assert_serves("ab", names=["other"])
        new = Terms(client.folder.schema, None)
        for check in (True, False):
            with pytest.raises(ExpungeError, match="is served under the schema"):
                client.as_customer.predict("south", "other", FRAME[["a", "c"]], terms=new, check=check)
        for refused in (client.delete_records, lambda: client.change_model("other", "join")):
            with pytest.raises(ExpungeError, match="other"):
                refused()
        request = client.erase(BOB)
        assert (request.state, request.bad_records) == ("waiting", "")
        retrainings.advance, client.wait_seconds = advance, 15
        request = eventually(lambda: (found := client.request(request.request_id)).certificate and found)
        assert verdicts(request) == {"model": "verified", "copy": "verified", "other": "retrained"}
        run.assert_serves("ac", BOB)
        assert records_held(client) == 0
        assert_nobody_is_blamed(client)


def test_a_dropped_column_needs_no_file_and_leaves_the_kits(tmp_path):
    with running(tmp_path, "kits") as run:
        (tmp_path / "old.csv").unlink()
        with run.reopened() as run.client:
            cell = f'"{FRAME.b[BOB]}"'
            assert files_with(run.client.folder.path, cell)
            run.client.retrain("model", schema=run.schema_file("a"))
            run.client.settle()
            run.assert_serves("a")
            assert files_with(run.client.folder.path, cell) == []


def test_a_new_expansion_needs_no_new_records(tmp_path):
    with running(tmp_path, "no-kits", models=[MODELS[0], MODELS[2]]) as run:
        client, before = run.client, run.client.enrolled()
        (tmp_path / "old.csv").unlink()
        client.retrain("model", schema=run.schema_file("ab", expansion={"crosses": 0}))
        client.settle()
        changed, unchanged = (client.model(name).spec for name in ("model", "other"))
        assert (changed.schema.digest, changed.generation) == (client.folder.schema.digest, 1)
        assert (client.enrolled(), unchanged.generation) == (before, 0)
        assert verdicts(client.erase(ANN)) == {"model": "verified", "other": "verified"}
        run.assert_serves("ab", ANN, names=["other"])


def test_a_correction_is_not_undone_by_an_older_file(tmp_path):
    with running(tmp_path, "kits") as run:
        corrected = FRAME.copy()
        corrected.loc[BOB, "a"] = 95
        assert run.client.rectify(BOB, write_rows(tmp_path / "fix.csv", corrected, "ab")).certificate
        run.change()
        run.assert_serves("abc", frame=corrected)
        corrected.loc[BOB, "c"] = 5
        assert run.client.rectify(BOB, write_rows(tmp_path / "fix.csv", corrected, "abc")).certificate
        run.assert_serves("abc", frame=corrected)


@pytest.mark.parametrize("folder", ["kits", "no-kits"])
def test_where_subjects_are_row_numbers_a_row_that_has_moved_is_refused(tmp_path, folder):
    with running(tmp_path, folder, data={"subject": None, "skip": ["email"]}, models=MODELS[:1]) as run:
        run.client.erase("1")
        refusal(run, Reason.RECORDS_MISMATCH, FRAME[1:])
        refusal(run, Reason.RECORDS_MISMATCH, FRAME[::-1])
        assert "could be someone else's" in refusal(run, Reason.BAD_INPUT, FRAME[::-1], accept_changes=True)
        run.change()
        with run.reopened() as run.client:
            run.client.consent(["2"])
            run.assert_serves("abc", ANN, names=["model"])
        run.files(FRAME.assign(c=FRAME.c[::-1].to_numpy()))
        with run.reopened() as client, pytest.raises(ExpungeError, match="Subjects are row numbers"):
            client.consent(["1"])


def test_the_controller_keeps_the_rules_itself(tmp_path):
    with running(tmp_path, "escrow", keep_records=True) as run:
        client, old, change_id = run.client, run.client.folder.terms, "0" * 32
        new = Terms(Schema.model_validate(schema_with("ac")), None)
        orders = [client.retraining(RetrainingPlan(model=name), new.schema) for name in ("model", "other")]
        asked = pb.SchemaProposal(change_id=change_id, schema=new.schema.model_dump_json())
        asked.retrainings.append(orders[0])
        with pytest.raises(ExpungeError, match="cannot erase from other"):
            client.propose_schema(asked)
        asked.retrainings.append(orders[1])
        client.propose_schema(asked)
        enrolled, batch = client.enrolled(), pb.StagedRecords(change_id=change_id)
        for subject in IDS:
            kit = client.folder.kit(subject)
            kit.fill(FRAME.loc[[subject], ["a", "c"]].astype(str).to_dict("records"), kit.labels)
            batch.records.add(
                pseudonym=kit.pseudonym, replaces=enrolled[kit.pseudonym], opening=kit.opening(new)
            )
        client.erase(ANN)
        client.hold(BOB, Exemption.LEGAL_CLAIMS, "a claim")
        client.erase(BOB)
        client.exercise(CAT, Right.RESTRICT)
        batch.records[25].replaces = bytes(32)
        passed_over = set(enrolled) - set(client.stage_records(batch))
        assert passed_over == set(map(client.pseudonym, (ANN, BOB, CAT, DAN)))
        client.erase(EVE)
        held = b"".join(everything_at(client.folder.path).values())
        assert [batch.records[place].opening.salt in held for place in (26, 27)] == [False, True]
        switch = pb.SchemaSwitch(change_id=change_id, retrainings=orders)
        with pytest.raises(ExpungeError, match="1 subjects who have a basis have no records"):
            client.switch_schema(switch)
        run.assert_serves("ab", ANN, EVE)
        switch.without_missing = True
        for _ in range(2):
            client.switch_schema(switch)
            client.settle()
        assert [model.spec.generation for model in client.register().models] == [1, 1, 1]
        # The law keeps the old records of two who are left out, and the others' were never deleted.
        kept = [client.access(client.pseudonym(each)).raw_records_held for each in (BOB, CAT, DAN, IDS[27])]
        assert kept == [True, True, False, True]
        device = Kit.create("new", [{"a": "1", "b": "2", "c": "3"}], ["yes"])
        consents = [pb.Consent(purpose="training", notice_version="1")]
        with pytest.raises(ExpungeError, match="read the controller's terms again"):
            client.as_subject.consent(device, old, consents)
        client.as_subject.consent(device, new, consents)


def test_a_proposal_lapses_with_its_records(tmp_path):
    with running(tmp_path, "kits") as run:
        client = run.client
        client.switch_schema = mock.Mock(side_effect=KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            run.change()
        assert client.exercise(BOB, Right.ACCESS).raw_records_held
        assert files_with(client.folder.path, f'"{FRAME.c[BOB]}"')
        client.advance(2)
        eventually(lambda: not client.exercise(BOB, Right.ACCESS).raw_records_held)
        assert verdicts(client.erase(ANN)) == dict.fromkeys(NAMES, "verified")
        assert files_with(client.folder.path, f'"{FRAME.c[BOB]}"') == []


def test_each_model_is_checked_before_anything_changes(tmp_path):
    budget = {"privacy_budget": {"epsilon": 3.5}}
    with running(tmp_path, "kits", models=MODELS[:1], keep_records=True, **budget) as run:
        client = run.client
        for name in ("first", "second"):
            client.create_model(ModelPlan(name=name, kind="private-logistic", settings={"epsilon": 1}))
        client.settle()
        assert "second cannot be retrained under this schema" in refusal(run, Reason.OVER_BUDGET)
        client.change_model("second", "retire")
        with pytest.raises(ExpungeError, match=r"first cannot be retrained.*drafted from the subjects"):
            client.retrain("model", **run.files())
        run.change()
        assert client.access(client.pseudonym(ANN)).epsilon_spent == 3


def test_under_local_privacy_it_is_refused(tmp_path):
    with running(tmp_path, "kits", models=[{"name": "model", "kind": "local-tree"}]) as run:
        assert "would spend their privacy again" in refusal(run, Reason.NOT_ALLOWED)


@pytest.mark.parametrize("at_sites", [False, True])
def test_a_scenario_begins_without_a_column_and_gains_it(tmp_path, at_sites):
    first, *others = bundled("breast-cancer").columns
    events = [
        {"do": "erase", "subject": 1},
        {"do": "rectify", "subject": 2, "like": 3},
        {"do": "retrain", "model": "model", "add_columns": [first]},
        {"do": "erase", "subject": 3, "verdicts": {"model": "verified"}},
        {"do": "predict", "model": "model"},
    ]
    data = {"limit": 150, "holdout": 0.2, "skip": [first, *others[2:]], "at_sites": at_sites or None}
    with started(tmp_path / "run", scenario("ab", data, events=events)) as stage:
        [model] = harness.play(stage)["models"]
        client = stage.client
        assert (stage.unmet, model["retrainings"]) == ([], 1)
        assert model["accuracy_after"] > 0.7
        assert [column.name for column in client.folder.schema.columns] == [first, *others[:2]]
        members = [subject for subject in client.population.members if subject not in ("1", "3")]
        assert list(differences(client, client.model("model"), members, "the others")) == []


def test_the_command_drafts_a_schema_from_those_who_are_left(tmp_path):
    with running(tmp_path, "escrow", models=MODELS[:1]) as run:
        run.client.erase(ANN)
        folder, frame = run.client.folder.path, FRAME.astype({"c": object})
        # No column of numbers could have this cell.
        frame.loc[ANN, "c"] = "a canary"
        new = write_rows(tmp_path / "new.csv", frame, "abc")
        for arguments, said in (
            (["--schema", tmp_path / "none.toml"], "does not exist"),
            (["--schema", new], "not a TOML file"),
            (["--schema", run.schema_file("abc")], "no column 'c'"),
            (["--schema", run.schema_file("abc"), "--skip", "a"], "is not drafted"),
            (["--add-column", "d", "--data", new], "no column 'd'"),
            (["--accept-changes"], "goes with a new schema"),
        ):
            assert said in command("retrain", folder, "model", *arguments, code=2).err
        said = command("retrain", folder, "model", "--data", new, "--skip", "b").out
        assert "with c, without b" in said and "39 subjects" in said
        questions = write_rows(tmp_path / "questions.csv", FRAME[:3], "ac")
        assert len(command("predict", folder, questions, "--json").json["predictions"]) == 3
        command("erase", folder, BOB)
        assert json.loads((folder / "result.json").read_text())["models"][0]["subjects"] == 38
