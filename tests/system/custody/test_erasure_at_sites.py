"""Training, erasing and deleting when the sites are the custodians."""

from unittest import mock

import pytest

from custodians import BOTH, SITES, custodians, destruction_of, people
from expunge import limits
from expunge import v1 as pb
from expunge.client.site_kits import SiteKit
from expunge.errors import ExpungeError, Reason
from expunge.evidence import certificates
from expunge.evidence.commitments import merge_parts
from expunge.evidence.signing import peek
from expunge.models.measurement import Measurement
from expunge.runtime.server import Server
from expunge_controller.subjects import eligibility
from expunge_processor.custody import evaluation
from oracles import everything_at
from received.watching import watching
from simulations import verdicts

NORTHERNER, SOUTHERNER = "person-007", "person-107"


def places_with(sites, *secrets):
    """Where the parties hold or can open any of these bytes, apart from the sites' own files."""
    found = everything_at(sites.client.folder.path)
    return [
        place
        for place, data in found.items()
        if not place.endswith("people.csv") and any(secret in data for secret in secrets)
    ]


@pytest.mark.parametrize("audit", ["q1", "q2"])
def test_no_record_leaves_a_site_until_its_erasure_and_one_erasure_covers_both_sites(tmp_path, audit):
    with watching() as received, custodians(tmp_path, escrow=True) as sites:
        sites.enrol()
        rows = [row.tobytes() for row in sites.encoded(sites.ids())[0]]
        salts = [SiteKit.read(path).salt for site in SITES for path in (sites.home(site) / "kits").iterdir()]
        assert {place.split()[0] for place in places_with(sites, *rows, *salts)} == set(SITES)
        assert sites.train(audit=audit).state == "serving"
        sites.assert_trained_on(sites.ids())
        sites.client.delete_records()
        assert {"CommitRecords", "Enrol", "Deliver", "Exchange", "SealModel"} <= {m for _, m, _ in received}
        assert [(who, method) for who, method, data in received if any(s in data for s in rows + salts)] == []
        assert places_with(sites, *rows) == []

        kits = [SiteKit.read(sites.kit_file(site, BOTH)) for site in SITES]
        assert len(places_with(sites, BOTH.encode())) == len(places_with(sites, *(k.salt for k in kits))) == 2
        request = sites.erase(BOTH)
        assert (request.state, verdicts(request)) == ("erased", {"model": "verified"})
        sites.assert_trained_on(sites.without(BOTH))
        assert places_with(sites, BOTH.encode(), *(k.salt for k in kits), *(k.steps for k in kits)) == []
        assert not any(sites.kit_file(site, BOTH).exists() for site in SITES)
        certificates.verify(request.certificate, sites.client.peers.directory.auditor.signing_keys)
        statement = destruction_of(request)
        assert [signed.signer for signed in statement.statements] == list(SITES)
        assert statement.kept == [f"the rows in {site}'s own file" for site in SITES]


def test_a_lost_part_is_never_certified_until_it_is_found_or_the_model_is_retrained(tmp_path):
    with custodians(tmp_path) as sites:
        sites.set_up()
        lost = sites.kit_file("south", BOTH).rename(tmp_path / "lost")
        north_only = SiteKit.read(sites.kit_file("north", BOTH)).opening
        request = sites.erase(BOTH, north_only)
        assert request.state == "waiting" and "not those that the subject enrolled" in request.bad_records
        assert "south no longer has the subject's records, so model at lead will be" in request.reason
        sites.assert_trained_on(sites.ids())
        lost.rename(sites.kit_file("south", BOTH))
        assert verdicts(sites.outcome(request.request_id)) == {"model": "verified"}

        sites.kit_file("north", NORTHERNER).write_text("{}")
        request = sites.erase(NORTHERNER)
        sites.client.advance(26)
        assert sites.outcome(request.request_id).state == "waiting"
        sites.client.advance(5)
        # Everyone else is still in their site's file.
        assert verdicts(sites.outcome(request.request_id)) == {"model": "retrained"}


def test_kits_that_were_handed_out_erase_their_subject(tmp_path):
    with custodians(tmp_path) as sites:
        sites.set_up()
        handed = [SiteKit.read(sites.kit_file(site, BOTH).rename(tmp_path / site)) for site in SITES[::-1]]
        assert sites.erase(BOTH, merge_parts([kit.opening for kit in handed])).state == "erased"
        sites.assert_trained_on(sites.without(BOTH))


def test_a_system_of_record_supplies_rows_that_are_unchanged(tmp_path):
    with custodians(tmp_path, data={"kits": None, "system_of_record": True}) as sites:
        assert peek(sites.set_up(), pb.Destruction).kept == [f"{site}'s own file" for site in SITES]
        assert sites.erase(SOUTHERNER).state == "erased"

        row = next(row for row in sites.rows["north"] if row[0] == NORTHERNER)
        radius, row[1] = row[1], "99.5"
        sites.write("north")
        request = sites.erase(NORTHERNER)
        assert request.state == "waiting" and "north's file people.csv have been changed" in request.reason
        row[1] = radius
        sites.write("north")
        assert sites.outcome(request.request_id).state == "erased"
        sites.assert_trained_on(sites.without(NORTHERNER, SOUTHERNER))


