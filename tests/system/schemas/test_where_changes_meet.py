"""A change of schema beside corrections and holds, and an operator who uses one to read a site's file."""

import hashlib
import secrets
from unittest import mock

import pytest

from expunge import v1 as pb
from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import peek
from expunge.features.schema import Schema
from expunge.protocol import wire
from expunge.vocabulary import Exemption
from expunge_operator.retraining_plan import RetrainingPlan
from mishaps import eventually
from oracles import everything_at
from schema_changes import FRAME, IDS, MODELS, running, schema_with

ANN, BOB = IDS[:2]


def stored(run, subject, columns, frame=FRAME):
    """Where a party has a subject's row, as these columns encode it."""
    cells = frame.loc[[subject], list(columns)].astype(str).to_dict("records")
    steps = wire.pack_encoded(Schema.model_validate(schema_with(columns)).encode(cells))
    return [where for where, data in everything_at(run.client.folder.path).items() if steps in data]


def proposed(run, values):
    """The id of a change to this schema, which the controller has as proposed."""
    schema, change_id = Schema.model_validate(values), secrets.token_hex(16)
    asked = pb.SchemaProposal(change_id=change_id, schema=schema.model_dump_json())
    asked.retrainings.append(run.client.retraining(RetrainingPlan(model="model"), schema))
    run.client.propose_schema(asked)
    return change_id, schema


def commitment_under(run, subject, values, labels=()):
    change_id, schema = proposed(run, values)
    asked = pb.EncodeRequest(change_id=change_id, pseudonyms=[run.client.pseudonym(subject)])
    [answer] = run.client.sites.calls("north").encode_again(asked, schema, labels)
    return peek(answer.custody, pb.Custody).commitment


def factory():
    """What a schema's module column names."""


def at_north(run):
    return run.simulation.fleet.servers["north"].servicer.custodian


def test_a_sites_commitments_confirm_no_guess_at_a_cell_or_a_label(tmp_path):
    with running(tmp_path, "sites", models=MODELS[:1]) as run:

        def guessing(cell):
            column = {"type": "category", "name": "a", "values": [cell]}
            return commitment_under(run, ANN, schema_with("b") | {"columns": [column]})

        # Two wrong guesses give the same records, and a right one gives others.
        assert len({guessing(cell) for cell in ("wrong", "also wrong", str(FRAME.a[ANN]))}) == 3
        assert guessing("wrong") == guessing("wrong")
        for columns in ("a", "ab"):
            unlisted = schema_with(columns, classes=None)
            assert (
                len({commitment_under(run, ANN, unlisted, [each]) for each in ("X", "Y", "YES", "NO")}) == 4
            )


def test_a_sites_error_is_the_same_whoever_is_asked_about(tmp_path):
    with running(tmp_path, "sites", models=MODELS[:1]) as run:
        frame, said = FRAME.astype({"c": object}), set()
        frame.loc[BOB, "c"] = "declined"
        run.files(frame)
        for subject in (ANN, BOB):
            with pytest.raises(ExpungeError) as refused:
                commitment_under(run, subject, schema_with("abc"))
            said.add(refused.value.message)
        assert len(said) == 1 and "row" not in said.pop()
        assert "row 3, column 'c'" in (run.client.folder.party("north") / "journal.jsonl").read_text()
        run.client.erase(BOB)
        run.change(frame)
        run.assert_serves("abc", BOB, names=["model"])


def test_a_site_encodes_no_new_column_that_its_own_settings_do_not_name(tmp_path):
    with running(tmp_path, "sites", models=MODELS[:1]) as run:
        file = at_north(run).file
        file._data = file.data.model_copy(update={"new_columns": ()})
        with pytest.raises(ExpungeError, match=r"north.*'c'.*new_columns") as refused:
            run.change()
        assert refused.value.reason is Reason.NOT_ALLOWED and not stored(run, ANN, "abc")
        # Nor once the schema has been put in force without it.
        with mock.patch.object(run.client.sites, "names", ["south"]):
            run.change(without_missing=True)
        with pytest.raises(ExpungeError, match="new_columns"):
            run.client.consent([ANN])
        file._data = file.data.model_copy(update={"new_columns": ("C",)})
        run.client.consent(IDS[:20])
        run.change(columns="ac")
        run.assert_serves("ac", names=["model"])


