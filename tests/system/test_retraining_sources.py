"""A successor's records come from escrow and the sites' files, and the auditor only releases keys."""

import pytest

from custodians import BOTH, SITES, custodians, people
from expunge import v1 as pb
from expunge.client.site_kits import SiteKit
from expunge.errors import ExpungeError, Reason
from expunge.evidence import envelopes, escrow
from expunge.evidence.commitments import commit_records, tagged_hash
from expunge.vocabulary import Exemption, Right
from expunge_controller.models import drafted_settings
from expunge_controller.subjects import escrow_keys, sources
from expunge_controller.subjects.record_store import ESCROW
from mishaps import back_up, restore, spoil, troubles
from oracles import assert_trained_on, everything_at, without
from received.watching import party, secrets_in, stored, watching, who_got
from simulations import trained, verdicts

SMALL = {"data": {"limit": 24}, "escrow": True, "recheck_seconds": 3600}


def places_with(client, secrets):
    found = everything_at(client.folder.path).items()
    return [place for place, data in found if any(secret in data for secret in secrets)]


def successor(client, model="model", **changes):
    spec = client.model(model).spec
    spec.MergeFrom(pb.ModelSpec(**{"name": "next", "replaces": model} | changes))
    return spec


def refusals(client, envelope, reader="controller", spec=None, enrolments=()):
    """What the auditor says to a controller that asks for this escrow's first key, whatever it knows."""
    controller, keys = party(client), {envelope.pseudonym: envelope.keys[0]}
    order = controller.signer.sign(pb.EscrowOrder(model=spec or successor(client)))
    asked = pb.KeyRequest(order=order, reader=reader, keys=keys, enrolments=enrolments)
    reply = controller.peers.auditor.bulk(lambda stub: stub.ReleaseKeys, asked, pb.ReleasedKeys)
    assert bool(reply.keys) != bool(reply.refusals)
    return list(reply.refusals.values())


def retrain(client, **order):
    before = client.model("model").version
    client.retrain("model", **order)
    client.settle()
    model = client.model("model")
    assert (model.state, model.reason, model.failure, model.version) == ("serving", "", "", before + 1)


def releases(client):
    return sum(entry.startswith("escrow ") for entry in client.log())


def test_the_controllers_subjects_come_from_escrow_and_nothing_is_left(tmp_path):
    with trained(tmp_path, processors="ab", **SMALL) as client:
        erased, restricted, withdrawn = left = client.population.members[:3]
        ciphertexts, keys, inside = secrets_in(client)
        spared = [stored(client)[client.pseudonym(each)].keys[0].ciphertext for each in left]
        client.erase(erased)
        # A hold keeps their escrow after they have withdrawn.
        client.hold(withdrawn, Exemption.LEGAL_CLAIMS, "a claim")
        assert client.erase(withdrawn).state == "refused"
        client.exercise(restricted, Right.RESTRICT)
        with watching() as received:
            retrain(client)
        assert_trained_on(client, "model", without(client, *left))
        assert (who_got(received, ciphertexts + keys + spared), who_got(received, inside)) == (
            set(),
            {"a", "b"},
        )
        assert sum(method == "ReleaseKeys" for _, method, _ in received) > 2
        assert (releases(client), places_with(client, keys + inside)) == (1, [])


@pytest.mark.parametrize("source", ["file", "escrow"])
def test_a_custodians_subjects_never_leave_it(tmp_path, source):
    with custodians(tmp_path, escrow=True) as sites:
        client = sites.client
        sites.set_up(holder="lead", sites=SITES)
        sites.erase(sites.ids()[3])
        (ciphertexts, keys, inside), rows = secrets_in(client), sites.encoded(sites.ids())[0]
        for site in SITES if source == "escrow" else ():
            (sites.home(site) / "people.csv").unlink()
        with watching() as received:
            retrain(client)
        sites.assert_trained_on(sites.without(sites.ids()[3]))
        assert who_got(received, ciphertexts) == (set(SITES) if source == "escrow" else set())
        assert (who_got(received, keys + inside), releases(client)) == (set(), source == "escrow")
        assert places_with(client, keys + [row.tobytes() for row in rows]) == []

        northern = stored(client)[sites.pseudonym(BOTH)]
        assert [refusals(client, northern, reader) for reader in ("north", "south", "controller")] == [
            [],
            ["BAD_ENVELOPE"],
            ["BAD_ENVELOPE"],
        ]
        northern.keys[0].reader = "controller"
        assert refusals(client, northern) == ["BAD_ENVELOPE"]