def test_rows_without_ids_are_still_found_once_a_row_above_is_deleted(tmp_path):
    rows = {site: [[f"{site}:{n}", *row[1:]] for n, row in enumerate(people(site), 1)] for site in SITES}
    data = {"kits": None, "system_of_record": True, "subject": None}
    with custodians(tmp_path, both=False, rows=rows, data=data) as sites:
        listed = sites.calls("south").subjects()
        assert listed.numbered and [each.id for each in listed.subjects] == [row[0] for row in rows["south"]]
        sites.set_up(sites.without("north:29"))
        assert sites.erase("north:2").state == "erased"
        del sites.rows["north"][1]
        sites.write("north")
        assert sites.erase("north:9").state == "erased"
        sites.assert_trained_on(sites.without("north:9", "north:29"))
        with pytest.raises(ExpungeError, match="no longer say who is who"):
            sites.commit("north", ["north:29"])


def test_escrow_serves_while_a_site_is_down_but_the_certificate_waits_for_it(tmp_path):
    with custodians(tmp_path, escrow=True, data={"kits": None}) as sites:
        sites.set_up()
        with sites.down("south"):
            request = sites.erase(BOTH)
            assert request.state == "waiting" and request.reason.startswith("south has not signed")
            sites.assert_trained_on(sites.without(BOTH))
            assert sites.erase(NORTHERNER).state == "erased"
            sites.rows["south"] = sites.rows["south"][1:]
            sites.write("south")
        assert destruction_of(sites.outcome(request.request_id)).kept == ["the rows in north's own file"]


def test_a_site_that_is_down_is_named_and_waited_for(tmp_path):
    with custodians(tmp_path) as sites:
        sites.enrol()
        sites.train()
        with sites.down("south"):
            with pytest.raises(ExpungeError, match="south has not signed for deleting") as refused:
                sites.client.delete_records()
            assert refused.value.reason is Reason.UNAVAILABLE
            assert not sites.client.register().HasField("deletion")
            request_id = sites.ask(SOUTHERNER)
            sites.client.advance(26)
            assert "south cannot be reached" in sites.outcome(request_id).reason
        assert verdicts(sites.outcome(request_id)) == {"model": "verified"}
        assert places_with(sites, *(row.tobytes() for row in sites.encoded(sites.ids())[0])) == []
        assert peek(sites.client.delete_records(), pb.Destruction).custodians == list(SITES)


def test_deletion_spares_holds_and_restrictions_and_access_names_the_custodians(tmp_path):
    with custodians(tmp_path) as sites:
        sites.enrol()
        sites.train()
        client, held = sites.client, sites.pseudonym(NORTHERNER)
        hold = pb.Hold(hold_id="claim", pseudonym=held, exemption="legal-claims", reason="a claim")
        client.ask(lambda stub: stub.PlaceHold, hold)
        client.ask(
            lambda stub: stub.ExerciseRight,
            pb.RightRequest(pseudonym=sites.pseudonym(BOTH), right="restrict"),
        )
        kept = peek(client.delete_records(), pb.Destruction).kept
        assert {"north's records of subjects under a hold", "south's records of restricted subjects"} < set(
            kept
        )
        still = [s for s in sites.ids() if places_with(sites, *(r.tobytes() for r in sites.encoded([s])[0]))]
        assert still == [BOTH, NORTHERNER]
        assert [(c.site, c.subjects, c.records_held) for c in client.register().custodians] == [
            ("north", 30, 2),
            ("south", 30, 1),
        ]
        client.settle()
        access = client.access(sites.pseudonym(BOTH))
        assert [custodian.site for custodian in access.custodians] == list(
            SITES
        ) and not access.raw_records_held
        assert [r.processor for r in access.recipients if r.notified == ["restricted"]] == ["lead", *SITES]

        request = sites.erase(NORTHERNER)
        assert request.state == "refused" and sites.kit_file("north", NORTHERNER).exists()
        client.ask(lambda stub: stub.LiftHold, pb.HoldId(hold_id="claim"))
        assert sites.outcome(request.request_id).state == "erased"
        assert [(c.site, c.subjects) for c in client.access(held).custodians] == [("north", 0)]


def test_joining_and_training_again_need_the_records_that_a_new_consent_brings_back(tmp_path):
    with custodians(tmp_path) as sites:
        sites.set_up(sites.without(BOTH, SOUTHERNER))
        sites.enrol([BOTH, SOUTHERNER])
        with sites.down("south"):
            sites.client.change_model("model", "join")
            sites.client.settle()
            assert "south is down" in sites.client.model("model").reason
        sites.client.change_model("model", "join")
        sites.client.settle()
        sites.assert_trained_on(sites.ids())
        with pytest.raises(ExpungeError, match="raw records of 57 of the 59 subjects"):
            sites.train("second")
        sites.enrol()
        sites.train("second", sites=["north"], holder="north")
        sites.assert_trained_on([row[0] for row in sites.rows["north"][1:]], "second")
        assert verdicts(sites.erase(BOTH)) == {"model": "verified", "second": "not-in-model"}
        sites.assert_trained_on(sites.without(BOTH))