def test_a_site_calls_no_function_that_a_proposed_schema_names(tmp_path):
    with running(tmp_path, "sites", models=MODELS[:1]) as run:
        (weights := tmp_path / "empty").touch()
        column = {"type": "module", "name": "a", "factory": f"{__name__}:factory", "size": 1}
        column |= {"weights": str(weights), "sha256": hashlib.sha256().hexdigest()}
        with mock.patch(f"{__name__}.factory") as called, pytest.raises(ExpungeError) as refused:
            commitment_under(run, ANN, schema_with("b") | {"columns": [column]})
        assert not called.called and "not among the `imports`" in refused.value.message


@pytest.mark.parametrize("folder", ["kits", "sites"])
def test_a_correction_destroys_what_an_unfinished_change_has_staged(tmp_path, folder):
    with running(tmp_path, folder, models=MODELS[:1]) as run:
        client, corrected = run.client, FRAME.copy()
        client.switch_schema = mock.Mock(side_effect=KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            run.change()
        assert stored(run, BOB, "abc")
        corrected.loc[BOB, "a"] = 95
        assert client.rectify(BOB, **run.files(corrected)).state == "rectified"
        assert stored(run, BOB, "abc") == []


def test_a_site_destroys_what_it_staged_for_a_change_that_is_refused_or_lapses(tmp_path):
    with running(tmp_path, "sites", models=MODELS[:1]) as run:

        def has_none_staged():
            run.client.settle()
            with (north := at_north(run))._lock:
                return not north.parts.staging()

        with pytest.raises(ExpungeError, match="the schema is unchanged"):
            run.change(FRAME.drop([ANN]))
        assert eventually(has_none_staged) and not stored(run, BOB, "abc")
        commitment_under(run, BOB, schema_with("abc"))
        assert stored(run, BOB, "abc")
        run.client.advance(2)
        assert eventually(has_none_staged) and not stored(run, BOB, "abc")


@pytest.mark.parametrize("folder", ["escrow", "sites"])
def test_a_change_of_schema_destroys_nothing_that_a_hold_keeps(tmp_path, folder):
    with running(tmp_path, folder, models=MODELS[:1], keep_records=True) as run:
        client, edited = run.client, FRAME.copy()
        edited.loc[BOB, "a"] = 95
        hold = client.hold(BOB, Exemption.LEGAL_CLAIMS, "a claim")
        assert stored(run, BOB, "ab")
        run.change(edited, "ac", accept_changes=True)
        assert stored(run, BOB, "ab")
        run.assert_serves("ac", BOB, names=["model"])
        with run.reopened() as run.client:
            with pytest.raises(ExpungeError, match="under a hold"):
                run.client.consent([BOB])
            assert stored(run, BOB, "ab")
            with pytest.raises(ExpungeError, match="left out"):
                run.client.rectify(BOB, **run.files(edited))
            run.client.lift(hold.hold_id)
            run.client.consent([BOB])
            run.client.change_model("model", "join")
            run.client.settle()
            run.assert_serves("ac", frame=edited, names=["model"])


@pytest.mark.parametrize("folder", ["kits", "no-kits", "sites"])
def test_a_correction_takes_no_row_that_has_moved(tmp_path, folder):
    data = {"subject": None, "skip": ["email"]}
    with running(tmp_path, folder, data=data, models=MODELS[:1]) as run:
        prefix = "north:" * (folder == "sites")
        run.client.erase(f"{prefix}3")
        # The first row goes to the end, so the erased person's is in the second place.
        moved = FRAME.iloc[[*range(1, 20), 0, *range(20, 40)]]
        with pytest.raises(ExpungeError, match="row numbers"):
            run.client.rectify(f"{prefix}2", **run.files(moved))
        edited = FRAME.copy()
        edited.loc[[BOB, IDS[7]], "a"] = 95
        for number in (2, 8):
            assert run.client.rectify(f"{prefix}{number}", **run.files(edited)).state == "rectified"
        run.assert_serves("ab", IDS[2], frame=edited, names=["model"])