def test_it_says_whose_rows_are_gone_and_goes_on_only_when_told(tmp_path):
    with custodians(tmp_path) as sites:
        client = sites.client
        sites.set_up(holder="lead", sites=SITES)
        edited, deleted = sites.rows["north"][5], sites.rows["north"].pop(6)
        edited[1] = "3.5"
        sites.write("north")
        with sites.down("south"), pytest.raises(ExpungeError) as down:
            sources.missing(party(client), successor(client))
        assert down.value.transient
        with pytest.raises(ExpungeError) as refused:
            client.retrain("model")
        assert "2 of the 59 subjects" in str(refused.value) and "person-" not in str(refused.value)
        assert "rows in north's file have been changed or deleted, and they have no escrow" in str(
            refused.value
        )
        retrain(client, without_missing=True)
        sites.assert_trained_on(sites.without(edited[0], deleted[0]))
        (sites.home("south") / "people.csv").write_text("id,label\nsomeone,benign\n")
        assert "for 30, south cannot read its file" in str(sources.missing(party(client), successor(client)))


def test_rows_that_have_moved_are_found_without_a_subject_column(tmp_path):
    rows = {site: [[f"{site}:{n}", *row[1:]] for n, row in enumerate(people(site), 1)] for site in SITES}
    with custodians(tmp_path, both=False, rows=rows, data={"subject": None}) as sites:
        listed = [each.id for site in SITES for each in sites.calls(site).subjects().subjects]
        for row, subject in zip([*rows["north"], *rows["south"]], listed, strict=True):
            row[0] = subject
        sites.set_up(holder="lead", sites=SITES)
        sites.erase(rows["north"].pop(2)[0])
        rows["south"].reverse()
        for site in SITES:
            sites.write(site)
        retrain(sites.client)
        sites.assert_trained_on(sites.ids())


def test_a_site_takes_no_escrow_of_a_part_that_it_has_destroyed(tmp_path):
    with custodians(tmp_path, escrow=True) as sites:
        client, subject = sites.client, sites.ids()[3]
        sites.set_up(holder="lead", sites=SITES)
        kept, kit = stored(client)[sites.pseudonym(subject)], SiteKit.read(sites.kit_file("north", subject))
        order = pb.EscrowOrder(model=successor(client))
        released = escrow_keys.release(
            party(client), order, "north", {kit.pseudonym: escrow.parts_of(kept)[0]}
        )
        leaf = pb.Leaf(pseudonym=kit.pseudonym, commitment=commit_records(kit.opening))
        sites.erase(subject)
        signed = party(client).signer.sign(pb.Order(change_id="c", action="train", model=order.model))
        delivery = pb.Delivery(order=signed, parts=[leaf], escrow=released)
        with pytest.raises(ExpungeError, match="does not have the records"):
            party(client).peers.processor("north").bulk(lambda stub: stub.Deliver, delivery, pb.Delivered)


def test_damaged_escrow_is_counted(tmp_path):
    with trained(tmp_path, **SMALL) as client:
        client.consent(client.population.members[:4])
        client.delete_records()
        with party(client).store.transaction() as tx:
            (blob,) = ESCROW.having(tx, [client.pseudonym(client.population.members[0])]).values()
        spoil(client.folder.party("controller") / "blobs" / blob)
        with pytest.raises(ExpungeError, match=r"4 of the 24 .* their escrow is damaged"):
            client.retrain("model")
        assert releases(client) == 0
        retrain(client, without_missing=True)
        assert_trained_on(client, "model", client.population.members[4:])


