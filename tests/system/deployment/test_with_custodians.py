"""A deployment whose sites keep their own files, by the commands of docs/guides/deployment.md."""

import json
from contextlib import ExitStack

import pytest

from client_faults import assert_overtaken_consents_count
from expunge.client import Kit, SubjectClient, read_terms
from expunge.errors import ExpungeError, InputError
from expunge.protocol.wire import unpack_state
from expunge.vocabulary import Role
from expunge_operator.client import FolderClient
from expunge_operator.client.site_enrolment import SiteEnrolment
from expunge_operator.folder.layout import OperatorFolder
from expunge_sim.fleets.launch import build
from hospitals import BOTH, SITES, Hospitals
from mishaps import eventually
from oracles import stored_at
from simulations import result_in

SCENARIO = """
processors = [
    { name = "north", data = true },
    { name = "south", data = true },
    { name = "west", data = true },
]

[data]
label = "diagnosis"
subject = "id"
late = ["p-101"]
"""
ROLES = {"auditor": Role.AUDITOR, "controller": Role.CONTROLLER} | dict.fromkeys(SITES, Role.PROCESSOR)


@pytest.fixture
def serve(hosts):
    def start(*names):
        for name in names:
            server = build(ROLES[name], hosts.folder(name) / "party.toml")
            server.start()
            stack.callback(server.party.close)
            stack.callback(server.stop)

    with ExitStack() as stack:
        yield start


def deploy(hosts, files, free_address, serve, options):
    drafts = [hosts.post / f"{site}.json" for site in SITES]
    for site, draft in zip(SITES, drafts, strict=True):
        hosts.create(site, "processor", "--address", free_address(), "--data", files.path(site), *options)
        hosts.run("draft", hosts.folder(site), "--out", draft, "--skip", "mean area")
    with pytest.raises(InputError, match="`expunge merge`, make one"):
        hosts.create("desk", "operator")
    hosts.run("merge", *drafts, "--out", schema := hosts.post / "schema.toml")
    hosts.scenario.write_text(hosts.scenario.read_text() + schema.read_text())
    for name in ("controller", "auditor"):
        hosts.create(name, name, "--address", free_address())
    hosts.create("desk", "operator")
    hosts.certify(*ROLES, "desk")
    hosts.install(*ROLES, "desk")
    serve(*ROLES)
    return hosts.folder("desk")


@pytest.mark.parametrize("escrow", [True, False])
def test_from_the_sites_drafts_to_a_certificate(hosts, tmp_path, free_address, serve, escrow):
    files = Hospitals(tmp_path, count=100)
    hosts.scenario.write_text(f"escrow = {json.dumps(escrow)}\n{SCENARIO}")
    options = ["--scenario", hosts.scenario, *([] if escrow else ["--system-of-record"])]
    desk = deploy(hosts, files, free_address, serve, options)
    hosts.run("set-up", desk)
    hosts.run("kit", desk, BOTH, "--out", tmp_path / "both.json")
    hosts.run("kit", desk, "p-202", "--out", tmp_path / "own.json")
    hosts.run("erase", desk, BOTH.upper())
    certificate = desk / result_in(desk)["requests"][0]["certificate"]
    hosts.run("verify", certificate, "--trust", desk / "auditor.pub", "--kit", tmp_path / "both.json")
    assert "was erased" in hosts.run("access", desk, BOTH)
    with SubjectClient.from_keys(desk) as own:
        asked = own.request_erasure(Kit.read(tmp_path / "own.json"), read_terms(desk / "scenario.toml"))
        eventually(lambda: own.request(asked.request_id, wait=True).state == "erased")
    hosts.run("set-up", desk)
    with FolderClient(OperatorFolder.open(desk)) as client:
        held_out = {subject.lower() for subject in client.people.held_out}
        with pytest.raises(InputError, match="the operator has none"):
            _ = client.population

    def assert_trained_on(subjects):
        encoded, _ = files.encoded(read_terms(desk / "scenario.toml").schema, subjects)
        counts = unpack_state(stored_at(hosts.folder("north"), "model").state).arrays["counts"]
        assert (counts.shape, counts.sum()) == ((2,), len(encoded))
        assert result_in(desk)["models"][0]["subjects"] == len(subjects)

    assert_trained_on(files.without(BOTH, "p-101", "p-202", *held_out))
    renewed = min(files.without(BOTH, "p-101", "p-202", *held_out))
    hosts.run("consent", desk, "p-101", BOTH, renewed)
    hosts.run("join", desk, "model")
    assert_trained_on(files.without("p-202", *held_out))
    assert result_in(desk)["models"][0]["accuracy_after"] > 0.7
    secrets = [b"p-0", b"p-1", b"p-2", b"P-0", b"P-1", b"north.csv", files.rows["west"][9][3].encode() + b'"']
    for path in (path for path in desk.rglob("*") if path.is_file()):
        assert not [text for text in secrets if text in path.read_bytes()], path


def test_a_consent_that_another_overtakes_still_counts(hosts, tmp_path, free_address, serve):
    hosts.scenario.write_text(SCENARIO)
    desk = deploy(hosts, Hospitals(tmp_path, count=100), free_address, serve, ["--scenario", hosts.scenario])
    with FolderClient(OperatorFolder.open(desk)) as client:
        assert_overtaken_consents_count(client, BOTH, SiteEnrolment, "_send")
        assert client.erase(BOTH).state == "erased"


def test_a_site_without_the_subject_column_is_named(hosts, tmp_path, free_address, serve):
    hosts.scenario.write_text(SCENARIO)
    desk = deploy(hosts, Hospitals(tmp_path, count=100), free_address, serve, ["--label", "diagnosis"])
    with pytest.raises(ExpungeError, match="north, south and west has no subject"):
        hosts.run("set-up", desk)


def test_keys_are_not_made_for_a_custodian_without_its_file(hosts, free_address):
    hosts.scenario.write_text(SCENARIO)
    for options, said in (
        (["--scenario", hosts.scenario], "north needs --data"),
        (["--data", hosts.scenario], "north needs --label"),
        (["--data", "no-such.csv", "--label", "a"], "does not exist"),
    ):
        with pytest.raises(InputError, match=said):
            hosts.create("north", "processor", "--address", free_address(), *options)
    assert not hosts.folder("north").exists()