def test_an_erasure_for_one_purpose_leaves_the_part_for_the_other(tmp_path):
    with custodians(tmp_path) as sites:
        sites.enrol([NORTHERNER], "evaluation")
        sites.set_up()
        statement = destruction_of(
            sites.erase(NORTHERNER, purposes=[sites.client.model("model").spec.purpose])
        )
        assert (statement.kept, statement.custodians) == (["what north has as custodian"], [])
        assert sites.kit_file("north", NORTHERNER).exists()
        assert destruction_of(sites.erase(NORTHERNER)).custodians == ["north"]


def test_a_private_kind_refuses_someone_at_two_sites(tmp_path):
    with custodians(tmp_path) as sites:
        sites.enrol()
        with pytest.raises(ExpungeError, match="1 subjects have records at more than one site"):
            sites.train(kind="private-logistic")
        sites.erase(BOTH)
        assert sites.train(kind="private-logistic").state == "serving"


def test_the_sites_draft_the_spread_of_a_regression(tmp_path):
    rows = {site: [[*row[:-1], str(2_000 + float(row[2]))] for row in people(site, 100)] for site in SITES}
    with custodians(tmp_path, rows=rows) as sites:
        sites.enrol()
        model = sites.train(kind="ridge", audit="q2")
        # The labels' standard deviation is near 4.
        assert model.state == "serving" and 1 < model.spec.settings["spread"] < 12
        assert abs(model.spec.settings["centre"] - 2_000) < 100


def test_a_site_measures_a_model_on_whole_groups_of_its_held_out_subjects(tmp_path):
    with custodians(tmp_path, rows={site: people(site, 60) for site in SITES}) as sites:
        held_out, client = [row[0] for row in sites.rows["north"][35:]], sites.client
        sites.enrol(held_out[:24], "evaluation")
        sites.set_up(sites.without(*held_out))
        encoded, labels = sites.encoded(held_out[:24])
        classes, scores = client.predict("model", encoded)
        right = sum(classes[best] == label for best, label in zip(scores.argmax(axis=1), labels, strict=True))
        turn, lend, taken = client.fleet.servers["north"].servicer.custodian._lock, evaluation.lend, []
        with mock.patch.object(evaluation, "lend", lambda *sent: taken.append(turn.locked()) or lend(*sent)):
            result = client.evaluate("model", "north", "evaluation")
        assert (result.quality, result.subjects) == (pytest.approx(right / 24), 24)
        # So a holder that does not answer holds up no erasure at the site.
        assert taken == [False]

        sites.enrol(held_out[24:], "evaluation")
        assert client.evaluate("model", "north", "evaluation") == result
        sites.erase(held_out[0])
        with mock.patch.object(
            Measurement, "with_noise", autospec=True, side_effect=Measurement.with_noise
        ) as noise:
            after = client.evaluate("model", "north", "evaluation")
        assert after.subjects == 12 and noise.call_count == 1
        assert client.evaluate("model", "north", "evaluation") == after
        assert set(result.counts.values()) <= {0, 6, 12, 18, 24} and set(after.counts.values()) <= {0, 6, 12}
        with pytest.raises(ExpungeError, match="south has no 10 held-out subjects"):
            client.evaluate("model", "south", "evaluation")


def test_a_join_takes_no_record_from_a_site_that_the_model_does_not_have(tmp_path):
    with custodians(tmp_path) as sites:
        sites.enrol(sites.without(NORTHERNER))
        sites.train(sites=["north"], holder="north")
        sites.enrol([NORTHERNER])
        northerners = [row[0] for row in sites.rows["north"][1:]]
        sites.client.change_model("model", "join")
        sites.client.settle()
        sites.assert_trained_on(northerners)
        assert sites.client.model("model").reason == ""
        # The site refuses by itself, if the controller asks all the same.
        with mock.patch.object(
            eligibility, "joinable", lambda spec, now: eligibility.eligible(spec.purpose, now)
        ):
            sites.client.change_model("model", "join")
            sites.client.settle()
        sites.assert_trained_on(northerners)
        assert "a join was refused" in sites.client.model("model").reason


def test_a_site_names_the_classes_of_all_its_records_and_never_those_of_a_few(tmp_path):
    answers, dispatch = [], Server.dispatch

    def recording(server, method, request, caller):
        reply = dispatch(server, method, request, caller)
        answers.extend([tuple(reply.classes)] if method == "Deliver" else [])
        return reply

    with mock.patch.object(Server, "dispatch", recording), custodians(tmp_path) as sites:
        sites.enrol()
        # Each site's second delivery has one subject.
        with mock.patch.object(limits, "COMMITTED_SUBJECTS", 29):
            assert sites.train().state == "serving"
        assert set(answers) == {(), ("benign", "malignant")}