@pytest.mark.parametrize("restored", [False, True])
def test_the_auditor_refuses_the_erased_until_they_consent_again(tmp_path, restored):
    plans = [{"name": "model"}, {"name": "second", "purpose": "other"}]
    purposes = [{"name": "training"}, {"name": "other"}]
    with trained(tmp_path / "run", models=plans, purposes=purposes, **SMALL) as client:
        (whole, partly), backup = client.population.members[:2], back_up(client, "auditor", tmp_path / "copy")
        client.consent([whole, partly])
        old, gone = stored(client), client.pseudonym(whole)

        def ask(pseudonym, escrows, model="model"):
            signed = [each.enrolment for each in client.access(pseudonym).consents]
            return refusals(client, escrows[pseudonym], spec=successor(client, model), enrolments=signed)

        assert ask(gone, old) == []
        client.erase(whole)
        client.erase(partly, purposes=["training"])
        client.consent([partly], ["other"])
        if restored:
            client.settle()
            restore(client, "auditor", backup)
            client.settle()
        assert ask(gone, old) == ask(gone, old, "second") == ["ALREADY_ERASED"]
        assert ask(client.pseudonym(partly), stored(client)) == ["ALREADY_ERASED"]
        assert ask(client.pseudonym(partly), stored(client), "second") == []

        client.consent([whole, partly], ["training"])
        client.delete_records()
        assert ask(gone, old) == ["ALREADY_ERASED"]
        retrain(client)
        assert_trained_on(client, "model", client.population.members)


def test_keys_are_released_only_for_a_retraining_and_to_its_sites(tmp_path):
    with trained(tmp_path, processors="ab", models=[{"name": "model", "sites": ["a"]}], **SMALL) as client:
        envelope, reasons = next(iter(stored(client).values())), []
        for asked in (
            {"spec": client.model("model").spec},
            {"spec": successor(client, purpose="another")},
            {"reader": "b"},
        ):
            with pytest.raises(ExpungeError) as refused:
                refusals(client, envelope, **asked)
            reasons.append(refused.value.reason)
        assert reasons == [Reason.NOT_ALLOWED, Reason.NOT_ALLOWED, Reason.NOT_AUTHORISED]


def test_escrow_in_its_first_form_erases_and_is_converted_once(tmp_path):
    with trained(tmp_path, **SMALL) as client:
        auditor, first = party(client, "auditor"), {}
        for pseudonym, envelope in stored(client).items():
            info = tagged_hash("envelope", b"escrow", b"", b"auditor", pseudonym.encode())
            opening = auditor.decrypt(envelope, "").SerializeToString()
            ciphertext = envelopes.SUITE.encrypt(opening, auditor.envelope_key.public_key(), info=info)
            first[pseudonym] = envelopes.of_parts(pseudonym, "escrow", [ciphertext]).SerializeToString()
        with party(client).store.transaction() as tx:
            ESCROW.put(tx, first)
        erased = client.population.members[0]
        assert verdicts(client.erase(erased, by_controller=True)) == {"model": "verified"}
        retrain(client)
        assert "opened it once" in troubles(client)["controller"].text
        with watching() as received:
            retrain(client)
        assert "ConvertEscrow" not in {method for _, method, _ in received}
        assert_trained_on(client, "model", without(client, erased))


def test_a_setting_is_drafted_from_escrow(tmp_path):
    plans, data = [{"name": "model", "kind": "ridge"}], {"bundled": "diabetes", "limit": 200}
    with trained(tmp_path, models=plans, data=data, escrow=True) as client:
        (spec := successor(client)).ClearField("settings")
        # The labels' standard deviation is about 77.
        assert 30 < drafted_settings.draft(party(client), spec, 200)["spread"] < 200
