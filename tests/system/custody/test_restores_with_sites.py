"""A backup of a custodian or of the controller brings nobody back, and gives no false certificate."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from custodians import BOTH, SITES, custodians, destruction_of
from expunge.runtime.config import DIRECTORY, IDENTITY, Directory
from expunge.runtime.keys.identity import save_key
from oracles import openable, query

PERSON = "person-007"


def stored_at(sites, site):
    """All that the site's blobs hold, once it has caught up."""
    sites.calls(site).subjects()
    return b"".join(openable(sites.home(site)).values())


@pytest.mark.parametrize("restored", [["north"], ["north", "controller"]])
@pytest.mark.parametrize("only", ["*", "store.sqlite*"])
def test_a_restored_site_forgets_again_what_it_had_destroyed(tmp_path, restored, only):
    with custodians(tmp_path, data={"system_of_record": True}) as sites:
        sites.enrol()
        sites.train()
        for name in restored:
            sites.back_up(name)
        sites.client.delete_records()
        assert sites.erase(PERSON).state == "erased"
        sites.restore(*restored, only=only)

        stored = stored_at(sites, "north")
        assert PERSON.encode() not in stored and not sites.kit_file("north", PERSON).exists()
        if "controller" not in restored:
            assert not any(row.tobytes() in stored for row in sites.encoded(sites.ids())[0])
        del sites.kits[PERSON]
        assert sites.commit("north", [PERSON])[0].reason == "ALREADY_ERASED"
        sites.kit_file("north", BOTH).unlink()
        assert sites.erase(BOTH).state == "erased"
        sites.assert_trained_on(sites.without(PERSON, BOTH))


def test_a_site_restored_to_before_an_enrolment_does_not_claim_that_its_file_lacks_them(tmp_path):
    with custodians(tmp_path, escrow=True) as sites:
        sites.back_up("north")
        sites.enrol()
        sites.train()
        sites.restore("north")
        assert "north does not have the records of 30" in sites.train("second").reason
        request = sites.erase(PERSON)
        assert destruction_of(request).kept == ["any rows in north's own file"]
        sites.assert_trained_on(sites.without(PERSON))


def test_a_restored_controller_asks_the_sites_whose_custodians_they_are(tmp_path):
    with custodians(tmp_path) as sites:
        sites.back_up("controller")
        sites.set_up()
        assert sites.erase(PERSON).state == "erased"
        with sites.down("south"):
            sites.restore("controller")
            request = sites.erase(other := "person-008")
            assert request.state == "waiting" and request.reason.startswith("south must first say")
        assert destruction_of(sites.outcome(request.request_id)).custodians == ["north"]
        assert destruction_of(sites.erase(BOTH)).custodians == list(SITES)
        sites.assert_trained_on(sites.without(PERSON, other, BOTH))
        assert not any(BOTH.encode() in stored_at(sites, site) for site in SITES)


@pytest.mark.parametrize("restart", [False, True])
def test_a_damaged_batch_is_destroyed_and_its_subjects_are_erased_from_their_kits(tmp_path, restart):
    with custodians(tmp_path) as sites:
        sites.enrol()
        sites.train()
        [(blob,)] = query(sites.home("north"), "select blob from kept_batches")
        (sites.home("north") / "blobs" / blob).write_bytes(b"damaged")
        if restart:
            with sites.down("north"):
                pass
        assert sites.erase(PERSON).state == sites.erase(BOTH).state == "erased"
        sites.assert_trained_on(sites.without(PERSON, BOTH))
        assert not (sites.home("north") / "keys" / blob).exists()


@pytest.mark.parametrize("enrolled_before", [True, False])
def test_a_part_that_stayed_for_a_consent_which_a_restore_loses_is_destroyed(tmp_path, enrolled_before):
    with custodians(tmp_path) as sites:
        if enrolled_before:
            sites.set_up()
        sites.back_up("controller")
        if not enrolled_before:
            sites.set_up()
        sites.enrol([PERSON], "evaluation")
        assert sites.erase(PERSON, purposes=[sites.client.model("model").spec.purpose]).state == "erased"
        sites.restore("controller")
        sites.client.settle()
        assert sites.kit_file("north", PERSON).exists() != enrolled_before
        assert sites.commit("north", [PERSON])[0].reason == "ALREADY_ERASED"
        assert PERSON.encode() not in stored_at(sites, "north")
        sites.enrol([PERSON], "evaluation", again=True)


def replace_stolen_key(sites, site):
    """As after `ca revoke --stolen` and a rotation: nothing that the site signed before is believed."""
    client, key = sites.client, Ed25519PrivateKey.generate()
    names = [entry.name for entry in client.peers.directory.parties]
    client.fleet.stop(*names)
    (path := sites.home(site) / IDENTITY / "signing.key").unlink()
    save_key(path, key)
    for path in (sites.home(name) / DIRECTORY for name in names):
        directory, keys = Directory.load(path), {"signing_keys": (key.public_key().public_bytes_raw(),)}
        parties = tuple(e.model_copy(update=keys) if e.name == site else e for e in directory.parties)
        path.write_text(
            directory.model_copy(update={"parties": parties, "serial": directory.serial + 1}).toml()
        )
    client.fleet.start(*names)


def test_a_custodian_whose_key_was_stolen_signs_again_for_a_request_that_still_waits(tmp_path):
    with custodians(tmp_path, escrow=True) as sites:
        sites.set_up()
        with sites.down("south"):
            request = sites.erase(BOTH)
            assert request.reason.startswith("south has not signed")
            sites.client.fleet.stop("controller")
        replace_stolen_key(sites, "north")
        request = sites.outcome(request.request_id)
        assert request.state == "erased", request.reason
        statement = destruction_of(request)
        assert sorted(each.signer for each in statement.statements) == list(SITES)
        assert sorted(statement.kept) == [f"the rows in {site}'s own file" for site in SITES]
